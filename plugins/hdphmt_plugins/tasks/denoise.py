"""Denoising: bring a picture to the priors' scale, and run the stages on it."""

from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, Self

import attrs

from hdphmt_core import (
    Array,
    ConfigError,
    Emission,
    Estimate,
    FeatureTransform,
    Fit,
    InputError,
    NoiseModel,
    NoisyPicture,
    Rng,
    Sampler,
    Stage,
    Task,
    Topology,
    TreeModel,
    describe,
    fitted,
    load_model,
    resolve,
    within,
)
from hdphmt_plugins.tasks.contrast import contrast_range

NOMINAL_RANGE = 255.0
_TILE_SIDE = 1280  # for up to three channels; more get smaller tiles, and so the same memory
_SMALLEST_TILE = 128


@attrs.frozen(kw_only=True, eq=False)
class Denoise(Task):
    """A tree model, and the `stages` that apply it. `prior` is a denoiser's model file.

    `noise` is used when a call names none. `tile` is the longest side denoised in one piece.
    """

    name: ClassVar[str] = "denoise"

    features: FeatureTransform
    topology: Topology
    emission: Emission
    sampler: Sampler
    stages: tuple[Stage, ...]
    prior: Path | None = None
    noise: NoiseModel = attrs.Factory(lambda: resolve(NoiseModel, "auto"))
    tile: int | None = attrs.field(default=None, validator=within(_SMALLEST_TILE))
    learned: Fit | None = fitted()

    def __attrs_post_init__(self) -> None:
        if not self.stages:
            raise ConfigError("stages must name at least one stage.")
        for stage in self.stages:
            stage.check(self.model)

    @property
    def model(self) -> TreeModel:
        return TreeModel(
            features=self.features,
            topology=self.topology,
            emission=self.emission,
            sampler=self.sampler,
            fit=self.learned,
        )

    def tile_side(self, channels: int) -> int:
        return self.tile or int(_TILE_SIDE * min(1.0, 3 / channels) ** 0.5)

    def with_prior(self) -> Self:
        """A copy that holds what the `prior` file learned, and no longer needs the file."""
        if self.prior is None:
            return self
        trained: Denoise = load_model(self.prior, "denoiser")[1]["task"]
        for part in ("features", "topology", "emission"):
            if describe(getattr(self, part)) != describe(getattr(trained, part)):
                raise ConfigError(
                    f"the prior {self.prior.name} was learned with the {part} "
                    f"{describe(getattr(trained, part))}. Use those, or train a prior for yours."
                )
        learned = {stage.name: stage.fitted_values() for stage in trained.stages}
        stages = tuple(attrs.evolve(stage, **learned.get(stage.name, {})) for stage in self.stages)
        return attrs.evolve(
            self,
            features=trained.features,
            emission=trained.emission,
            stages=stages,
            prior=None,
            learned=trained.learned,
        )

    def fit(self, clean: Sequence[Array], rng: Rng) -> Self:
        """Learn a prior from clean 2-D pictures, in place of any other."""
        ranges = [contrast_range(image[None]) for image in clean]
        scaled = [
            image * (NOMINAL_RANGE / span)
            for image, span in zip(clean, ranges, strict=True)
            if span
        ]
        if not scaled:
            raise InputError("there is no picture to learn from that is not constant.")
        model, stages = attrs.evolve(self.model, fit=None), []
        for stage in self.stages:
            stage, model = stage.learn(model, scaled, rng)
            stages.append(stage)
        return attrs.evolve(
            self,
            features=model.features,
            emission=model.emission,
            stages=tuple(stages),
            prior=None,
            learned=model.fit,
        )

    def run_stages(
        self, pixels: Array, autocovariance: Array, data_range: float, rng: Rng
    ) -> Estimate:
        """Denoise (C, H, W) under stationary Gaussian noise, all in the picture's own units."""
        if data_range == 0 or not autocovariance.any():
            return Estimate(pixels, 0 * pixels)
        offset, unit = pixels.mean(axis=(1, 2), keepdims=True), data_range / NOMINAL_RANGE
        picture = NoisyPicture((pixels - offset) / unit, autocovariance / unit**2)
        estimate = None
        for stage in self.stages:
            estimate = stage.apply(self.model, picture, estimate, rng)
        assert estimate is not None
        return Estimate(estimate.mean * unit + offset, estimate.variance * unit**2)
