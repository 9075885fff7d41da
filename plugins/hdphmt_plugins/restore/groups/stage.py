"""The stage that learns from the noisy picture's own repeated patches.

Its constants were fitted on 14 pictures: held-out training crops, CC0 pictures and drawn stripes.
"""

from typing import ClassVar, Literal, Self

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, Estimate, NoisyPicture, Rng, Stage, TreeModel, within
from hdphmt_plugins.features.dct import SIDE
from hdphmt_plugins.features.patch_grid import pad_to_one_tree
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.components import (
    Components,
    by_related_channels,
    channel_variances,
    mixed,
)
from hdphmt_plugins.restore.groups.correction import Planes, corrected
from hdphmt_plugins.restore.groups.refine import Round, refine

# Under noise of this variance, in squared grey levels, float32 cannot tell patches apart.
MIN_NOISE_VARIANCE = 0.25
# The pilot's variance is the last stage's over the noise's, blurred this widely.
VARIANCE_WIDTH = 2.0
# Components share it out by their detail, in units of their noise, to this power.
DETAIL_POWER = 0.3
# The normalised residual: log of the groups' squared change, so blurred, over that variance.
RESIDUAL_WIDTH = 3.0
FIRST_LEAK, LATER_LEAK = 0.08, 0.02
# The groups' change counts by a constant, a term over the rounds and the normalised residual: a
# large change means that they found a pattern. One round alone stops short, so it may exceed one.
BLEND, MAX_BLEND = (1.25, 0.25, 0.22), 1.3
# The tree sees further than a group, so the change loses this share of its blur of this width.
LOW_SHARE, LOW_WIDTH = 0.33, 1.5
# Irregular texture has no large patches that repeat, but its small ones do. They count by a
# constant, and terms times the log of the pilot's variance and their own normalised residual.
SMALL_ROUND = Round(side=4, stride=4, leak=0.1, min_variance=0.08)
SMALL_BLEND = (1.3, 0.41, 0.13)


@attrs.frozen(kw_only=True, eq=False)
class SimilarPatches(Stage):
    """Refines the last stage's estimate with groups of similar 8x8 patches, one every `stride`
    pixels, in `rounds`; and then, if `small_patches`, once with groups of 4x4 ones.

    Under white noise it ends with the learned `correction` of that preset, if one is named.
    """

    name: ClassVar[str] = "similar-patches"

    rounds: int = attrs.field(default=3, validator=within(1, 16))
    stride: int = attrs.field(default=6, validator=within(1, SIDE))
    small_patches: bool = True
    correction: Literal["", "fast", "default"] = ""

    def draft(self) -> Self:
        return attrs.evolve(self, rounds=1, stride=SIDE, small_patches=False, correction="")

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        if previous is None:
            raise ConfigError(f"the stage {self.name!r} needs another stage before it.")

        def denoise(parts: Components, chosen: Array) -> Estimate:
            noise = channel_variances(picture.autocovariance)[chosen].sum()
            return self._improve(
                parts, Estimate(previous.mean[chosen], previous.variance[chosen]), noise
            )

        return by_related_channels(picture, denoise)

    def _improve(self, parts: Components, previous: Estimate, noise_variance: float) -> Estimate:
        if parts.noise_variances.max() < MIN_NOISE_VARIANCE:
            return previous
        variances = np.maximum(parts.noise_variances, MIN_NOISE_VARIANCE)[:, None, None]
        units = np.sqrt(variances, dtype=np.float32)
        noisy = pad_to_one_tree(parts.planes / units)
        pilot = pad_to_one_tree(parts.to_planes(previous.mean) / units)
        lags = parts.autocovariances / variances
        shares = previous.variance.sum(axis=0) / noise_variance
        detail = (np.diff(pilot[:, :, ::2], axis=1).var(axis=(1, 2)) + 1e-6) ** DETAIL_POWER
        pilot_variance = blur(pad_to_one_tree(shares.astype(np.float32)), VARIANCE_WIDTH) + 1e-6
        pilot_variance = pilot_variance * (detail / detail.mean())[:, None, None]
        change = self._change(noisy, pilot, pilot_variance, lags)
        picture_area = np.s_[:, : shares.shape[0], : shares.shape[1]]
        change = mixed(np.linalg.inv(parts.analysis) * units.ravel(), change[picture_area])
        return Estimate(previous.mean + change, previous.variance)

    def _change(self, noisy: Array, pilot: Array, pilot_variance: Array, lags: Array) -> Array:
        """What to add to `pilot` (C, H, W). All are in units of the noise."""

        def after(plan: Round, start: Array, phase: int) -> Array:
            stacks = noisy[:, None], start[:, None], pilot_variance[:, None]
            return refine(*stacks, lags, plan, phase)[:, 0]

        refined = pilot
        for number in range(self.rounds):
            plan = Round(side=SIDE, stride=self.stride, leak=LATER_LEAK if number else FIRST_LEAK)
            refined = after(plan, refined, 2 * number)
        change = refined - pilot
        residual = _normalised_residual(change, pilot_variance)
        change -= LOW_SHARE * blur(change, LOW_WIDTH)
        change *= np.clip(BLEND[0] + BLEND[1] / self.rounds + BLEND[2] * residual, 0, MAX_BLEND)
        if self.small_patches:
            plan = attrs.evolve(SMALL_ROUND, stride=-(-2 * self.stride // 3))
            small = after(plan, pilot + change, 0) - pilot - change
            constant, by_variance, by_residual = SMALL_BLEND
            weight = (
                constant
                + by_variance * np.log(pilot_variance)
                + by_residual * _normalised_residual(small, pilot_variance)
            )
            change += np.clip(weight, 0, 1) * small
        if not self.correction or np.count_nonzero(lags) > len(lags):
            return change
        each = map(Planes, noisy, pilot, refined, pilot_variance, pilot + change)
        return np.asarray(np.stack([corrected(one, self.correction) for one in each]) - pilot)


def _normalised_residual(change: Array, pilot_variance: Array) -> Array:
    """The floor keeps it finite where nothing changed."""
    residual: Array = np.log(blur(change**2, RESIDUAL_WIDTH) / pilot_variance + 0.01)
    return residual
