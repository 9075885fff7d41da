"""Whole files as arrays."""

import os
from pathlib import Path

import attrs
import numpy as np
from numpy.typing import NDArray

from hdphmt.images.files import open_image
from hdphmt.images.series import Pixels, Series, check_size
from hdphmt_core import InputError

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601


@attrs.frozen(eq=False)
class Image:
    """A file's pixels, upright, in their own type and without alpha."""

    pixels: Pixels
    channel_axis: int | None

    @property
    def channels_first(self) -> Pixels:
        if self.channel_axis is None:
            return self.pixels[None]
        return np.moveaxis(self.pixels, self.channel_axis, 0)


def read_image(path: str | os.PathLike[str], channel_axis: int | None = None) -> Image:
    """Read a picture or a stack. `channel_axis` is for files that do not name their axes."""
    with open_image(path, channel_axis) as found:
        series = _only(path, found)
        check_size(Path(path), series.shape)
        planes = np.stack([series.read(index)[series.colours] for index in range(series.planes)])
    planes = planes.reshape(series.stack_shape + planes.shape[1:])
    if len(series.colours) > 1 and series.sample_axis is not None:
        return Image(np.moveaxis(planes, -3, series.sample_axis), series.sample_axis)
    return Image(
        planes[..., 0, :, :], series.stack_axes.index("C") if "C" in series.stack_axes else None
    )


def read_grey(path: str | os.PathLike[str]) -> NDArray[np.float64]:
    """One picture as (height, width) floats in the file's own units; colour becomes its luma."""
    with open_image(path, channel_axis=-1) as found:
        series = _only(path, found)
        if series.planes > 1:
            raise InputError(f"{path} is a stack of {series.planes} planes, not one picture.")
        channels = series.read(0)[series.colours].astype(np.float64)
    if series.cmyk:
        full = np.iinfo(series.dtype).max if series.dtype.kind == "u" else 1
        channels = (full - channels[:3]) * (1 - channels[3] / full)
    return luma(channels)


def luma(channels: NDArray[np.float64]) -> NDArray[np.float64]:
    """(H, W) from (C, H, W). Channels that are not red, green and blue count equally."""
    if len(channels) != len(_LUMA_WEIGHTS):
        return np.asarray(channels.mean(axis=0))
    # As offsets from green, so that a grey picture saved as RGB keeps its exact values.
    return np.asarray(channels[1] + np.tensordot(_LUMA_WEIGHTS, channels - channels[1], 1))


def _only(path: str | os.PathLike[str], found: list[Series]) -> Series:
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} separate images. Save each in its own file.")
    return found[0]
