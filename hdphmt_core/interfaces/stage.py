"""Stages: the steps of a denoiser, each improving on the last one's estimate."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

import attrs

from hdphmt_core.arrays import Array, Rng
from hdphmt_core.interfaces.emission import Emission
from hdphmt_core.interfaces.features import FeatureTransform
from hdphmt_core.interfaces.sampler import Sampler
from hdphmt_core.interfaces.topology import Topology
from hdphmt_core.parts import Part
from hdphmt_core.records import Fit, storable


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
    """Finite `pixels` (C, H, W), scaled to the contrast of a photograph from 0 to 255.

    The noise is Gaussian and stationary. Its `autocovariance` (C, C, h, w) has odd sides with zero
    lag at the centre, so white noise has h = w = 1.
    """

    pixels: Array
    autocovariance: Array


@attrs.frozen(eq=False)
class Estimate:
    """The clean picture's posterior `mean` and `variance`, both (C, H, W)."""

    mean: Array
    variance: Array


class Stage(Part):
    kind: ClassVar[str] = "stage"

    def check(self, model: TreeModel) -> None:
        """Raise a `ConfigError` if this stage cannot work with the model's parts."""

    def learn(self, model: TreeModel, clean: Sequence[Array], rng: Rng) -> tuple[Self, TreeModel]:
        """Learn from clean 2-D pictures, scaled as in `NoisyPicture`. Stages learn in order."""
        return self, model

    @abstractmethod
    def apply(
        self, model: TreeModel, picture: NoisyPicture, previous: Estimate | None, rng: Rng
    ) -> Estimate:
        """Denoise a picture of any size."""
