"""Filters of whole arrays: the DCT, a Gaussian blur that is quicker than SciPy's, stencils."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from hdphmt_core import Array, compiled
from hdphmt_plugins.restore.vector_code import sum_taps

_TRUNCATION = 3.0  # widths


def dct(planes: Array) -> Array:
    from scipy import fft

    return np.asarray(fft.dctn(planes, axes=(-2, -1), norm="ortho"))


def inverse_dct(coefficients: Array, sides: tuple[int, ...] | None = None) -> Array:
    """With `sides`, the highest frequencies are dropped, or added as zeros."""
    from scipy import fft

    return np.asarray(fft.idctn(coefficients, s=sides, axes=(-2, -1), norm="ortho"))


def blur(planes: Array, width: float) -> Array:
    """Of the last two axes, with mirrored borders. It is its own adjoint."""
    kind = np.result_type(planes.dtype, np.float32)
    flat = np.ascontiguousarray(planes, kind).reshape(-1, *planes.shape[-2:])
    taps = _gaussian(width, kind)
    places = (mirrored(side, len(taps) // 2) for side in flat.shape[1:])
    return separable_filter(flat, taps, *places).reshape(planes.shape)


@lru_cache(64)
def _gaussian(width: float, kind: np.dtype[np.floating]) -> Array:
    reach = int(_TRUNCATION * width + 0.5)
    taps = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
    return np.asarray(taps / taps.sum(), kind)


@lru_cache(512)
def mirrored(side: int, reach: int) -> Array:
    """An axis's indices, mirrored out by `reach` at both ends."""
    return np.pad(np.arange(side), reach, "symmetric")


@compiled
def separable_filter(planes: Array, taps: Array, rows: Array, columns: Array) -> Array:
    """Filter (n, H, W) along both axes. `rows` and `columns` index it out to the taps' reach."""
    count, height, width = planes.shape
    reach, filtered, flat = len(taps) // 2, np.empty_like(planes), planes.reshape(-1)
    padded, starts, steps = np.empty(len(columns), planes.dtype), rows * width, np.arange(len(taps))
    line = padded[reach : reach + width]
    for number, y in np.ndindex(count, height):
        sum_taps(line, flat, number * height * width, starts[y:], taps)
        for x in range(reach):
            padded[x], padded[-1 - x] = line[columns[x]], line[columns[-1 - x]]
        sum_taps(filtered[number, y], padded, 0, steps, taps)
    return filtered


@compiled
def interleaved(planes: Array, rows: Array, columns: Array) -> Array:
    """These `rows` and `columns` of `planes` (C, H, W), with the planes as the last axis."""
    found = np.empty((len(rows), len(columns), len(planes)), planes.dtype)
    for y in range(len(rows)):
        for number in range(len(planes)):
            source = planes[number, rows[y]]
            for x in range(len(columns)):
                found[y, x, number] = source[np.uint64(columns[x])]
    return found


def smoothed(values: Array, axes: Sequence[int] | None = None) -> Array:
    """By a 1-2-1 filter with repeated edges, which is its own transpose."""
    for axis in range(values.ndim) if axes is None else axes:
        values = _add_stencil(np.zeros(values.shape, values.dtype), values, axis, 0.25, 0.5)
    return values


def curvature(values: Array, weights: Sequence[float]) -> Array:
    """Minus the Laplacian, with these weights of the axes. It is its own transpose."""
    result = np.zeros(values.shape, values.dtype)
    for axis, weight in enumerate(weights):
        _add_stencil(result, values, axis, -weight, 2 * weight)
    return result


def _add_stencil(sums: Array, values: Array, axis: int, beside: float, middle: float) -> Array:
    shape = -1, math.prod(values.shape[axis:])
    lines, step = np.ascontiguousarray(values).reshape(shape), shape[1] // values.shape[axis]
    add_three_taps(sums.reshape(shape), lines, step, *np.array([beside, middle], values.dtype))
    return sums


@compiled
def add_three_taps(sums: Array, lines: Array, step: int, beside: float, middle: float) -> None:
    """Add to `sums` a filter of `lines` (n, L) whose taps are `step` apart, with repeated ends."""
    gap, length = np.uint64(step), np.uint64(lines.shape[1])
    for line in range(len(lines)):
        for at in range(length):
            sums[line, at] += middle * lines[line, at]
        for at in range(length - gap):
            sums[line, at] += beside * lines[line, at + gap]
        for at in range(length - gap):
            sums[line, at + gap] += beside * lines[line, at]
        for at in range(gap):
            sums[line, at] += beside * lines[line, at]
        for at in range(length - gap, length):
            sums[line, at] += beside * lines[line, at]
