"""Raw colour mosaics, such as Bayer's, whose pixels see through four filters in a 2x2 pattern."""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, InputError, NoiseModel, NoiseSample
from hdphmt_plugins.restore.noise.wrapped import WrappedNoise

_CELLS = 4  # a side, over which colour is taken as constant
_MIN_PATTERN = 0.5  # its power over the noise's; a fainter one does less harm than halving would
_MAX_ROWS = 64  # of blocks, that are looked at


@attrs.frozen(kw_only=True, eq=False)
class MosaicNoise(WrappedNoise):
    """Noise in a 2x2 colour mosaic, which is denoised as four channels of half the size.

    The result is a mosaic again: it is not demosaiced.

    Parameters
    ----------
    base : NoiseModel or str
        The noise of the four planes, in reading order. By default it is chosen.

    Other Parameters
    ----------------
    sigma : optional
        Set by estimation.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(np.tile([[50, 100], [100, 30]], (64, 64)), 8)
    >>> hdphmt.Denoiser("fast").restore(noisy).noise.name
    'mosaic'
    """

    name: ClassVar[str] = "mosaic"

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        if sample.crops.shape[1] != 1:
            raise InputError(
                f"a mosaic has one channel, and this picture has {sample.crops.shape[1]}."
            )
        base = self.base.estimate_from_sample(_split_sample(sample))
        return attrs.evolve(self, base=base, sigma=base.sigma)

    def for_tile(self, plane: int, rows: slice, columns: slice) -> NoiseModel:
        rows, columns = (slice(one.start // 2, (one.stop + 1) // 2) for one in (rows, columns))
        return super().for_tile(plane, rows, columns)

    def stabilise(self, pixels: Array) -> Array:
        return self.base.stabilise(_split(pixels))

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        mean, variance = self.base.undo(mean, variance, _split(noisy))
        return _joined(mean, noisy.shape), _joined(variance, noisy.shape)

    def summary(self) -> str:
        return f"a 2x2 mosaic with {self.base.summary()}"


def is_mosaic(crops: Array) -> bool:
    """Whether most of (n, C, h, w) holds a checkerboard, or lines of period 2 both ways."""
    side = 2 * _CELLS
    rows, columns = (length // side for length in crops.shape[2:])
    if crops.shape[1] != 1 or not rows * columns:
        return False
    strips = crops[:, 0, : rows * side, : columns * side].reshape(-1, side, columns * side)
    strips = strips[:: 1 + len(strips) // _MAX_ROWS]
    cells = strips.reshape(-1, _CELLS, 2, columns, _CELLS, 2).transpose(2, 5, 0, 3, 1, 4)
    first, second, third, fourth = cells.reshape(4, -1, _CELLS**2)

    def stands_out(differences: Array) -> bool:
        spreads = differences.var(axis=1)
        powers = differences.mean(axis=1)[spreads > 0] ** 2
        return 2 * int(np.sum(powers > _MIN_PATTERN * spreads[spreads > 0])) > len(powers)

    if stands_out(first - second - third + fourth):
        return True
    # A slope gives differences within cells too, but the same ones between cells.
    across, down = (first + third - second - fourth), (first + second - third - fourth)
    sums = (first + second + third + fourth).reshape(-1, _CELLS, _CELLS)
    slopes = (np.gradient(sums, axis=axis).reshape(len(sums), -1) / 4 for axis in (2, 1))
    return all(stands_out(one + slope) for one, slope in zip((across, down), slopes, strict=True))


def _split(pixels: Array) -> Array:
    """(..., 1, H, W) to (..., 4, H / 2, W / 2). An odd side repeats its last line of a colour."""
    padding = [(0, 0)] * (pixels.ndim - 2) + [(0, side % 2) for side in pixels.shape[-2:]]
    even = np.pad(pixels, padding, mode="reflect")
    return np.concatenate([even[..., row::2, column::2] for row, column in np.ndindex(2, 2)], -3)


def _joined(planes: Array, shape: tuple[int, ...]) -> Array:
    height, width = planes.shape[1:]
    whole = planes.reshape(2, 2, height, width).transpose(2, 0, 3, 1).reshape(1, 2 * height, -1)
    return whole[:, : shape[1], : shape[2]]


def _split_sample(sample: NoiseSample) -> NoiseSample:
    count, height, width = sample.shape
    return NoiseSample(
        crops=_split(sample.crops),
        origins=sample.origins // (1, 2, 2),
        shape=(count, (height + 1) // 2, (width + 1) // 2),
        read_plane=lambda number: _split_sample(sample.read_plane(number)),
    )
