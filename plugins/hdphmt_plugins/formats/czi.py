"""Zeiss's CZI files, through czifile. Read only."""

from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from hdphmt_core import Array, Format, InputError, Series
from hdphmt_plugins.formats.guards import library
from hdphmt_plugins.formats.lazy import Planes
from hdphmt_plugins.formats.metadata import CHANNEL_NAMES, pixel_size, present

_ZSTD, _ZSTD_WITH_HEADER = 5, 6  # ZEN's default since 3.9, which czifile does not know


class Czi(Format):
    name = "czi"
    suffixes = (".czi",)

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        file = resources.enter_context(library("czifile").CziFile(path))
        header, scenes = ElementTree.fromstring(file.metadata()), defaultdict(list)
        for tile in file.filtered_subblock_directory:
            if tile.stored_shape == tile.shape:  # the others are a pyramid's smaller levels
                scenes[dict(zip(tile.axes, tile.start, strict=True)).get("S", 0)].append(tile)
        steps = {
            one.get("Id", "?"): (float(one.findtext("Value") or 0), "m")
            for one in header.iterfind(".//Scaling/Items/Distance")
        }
        interval = header.findtext(".//Dimensions/T/Positions/Interval/Increment")
        names = [one.get("Name", "") for one in header.iterfind(".//Dimensions/Channels/Channel")]
        metadata = present({"CZI acquisition settings": True, CHANNEL_NAMES: any(names) and names})
        metadata |= pixel_size(steps | {"T": (float(interval or 0), "s")})
        return [_scene(tiles, f"scene {at + 1}", metadata) for at, tiles in sorted(scenes.items())]


def _scene(tiles: list[Any], name: str, metadata: dict[str, Any]) -> Series:
    """A scene's tiles, laid where the stage took them."""
    letters, samples = tiles[0].axes, tiles[0].shape[-1]
    starts, sides = (np.array([getattr(one, key) for one in tiles]) for key in ("start", "shape"))
    starts -= starts.min(axis=0)
    shape, picture = (starts + sides).max(axis=0), [letters.index("Y"), letters.index("X")]
    stack = [at for at, letter in enumerate(letters) if letter not in "YX0" and shape[at] > 1]
    dtype = np.result_type(*{np.dtype(tile.dtype).base for tile in tiles})

    def read(index: tuple[int, ...]) -> Array:
        plane, within = np.zeros((*shape[picture], samples), dtype), index - starts[:, stack]
        for at in np.flatnonzero(((within >= 0) & (within < sides[:, stack])).all(axis=1)):
            (top, left), (height, width) = starts[at, picture], sides[at, picture]
            values = np.moveaxis(_values(tiles[at]), stack, range(len(stack)))
            values = values[tuple(within[at].astype(int))].reshape(height, width, samples)
            plane[top : top + height, left : left + width] = values
        return plane

    colour = [samples] * (samples > 1)
    axes = "".join(letters[at] if letters[at] in "TZC" else "Q" for at in stack)
    pixels = Planes(read, [*shape[stack + picture], *colour], dtype, 2 + len(colour))
    alpha = 3 if samples == 4 else None
    return Series(
        pixels, axes + "YX" + "S" * len(colour), name=name, alpha=alpha, metadata=metadata
    )


def _values(tile: Any) -> Array:
    if tile.compression <= 4:
        return np.asarray(tile.data_segment().data(resize=False))
    if tile.compression > _ZSTD_WITH_HEADER:
        raise InputError("its compression is a camera's own. Save it from ZEN uncompressed.")
    raw = tile.data_segment().data(raw=True)
    skipped = 0 if tile.compression == _ZSTD else raw[0]
    data = np.frombuffer(library("imagecodecs").zstd_decode(raw[skipped:]), np.uint8)
    if skipped == 3 and raw[2] & 1:  # all the low bytes come first
        data = data.reshape(2, -1).T.ravel()
    values = data.view(np.dtype(tile.dtype).base).reshape(tile.shape)
    return np.take(values, [2, 1, 0, 3][: tile.shape[-1]] if tile.shape[-1] > 1 else [0], -1)
