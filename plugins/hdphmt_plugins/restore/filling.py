"""Stand-ins for pixels that are not data, continued smoothly from those that are."""

import numpy as np

from hdphmt_core import Array


def filled(pixels: Array, holes: Array, axes: tuple[int, ...] = (-2, -1)) -> Array:
    """`pixels` with its `holes` continued from the data around them along `axes`."""
    if not holes.any():
        return pixels
    axes = tuple(axis % pixels.ndim for axis in axes if pixels.shape[axis] > 1)
    if np.count_nonzero(holes) * 4 * 3 ** len(axes) < holes.size:  # no need to blur the whole
        sums, weights = _around_holes(pixels, holes, axes)
        if weights.all():
            result = pixels.copy()
            result[holes] = sums / weights
            return result
    known = np.where(holes, 0, pixels)
    return np.where(holes, _spread(known, (~holes).astype(known.dtype), axes), pixels)


def _around_holes(pixels: Array, holes: Array, axes: tuple[int, ...]) -> tuple[Array, Array]:
    """What `_blurred` gives at the holes, for the data and for its weights."""
    places = np.unravel_index(np.flatnonzero(holes), holes.shape)
    sums, weights = np.zeros((2, len(places[0])))
    for steps in np.ndindex(*[3] * len(axes)):
        near = list(places)
        for axis, step in zip(axes, steps, strict=True):
            near[axis] = np.clip(places[axis] + step - 1, 0, holes.shape[axis] - 1)
        weight = 2.0 ** steps.count(1) * ~holes[*near]
        sums += weight * np.where(holes[*near], 0, pixels[*near])
        weights += weight
    return sums, weights


def _spread(sums: Array, weights: Array, axes: tuple[int, ...]) -> Array:
    """Push and pull (Gortler et al. 1996): local means, ever wider until they hold some data."""
    sums, weights = _blurred(sums, axes), _blurred(weights, axes)
    means: Array = sums / np.where(weights > 0, weights, 1)
    if weights.all() or all(sums.shape[axis] <= 2 for axis in axes):
        return means
    halved = tuple(slice(None, None, 1 + (axis in axes)) for axis in range(sums.ndim))
    wider = _spread(sums[halved], weights[halved], axes)
    for axis in axes:
        wider = wider.take(np.arange(sums.shape[axis]) // 2, axis)
    return np.where(weights > 0, means, _blurred(wider, axes))


def _blurred(values: Array, axes: tuple[int, ...]) -> Array:
    """By a 1-2-1 filter."""
    for axis in axes:
        lines = np.moveaxis(values, axis, 0)
        padded = np.concatenate([lines[:1], lines, lines[-1:]])
        values = np.moveaxis((padded[:-2] + 2 * lines + padded[2:]) / 4, 0, axis)
    return values
