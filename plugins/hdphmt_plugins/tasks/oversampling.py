"""Pictures that are softer than their pixels, as microscopes and small sensors make them.

Priors are learned on sharp photographs. An oversampled picture looks like one of those at half its
size, so it is denoised there too, and that result is used wherever nothing is sharp.
The constants were tuned on simulated microscopes and cameras.
"""

from collections.abc import Callable

import numpy as np

from hdphmt_core import Array, Estimate

_SMALLEST_SIDE = 64
# Sharpness is the estimate's power above half the highest frequency, over its posterior variance.
# The half-size result fades out between these for the whole picture,
_SOFT, _SHARP = 0.06, 0.12
# and counts for half where the sharpness within this many pixels is this much.
_LOCAL_WIDTH, _LOCALLY_SHARP = 3.0, 0.15
_MOST_SHARE = 0.9
# Correlated noise is measured a little low, which matters more when nothing else hides it.
_CORRELATED_CAUTION = 1.25


def with_half_size(
    full: Estimate,
    pixels: Array,
    autocovariance: Array,
    denoise: Callable[[Array, Array], Estimate],
) -> Estimate:
    """Improve the `full` estimate of soft `pixels` (C, H, W) with `denoise` at half size."""
    from scipy import ndimage

    height, width = pixels.shape[1:]
    doubt = full.variance.mean(axis=0)
    if min(height, width) < _SMALLEST_SIDE or not doubt.any():
        return full
    small = (height + 1) // 2, (width + 1) // 2
    fine = np.mean((full.mean - _resized(_resized(full.mean, small), (height, width))) ** 2, axis=0)
    # A few sharp things, such as hot pixels or a scale bar, do not make the picture sharp.
    sharpness = np.minimum(fine, 10 * doubt.mean()).mean() / doubt.mean()
    if sharpness >= _SHARP:
        return full
    caution = _CORRELATED_CAUTION if autocovariance.shape[-2:] != (1, 1) else 1.0
    half = denoise(_resized(pixels, small), caution * _halved(autocovariance))
    fine, doubt = (ndimage.gaussian_filter(plane, _LOCAL_WIDTH) for plane in (fine, doubt))
    share = _MOST_SHARE * min(1.0, (_SHARP - sharpness) / (_SHARP - _SOFT))
    shares = share / (1 + (fine / (_LOCALLY_SHARP * np.maximum(doubt, 1e-9 * doubt.max()))) ** 2)
    change = _resized(half.mean, (height, width)) - full.mean
    return Estimate(full.mean + shares * change, full.variance)


def _resized(planes: Array, shape: tuple[int, int]) -> Array:
    """By dropping or adding cosines, which keeps white noise white."""
    from scipy import fft

    cosines = fft.dctn(planes, axes=(1, 2), norm="forward")
    return np.asarray(fft.idctn(cosines, s=shape, axes=(1, 2), norm="forward"))


def _halved(autocovariance: Array) -> Array:
    """Of the noise in a picture resized to half: an ideal low-pass, at every other lag."""
    for axis in (2, 3):
        reach = autocovariance.shape[axis] // 2
        lags = np.arange(-reach, reach + 1)
        filters = np.sinc(lags[:, None] - lags / 2) / 2
        autocovariance = np.moveaxis(np.tensordot(filters, autocovariance, (1, axis)), 0, axis)
    return autocovariance
