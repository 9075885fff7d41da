"""The stage that denoises with a learned tree of patches."""

from collections.abc import Sequence
from typing import ClassVar, Self

import attrs

from hdphmt_core import (
    Array,
    ConfigError,
    Estimate,
    NoisyEmission,
    NoisyPicture,
    Rng,
    Stage,
    TreeModel,
    fitted,
    require,
    within,
)
from hdphmt_plugins.patches.basis import N_SYMMETRIES
from hdphmt_plugins.patches.calibration import calibrate, calibrated_variance
from hdphmt_plugins.patches.channels import Components, by_related_channels
from hdphmt_plugins.patches.estimate import estimate
from hdphmt_plugins.patches.learning import learn_prior
from hdphmt_plugins.patches.prior import PatchPrior
from hdphmt_plugins.patches.pyramid import PatchPyramid
from hdphmt_plugins.patches.tuning import tune


@attrs.frozen(kw_only=True, eq=False)
class PatchTree(Stage):
    """The posterior mean of the patches, averaged over `shifts` placements of the trees.

    Learning ends with `tuning_steps` steps on the denoising error; with none, the prior is the
    sampler's posterior mean.
    """

    name: ClassVar[str] = "patch-tree"

    shifts: int = attrs.field(default=8, validator=within(1, 64))
    tuning_steps: int = attrs.field(default=0, validator=within(0))
    prior: PatchPrior | None = fitted()

    def check(self, model: TreeModel) -> None:
        if not isinstance(model.features, PatchPyramid):
            raise ConfigError(
                f"the stage {self.name!r} needs the features {PatchPyramid.name!r}, "
                f"not {model.features.name!r}."
            )
        require(model.emission, NoisyEmission, f"the stage {self.name!r}")
        model.sampler.check(model.emission, noisy=False)
        n_states = model.sampler.max_states
        if n_states % N_SYMMETRIES or n_states < 2 * N_SYMMETRIES:
            raise ConfigError(
                f"the stage {self.name!r} ties states in eights, so max_states must be "
                f"16, 24, 32 and so on; not {n_states}."
            )

    def learn(self, model: TreeModel, clean: Sequence[Array], rng: Rng) -> tuple[Self, TreeModel]:
        prior, summary = learn_prior(model, clean, rng)
        if self.tuning_steps:
            prior = tune(prior, model.topology, clean, self.tuning_steps, rng)
        prior = attrs.evolve(prior, calibration=calibrate(prior, model.topology, clean, rng))
        return attrs.evolve(self, prior=prior), attrs.evolve(model, fit=summary)

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        prior = self.prior
        if prior is None:
            raise ConfigError(
                f"the stage {self.name!r} has no prior. Name one in the preset, or call fit first."
            )

        def denoise(related: NoisyPicture, _: Array) -> Estimate:
            parts = Components.of(related)
            found = estimate(
                prior, model.topology, parts.planes, parts.autocovariances, self.shifts
            )
            variance = calibrated_variance(
                found, parts.noise_variances, prior.calibration, self.shifts
            )
            return parts.to_channels(found.mean, variance)

        return by_related_channels(picture, denoise)
