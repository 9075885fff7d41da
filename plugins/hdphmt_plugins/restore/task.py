"""The denoising task: the parts that a preset names, and how its stages and passes are run."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Emission,
    Estimate,
    FeatureTransform,
    Fit,
    InputError,
    NoiseModel,
    NoisyBlock,
    NoisyPicture,
    Pass,
    Rng,
    Sampler,
    StackPass,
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
from hdphmt_plugins.restore.measure import contrast_range

NOMINAL_RANGE = 255.0
_MIN_TILE = 128


@attrs.frozen(kw_only=True, eq=False)
class Denoise(Task):
    """A tree model, and the `stages` that apply it. `prior` is a denoiser's model file.

    Each of `passes` wraps the stages and the passes before it. `noise` is used when a call names
    none. `tile` is the longest side denoised in one piece. `solver` is the pass that undoes an
    operator. With `last_step`, what is significant in the removed part is given back.
    """

    name: ClassVar[str] = "denoise"

    features: FeatureTransform
    topology: Topology
    emission: Emission
    sampler: Sampler
    stages: tuple[Stage, ...]
    passes: tuple[Stage, ...] = ()
    solver: Stage = attrs.Factory(lambda: resolve(Stage, "splitting"))
    last_step: bool = True
    prior: Path | None = None
    noise: NoiseModel = attrs.Factory(lambda: resolve(NoiseModel, "auto"))
    tile: int | None = attrs.field(default=None, validator=within(_MIN_TILE))
    learned: Fit | None = fitted(stored_as="fit")
    # The user's own settings, until it is known whether they are for training or for denoising.
    unchecked: dict[str, Any] | None = fitted()

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        if version > 1:
            return stored
        stored = {"passes": (resolve(Stage, "half-size"),), **stored, "unchecked": None}
        # The last step took the place of the stages that are gone.
        parts = [*stored["stages"], *stored["passes"]]
        stored["last_step"] = any(isinstance(one, dict | StackPass) for one in parts)
        for key in ("stages", "passes"):
            stored[key] = tuple(one for one in stored[key] if isinstance(one, Stage))
        stored["fit"] = stored.pop("learned", None)
        return stored

    def __attrs_post_init__(self) -> None:
        if not self.stages:
            raise ConfigError("stages must name at least one stage.")
        for key, parts in (("stages", self.stages), ("passes", (*self.passes, self.solver))):
            for part in parts:
                home = "passes" if isinstance(part, Pass) else "stages"
                if home != key:
                    raise ConfigError(f"{part.name!r} belongs in {home}, not in {key}.")
                part.check(self.model)

    @property
    def model(self) -> TreeModel:
        return TreeModel(
            features=self.features,
            topology=self.topology,
            emission=self.emission,
            sampler=self.sampler,
            fit=self.learned,
        )

    @property
    def uses_neighbours(self) -> bool:
        has_pass = any(isinstance(one, StackPass) for one in self.passes)
        return has_pass or takes_volumes(self.stages, self.model)

    def ignored_settings(self, use: str) -> dict[str, str]:
        own = {"prior": "training starts afresh. Give it when you denoise."}
        return super().ignored_settings(use) | (own if use == "training" else {})

    def ignored(self, keys: Iterable[str], training: bool = False) -> dict[str, str]:
        has_prior = self.prior is not None or self.learned is not None
        return self._ignored_in("training" if training else "prior" if has_prior else "noisy", keys)

    def given(self, settings: Mapping[str, Any]) -> Self:
        return attrs.evolve(self, unchecked=dict(settings)) if settings else self

    def with_prior(self) -> Self:
        """A copy that holds what the `prior` file learned, and no longer needs the file."""
        if self.prior is None:
            self._warn(self.ignored(self.unchecked or {}))
            return attrs.evolve(self, unchecked=None) if self.unchecked else self
        trained = _trained(self.prior, _version(self.prior))
        # One file may serve both to train a prior and to use it.
        unchecked = (self.unchecked or {}).items()
        self._warn(self.ignored(key for key, value in unchecked if value != _setting(trained, key)))
        # The preset's parts yield to the prior's, but what the user asked for must be the same.
        emission = _stand_in(self.emission, trained)
        for part in ("features", "topology") if emission else ("features", "topology", "emission"):
            asked = {key: value for key, value in unchecked if key.startswith(f"{part}.")}
            is_other = getattr(self, part).name != getattr(trained, part).name
            if is_other or any(value != _setting(trained, key) for key, value in asked.items()):
                raise ConfigError(
                    f"the prior {self.prior.name} was learned with the {part} "
                    f"{describe(trained)[part]}. Use those, or train a prior for yours."
                )
        learned = {stage.name: stage.fitted_values() for stage in trained.stages}
        stages = tuple(attrs.evolve(stage, **learned.get(stage.name, {})) for stage in self.stages)
        return attrs.evolve(
            self,
            features=trained.features,
            topology=trained.topology,
            emission=emission or trained.emission,
            stages=stages,
            prior=None,
            learned=trained.learned,
            unchecked=None,
        )

    def fit(self, clean: Sequence[Array], rng: Rng) -> Self:
        """Learn a prior from clean 2-D pictures, in place of any other."""
        self._warn(self.ignored(self.unchecked or {}, training=True))
        scaled = [
            image * (NOMINAL_RANGE / span)
            for image in (np.asarray(one, np.result_type(one, np.float32)) for one in clean)
            if (span := contrast_range(image[None]))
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
            unchecked=None,
        )

    def restore(self, block: NoisyBlock, data_range: float, seed: int) -> Estimate:
        """Run the stages and the passes on a block, at the scale of the priors."""
        unit = data_range / NOMINAL_RANGE
        scaled = attrs.evolve(
            block, pixels=block.pixels / unit, autocovariance=block.autocovariance / unit**2
        )
        passes = (*self.passes, self.solver) if block.operator else self.passes
        found = Stages(self.model, self.stages, passes, seed)(scaled)
        return Estimate(found.mean * unit, found.variance * unit**2)


@attrs.frozen(eq=False)
class Stages:
    """A preset's stages, with `passes` around them. The last pass is handed all before it."""

    model: TreeModel
    stages: Sequence[Stage]
    passes: Sequence[Stage]
    seed: int

    def __call__(self, block: NoisyBlock, draft: bool = False) -> Estimate:
        if draft:
            stages, passes = ([one.draft() for one in each] for each in (self.stages, self.passes))
            return attrs.evolve(self, stages=stages, passes=passes)(block)
        if self.passes:
            *earlier, last = self.passes
            assert isinstance(last, Pass)
            inner = attrs.evolve(self, passes=earlier)
            return last.run(self.model, block, inner, np.random.default_rng(self.seed))
        if block.pixels.shape[4] == 1 < block.pixels.shape[3]:  # stages take a signal as a row
            row = attrs.evolve(
                block, pixels=block.pixels.mT, autocovariance=block.autocovariance.mT
            )
            found = self(row)
            return Estimate(found.mean.mT, found.variance.mT)
        if block.pixels.shape[:2] == (1, 1) or not takes_volumes(self.stages, self.model):
            return block.map_planes(lambda plane: self._apply(plane, plane.pixels[0, 0]))
        # The longer of a block's two axes is the volumes' depth.
        order = (1, 2, 0, 3, 4) if len(block.pixels) > block.pixels.shape[1] else (0, 2, 1, 3, 4)
        each = [self._apply(block, volume) for volume in block.pixels.transpose(order)]
        mean, variance = (
            np.concatenate(parts, axis=1)[0].transpose(np.argsort(order))
            for parts in zip(*((one.mean, one.variance) for one in each), strict=True)
        )
        return Estimate(mean, variance)

    def _apply(self, block: NoisyBlock, pixels: Array) -> Estimate:
        """To a picture or a volume (C, ...) of the block. The result has two more axes in front."""
        if not block.autocovariance.any():
            return Estimate(pixels[None, None], np.zeros_like(pixels)[None, None])
        offset = pixels.mean(axis=tuple(range(1, pixels.ndim)), keepdims=True)
        picture = NoisyPicture(pixels - offset, block.autocovariance)
        # Every tile gets the same random numbers, so that tiles agree where they overlap.
        estimate, rng = None, np.random.default_rng(self.seed)
        for stage in self.stages:
            estimate = stage.apply(self.model, picture, estimate, rng)
        assert estimate is not None
        return Estimate((estimate.mean + offset)[None, None], estimate.variance[None, None])


