"""Zarr arrays and groups, and OME-Zarr images, through zarr."""

import base64
import itertools
import math
import os
import shutil
import threading
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Array, Format, InputError, Series
from hdphmt_plugins.formats import cf, shared
from hdphmt_plugins.formats.axes import axis_letters, in_order
from hdphmt_plugins.formats.lazy import blocks
from hdphmt_plugins.formats.shared import check_filled, library, only

_SOURCE = "Zarr attributes and other arrays"  # the store, and the pyramids that hold the series
_CHUNK_SIDE = 1024
_AXES = {"T": "time", "C": "channel", "Z": "space", "Y": "space", "X": "space"}
_LOSSLESS = ("blosc", "zstd", "gzip", "zlib", "lz4", "bz2", "lzma", "crc32c")


class Zarr(Format):
    name = "zarr"
    suffixes = (".zarr",)

    def recognises(self, path: Path) -> bool:
        return any((path / name).is_file() for name in ("zarr.json", ".zarray", ".zgroup"))

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        # bioformats2raw keeps an XML file among the arrays, which is copied like the rest.
        warnings.filterwarnings("ignore", "Object at .* is not recognized as a component")
        previews = {f"Zarr {entry.name}": True for entry in _previews(path)}
        return list(_found(path, library("zarr").open(path, mode="r"), None, previews))

    def check(self, path: Path, series: Sequence[Series]) -> None:
        library("zarr")
        if _SOURCE in series[0].metadata:
            for link in filter(Path.is_symlink, _copied(series)):
                raise InputError(
                    f"{link} is a link, and what it leads to would be copied into {path}. Remove "
                    "it, or write a .ome.tif."
                )
        elif _is_image(path, series):
            for one in series:
                in_order(one, "TCZYX", "OME-Zarr")
        else:
            only(path, series, "a Zarr array")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        # zarr writes on threads of its own. A signal must let them finish their block, or they
        # would make the store's folders again after those have been removed.
        stop = threading.Event()
        write = _write_like if _SOURCE in series[0].metadata else _write_new
        with ThreadPoolExecutor(1) as pool:
            try:
                pool.submit(write, path, series, stop).result()
            finally:
                stop.set()


def _found(store: Path, node: Any, parent: Any, previews: dict[str, Any]) -> Iterator[Series]:
    attributes = dict(node.attrs)
    ome = attributes.get("ome", attributes)
    if "multiscales" in ome:
        for first in {image["datasets"][0]["path"]: None for image in ome["multiscales"]}:
            yield _image(store, node, ome, first, previews)
    elif not hasattr(node, "shape"):
        for _, member in sorted(node.members(), key=lambda item: item[0]):
            yield from _found(store, member, node, previews)
    elif node.ndim and node.dtype.kind in "buifc":
        names = getattr(node.metadata, "dimension_names", None) or ()
        # xarray's ways: in Zarr 2, and for a float in Zarr 3.
        if "_ARRAY_DIMENSIONS" in attributes:
            names, attributes["_FillValue"] = attributes["_ARRAY_DIMENSIONS"], node.fill_value
        elif isinstance(fill := attributes.get("_FillValue"), str) and fill.endswith("="):
            attributes["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8")
        if list(names) != [node.basename]:  # a coordinate is no signal
            metadata = previews | _source(store, node, [[node.path]])
            coordinates = partial(_sibling, parent, names)
            yield cf.described(node, node.path, names, attributes, coordinates, metadata)


def _sibling(group: Any, names: Sequence[str], at: int) -> Any:
    found = group.get(names[at]) if group is not None and names and names[at] else None
    return found if getattr(found, "ndim", 0) == 1 else None


def _source(store: Path, array: Any, pyramids: list[list[str]]) -> dict[str, Any]:
    def filled_share() -> float:
        files = sum(len(names) for _, _, names in os.walk(store / array.path))
        return float(files * math.prod(array.shards or array.chunks) / math.prod(array.shape))

    verify = partial(check_filled, array.path, array.shape, filled_share)
    return {_SOURCE: (store, pyramids), shared.VERIFY: verify}


