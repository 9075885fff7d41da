"""The stage that learns from the noisy picture's own repeated patches."""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Estimate,
    NoisyPicture,
    Rng,
    Stage,
    TreeModel,
    within,
)
from hdphmt_plugins.patches.channels import Components, zero_lag
from hdphmt_plugins.patches.fusion import blur
from hdphmt_plugins.patches.groups import Round, refine
from hdphmt_plugins.patches.pyramid import at_least_one_tree

# Components that are filtered as one vector. More would outgrow what 32 patches can span.
COMPONENTS_AT_ONCE = 3
# Under noise of this variance, in squared grey levels, float32 cannot tell patches apart.
LEAST_NOISE_VARIANCE = 0.25
DOUBT_WIDTH = 2.0


@attrs.frozen(kw_only=True, eq=False)
class SimilarPatches(Stage):
    """Refines the last stage's estimate in `rounds`, with a group every `stride` pixels."""

    name: ClassVar[str] = "similar-patches"

    rounds: int = attrs.field(default=3, validator=within(1, 16))
    stride: int = attrs.field(default=6, validator=within(1, 16))

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        if previous is None:
            raise ConfigError(f"the stage {self.name!r} needs another stage before it.")
        parts = Components.of(picture)
        if parts.noise_variances.max() < LEAST_NOISE_VARIANCE:
            return previous
        deviations = np.sqrt(np.maximum(parts.noise_variances, LEAST_NOISE_VARIANCE))
        deviations = deviations.astype(np.float32)[:, None, None]
        noisy = at_least_one_tree(parts.planes / deviations)
        pilot = at_least_one_tree(parts.to_planes(previous.mean) / deviations)
        lags = parts.autocovariances / deviations**2
        shares = previous.variance.sum(axis=0) / np.trace(zero_lag(picture.autocovariance))
        doubt = blur(at_least_one_tree(shares.astype(np.float32)), DOUBT_WIDTH)
        changes = np.empty_like(pilot)
        for start in range(0, len(pilot), COMPONENTS_AT_ONCE):
            chosen = slice(start, start + COMPONENTS_AT_ONCE)
            changes[chosen] = self._change(noisy[chosen], pilot[chosen], doubt, lags[chosen])
        height, width = picture.pixels.shape[1:]
        change = np.tensordot(
            np.linalg.inv(parts.analysis), (changes * deviations)[:, :height, :width], 1
        )
        return Estimate(previous.mean + change, previous.variance)

    def _change(self, noisy: Array, pilot: Array, doubt: Array, autocovariances: Array) -> Array:
        refined = pilot
        for number in range(self.rounds):
            refined = refine(
                noisy, refined, doubt, autocovariances, Round(stride=self.stride), 2 * number
            )
        change: Array = 0.7 * (refined - pilot)
        return change
