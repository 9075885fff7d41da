"""The stage that denoises with a learned tree of patches."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Estimate,
    FeatureTransform,
    NoisyEmission,
    NoisyPicture,
    Rng,
    Stage,
    TreeModel,
    fitted,
    require,
    resolve,
    within,
)
from hdphmt_plugins.features.dct import N_SYMMETRIES
from hdphmt_plugins.restore.components import Components, by_related_channels
from hdphmt_plugins.restore.patch_tree.estimate import estimate
from hdphmt_plugins.restore.patch_tree.filters import is_wiener
from hdphmt_plugins.restore.patch_tree.learning import learn_prior
from hdphmt_plugins.restore.patch_tree.prior import PatchPrior
from hdphmt_plugins.restore.patch_tree.tuning import calibrate, calibrated_variance, tune


@attrs.frozen(kw_only=True, eq=False)
class PatchTree(Stage):
    """The posterior mean of the patches, averaged over `shifts` placements of the trees.

    Messages leave out the states that are under `pruning` times as likely as a patch's best.
    Learning ends with `tuning_steps` steps on the denoising error; with none, the prior is the
    sampler's posterior mean.
    """

    name: ClassVar[str] = "patch-tree"

    shifts: int = attrs.field(default=8, validator=within(1, 64))
    pruning: float = attrs.field(default=0.0, validator=within(0, 0.5))
    tuning_steps: int = attrs.field(default=0, validator=within(0))
    prior: PatchPrior | None = fitted()

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        if isinstance(old := stored.get("prior"), dict):
            kept = {key: old[key] for key in old.keys() - {"name", "log_distrust"}}
            stored["prior"] = PatchPrior(**kept, log_variance_scales=old["log_distrust"])
        return stored

    def check(self, model: TreeModel) -> None:
        if not isinstance(model.features, type(resolve(FeatureTransform, "patch-pyramid"))):
            raise ConfigError(
                f"the stage {self.name!r} needs the features 'patch-pyramid', "
                f"not {model.features.name!r}. The preset 'haar' takes any invertible transform."
            )
        require(model.emission, NoisyEmission, f"the stage {self.name!r}")
        model.sampler.check(model.emission, noisy=False)
        if not model.sampler.is_truncated:
            raise ConfigError(
                f"the stage {self.name!r} needs a fixed number of states, which the sampler "
                f"{model.sampler.name!r} does not keep. Choose 'online-em' or 'blocked'."
            )
        if model.sampler.without_moves() is not model.sampler:
            raise ConfigError(
                f"the stage {self.name!r} ties states in eights, which split_merge would undo. "
                "Set split_merge = 0."
            )
        if np.ptp(model.topology.build(((2, 2), (4, 4), (8, 8))).label[:4]):
            raise ConfigError(
                f"the stage {self.name!r} shifts its trees, so the topology "
                f"{model.topology.name!r} must treat all places alike. Set root_grid = [1, 1]."
            )
        if self.tuning_steps and not is_wiener(model.emission):
            raise ConfigError(
                f"tuning_steps needs the capability WienerEmission (state_covariances), which the "
                f"emission {model.emission.name!r} lacks. Set it to 0, or choose another emission."
            )
        n_states = model.sampler.max_states
        if n_states % N_SYMMETRIES or n_states < 2 * N_SYMMETRIES:
            raise ConfigError(
                f"the stage {self.name!r} ties states in eights, so max_states must be "
                f"16, 24, 32 and so on; not {n_states}."
            )

    def ignored_settings(self, use: str) -> dict[str, str]:
        if use == "training":
            last = f"the stage {self.name!r} takes only the last draw. Use 'posterior-mean'."
            clean = f"the stage {self.name!r} learns from clean pictures. Use 'posterior-mean'."
            return {"/sampler.draws": last, "/sampler.clean_rounds": clean}
        reason = (
            f"the stage {self.name!r} applies a prior that is already learned. "
            "Learn your own with `hdphmt train denoiser` or Denoiser.fit."
        )
        return {"/sampler": reason, "tuning_steps": reason}

    def draft(self) -> Self:
        return attrs.evolve(self, shifts=min(self.shifts, 2))

    def learn(self, model: TreeModel, clean: Sequence[Array], rng: Rng) -> tuple[Self, TreeModel]:
        prior, model = learn_prior(model, clean, rng)
        if self.tuning_steps:
            if prior.parameters is not None:
                raise ConfigError(
                    f"tuning_steps moves a parameter named 'covariance', but the emission "
                    f"{model.emission.name!r} has {', '.join(prior.parameters)}. Set it to 0."
                )
            prior = tune(prior, model, clean, self.tuning_steps, rng)
        prior = attrs.evolve(prior, calibration=calibrate(prior, model, clean, rng))
        return attrs.evolve(self, prior=prior), model

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        prior = self.prior
        if prior is None:
            raise ConfigError(
                f"the stage {self.name!r} has no prior. Name one in the preset, or call fit first."
            )

        def denoise(parts: Components, _: Array) -> Estimate:
            found = estimate(
                prior, model, parts.planes, parts.autocovariances, self.shifts, self.pruning
            )
            variance = calibrated_variance(
                found, parts.autocovariances, prior.calibration, self.shifts
            )
            return parts.to_channels(found.mean, variance)

        return by_related_channels(picture, denoise)