def _image(store: Path, group: Any, ome: Any, first: str, previews: dict[str, Any]) -> Series:
    images = [image for image in ome["multiscales"] if image["datasets"][0]["path"] == first]
    axes = [a if isinstance(a, dict) else {"name": a} for a in images[0].get("axes", "tczyx")]
    kinds = (a["name"] if a.get("type", "space") == "space" else a["type"] for a in axes)
    letters = axis_letters(kinds)
    steps = np.ones(len(axes))
    for owner in images[0], images[0]["datasets"][0]:
        for change in owner.get("coordinateTransformations", ()):
            steps *= change.get("scale", 1)
    sizes = {a: (n, axis.get("unit")) for a, n, axis in zip(letters, steps, axes, strict=False)}
    pyramids = [[group[level["path"]].path for level in image["datasets"]] for image in images]
    names = [channel.get("label", "") for channel in ome.get("omero", {}).get("channels", ())]
    metadata = {shared.CHANNEL_NAMES: names, shared.HISTORY: group[first].attrs.get("history")}
    metadata |= previews | _source(store, group[first], pyramids) | shared.pixel_size(sizes)
    return Series(
        group[first],
        letters,
        name=group.path if images[0] is ome["multiscales"][0] else group[first].path,
        is_picture="image-label" not in ome,
        metadata=shared.present(metadata),
    )


def _previews(store: Path) -> set[Path]:
    entries = (*store.glob("*"), *store.glob("*/*"))
    return {entry for entry in entries if shared.is_preview(entry.name)}


def _copied(series: Sequence[Series]) -> Iterator[Path]:
    """The files and folders of the store that was read, except for those of the old pixels."""
    store = series[0].metadata[_SOURCE][0]
    levels = (name for one in series for names in one.metadata[_SOURCE][1] for name in names)
    skipped = {store / name for name in levels} | _previews(store)
    for folder, folders, files in () if store in skipped else os.walk(store):
        folders[:] = [name for name in folders if Path(folder, name) not in skipped]
        yield from (one for name in folders + files if (one := Path(folder, name)) not in skipped)


def _is_image(path: Path, series: Sequence[Series]) -> bool:
    """Whether to write OME-Zarr, and not a bare array."""
    is_calibrated = series[0].metadata.keys() & {shared.PIXEL_SIZE, shared.CHANNEL_NAMES}
    return path.stem.lower().endswith(".ome") or bool(is_calibrated)


def _write_like(path: Path, series: Sequence[Series], stop: threading.Event) -> None:
    """All as it was, but for the series' arrays and the smaller levels of their pyramids."""
    zarr, source = library("zarr"), series[0].metadata[_SOURCE][0]
    path.mkdir()
    for entry in itertools.takewhile(lambda _: not stop.is_set(), _copied(series)):
        copy = path / entry.relative_to(source)
        copy.mkdir() if entry.is_dir() else shutil.copyfile(entry, copy)
    for one in series:
        made: dict[str, Any] = {}
        for pyramid in one.metadata[_SOURCE][1]:
            for finer, name in itertools.pairwise(["/", *pyramid]):
                if name not in made:
                    made[name] = _like(zarr.open_array(source / name, mode="r"), path / name, one)
                    _fill(made[name], made.get(finer, one.pixels), stop)
    root = zarr.open(source, mode="r").metadata
    if (source / ".zmetadata").exists() or getattr(root, "consolidated_metadata", None):
        warnings.filterwarnings("ignore", "Consolidated metadata is currently not part")
        zarr.consolidate_metadata(path)


def _write_new(path: Path, series: Sequence[Series], stop: threading.Event) -> None:
    zarr = library("zarr")

    def layout(one: Series, pixels: Any, axes: str) -> dict[str, Any]:
        side = _CHUNK_SIDE if "Y" in one.axes else _CHUNK_SIDE**2
        chunks = [min(n, side) if axes[at] in "YXS" else 1 for at, n in enumerate(pixels.shape)]
        sizes = {"shape": pixels.shape, "dtype": pixels.dtype, "chunks": tuple(chunks)}
        return sizes | {"attributes": cf.history(one)}

    if not _is_image(path, series):
        (one,) = series
        options = layout(one, one.pixels, one.axes) | {"dimension_names": cf.dimension_names(one)}
        return _fill(zarr.create_array(path, **options), one.pixels, stop)
    # Version 0.4 of OME-Zarr, on Zarr 2, is what most viewers open.
    root = zarr.create_group(path, zarr_format=2)
    if series[1:]:
        root.attrs["bioformats2raw.layout"] = 3
    for number, one in enumerate(series):
        group = root.create_group(str(number)) if series[1:] else root
        pixels, keys = in_order(one, "TCZYX", "OME-Zarr"), {"name": "v2", "separator": "/"}
        array = group.create_array("0", chunk_key_encoding=keys, **layout(one, pixels, "TCZYX"))
        _fill(array, pixels, stop)
        group.attrs.update(_image_attributes(one, pixels))


