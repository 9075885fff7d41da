"""Whitening a pyramid's vectors, so that its levels can share states."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from hdphmt_core import Array, InvertibleTransform


class WhitenedTransform(InvertibleTransform):
    """Unit white noise comes out isotropic, with each level's gain as its deviation.

    A picture of a size that the transform cannot take is mirrored out at its far edges.
    Subclasses are hashable, since the whitening is kept for each choice of settings.
    """

    @abstractmethod
    def gains(self) -> list[float]:
        """One per level, coarsest first."""

    @abstractmethod
    def analyse(self, image: Array) -> list[Array]:
        """The levels before whitening."""

    @abstractmethod
    def synthesise(self, levels: Sequence[Array]) -> Array:
        """The image of levels before whitening, with a residual of zero."""

    @abstractmethod
    def raw_covariance(self, autocovariance: Array) -> Array:
        """`noise_covariance` before whitening."""

    def forward(self, image: Array) -> list[Array]:
        sides = [
            max(-(-side // self.period) * self.period, self.smallest_side) for side in image.shape
        ]
        image = np.pad(
            image,
            [(0, new - old) for new, old in zip(sides, image.shape, strict=True)],
            "symmetric",
        )
        pairs = zip(self.analyse(image), _whiteners(self), strict=True)
        return [(level @ whitener).astype(np.float32) for level, whitener in pairs]

    def inverse(self, levels: Sequence[Array]) -> Array:
        pairs = zip(levels, np.linalg.inv(_whiteners(self)), strict=True)
        return self.synthesise([level @ colourer for level, colourer in pairs])

    def noise_covariance(self, autocovariance: Array) -> Array:
        covariance: Array = (
            _whiteners(self) @ self.raw_covariance(autocovariance) @ _whiteners(self)
        )
        return covariance


@lru_cache(maxsize=16)
def _whiteners(transform: WhitenedTransform) -> Array:
    """Symmetric roots, which keep each coordinate close to the orientation that it had."""
    variances, axes = np.linalg.eigh(transform.raw_covariance(np.ones((1, 1))))
    scales = np.array(transform.gains())[:, None] / np.sqrt(variances)
    whiteners: Array = axes * scales[:, None, :] @ axes.mT
    return whiteners


def power_spectrum(autocovariance: Array, side: int) -> Array:
    """The noise's power on the FFT grid of a square of `side`, which is one for unit white."""
    lags = np.indices(autocovariance.shape) - np.array(autocovariance.shape)[:, None, None] // 2
    wrapped = np.zeros((side, side))
    np.add.at(wrapped, tuple(lags % side), autocovariance)
    power: Array = np.maximum(np.fft.fft2(wrapped).real, 0)
    return power
