"""The pilot: denoise the planes of a Karhunen-Loeve transform along the stack.

An orthonormal transform leaves independent noise as it is, so each plane of coefficients is a
picture for the preset's stages. What the planes share gathers in the first few.
"""

import attrs
import numpy as np

from hdphmt_core import Array, parallel_map
from hdphmt_plugins.restore.blur import blur, dct, inverse_dct
from hdphmt_plugins.restore.neighbours import spectra
from hdphmt_plugins.restore.neighbours.alignment import registered, unregistered
from hdphmt_plugins.restore.neighbours.series import Series

# Structure is cut where its local power is under this many times the noise's.
_GARROTE = 2.0
# Slow waves are preferred by this many standard errors of the planes' products.
_SMOOTHNESS = 80.0
# A plane of coefficients with less structure than this, over the noise's variance, is not worth
# the stages' time.
_MIN_STRENGTH = 0.04


@attrs.frozen(eq=False)
class Pilot:
    """`mean` (T, Z, C, H, W) and `variance` (T, Z, 1, H, W).

    `noisy` is the data with the noise that planes share brought down to the level of the rest,
    whose variance is `noise`. The error that shared noise leaves has `shared_variance`.
    """

    mean: Array
    variance: Array
    noisy: Array
    noise: float
    shared_variance: Array


def pilot(series: Series, shifts: Array) -> Pilot:
    """`shifts` (T, 2) are the drift along the first axis, which the transform follows."""
    sides = series.planes.shape[-2:]
    planes = registered(series.planes, shifts)
    shape, spectrum = planes.shape, spectra.noise_spectrum(series.lags, planes.shape[-2:])
    flat = planes.reshape(-1, *shape[2:])
    structures = spectra.structure(flat, spectrum)
    shown = _above_noise(structures).reshape(*shape[:2], -1)
    basis = np.kron(_basis(shown), _basis(shown.swapaxes(0, 1)))
    coefficients = np.tensordot(basis, flat, 1)
    noises = noise_levels(coefficients, series.lags)
    strengths = _above_noise(np.tensordot(basis / np.sqrt(noises[:, None]), structures, 1))
    strengths = np.mean(strengths**2, axis=(1, 2, 3))

    def denoise(number: int) -> tuple[Array, Array]:
        plane, noise = coefficients[number], float(noises[number])
        if number and strengths[number] < _MIN_STRENGTH:
            return _wiener(plane, noise * spectrum)
        scale = max(abs(float(basis[number].sum())), 1.0)
        # The groups make up for a draft, except in the first plane, which holds all that is still.
        return series.denoise(plane, scale, noise, draft=number > 0)

    means, variances = np.empty_like(flat), np.empty_like(flat[:, :1])
    for number, found in enumerate(parallel_map(denoise, range(len(basis)))):
        means[number], variances[number] = found

    def back(matrix: Array, values: Array, moves: Array) -> Array:
        canvas = np.tensordot(matrix, values, 1).reshape(*shape[:2], *values.shape[1:])
        return unregistered(canvas, moves, sides)

    mean, level = back(basis.T, means, shifts), float(np.median(noises))
    noisy, shared = series.planes, np.zeros((*shape[:2], 1, 1, 1), np.float32)
    gains = np.ones(len(basis), np.float32)
    if noises.max() > 1.05 * level:
        gains = np.sqrt(np.minimum(level / noises, 1), dtype=np.float32)
        noisy = mean + back(basis.T * gains, coefficients - means, shifts)
        shared = back(basis.T**2 * (1 - gains**2), variances, shifts.round())
    variance = back((basis.T * gains) ** 2, variances, shifts.round())
    return Pilot(mean, variance, noisy, min(level, 1.0), shared)


def _above_noise(structures: Array) -> Array:
    """Structure where its local power is clearly more than the noise's, by a garrote."""
    power = blur(structures**2, 1.5)
    return np.asarray(structures * np.maximum(1 - _GARROTE / np.maximum(power, 1e-6), 0))


def _basis(shown: Array) -> Array:
    """The principal axes, as rows, along the first axis; slow waves where the data has no say."""
    flat = shown.reshape(len(shown), -1)
    steps = np.arange(len(flat))
    smoothness = 0.9 ** np.abs(np.subtract.outer(steps, steps)) + 1
    products = flat @ flat.T + _SMOOTHNESS * np.sqrt(flat.shape[1]) * smoothness
    return np.ascontiguousarray(np.linalg.eigh(products)[1].T[::-1], np.float32)


def _wiener(plane: Array, spectrum: Array) -> tuple[Array, Array]:
    """For a plane with too little in it to be worth the stages' time."""
    coefficients = dct(plane)
    ratio = spectra.signal_to_noise((coefficients / np.sqrt(spectrum))[None])
    gains = ratio / (1 + ratio)
    gains[:, 0, 0] = 1
    return inverse_dct(gains * coefficients), np.full(1, np.mean(gains * spectrum))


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
    detail = np.mean(inverse_dct(dct(middle) * gains) ** 2, axis=1)
    rows = detail.reshape(len(planes), -1, _BLOCK, sides[1]).mean(axis=2)
    return np.asarray(rows.reshape(len(planes), -1, _BLOCK).mean(axis=2))
