"""Writing a Zarr store: as a copy of the one read, or anew."""

import itertools
import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Array, Series
from hdphmt_plugins.formats.attributes import dimension_names, outdated
from hdphmt_plugins.formats.axes import in_order
from hdphmt_plugins.formats.guards import library
from hdphmt_plugins.formats.lazy import blocks
from hdphmt_plugins.formats.metadata import CHANNEL_NAMES, PIXEL_SIZE

SOURCE = "Zarr attributes and other arrays"

_CHUNK_SIDE = 1024
_AXES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}


def is_image(path: Path, series: Sequence[Series]) -> bool:
    """Whether to write OME-Zarr, and not a bare array."""
    is_calibrated = series[0].metadata.keys() & {PIXEL_SIZE, CHANNEL_NAMES}
    return path.stem.lower().endswith(".ome") or bool(is_calibrated)


def write_copy(path: Path, series: Sequence[Series]) -> None:
    """All as it was, but for the series' arrays and the smaller levels of their pyramids."""
    zarr, source = library("zarr"), series[0].metadata[SOURCE][0]
    replaced = {source / name for one in series for name in one.metadata[SOURCE][1]}

    def copy(folder: Path, target: Path) -> None:  # without the modes of a read-only source
        target.mkdir()
        for entry in folder.iterdir():
            if entry not in replaced:
                (copy if entry.is_dir() else shutil.copyfile)(entry, target / entry.name)

    if source not in replaced:
        copy(source, path)
    for one in series:
        finer = one.pixels
        for name in one.metadata[SOURCE][1]:
            finer = _fill(_like(zarr.open_array(source / name, mode="r"), path / name, one), finer)
    root = zarr.open(source, mode="r")
    if getattr(root.metadata, "consolidated_metadata", None):
        zarr.consolidate_metadata(path)


def write_new(path: Path, series: Sequence[Series]) -> None:
    zarr = library("zarr")
    if not is_image(path, series):
        (one,) = series
        sides = zip(one.axes, one.pixels.shape, strict=True)
        chunks = [min(length, _CHUNK_SIDE) if axis in "YXS" else 1 for axis, length in sides]
        layout = {"shape": one.pixels.shape, "dtype": one.pixels.dtype, "chunks": tuple(chunks)}
        _fill(zarr.create_array(path, dimension_names=dimension_names(one), **layout), one.pixels)
        return
    # Version 0.4 of OME-Zarr, on Zarr 2, is what most viewers open.
    root = zarr.create_group(path, zarr_format=2)
    if series[1:]:
        root.attrs["bioformats2raw.layout"] = 3
    for number, one in enumerate(series):
        group = root.create_group(str(number)) if series[1:] else root
        pixels = in_order(one, "".join(_AXES), "OME-Zarr")
        chunks = [1, 1, 1, *(min(length, _CHUNK_SIDE) for length in pixels.shape[3:])]
        keys = {"name": "v2", "separator": "/"}
        layout = {"shape": pixels.shape, "dtype": pixels.dtype, "chunks": tuple(chunks)}
        _fill(group.create_array("0", chunk_key_encoding=keys, **layout), pixels)
        group.attrs.update(_image_attributes(one, pixels))


def _image_attributes(series: Series, pixels: Any) -> dict[str, Any]:
    size = series.metadata.get(PIXEL_SIZE, {})
    axes = [
        {"name": letter.lower(), "type": kind}
        | ({"unit": "second" if letter == "T" else "micrometer"} if letter in size else {})
        for letter, kind in _AXES.items()
    ]
    scale = {"type": "scale", "scale": [size.get(letter, 1.0) for letter in _AXES]}
    level = {"path": "0", "coordinateTransformations": [scale]}
    image = {"version": "0.4", "name": series.name, "axes": axes, "datasets": [level]}
    names, channels = series.metadata.get(CHANNEL_NAMES, ()), []
    for channel, name in enumerate(names if len(names) == pixels.shape[1] else ()):
        plane = np.nan_to_num(pixels[0, channel, pixels.shape[2] // 2])
        low, high = float(plane.min()), float(plane.max())
        window = {"min": low, "max": high, "start": low, "end": high}
        channels.append({"label": name, "color": "FFFFFF", "window": window})
    return {"multiscales": [image]} | ({"omero": {"channels": channels}} if channels else {})


def _like(old: Any, path: Path, series: Series) -> Any:
    """An empty array with the old one's chunks, codecs and attributes."""
    is_same = old.dtype.name == series.pixels.dtype.name
    stale = outdated(old.attrs, series)
    options = {
        "shape": old.shape,
        "dtype": old.dtype if is_same else series.pixels.dtype,
        "chunks": old.chunks,
        "shards": old.shards,
        "compressors": old.compressors or None,
        "filters": (old.filters or None) if is_same else "auto",  # a filter may assume the type
        "fill_value": old.fill_value,
        "attributes": {key: value for key, value in old.attrs.items() if key not in stale},
        "zarr_format": old.metadata.zarr_format,
    }
    if old.metadata.zarr_format == 2:
        keys = {"name": "v2", "separator": old.metadata.dimension_separator}
        options |= {"chunk_key_encoding": keys, "order": old.order}
        if "_ARRAY_DIMENSIONS" in old.attrs and series.no_data is None:
            options["fill_value"] = None  # which xarray would take for missing data
    else:
        options["chunk_key_encoding"] = old.metadata.chunk_key_encoding
        options["dimension_names"] = old.metadata.dimension_names
    return library("zarr").create_array(path, **options)


def _fill(target: Any, finer: Any) -> Any:
    """Copy `finer`, or its means over blocks if the target is smaller."""
    edges = list(itertools.starmap(_edges, zip(finer.shape, target.shape, strict=True)))
    for block in blocks(target.shape, target.shards or target.chunks):
        own = [along[part.start : part.stop + 1] for along, part in zip(edges, block, strict=True)]
        values = np.asarray(finer[tuple(slice(int(e[0]), int(e[-1])) for e in own)])
        for axis, along in enumerate(own):
            if len(along) - 1 < values.shape[axis]:
                sums = np.add.reduceat(values, along[:-1] - along[0], axis, float)
                values = sums / np.diff(along).reshape(-1, *[1] * (values.ndim - axis - 1))
        is_rounded = target.dtype.kind in "iu" and values.dtype.kind == "f"
        target[block] = values.round() if is_rounded else values
    return target


def _edges(fine: int, coarse: int) -> Array:
    """Where each coarse pixel starts. A whole factor is taken if it fits, rounded either way."""
    ratio = fine / coarse
    fitting = [
        n for n in (round(ratio), math.ceil(ratio)) if n and coarse in (fine // n, -(-fine // n))
    ]
    return np.asarray(np.minimum(np.arange(coarse + 1) * [*fitting, ratio][0], fine), int)
