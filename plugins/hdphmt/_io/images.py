"""Whole files as arrays."""

import os
from pathlib import Path

import attrs
import numpy as np
from numpy.typing import NDArray

from hdphmt._io.file_stack import FileStack
from hdphmt._io.files import list_images
from hdphmt._io.reading import open_image
from hdphmt_core import Array, InputError
from hdphmt_plugins.formats.guards import check_size

__all__ = ["Image", "list_images", "luma", "open_image", "read_channels", "read_grey", "read_image"]

_LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601


@attrs.frozen(eq=False)
class Image:
    """A file's pixels, upright, without alpha, and in their own type unless they are scaled."""

    pixels: Array
    channel_axis: int | None

    @property
    def channels_first(self) -> Array:
        if self.channel_axis is None:
            return self.pixels[None]
        return np.moveaxis(self.pixels, self.channel_axis, 0)


def read_image(path: str | os.PathLike[str], channel_axis: int | None = None) -> Image:
    """Read a picture or a stack. `channel_axis` is for files that do not name their axes."""
    with open_image(path, channel_axis) as found:
        one = _only(path, found)
        check_size(Path(path), one.shape)
        planes = np.stack([one.read(number) for number in range(one.planes)])
    planes = planes.reshape(one.stack_shape + planes.shape[1:])
    if len(one.colours) > 1:
        axis = -1 if one.series.axes.endswith("S") else -3
        return Image(np.moveaxis(planes, -3, axis), axis)
    return Image(planes[..., 0, :, :], one.stack_axes.index("C") if "C" in one.stack_axes else None)


def read_channels(path: str | os.PathLike[str]) -> NDArray[np.float64]:
    """One picture as (C, height, width) floats in the file's own units. CMYK becomes RGB."""
    with open_image(path, channel_axis=-1) as found:
        one = _only(path, found)
        if one.planes > 1:
            raise InputError(f"{path} is a stack of {one.planes} planes, not one picture.")
        channels = one.read(0).astype(np.float64)
    if one.is_cmyk:
        full = np.iinfo(one.dtype).max if one.dtype.kind == "u" else 1
        channels = (full - channels[:3]) * (1 - channels[3] / full)
    return channels


def read_grey(path: str | os.PathLike[str]) -> NDArray[np.float64]:
    """One picture as (height, width) floats in the file's own units; colour becomes its luma."""
    return luma(read_channels(path))


def luma(channels: NDArray[np.float64]) -> NDArray[np.float64]:
    """(H, W) from (C, H, W). Channels that are not red, green and blue count equally."""
    if len(channels) != len(_LUMA_WEIGHTS):
        return np.asarray(channels.mean(axis=0))
    # As offsets from green, so that a grey picture saved as RGB keeps its exact values.
    return np.asarray(channels[1] + np.tensordot(_LUMA_WEIGHTS, channels - channels[1], 1))


def _only(path: str | os.PathLike[str], found: list[FileStack]) -> FileStack:
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} separate images. Save each in its own file.")
    return found[0]
