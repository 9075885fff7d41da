"""`deblur` and `inpaint`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from hdphmt._estimators.denoiser import Denoiser
from hdphmt._io.array_stack import NamedArray
from hdphmt._presets import Preset
from hdphmt._seeds import RandomState
from hdphmt_core import Array, NoiseModel
from hdphmt_plugins.restore.operators import Convolution, Mask
from hdphmt_plugins.restore.psf import KINDS
from hdphmt_plugins.restore.stack import depth_axis


def deblur(
    blurred: ArrayLike,
    psf: "ArrayLike | str | os.PathLike[str]",
    sigma: float | None = None,
    *,
    spacing: Sequence[float] | None = None,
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
    psf : array_like, str or path
        The point spread function: 2-D for each plane, or 3-D for a volume, with its axes in the
        array's order. If it has the array's channel axis too, each channel has its own. It is
        centred on ``shape // 2``, as for ``scipy.signal.fftconvolve(mode="same")``. A flat
        background is removed, and the rest is scaled to a sum of 1. It may also be a file, or a
        text: "gaussian:1.5" in pixels, or "widefield:na=1.4,wavelength=0.52" or "confocal:..." in
        micrometres.
    sigma : float, optional
        The standard deviation of white noise in `blurred`. By default the noise is estimated.
    spacing : sequence of float, optional
        The size of a pixel as (Z, Y, X) or (Y, X), in micrometres. A microscope's PSF needs it,
        and a file with another pixel size is resampled to it.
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
    >>> blurred = np.random.default_rng(0).normal(blurred, 1)
    >>> sharp = hdphmt.deblur(blurred, np.ones((1, 5)), 1, preset="fast")
    >>> bool(np.std(sharp - scene) < 0.7 * np.std(blurred - scene))
    True
    """
    denoiser = Denoiser(
        preset, channel_axis, random_state, settings=settings, n_jobs=n_jobs, backend=backend
    )
    if not isinstance(psf, str | os.PathLike):
        psf = _in_plane_order(psf, NamedArray.checked(blurred, channel_axis, axes))
    operator = as_convolution(psf, spacing)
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


def as_convolution(psf: "ArrayLike | str | os.PathLike[str]", spacing: Any = None) -> Convolution:
    """The blur of an array, of a file, or of a text such as "gaussian:1.5"."""
    kind, colon, _ = psf.strip().lower().partition(":") if isinstance(psf, str) else ("", "", "")
    # A word before a colon is a kind of PSF, perhaps mistyped. One letter is a drive.
    is_text = kind.strip() in KINDS or (colon and kind[1:].isalpha())
    if not isinstance(psf, str | os.PathLike) or (is_text and not Path(psf).exists()):
        return Convolution(psf, spacing=spacing)
    from hdphmt._io.images import read_image

    image = read_image(psf)
    channels = image.channels_first
    return Convolution(
        channels[:, None] if channels.ndim == 3 else channels,
        spacing=spacing,
        psf_spacing=image.metadata.get("pixel size"),
    )


def _in_plane_order(psf: ArrayLike, picture: NamedArray) -> ArrayLike:
    """With its axes as (C, Z, Y, X), or the last of those, from the order of the array's."""
    try:
        values = np.asarray(psf)
    except ValueError:  # `Convolution` says what is wrong
        return psf
    axes = picture.axes
    depth = depth_axis(axes)
    places = [max(axes.find("C"), axes.find("S")), depth, axes.find("Y"), axes.find("X")]
    if values.ndim == 1 and places[2] < 0:
        return values[None]
    if values.ndim == 3 and depth < 0 <= places[0]:  # one for each channel
        return values.transpose(np.argsort(np.argsort(np.delete(places, 1))))[:, None]
    if not 2 <= values.ndim <= 4 or min(places[-values.ndim :]) < 0:
        return values
    return values.transpose(np.argsort(np.argsort(places[-values.ndim :])))
