"""A convolution and its transpose: tap by tap if the PSF has few, and otherwise by the FFT."""

import math
from functools import lru_cache, partial, reduce
from typing import Any

import numpy as np

from hdphmt_core import Array, compiled, thread_count
from hdphmt_plugins.restore.vector_code import sum_taps

Shape = tuple[int, ...]

# Up to this many taps, the FFT is no quicker.
_MAX_TAPS = 128
# A PSF is a product of its profiles if they give it to this share of its peak: float32's rounding.
_ROUNDING = 1e-6
# Threads slow a smaller FFT, since each axis moves the array between their caches.
_MIN_THREADED = 2**20


def quickest(kernel: Array, margins: Shape) -> "ByTaps | ByFourier":
    """For a `kernel` with odd sides and a sum of 1, and scenes that pass the frame by `margins`."""
    axes = set(range(kernel.ndim))
    factors = [kernel.sum(axis=tuple(axes - {axis}), keepdims=True) for axis in sorted(axes)]
    if np.abs(reduce(np.multiply, factors) - kernel).max() > _ROUNDING * kernel.max():
        factors = [kernel]
    is_within = margins == tuple(side // 2 for side in kernel.shape)
    if is_within and sum(map(np.count_nonzero, factors)) <= _MAX_TAPS:
        return ByTaps(factors, margins)
    return ByFourier(kernel, margins)


class ByTaps:
    """Convolves with each of the `factors` in turn. Together they reach as far as the `margins`.

    Arrays are filtered flat. What runs over a row's end is cropped, or meets the next one's zeros.
    """

    def __init__(self, factors: list[Array], margins: Shape) -> None:
        self._factors, self._spare = factors, [2 * margin for margin in margins]

    def forward(self, scene: Array) -> Array:
        blurred = reduce(_correlated, map(np.flip, self._factors), scene)
        return blurred[*map(slice, np.subtract(scene.shape, self._spare))]

    def adjoint(self, data: Array) -> Array:
        return reduce(_correlated, self._factors, np.pad(data, [(n, 0) for n in self._spare]))


def _correlated(values: Array, factor: Array) -> Array:
    taps, kind = np.nonzero(factor), np.result_type(values, np.float32)
    offsets, weights = np.ravel_multi_index(taps, values.shape), factor[taps].astype(kind)
    return sum_shifted(np.asarray(values, kind).ravel(), offsets, weights).reshape(values.shape)


@compiled
def sum_shifted(values: Array, offsets: Array, weights: Array) -> Array:
    """At each place, the weighted sum of the values that are `offsets` later, up to their end."""
    sums, reach = np.empty_like(values), offsets.max()
    inner, end = len(values) - reach, np.zeros(2 * reach, values.dtype)
    for at in range(reach):
        end[at] = values[inner + at]
    sum_taps(sums[:inner], values, 0, offsets, weights)
    sum_taps(sums[inner:], end, 0, offsets, weights)
    return sums


class ByFourier:
    """Where the `kernel` reaches past the `margins`, it wraps round to the opposite ones."""

    def __init__(self, kernel: Array, margins: Shape) -> None:
        self._transfer, self._margins = lru_cache(2)(partial(_transfer_function, kernel)), margins

    def forward(self, scene: Array) -> Array:
        grid = _grid(scene.shape)
        whole = np.pad(scene, [(0, gap) for gap in np.subtract(grid, scene.shape)], "edge")
        spectrum = _spectrum(whole, grid, (0,) * len(grid))
        spectrum *= self._transfer(grid, scene.dtype)[0]
        frame = map(slice, self._margins, np.subtract(scene.shape, self._margins))
        return _values(spectrum, grid, tuple(frame))

    def adjoint(self, data: Array) -> Array:
        shape = tuple(np.add(data.shape, 2 * np.array(self._margins)))
        spectrum = _spectrum(data, grid := _grid(shape), self._margins)
        spectrum *= self._transfer(grid, data.dtype)[1]
        scene = _values(spectrum, grid, (slice(None),) * len(grid))
        for axis, side in enumerate(shape):  # the transpose of padding with the edge
            lines = np.moveaxis(scene, axis, 0)
            lines[side - 1] += lines[side:].sum(axis=0)
            scene = np.moveaxis(lines[:side], 0, axis)
        return scene


def _workers(grid: Shape) -> int:
    return thread_count() if math.prod(grid) >= _MIN_THREADED else 1


def _grid(shape: Shape) -> Shape:
    from scipy import fft

    return tuple(fft.next_fast_len(int(side), real=True) for side in shape)


def _transfer_function(kernel: Array, grid: Shape, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    """And its conjugate."""
    from scipy import fft

    whole = np.zeros(grid, np.result_type(dtype, np.float32))
    whole[np.ix_(*(np.arange(side) - side // 2 for side in kernel.shape))] = kernel
    transfer = fft.rfftn(whole)
    return transfer, transfer.conj()


def _spectrum(values: Array, grid: Shape, corner: Shape) -> Array:
    """Of `values` at this `corner` of a grid of zeros. Going axis by axis skips the empty lines."""
    from scipy import fft

    for axis in reversed(range(len(grid))):
        if (gap := grid[axis] - values.shape[axis]) > 0:
            widths = [(0, 0)] * len(grid)
            widths[axis] = corner[axis], gap - corner[axis]
            values = np.pad(values, widths)
        transform = fft.rfft if axis == len(grid) - 1 else partial(fft.fft, overwrite_x=True)
        values = transform(values, axis=axis, workers=_workers(grid))
    return values


def _values(spectrum: Array, grid: Shape, kept: tuple[slice, ...]) -> Array:
    """The `kept` part of the inverse. Lines outside it are dropped as soon as they can be."""
    from scipy import fft

    for axis, part in enumerate(kept):
        transform = fft.irfft if axis == len(grid) - 1 else fft.ifft
        spectrum = transform(spectrum, grid[axis], axis, overwrite_x=True, workers=_workers(grid))
        spectrum = spectrum[(slice(None),) * axis + (part,)]
    return spectrum
