"""Linear filters on pictures, by their definitions."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_reference import Array


def separable_filter(planes: Array, taps: Array, rows: Array, columns: Array) -> Array:
    """Correlate the planes, extended by those rows and columns, with the taps' outer product."""
    windows = sliding_window_view(planes[:, rows][..., columns], (len(taps),) * 2, axis=(1, 2))
    return np.asarray(windows @ taps @ taps)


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
