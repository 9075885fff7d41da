"""`deblur` and `inpaint`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hdphmt._estimators.denoiser import Denoiser
from hdphmt._io.array_stack import NamedArray
from hdphmt._presets import Preset
from hdphmt._seeds import RandomState
from hdphmt_core import Array, InputError, NoiseModel
from hdphmt_plugins.restore.operators.convolution import Convolution
from hdphmt_plugins.restore.operators.mask import Mask
from hdphmt_plugins.restore.operators.psf import gaussian


def deblur(
    blurred: ArrayLike,
    psf: ArrayLike,
    sigma: float | None = None,
    *,
    noise: NoiseModel | str = "auto",
    preset: Preset = "default",
    channel_axis: int | None = None,
    random_state: RandomState = 0,
    data_range: float | None = None,
    axes: str | None = None,
    mask: ArrayLike | None = None,
    neighbours: bool = True,
    hot_pixels: bool = False,
    settings: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Array:
    """Undo a known blur, and remove the noise, in a picture, a stack or a volume.

    Parameters
    ----------
    blurred : array_like
        Real numbers in any units. What lies outside its frame is taken as unknown.
    psf : array_like
        The point spread function: 2-D for each plane, or 3-D for a volume, with its axes in the
        array's order. It is centred on ``shape // 2``, as for
        ``scipy.signal.fftconvolve(mode="same")``. A flat background is removed, and the rest is
        scaled to a sum of 1.
    sigma : float, optional
        The standard deviation of white noise in `blurred`. By default the noise is estimated.
    noise, preset, channel_axis, random_state, data_range, axes, mask, neighbours : various
        As in `hdphmt.denoise`.
    hot_pixels, settings, n_jobs, backend : various
        As in `hdphmt.denoise`.

    Returns
    -------
    ndarray
        Floats of the same shape and units. Not negative, unless the data clearly is.

    See Also
    --------
    Denoiser.restore : With ``operator=hdphmt.operators.Convolution(psf)``, also gives each pixel's
        standard deviation, and the noise.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> scene = np.pad(np.full((16, 16), 150.0), 16) + 50
    >>> blurred = sum(np.roll(scene, shift, axis=1) for shift in range(-2, 3)) / 5
    >>> sharp = hdphmt.deblur(blurred, np.ones((1, 5)), 1, preset="fast")
    >>> bool(np.std(sharp - scene) < 0.7 * np.std(blurred - scene))
    True
    """
    denoiser = Denoiser(
        preset, channel_axis, random_state, settings=settings, n_jobs=n_jobs, backend=backend
    )
    operator = _in_plane_order(Convolution(psf), NamedArray.checked(blurred, channel_axis, axes))
    plan = denoiser._planner(sigma, noise, data_range, neighbours, hot_pixels, operator)
    (mean,), _ = denoiser._restore_array(blurred, axes, mask, plan, operator, with_std=False)
    return mean


def inpaint(
    image: ArrayLike,
    mask: ArrayLike | None,
    sigma: float | None = None,
    *,
    noise: NoiseModel | str = "auto",
    preset: Preset = "default",
    channel_axis: int | None = None,
    random_state: RandomState = 0,
    data_range: float | None = None,
    axes: str | None = None,
    neighbours: bool = True,
    hot_pixels: bool = False,
    settings: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Array:
    """Fill in missing pixels, and remove the noise from the others.

    Parameters
    ----------
    image : array_like
        Real numbers in any units. NaN and infinite values are filled in too.
    mask : array_like of bool, or None
        True where there is no data. It has the array's shape, with or without its channel axis
        and its stack's axes.
    sigma : float, optional
        The standard deviation of white noise in the known pixels. With 0 they come back exactly.
        By default the noise is estimated.
    noise, preset, channel_axis, random_state, data_range, axes, neighbours, hot_pixels : various
        As in `hdphmt.denoise`.
    settings, n_jobs, backend : various
        As in `hdphmt.denoise`.

    Returns
    -------
    ndarray
        Floats of the same shape and units.

    See Also
    --------
    Denoiser.restore : With ``operator=hdphmt.operators.Mask(mask)``, also gives each pixel's
        standard deviation, and the noise.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> ramp = np.arange(48.0) * np.ones((48, 1))
    >>> scratch = np.eye(48, dtype=bool)
    >>> whole = hdphmt.inpaint(np.where(scratch, 255, ramp), scratch, 0, preset="fast")
    >>> bool(np.abs(whole - ramp).max() < 1)
    True
    """
    denoiser = Denoiser(
        preset, channel_axis, random_state, settings=settings, n_jobs=n_jobs, backend=backend
    )
    operator = Mask(mask)
    plan = denoiser._planner(sigma, noise, data_range, neighbours, hot_pixels, operator)
    (mean,), _ = denoiser._restore_array(image, axes, None, plan, operator, with_std=False)
    return mean


def as_convolution(psf: str) -> Convolution:
    """The blur that a file holds, or that a text such as "gaussian:1.5" describes."""
    if psf.strip().lower().startswith("gaussian:"):
        try:
            widths = tuple(map(float, psf.partition(":")[2].split(",")))
        except ValueError:
            widths = ()
        largest = 40 if len(widths) == 3 else 200
        if not (len(widths) <= 3 and any(widths) and all(0 <= one <= largest for one in widths)):
            raise InputError(
                f"the PSF {psf!r} needs one, two or three widths in pixels, above 0 and up to "
                f"{largest}, as in gaussian:1.5 or gaussian:3,1.2,1.2."
            )
        return Convolution(gaussian(widths * 2 if len(widths) == 1 else widths))
    from hdphmt._io.images import read_image

    channels = read_image(psf).channels_first
    if (channels != channels[0]).any():
        raise InputError(f"{psf} has {len(channels)} channels that differ. Give a grey PSF.")
    return Convolution(channels[0])


def _in_plane_order(blur: Convolution, picture: NamedArray) -> Convolution:
    """The same blur, with its PSF's axes as (Z, Y, X) where the array's come in another order."""
    depth = picture.axes.find("Z") if "Z" in picture.axes else picture.axes.rfind("I")
    places = [depth, picture.axes.index("Y"), picture.axes.index("X")][-blur.ndim :]
    if places == sorted(places):
        return blur
    psf = np.reshape(blur.psf, np.shape(blur.psf)[-blur.ndim :])
    return Convolution(psf.transpose(np.argsort(np.argsort(places))))
