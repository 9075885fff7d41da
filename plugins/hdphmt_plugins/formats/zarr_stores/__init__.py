"""Zarr arrays and groups, and OME-Zarr images, through zarr."""

import math
import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import attrs

from hdphmt_core import Format, Series
from hdphmt_plugins.formats.attributes import described
from hdphmt_plugins.formats.axes import axis_letters, in_order
from hdphmt_plugins.formats.guards import check_filled, library, only
from hdphmt_plugins.formats.metadata import CHANNEL_NAMES, pixel_size, present
from hdphmt_plugins.formats.zarr_stores._writer import SOURCE, is_image, write_copy, write_new


class Zarr(Format):
    name = "zarr"
    suffixes = (".zarr",)

    def recognises(self, path: Path) -> bool:
        return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        # bioformats2raw keeps an XML file among the arrays, which is copied like the rest.
        warnings.filterwarnings("ignore", "Object at .* is not recognized as a component")
        found = list(_found(path, library("zarr").open(path, mode="r")))
        for one in [one for one in found if one.is_picture] or found[: len(found) == 1]:
            check_filled(one.name, one.pixels.shape, partial(_filled_share, path, one.pixels))
        return found

    def check(self, path: Path, series: Sequence[Series]) -> None:
        library("zarr")
        if SOURCE not in series[0].metadata and is_image(path, series):
            for one in series:
                in_order(one, "TCZYX", "OME-Zarr")
        elif SOURCE not in series[0].metadata:
            only(path, series, "a Zarr array")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        (write_copy if SOURCE in series[0].metadata else write_new)(path, series)


def _filled_share(store: Path, array: Any) -> float:
    files = sum(len(names) for _, _, names in os.walk(store / array.path))
    return float(files * math.prod(array.shards or array.chunks) / math.prod(array.shape))


def _found(store: Path, node: Any) -> Iterator[Series]:
    attributes = dict(node.attrs)
    ome = attributes.get("ome", attributes)
    if hasattr(node, "shape"):
        if node.ndim >= 2 and node.dtype.kind in "buif":
            names = getattr(node.metadata, "dimension_names", None) or ()
            if "_ARRAY_DIMENSIONS" in attributes:  # xarray's way, in Zarr 2
                names, attributes["_FillValue"] = attributes["_ARRAY_DIMENSIONS"], node.fill_value
            yield described(node, node.path, names, attributes, **{SOURCE: (store, [node.path])})
    elif "multiscales" in ome:
        yield attrs.evolve(_image(store, node, ome), is_picture="image-label" not in ome)
    else:
        for _, member in sorted(node.members(), key=lambda item: item[0]):
            yield from _found(store, member)


def _image(store: Path, group: Any, ome: dict[str, Any]) -> Series:
    image = ome["multiscales"][0]
    levels = [group[level["path"]] for level in image["datasets"]]
    axes = [
        axis if isinstance(axis, dict) else {"name": axis} for axis in image.get("axes", "tczyx")
    ]
    letters = axis_letters(
        a["name"] if a.get("type", "space") == "space" else a["type"] for a in axes
    )
    steps = [1.0] * len(axes)
    for owner in image, image["datasets"][0]:
        for change in owner.get("coordinateTransformations", ()):
            steps = [
                a * b for a, b in zip(steps, change.get("scale", [1] * len(axes)), strict=True)
            ]
    units = (axis.get("unit") for axis in axes)
    names = [channel.get("label", "") for channel in ome.get("omero", {}).get("channels", ())]
    metadata = {SOURCE: (store, [level.path for level in levels]), CHANNEL_NAMES: names}
    sizes = pixel_size(dict(zip(letters, zip(steps, units, strict=True), strict=False)))
    return Series(levels[0], letters, name=group.path, metadata=present(metadata) | sizes)
