"""A point spread function as people measure or type it, made ready to convolve with."""

import warnings

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt_core import Array, InputError

# A background shows as a plateau: the farthest tenth of the focal plane, and the fifth next to it,
# differ by less than these shares of the background and of the peak. Tails keep falling.
_FAR, _NEXT = 0.9, 0.7
_MAX_SLOPE, _MAX_SLOPE_OF_PEAK = 0.35, 0.08
_MIN_MEASURED_SIDE = 7
# Smoothed values within this many deviations of the background's noise are not part of the spot.
_NOISE_DEVIATIONS = 3.5
# Edges that together hold less than this share of the light are cut off, which saves time.
_NEGLIGIBLE = 1e-6


@attrs.frozen(eq=False)
class Kernel:
    """`values` have odd sides, are centred and sum to 1. `shape` and `background` are the PSF's."""

    values: Array
    shape: tuple[int, ...]
    background: float


def prepared(psf: ArrayLike | None) -> Kernel:
    """Check a PSF that is centred on `shape // 2`, and remove its background and scale."""
    given = _checked(psf)
    scale = np.abs(given).max()
    _check_not_wrapped(given)
    values, background = _without_background(given / scale)
    if values.sum() <= 1e-6 * np.abs(values).sum():
        raise InputError("the PSF is empty: its values do not sum to more than 0.")
    _check_centre(values)
    values = np.pad(values, [(0, 1 - side % 2) for side in values.shape])
    values = _trimmed(values)
    return Kernel(values / values.sum(), given.shape, background * scale)


def gaussian(widths: tuple[float, ...]) -> Array:
    """The Gaussian with these standard deviations in pixels, out to four of them."""
    values = np.ones(())
    for width in widths:
        reach = int(4 * width + 0.5)
        profile = np.exp(-0.5 * (np.arange(-reach, reach + 1) / (width or 1)) ** 2)
        values = np.multiply.outer(values, profile)
    return values


def _checked(psf: ArrayLike | None) -> Array:
    try:
        values = np.asarray(psf)
    except ValueError as error:
        raise InputError(f"the PSF is not a rectangular array ({error})") from error
    if values.dtype.kind not in "buif":
        what = repr(psf) if values.ndim == 0 else f"values of type {values.dtype}"
        raise InputError(f"the PSF must be an array of real numbers, not {what}.")
    if values.size == 0:
        raise InputError(f"the PSF is empty: its shape is {values.shape}.")
    while values.ndim > 2 and len(values) == 1:
        values = values[0]
    if values.ndim not in (2, 3):
        raise InputError(
            f"the PSF must have 2 dimensions, or 3 for a volume; its shape is {values.shape}."
        )
    if not np.isfinite(values).all():
        raise InputError("the PSF is not finite: it holds NaN or infinite values.")
    if not values.any():
        raise InputError("the PSF is empty: all its values are 0.")
    return values.astype(np.float64)


def _without_background(values: Array) -> tuple[Array, float]:
    from scipy import ndimage

    # Out of focus, a microscope's light reaches the edges. In focus only the background does.
    plane = values if values.ndim == 2 else values[values.max(axis=(1, 2)).argmax()]
    if min(plane.shape) < _MIN_MEASURED_SIDE:
        return values, 0.0
    # One piece on exact zeros, such as a shake's path, was drawn or has been cleaned already.
    is_sparse = values.min() == 0 and 2 * np.count_nonzero(values) <= values.size
    if is_sparse and ndimage.label(values, np.ones((3,) * values.ndim))[1] == 1:
        return values, 0.0
    radii = np.hypot(*np.meshgrid(*(np.linspace(-1, 1, n) for n in plane.shape), indexing="ij"))
    inner, outer = np.quantile(radii, [_NEXT, _FAR])
    far, beside = plane[radii >= outer], plane[(radii >= inner) & (radii < outer)]
    level = float(np.median(far))
    # From the upper half, since the lower may have been clipped at zero.
    noise = float(np.quantile(far, 0.84)) - level if np.mean(far != level) > 0.3 else 0.0
    # What a half turn leaves unchanged is a formula's tail, and no noise.
    if np.allclose(far, far[::-1], rtol=1e-6, atol=0):
        noise = 0.0
    height = plane.max() - level
    slope = abs(np.median(beside) - level) - 3 * noise / np.sqrt(len(far))
    is_plateau = slope <= min(_MAX_SLOPE * abs(level), _MAX_SLOPE_OF_PEAK * height)
    if not is_plateau or height <= 0 or max(abs(level), noise) < _NEGLIGIBLE / values.size:
        return values, 0.0
    if not noise:
        return np.maximum(values - level, 0), level
    outside = np.concatenate([far, beside])
    if slope <= 0 and np.ptp(outside) < 10 * noise:  # the mean is finer than the steps of counts
        level = float(outside.mean())
    values = values - level
    smoothed = ndimage.uniform_filter(values, 3, mode="constant")
    pieces, _ = ndimage.label(smoothed > _NOISE_DEVIATIONS * noise / 3 ** (values.ndim / 2))
    light = np.bincount(pieces.ravel(), values.ravel())
    light[0] = 0
    spot = ndimage.binary_dilation((light > 0.05 * light.max())[pieces])
    if height < 5 * noise or not spot.any():
        raise InputError("the PSF is empty: nothing in it stands out from its background's noise.")
    return np.where(spot, values, 0), level


def _check_not_wrapped(values: Array) -> None:
    if values.flat[0] == values.max() > values.min() and max(values.shape) > 3:
        weights = (values - values.min()) ** 2
        if _moments(np.fft.fftshift(weights))[1] < _moments(weights)[1] / 2:
            raise InputError(
                "the PSF is far off centre: its peak is in a corner, as for an FFT. "
                "Centre it with numpy.fft.fftshift."
            )


def _check_centre(values: Array) -> None:
    sides = np.array(values.shape)
    # Every plane of a widefield PSF holds the same light, so only its square shows the focus.
    weights = np.maximum(values, 0) ** (values.ndim - 1)
    offsets, spread = _moments(weights)
    where = (
        f"its light is centred on {_listed(offsets + sides // 2)}, and its middle is "
        f"{_listed(sides // 2)}"
    )
    if (np.abs(offsets) > np.maximum(sides / 4, 1.5)).any():
        raise InputError(f"the PSF is far off centre: {where}. Crop or pad it around its spot.")
    if np.linalg.norm(offsets) > max(2, spread):
        warnings.warn(f"the PSF is off centre, which shifts the result: {where}.", stacklevel=2)


def _moments(weights: Array) -> tuple[Array, float]:
    """The centroid's offset from the middle, and the root mean square distance from it."""
    offsets, variance = [], 0.0
    for axis, side in enumerate(weights.shape):
        profile = np.moveaxis(weights, axis, 0).reshape(side, -1).sum(axis=1) / weights.sum()
        places = np.arange(side) - side // 2
        offsets.append(profile @ places)
        variance += profile @ (places - offsets[-1]) ** 2
    return np.array(offsets), float(np.sqrt(variance))


def _trimmed(values: Array) -> Array:
    for axis, side in enumerate(values.shape):
        profile = np.abs(np.moveaxis(values, axis, 0)).reshape(side, -1).sum(axis=1)
        outside = np.cumsum((profile + profile[::-1])[: side // 2])
        cut = int(np.count_nonzero(outside <= _NEGLIGIBLE * profile.sum()))
        values = values.take(np.arange(cut, side - cut), axis)
    return values


def _listed(place: Array) -> str:
    return f"({', '.join(f'{value:.0f}' for value in place)})"
