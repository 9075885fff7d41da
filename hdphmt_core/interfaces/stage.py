"""Stages: the steps of a denoiser, each improving on the last one's estimate; and passes."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import ClassVar, Protocol, Self

import attrs
import numpy as np

from hdphmt_core.arrays import Array, Rng
from hdphmt_core.errors import ConfigError
from hdphmt_core.interfaces.emission import Emission
from hdphmt_core.interfaces.features import FeatureTransform
from hdphmt_core.interfaces.operator import Operator
from hdphmt_core.interfaces.part import Part
from hdphmt_core.interfaces.sampler import Sampler
from hdphmt_core.interfaces.topology import Topology
from hdphmt_core.model.records import Fit, storable
from hdphmt_core.runtime.execution import parallel_map


@storable("tree-model")
@attrs.frozen(eq=False, kw_only=True)
class TreeModel:
    """The parts of one hidden Markov tree over pictures, and what they learned, if anything."""

    features: FeatureTransform
    topology: Topology
    emission: Emission
    sampler: Sampler
    fit: Fit | None = None


@attrs.frozen(eq=False)
class NoisyPicture:
    """What a stage denoises. The noise is Gaussian and stationary.

    Parameters
    ----------
    pixels : ndarray of shape (C, H, W)
        Finite, and scaled to the contrast of a photograph from 0 to 255. A signal has H = 1. A
        stage whose `max_dimensions` is 3 may be given a volume (C, Z, H, W), whose planes have
        independent noise.
    autocovariance : ndarray of shape (C, C, h, w)
        With odd sides and zero lag at the centre, so white noise has h = w = 1.
    """

    pixels: Array
    autocovariance: Array


@attrs.frozen(eq=False)
class Estimate:
    """The posterior of a clean picture, shaped as the noisy pixels."""

    mean: Array
    variance: Array


@attrs.frozen(eq=False)
class NoisyBlock:
    """One tile of neighbouring planes, scaled as a `NoisyPicture` is.

    Parameters
    ----------
    pixels : ndarray of shape (T, Z, C, H, W)
        Finite values. T and Z are 1 unless the preset uses neighbouring planes.
    autocovariance : ndarray of shape (C, C, h, w)
        Of the noise within a plane, and the same for every plane.
    is_stabilised : bool
        Whether the values went through a variance-stabilising transform.
    operator : Operator or None
        What made the pixels from the scene. Only the preset's `solver` is given one.
    weights : ndarray or None
        With an operator, what each pixel's noise variance is divided by: 0 where there is no data.
    holes : ndarray of bool or None
        Which pixels are no data, and were filled in from those around them in their plane.
    """

    pixels: Array
    autocovariance: Array
    is_stabilised: bool = False
    operator: Operator | None = None
    weights: Array | None = None
    holes: Array | None = None

    def map_planes(self, denoise: Callable[["NoisyBlock"], Estimate]) -> Estimate:
        """Denoise each plane as a block of its own, with T = Z = 1, on the runtime's threads."""
        places = list(np.ndindex(self.pixels.shape[:2]))
        if len(places) == 1:
            return denoise(self)
        planes = (
            attrs.evolve(self, pixels=self.pixels[place][None, None], holes=None)
            for place in places
        )
        mean, variance = np.empty_like(self.pixels), np.empty_like(self.pixels)
        for place, found in zip(places, parallel_map(denoise, planes), strict=True):
            mean[place], variance[place] = found.mean[0, 0], found.variance[0, 0]
        return Estimate(mean, variance)


class Stage(Part):
    """A step of a denoiser, which improves on the last one's estimate."""

    kind: ClassVar[str] = "stage"

    def check(self, model: TreeModel) -> None:
        """Raise a `ConfigError` if this stage cannot work with the model's parts."""

    def learn(self, model: TreeModel, clean: Sequence[Array], rng: Rng) -> tuple[Self, TreeModel]:
        """Learn from clean 2-D pictures, scaled as in `NoisyPicture`. Stages learn in order."""
        return self, model

    def max_dimensions(self, model: TreeModel) -> int:
        """2, or 3 if `apply` takes volumes under this model."""
        return 2

    def draft(self) -> Self:
        """A cheaper copy, for passes that run the stages many times."""
        return self

    @abstractmethod
    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        """Denoise a picture of any size."""


class Inner(Protocol):
    """The stages and passes that a pass wraps. With `draft`, they run as their drafts."""

    def __call__(self, block: NoisyBlock, draft: bool = ...) -> Estimate: ...


class Pass(Stage):
    """A stage that runs the others, on whatever pictures and as often as it likes.

    A preset lists these under `passes`, innermost first.
    """

    @abstractmethod
    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        """Denoise a block of any size, without changing it. `rng` is the only source of chance."""

    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        raise ConfigError(f"{self.name!r} is a pass, which needs stages to run.")


class StackPass(Pass):
    """A pass that is given a stack in blocks of several neighbouring planes."""
