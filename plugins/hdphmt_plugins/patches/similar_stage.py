"""The stage that learns from the noisy picture's own repeated patches.

Its constants were fitted on 14 pictures: held-out training crops, CC0 pictures and drawn stripes.
"""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, Estimate, NoisyPicture, Rng, Stage, TreeModel, within
from hdphmt_plugins.patches.basis import SIDE
from hdphmt_plugins.patches.channels import Components, by_related_channels, zero_lag
from hdphmt_plugins.patches.fusion import blur
from hdphmt_plugins.patches.groups import Round, refine
from hdphmt_plugins.patches.pyramid import at_least_one_tree

# Under noise of this variance, in squared grey levels, float32 cannot tell patches apart.
LEAST_NOISE_VARIANCE = 0.25
# The doubt is the last stage's variance over the noise's, blurred this widely.
DOUBT_WIDTH = 2.0
# Components share it out by their detail, in units of their noise, to this power.
DETAIL_POWER = 0.3
# The surprise is the log of the groups' squared change, blurred this widely, over the doubt.
SURPRISE_WIDTH = 3.0
FIRST_LEAK, LATER_LEAK = 0.08, 0.02
# The groups' change counts by a constant, a term over the rounds and one times the surprise: a
# large change means that they found a pattern. One round alone stops short, so it may exceed one.
BLEND, MOST_BLEND = (1.25, 0.25, 0.22), 1.3
# The tree sees further than a group, so the change loses this share of its blur of this width.
LOW_SHARE, LOW_WIDTH = 0.33, 1.5
# Irregular texture has no large patches that repeat, but its small ones do. They count by a
# constant, and terms times the log of the doubt and times their own surprise.
SMALL_SIDE, SMALL_LEAK, SMALL_LEAST_DOUBT = 4, 0.1, 0.05
SMALL_BLEND = (1.3, 0.41, 0.13)


@attrs.frozen(kw_only=True, eq=False)
class SimilarPatches(Stage):
    """Refines the last stage's estimate with groups of similar 8x8 patches, one every `stride`
    pixels, in `rounds`; and then, if `small_patches`, once with groups of 4x4 ones."""

    name: ClassVar[str] = "similar-patches"

    rounds: int = attrs.field(default=3, validator=within(1, 16))
    stride: int = attrs.field(default=6, validator=within(1, SIDE))
    small_patches: bool = True

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        if previous is None:
            raise ConfigError(f"the stage {self.name!r} needs another stage before it.")

        def denoise(related: NoisyPicture, chosen: Array) -> Estimate:
            return self._improve(
                related, Estimate(previous.mean[chosen], previous.variance[chosen])
            )

        return by_related_channels(picture, denoise)

    def _improve(self, picture: NoisyPicture, previous: Estimate) -> Estimate:
        parts = Components.of(picture)
        if parts.noise_variances.max() < LEAST_NOISE_VARIANCE:
            return previous
        variances = np.maximum(parts.noise_variances, LEAST_NOISE_VARIANCE)[:, None, None]
        units = np.sqrt(variances, dtype=np.float32)
        noisy = at_least_one_tree(parts.planes / units)
        pilot = at_least_one_tree(parts.to_planes(previous.mean) / units)
        lags = parts.autocovariances / variances
        shares = previous.variance.sum(axis=0) / np.trace(zero_lag(picture.autocovariance))
        detail = (np.diff(pilot[:, :, ::2], axis=1).var(axis=(1, 2)) + 1e-6) ** DETAIL_POWER
        doubt = blur(at_least_one_tree(shares.astype(np.float32)), DOUBT_WIDTH) + 1e-6
        doubt = doubt * (detail / detail.mean())[:, None, None]
        change = self._change(noisy, pilot, doubt, lags)
        picture_area = np.s_[:, : shares.shape[0], : shares.shape[1]]
        change = np.tensordot(np.linalg.inv(parts.analysis), (change * units)[picture_area], 1)
        return Estimate(previous.mean + change, previous.variance)

    def _change(self, noisy: Array, pilot: Array, doubt: Array, lags: Array) -> Array:
        """What to add to `pilot` (C, H, W). All are in units of the noise."""
        refined = pilot
        for number in range(self.rounds):
            plan = Round(SIDE, self.stride, LATER_LEAK if number else FIRST_LEAK)
            refined = refine(noisy, refined, doubt, lags, plan, 2 * number)
        change = refined - pilot
        surprise = _surprise(change, doubt)
        change -= LOW_SHARE * blur(change, LOW_WIDTH)
        change *= np.clip(BLEND[0] + BLEND[1] / self.rounds + BLEND[2] * surprise, 0, MOST_BLEND)
        if self.small_patches:
            plan = Round(SMALL_SIDE, -(-2 * self.stride // 3), SMALL_LEAK, SMALL_LEAST_DOUBT)
            small = refine(noisy, pilot + change, doubt, lags, plan, 0) - pilot - change
            constant, by_doubt, by_surprise = SMALL_BLEND
            weight = constant + by_doubt * np.log(doubt) + by_surprise * _surprise(small, doubt)
            change += np.clip(weight, 0, 1) * small
        return change


def _surprise(change: Array, doubt: Array) -> Array:
    """The floor keeps it finite where nothing changed."""
    surprise: Array = np.log(blur(change**2, SURPRISE_WIDTH) / doubt + 0.01)
    return surprise