def _image_attributes(series: Series, pixels: Any) -> dict[str, Any]:
    size = series.metadata.get(shared.PIXEL_SIZE, {})
    axes = [
        {"name": letter.lower(), "type": kind}
        | ({"unit": "second" if letter == "T" else "micrometer"} if letter in size else {})
        for letter, kind in _AXES.items()
    ]
    scale = {"type": "scale", "scale": [size.get(letter, 1.0) for letter in _AXES]}
    level = {"path": "0", "coordinateTransformations": [scale]}
    image = {"version": "0.4", "name": series.name, "axes": axes, "datasets": [level]}
    names, channels = series.metadata.get(shared.CHANNEL_NAMES, ()), []
    for channel, name in enumerate(names if len(names) == pixels.shape[1] else ()):
        plane = np.nan_to_num(pixels[0, channel, pixels.shape[2] // 2])
        low, high = float(plane.min()), float(plane.max())
        window = {"min": low, "max": high, "start": low, "end": high}
        channels.append({"label": name, "color": "FFFFFF", "window": window})
    return {"multiscales": [image]} | ({"omero": {"channels": channels}} if channels else {})


def _like(old: Any, path: Path, series: Series) -> Any:
    """An empty array with the old one's chunks and attributes, and no codec that could lose."""
    is_same = shared.REPACKED not in series.metadata and old.dtype.kind != "b"
    stale = cf.outdated(old.attrs, series)
    is_lossless = all(str(codec).lower().startswith(_LOSSLESS) for codec in old.compressors)
    options = {
        "shape": old.shape,
        "dtype": old.dtype if is_same else series.pixels.dtype,
        "chunks": old.chunks,
        "shards": old.shards,
        "compressors": (old.compressors or None) if is_lossless else "auto",
        # xarray takes the fill value of Zarr 2 for missing data.
        "fill_value": old.fill_value if is_same else None,
        "attributes": {k: v for k, v in old.attrs.items() if k not in stale} | cf.history(series),
        "zarr_format": old.metadata.zarr_format,
    }
    if old.metadata.zarr_format == 2:
        keys = {"name": "v2", "separator": old.metadata.dimension_separator}
        options |= {"chunk_key_encoding": keys, "order": old.order}
    else:
        options["chunk_key_encoding"] = old.metadata.chunk_key_encoding
        options["dimension_names"] = old.metadata.dimension_names
    return library("zarr").create_array(path, **options)


def _fill(target: Any, finer: Any, stop: threading.Event) -> None:
    """Copy `finer`, or its means over blocks if the target is smaller."""
    edges = list(itertools.starmap(_edges, zip(finer.shape, target.shape, strict=True)))
    for block in blocks(target.shape, target.shards or target.chunks):
        if stop.is_set():
            return
        own = [along[part.start : part.stop + 1] for along, part in zip(edges, block, strict=True)]
        values = np.asarray(finer[tuple(slice(int(e[0]), int(e[-1])) for e in own)])
        for axis, along in enumerate(own):
            if len(along) - 1 < values.shape[axis]:
                sums = np.add.reduceat(values, along[:-1] - along[0], axis, float)
                values = sums / np.diff(along).reshape(-1, *[1] * (values.ndim - axis - 1))
        is_rounded = target.dtype.kind in "iu" and values.dtype.kind == "f"
        target[block] = (values.round() if is_rounded else values).astype(target.dtype, copy=False)


def _edges(fine: int, coarse: int) -> Array:
    """Where each coarse pixel starts. A whole factor is taken if it fits, rounded either way."""
    ratio = fine / coarse
    whole = (round(ratio), math.ceil(ratio))
    factor = next((n for n in whole if n and coarse in (fine // n, -(-fine // n))), ratio)
    return np.asarray(np.minimum(np.arange(coarse + 1) * factor, fine), int)
