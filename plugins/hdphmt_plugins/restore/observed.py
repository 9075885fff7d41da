"""A block as a solver needs it. Its values stay linear, and the noise's size becomes weights."""

import numpy as np

from hdphmt_core import Array, InputError, NoiseModel, NoisyBlock, Operator
from hdphmt_plugins.restore.blocks import Place
from hdphmt_plugins.restore.missing import filled
from hdphmt_plugins.restore.stabilised import mean_autocovariance

# A pixel's noise is that of the mean within this many pixels. Its own value would give dark draws
# more weight than bright ones, and so dim the result.
_LEVEL_WIDTH = 1.5


def observed(
    pixels: Array, holes: Array, noise: NoiseModel, place: Place, operator: Operator
) -> NoisyBlock:
    """From `pixels` and `holes` (T, Z, C, H, W)."""
    values, variances, each = np.empty(pixels.shape), np.empty(pixels.shape), []
    for index in np.ndindex(pixels.shape[:2]):
        local = noise.for_tile(int(place.numbers[index]), place.rows, place.columns)
        values[index] = filled(pixels[index].astype(np.float64), holes[index])
        each.append(local.autocovariance(pixels.shape[2]))
        variances[index] = _variances(each[-1]) / _slopes(local, values[index]) ** 2
    lags = mean_autocovariance(each)
    weights = np.divide(_variances(lags), variances, np.ones_like(values), where=variances > 0)
    return NoisyBlock(values, lags, operator=operator, weights=weights * ~holes)


def _variances(lags: Array) -> Array:
    return np.diag(lags[..., lags.shape[2] // 2, lags.shape[3] // 2])[:, None, None]


def _slopes(noise: NoiseModel, plane: Array) -> Array:
    """Of the stabilising transform, which is steep where the noise is small."""
    from scipy import ndimage

    stabilised = noise.stabilise(plane)
    if stabilised.shape != plane.shape:
        raise InputError(
            f"{noise.name} noise is only for denoising. Denoise first, and restore that result."
        )
    if not noise.sigma or np.array_equal(stabilised, plane):
        return np.ones(1)
    levels, step = ndimage.gaussian_filter(plane, _LEVEL_WIDTH, axes=(1, 2)), noise.sigma / 100
    return np.asarray(
        np.maximum((noise.stabilise(levels + step) - noise.stabilise(levels)) / step, 1e-3)
    )
