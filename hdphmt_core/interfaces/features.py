"""Feature transforms: from a signal, a picture or a volume to a pyramid of vectors."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import ClassVar, Self

import numpy as np

from hdphmt_core.arrays import Array, Rng
from hdphmt_core.interfaces.part import Part

# By number of axes, the side of the data on which a transform is tried.
TRIAL_SIDES = {1: 4096, 2: 128, 3: 32}
# A transform whose smallest input is larger than this is not tried.
MAX_TRIAL_SAMPLES = 2**21


def ndims_where(works: Callable[[int], object]) -> tuple[int, ...]:
    """Those of one, two and three axes for which `works` is true and raises nothing."""
    found = []
    for ndim in TRIAL_SIDES:
        with suppress(Exception):  # code for other dimensions fails in any way at all
            found += [ndim] if works(ndim) else []
    return tuple(found)


class FeatureTransform(Part):
    """A map from a signal, a picture or a volume to levels of feature vectors, coarsest first."""

    kind: ClassVar[str] = "features"
    # Whether a categorizer or an image model gives it a last axis of 3 colours, in place of grey.
    sees_colour: ClassVar[bool] = False

    def fit(self, images: Sequence[Array], rng: Rng) -> Self:
        """Return a copy that has learned what it needs, such as a codebook."""
        return self

    @abstractmethod
    def forward(self, image: Array) -> list[Array]:
        """Turn an array into levels (*sides, D), with a side for each of its axes.

        The coarsest comes first. Words have D = 1.
        """

    def ndims(self) -> tuple[int, ...]:
        """The numbers of axes that it takes: 1 for signals, 2 for pictures and 3 for volumes.

        By default, those for which it turns noise with equal sides into levels with equal sides.
        """
        return ndims_where(self._trial_levels) or (2,)

    def trial_shape(self, ndim: int) -> tuple[int, ...]:
        """The shape of small data that it can take."""
        return (TRIAL_SIDES[ndim],) * ndim

    def _trial_levels(self, ndim: int) -> list[Array]:
        """Its levels of noise, or none if they do not suit so many axes."""
        if np.prod(self.trial_shape(ndim), dtype=float) > MAX_TRIAL_SAMPLES:
            return []
        rng = np.random.default_rng(0)
        noise = 255 * rng.random(self.trial_shape(ndim) + (3,) * self.sees_colour)
        levels = self.fit([noise], rng).forward(noise)
        return levels if all(one.shape[:-1] == one.shape[:1] * ndim for one in levels) else []


class InvertibleTransform(FeatureTransform):
    """A linear transform whose levels, with a low-pass residual, make up its input."""

    @property
    @abstractmethod
    def period(self) -> int:
        """Sides must be multiples of this, and a shift by it moves the levels by whole nodes."""

    @property
    def smallest_side(self) -> int:
        return self.period

    @abstractmethod
    def inverse(self, levels: Sequence[Array]) -> Array:
        """The array that has these levels and a residual of zero."""

    @abstractmethod
    def noise_covariance(self, autocovariance: Array) -> Array:
        """A node's covariance at each level, (levels, D, D), under stationary noise.

        `autocovariance` has the data's number of axes, odd sides, and the variance at its centre:
        [1.0] is white noise on a signal, and [[1.0]] on a picture.
        """

    def candidates(self) -> "Sequence[InvertibleTransform]":
        """Transforms among which a denoiser chooses by their evidence. By default, this alone.

        Their levels must have the same shapes, and the same covariance under white noise.
        """
        return [self]

    def padded_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The smallest shape that it takes and that holds `shape`."""
        least, period = self.smallest_side, self.period
        return tuple(-(-max(side, least) // period) * period for side in shape)

    def trial_shape(self, ndim: int) -> tuple[int, ...]:
        return self.padded_shape(super().trial_shape(ndim))

    def ndims(self) -> tuple[int, ...]:
        def inverts(ndim: int) -> bool:
            levels = self._trial_levels(ndim)
            covariances = np.shape(self.noise_covariance(np.ones((1,) * ndim)))
            has_noise = covariances == (len(levels), *levels[0].shape[-1:] * 2)
            return has_noise and self.inverse(levels).shape == self.trial_shape(ndim)

        return ndims_where(inverts) or super().ndims()
