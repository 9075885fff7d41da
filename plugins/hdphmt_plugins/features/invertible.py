"""What the invertible transforms share: mirrored margins, and the whitening of their levels."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache

import attrs
import numpy as np

from hdphmt_core import Array, InvertibleTransform

# The transforms wrap around, and a mirrored margin keeps that seam out of the data. Its width is
# by number of axes, since a margin costs little on a signal and much on a volume.
MARGINS = {1: 256, 2: 16, 3: 4}


def mirrored_out(image: Array, features: InvertibleTransform, margin: int = 0) -> Array:
    """With `margin` before each axis, and at least that after it, to a shape that suits."""
    whole = features.padded_shape([side + 2 * margin for side in image.shape])
    widths = [(margin, new - old - margin) for new, old in zip(whole, image.shape, strict=True)]
    return np.pad(image, widths, "symmetric") if np.any(widths) else image


@attrs.frozen
class Frame:
    """Data of `shape`, mirrored out for the transform and then moved by `shift`."""

    shape: tuple[int, ...]
    features: InvertibleTransform
    shift: tuple[int, ...]

    @property
    def margin(self) -> int:
        return MARGINS[len(self.shape)]

    def pad(self, image: Array) -> Array:
        padded = mirrored_out(image, self.features, self.margin)
        return np.roll(padded, self.shift, range(image.ndim))

    def crop(self, padded: Array) -> Array:
        unrolled = np.roll(padded, [-self.margin - step for step in self.shift], range(padded.ndim))
        return unrolled[tuple(map(slice, self.shape))]


class WhitenedTransform(InvertibleTransform):
    """Unit white noise comes out isotropic, with each level's gain as its deviation.

    That lets levels share states. Data of a size that the transform cannot take is mirrored out at
    its far edges. Subclasses are hashable, since the whitening is kept for each choice of settings.
    """

    @abstractmethod
    def gains(self) -> list[float]:
        """One per level, coarsest first."""

    @abstractmethod
    def analyse(self, image: Array) -> list[Array]:
        """The levels before whitening."""

    @abstractmethod
    def synthesise(self, levels: Sequence[Array]) -> Array:
        """The array that has these levels before whitening, and a residual of zero."""

    @abstractmethod
    def raw_covariance(self, autocovariance: Array) -> Array:
        """`noise_covariance` before whitening."""

    def forward(self, image: Array) -> list[Array]:
        centred = (image - image.mean(dtype=float)).astype(np.float32)  # no level holds the mean
        levels = self.analyse(mirrored_out(centred, self))
        return list(map(_mixed, levels, _whiteners(self, image.ndim)))

    def inverse(self, levels: Sequence[Array]) -> Array:
        colourers = np.linalg.inv(_whiteners(self, levels[0].ndim - 1))
        return self.synthesise(list(map(_mixed, levels, colourers)))

    def noise_covariance(self, autocovariance: Array) -> Array:
        whiteners = _whiteners(self, autocovariance.ndim)
        covariance: Array = whiteners @ self.raw_covariance(autocovariance) @ whiteners
        return covariance


def _mixed(level: Array, matrix: Array) -> Array:
    """Each node's vector times `matrix`, in one product."""
    nodes = level.reshape(-1, len(matrix)).astype(np.float32, copy=False)
    return (nodes @ matrix.astype(np.float32)).reshape(level.shape)


@lru_cache(maxsize=64)
def _whiteners(transform: WhitenedTransform, ndim: int) -> Array:
    """Symmetric roots, which keep each coordinate close to the orientation that it had."""
    variances, axes = np.linalg.eigh(transform.raw_covariance(np.ones((1,) * ndim)))
    scales = np.array(transform.gains())[:, None] / np.sqrt(variances)
    whiteners: Array = axes * scales[:, None, :] @ axes.mT
    return whiteners


def power_spectrum(autocovariance: Array, shape: Sequence[int]) -> Array:
    """The noise's power on an FFT grid of this shape. It is one for unit white noise."""
    lags = [(np.arange(n) - n // 2) % m for n, m in zip(autocovariance.shape, shape, strict=True)]
    wrapped = np.zeros(shape)
    np.add.at(wrapped, np.ix_(*lags), autocovariance)
    power: Array = np.maximum(np.fft.fftn(wrapped).real, 0)
    return power
