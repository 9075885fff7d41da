"""Feature transforms: from a picture to a pyramid of vectors."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, Self

from hdphmt_core.arrays import Array, Rng
from hdphmt_core.interfaces.part import Part


class FeatureTransform(Part):
    """A map from a picture to levels of feature vectors, coarsest first."""

    kind: ClassVar[str] = "features"
    # Whether a categorizer or an image model gives it (H, W, 3) pictures, in place of grey ones.
    sees_colour: ClassVar[bool] = False

    def fit(self, images: Sequence[Array], rng: Rng) -> Self:
        """Return a copy that has learned what it needs, such as a codebook, from 2-D images."""
        return self

    @abstractmethod
    def forward(self, image: Array) -> list[Array]:
        """Turn a 2-D image into levels of shape (h, w, D), coarsest first. Words have D = 1."""


class InvertibleTransform(FeatureTransform):
    """A linear transform whose levels, with a low-pass residual, make up the image."""

    @property
    @abstractmethod
    def period(self) -> int:
        """Sides must be multiples of this, and a shift by it moves the levels by whole nodes."""

    @property
    def smallest_side(self) -> int:
        return self.period

    @abstractmethod
    def inverse(self, levels: Sequence[Array]) -> Array:
        """The image that has these levels and a residual of zero."""

    @abstractmethod
    def noise_covariance(self, autocovariance: Array) -> Array:
        """A node's covariance at each level, (levels, D, D), under stationary noise.

        `autocovariance` is 2-D with odd sides and the variance at its centre: [[1.0]] is white.
        """
