"""Noise that planes share, as in a fixed pattern or an interpolated volume.

The model is separable: one spectrum within a plane, times a covariance between planes that has
ones on its diagonal. An orthonormal transform along the stack keeps the trace of that covariance,
so the noise that some planes of coefficients lack is in the others.
"""

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.neighbours import spectra

_BLOCK = 12
_MAX_SIDE = 240
# Blocks with less of the noise's power are masked, saturated or without light, and say nothing.
_MIN_POWER = 0.8
_MIN_BLOCKS = 4


def noise_levels(coefficients: Array, lags: Array) -> Array:
    """The noise's variance in each plane of coefficients (n, C, H, W): 1 if none is shared.

    No plane has more noise than the power of its fine detail. The total is poured over the planes
    up to those limits, as in water-filling.
    """
    count = len(coefficients)
    powers = _block_powers(coefficients, lags)
    powers = powers[:, powers.mean(axis=0) > _MIN_POWER]
    if powers.shape[1] < _MIN_BLOCKS:
        return np.ones(count)
    lower, typical = np.quantile(powers, [0.16, 0.5], axis=1)
    standard_errors = 1.25 * (typical - lower) / np.sqrt(powers.shape[1])
    limits = np.maximum(typical + 3 * standard_errors, 1e-3)
    ordered = np.sort(limits)
    levels = (count - np.r_[0, np.cumsum(ordered)[:-1]]) / np.arange(count, 0, -1)
    return np.asarray(np.minimum(limits, levels.max()), float)


def _block_powers(planes: Array, lags: Array) -> Array:
    """Of the fine detail in blocks about the middle (n, blocks), as shares of the noise's."""
    sides = [min(side, _MAX_SIDE) // _BLOCK * _BLOCK for side in planes.shape[-2:]]
    if not all(sides):
        return np.zeros((len(planes), 0))
    top, left = ((whole - side) // 2 for whole, side in zip(planes.shape[-2:], sides, strict=True))
    spectrum = spectra.noise_spectrum(lags, tuple(sides))
    # The frequencies that carry the noise, without those that carry most of the picture.
    weights = np.minimum(spectrum, 1) ** 2
    weights[:, : sides[0] // 3, : sides[1] // 3] = 0
    gains = np.sqrt(weights / (spectrum * weights.mean()))
    middle = planes[..., top : top + sides[0], left : left + sides[1]]
    detail = np.mean(spectra.inverse_dct(spectra.dct(middle) * gains) ** 2, axis=1)
    rows = detail.reshape(len(planes), -1, _BLOCK, sides[1]).mean(axis=2)
    return np.asarray(rows.reshape(len(planes), -1, _BLOCK).mean(axis=2))
