"""Linear filters on pictures, by their definitions."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_reference import Array


def separable_filter(planes: Array, taps: Array, rows: Array, columns: Array) -> Array:
    """Correlate the planes, extended by those rows and columns, with the taps' outer product."""
    windows = sliding_window_view(planes[:, rows][..., columns], (len(taps),) * 2, axis=(1, 2))
    return np.asarray(windows @ taps @ taps)


def interleaved(planes: Array, rows: Array, columns: Array) -> Array:
    """Those rows and columns, with the planes as the last axis."""
    return np.ascontiguousarray(np.moveaxis(planes[:, rows][..., columns], 0, -1))


def add_three_taps(sums: Array, lines: Array, step: int, beside: float, middle: float) -> None:
    """Each value and those `step` before and after it, where the ends stand for what is beyond."""
    padded = np.hstack([lines[:, :step], lines, lines[:, -step:]])
    sums += middle * lines + beside * (padded[:, : -2 * step] + padded[:, 2 * step :])


def sum_shifted(values: Array, offsets: Array, weights: Array) -> Array:
    """The weighted sum of the values moved back by each offset, with zeros after their end."""
    padded = np.pad(values, (0, offsets.max()))
    return np.asarray(weights @ sliding_window_view(padded, len(values))[offsets])


def class_filter_inputs(near: Array, far: Array) -> Array:
    """(H, W, 118): what a pixel's filter multiplies, with the first channels less its own value."""
    close = np.moveaxis(sliding_window_view(near, (5, 5), axis=(0, 1)), 2, -1).copy()
    wide = np.moveaxis(sliding_window_view(far, (9, 9), axis=(0, 1))[..., ::4, ::4], 2, -1).copy()
    for windows in close, wide:
        windows[..., 0] -= near[2:-2, 2:-2, :1, None]
    return np.concatenate([one.reshape(*one.shape[:2], -1) for one in (close, wide)], axis=2)


def filter_by_class(near: Array, far: Array, classes: Array, filters: Array) -> Array:
    """Each pixel's inputs times the filter of its class."""
    return np.asarray((class_filter_inputs(near, far) * filters[classes]).sum(axis=2))