def takes_volumes(stages: Iterable[Stage], model: TreeModel) -> bool:
    return all(stage.max_dimensions(model) == 3 for stage in stages)


def _setting(task: Denoise, key: str) -> Any:
    value = describe(task)
    for step in key.split("."):
        items = dict(enumerate(value)) if isinstance(value, list) else value
        value = (
            items.get(int(step) if step.isdigit() else step) if isinstance(items, dict) else None
        )
    return value.get("name") if isinstance(value, dict) else value


def _stand_in(emission: Emission, trained: Denoise) -> Emission | None:
    """`emission`, bound, if it is of another family that can read the prior's parameters."""
    draws = trained.learned.draws if trained.learned else ()
    # One family's sufficient statistics mean nothing to another.
    if emission.name == trained.emission.name or any(draw.counts is not None for draw in draws):
        return None
    rng = np.random.default_rng(0)
    picture = NOMINAL_RANGE * rng.random((_MIN_TILE, _MIN_TILE))
    values = trained.topology.observe(trained.features.forward(picture)).values
    emission = emission.bind(values)
    shapes = [
        {name: np.shape(value) for name, value in family.initial_parameters(values, 2, rng).items()}
        for family in (trained.emission.bind(values), emission)
    ]
    return emission if shapes[0] == shapes[1] else None


@lru_cache(maxsize=4)
def _trained(prior: Path, _version: object) -> Denoise:
    """Unpacking a prior takes longer than denoising a small picture."""
    task: Denoise = load_model(prior, "denoiser")[1]["task"]
    return task


def _version(file: Path) -> tuple[int, ...] | None:
    try:
        status = file.stat()
    except OSError:  # `load_model` says why
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
