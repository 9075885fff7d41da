"""Whole files as arrays, and files that go with a picture, such as its mask."""

import os
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from numpy.typing import NDArray

from hdphmt._io.array_stack import NamedArray
from hdphmt._io.files import Reading, guarded, list_images, named_series, open_image, open_series
from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.features.pictures import LUMA_WEIGHTS
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.axes import split
from hdphmt_plugins.formats.lazy import elementwise
from hdphmt_plugins.formats.shared import check_size
from hdphmt_plugins.formats.values import measurements

__all__ = ["Image", "list_images", "luma", "open_image", "read_channels", "read_grey", "read_image"]

_MAX_SHIFT = 0.25  # between the pixels of a picture and those of its map


@attrs.frozen(eq=False)
class Image:
    """A file's pixels, upright, without alpha, and in their own type unless they are scaled."""

    pixels: Array
    channel_axis: int | None
    metadata: Any

    @property
    def channels_first(self) -> Array:
        if self.channel_axis is None:
            return self.pixels[None]
        return np.moveaxis(self.pixels, self.channel_axis, 0)


def read_image(path: str | os.PathLike[str], channel_axis: int | None = None) -> Image:
    """Read a picture or a stack. `channel_axis` is for files that do not name their axes."""
    with open_series(Path(path)) as found:
        named = _whole(Path(path), found, channel_axis)
        planes, stack = named.planes, named.stack()
    if planes.shape[-3] > 1:
        axis = -1 if named.axes.endswith("S") else -3
        return Image(np.moveaxis(planes, -3, axis), axis, stack.metadata)
    channels = stack.axes.index("C") if "C" in stack.axes else None
    return Image(planes[..., 0, :, :], channels, stack.metadata)


def read_channels(path: str | os.PathLike[str], volumes: bool = False) -> NDArray[np.float64]:
    """A picture as (C, H, W) floats in the file's units. CMYK becomes RGB.

    A signal is one row. With `volumes`, a stack is (C, Z, H, W).
    """
    with open_series(Path(path)) as found:
        is_volume = volumes and found[0].pixels.shape[-1:] > (4,)
        named = _whole(Path(path), found, None if is_volume else -1)
        stack = named.stack()
        long = [at for at, length in enumerate(stack.shape) if length > 1]
        depths = [at for at in long if not (volumes and stack.axes[at] == "C")]
        if len(depths) > volumes:
            wanted = "one picture or volume" if volumes else "one picture"
            raise InputError(f"{path} is a stack of {stack.count} planes, not {wanted}.")
        planes = np.moveaxis(named.planes, depths, [-3] * len(depths)).astype(np.float64)
    channels = planes.reshape(-1, *(stack.shape[at] for at in depths), *planes.shape[-2:])
    if shared.CMYK in named.series.metadata:
        full = np.iinfo(named.array.dtype).max if named.array.dtype.kind == "u" else 1
        channels = (full - channels[:3]) * (1 - channels[3] / full)
    return channels


def read_grey(path: str | os.PathLike[str]) -> NDArray[np.float64]:
    """One picture as (height, width) floats in the file's own units; colour becomes its luma."""
    return luma(read_channels(path))


def luma(channels: NDArray[np.float64]) -> NDArray[np.float64]:
    """(H, W) from (C, H, W). Channels that are not red, green and blue count equally."""
    if len(channels) != len(LUMA_WEIGHTS):
        return np.asarray(channels.mean(axis=0))
    # As offsets from green, so that a grey picture saved as RGB keeps its exact values.
    return np.asarray(channels[1] + np.tensordot(LUMA_WEIGHTS, channels - channels[1], 1))


def _whole(path: Path, found: list[Series], channel_axis: int | None) -> NamedArray:
    named = named_series(path, _only(path, found), Reading(channel_axis))
    check_size(path, named.array.shape)
    if named.is_complex:
        raise InputError(f"{path} holds complex values, which only `hdphmt denoise` takes.")
    return named


def _only(path: Path, found: list[Series]) -> Series:
    if len(found) > 1:
        raise InputError(f"{path} holds {len(found)} separate images. Save each in its own file.")
    return found[0]


def fitted_map(path: Path, found: list[Series], picture: NamedArray, what: str) -> Any:
    """The values of the file at `path`, lazily, as `NamedArray.fitted` gives them.

    A "mask" is True where it is not 0, in any colour.
    """
    series = _only(path, found)
    unmarked = Series(series.pixels, scaling=series.scaling)  # a mask's no-data value is often 0
    values = measurements(unmarked if what == "mask" else series)
    series = attrs.evolve(series, pixels=guarded(path, values))
    if what == "mask":
        colours = [one for at, one in enumerate(split(series, "S")) if at != series.alpha]
        marked = elementwise(
            lambda *parts: np.any(parts, axis=0), bool, *(c.pixels for c in colours)
        )
        series = attrs.evolve(colours[0], pixels=marked)
    try:
        return picture.fitted(*_placed(series, picture), what)
    except InputError as error:
        raise InputError(f"{path}: {error}".replace("an array", str(picture.path))) from None


def _placed(series: Series, picture: NamedArray) -> tuple[Any, str]:
    """A map's values and axes, flipped and renamed so that it lies as the picture does."""
    (space, own), (other, grid) = (
        one.metadata.get(shared.GRID, (object(), None)) for one in (series, picture.series)
    )
    if space != other:
        return series.pixels, series.axes
    values, named = series.pixels, series.axes or "YX".rjust(len(series.pixels.shape), "I")
    axes, lengths = list(named), dict(zip(picture.axes, picture.array.shape, strict=True))
    corner = [*(lengths.get(letter, 1) - 1 for letter in "XYZ"), 1]
    # Each row gives one of the map's indices from the picture's.
    for at, row in zip(map(named.find, "XYZ"), np.linalg.pinv(own) @ grid, strict=False):
        if at >= 0 and values.shape[at] > 1:
            along, expected = int(np.abs(row[:3]).argmax()), np.zeros(4)
            expected[[along, 3]] = (-1, values.shape[at] - 1) if row[along] < 0 else (1, 0)
            if np.abs(row - expected) @ corner > _MAX_SHIFT:
                raise InputError(
                    "by its affine or its coordinates it lies on another grid than the picture. "
                    "Resample it, or save it as .npy to have it taken pixel by pixel."
                )
            axes[at] = "XYZ"[along]
            values = np.flip(np.asarray(values), at) if row[along] < 0 else values
    return values, "".join(axes)
