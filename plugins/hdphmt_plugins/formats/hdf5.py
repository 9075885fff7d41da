"""HDF5 data sets, through h5py."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from hdphmt_core import Format, InputError, Series
from hdphmt_plugins.formats import cf, shared
from hdphmt_plugins.formats.lazy import blocks
from hdphmt_plugins.formats.shared import check_filled, library, starts_with

_SOURCE = "HDF5 attributes and other data sets"


class Hdf5(Format):
    name = "hdf5"
    suffixes = (".h5", ".hdf5", ".hdf", ".nxs")

    def recognises(self, path: Path) -> bool:
        return starts_with(path, b"\x89HDF\r\n")

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        h5py = library("h5py")
        file = resources.enter_context(h5py.File(path, "r"))
        links: dict[str, Any] = {}
        file.visititems_links(links.__setitem__)
        left_out = {f"HDF5 {name}": True for name in links if _is_left_out(file, name)}
        items: dict[str, Any] = {}
        file.visititems(items.__setitem__)
        return [
            _series(name, item, {_SOURCE: path, **left_out})
            for name, item in items.items()
            if isinstance(item, h5py.Dataset) and item.ndim and item.dtype.kind in "buifc"
            if not item.is_scale
        ]

    def check(self, path: Path, series: Sequence[Series]) -> None:
        library("h5py")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        h5py = library("h5py")
        if source := series[0].metadata.get(_SOURCE):
            with h5py.File(source, "r") as old, h5py.File(path, "w", track_order=True) as new:
                _rebuild(old, new, {old[one.name]: one for one in series})
            return
        with h5py.File(path, "w") as file:
            for number, one in enumerate(series):
                name = f"data{number}" if series[1:] else "data"
                target = _filled(file, name, one, one.pixels.dtype, compression="gzip")
                size = one.metadata.get(shared.PIXEL_SIZE, {})
                if size.keys() >= {"Y", "X"}:
                    target.attrs["element_size_um"] = [size[a] for a in "ZYX" if a in size]
                for dimension, label in zip(target.dims, cf.dimension_names(one), strict=True):
                    dimension.label = label


def _series(name: str, item: Any, metadata: dict[str, Any]) -> Series:
    scales = [dimension[0] if len(dimension) else None for dimension in item.dims]
    names = [
        dimension.label or (scale.name.split("/")[-1] if scale else "")
        for dimension, scale in zip(item.dims, scales, strict=True)
    ]
    metadata[shared.VERIFY] = partial(_verify, item)
    return cf.described(item, name, names, item.attrs, scales.__getitem__, metadata)


def _verify(item: Any) -> list[Path]:
    """The other files that hold its values. HDF5 reads whatever is absent as blank."""
    if not (item.is_virtual or item.external):
        chunk = math.prod(item.chunks) if item.chunks else 0
        count = item.id.get_num_chunks() * chunk if chunk else item.id.get_storage_size()
        check_filled(item.name, item.shape, lambda: count / item.size)
        return []
    own, files = Path(item.file.filename), []
    for source in item.virtual_sources() if item.is_virtual else ():
        if "%b" in source.file_name + source.dset_name:  # a pattern, for as many as there are
            continue
        named = Path(own.name if source.file_name == "." else source.file_name)
        places = (own.parent / named, own.parent / named.name, named)
        if not (file := next(filter(Path.is_file, places), None)):
            raise InputError(f"{item.name} takes values from {named}, which is missing.")
        with library("h5py").File(file, "r") as other:
            if source.dset_name not in other:
                raise InputError(f"{item.name} needs {source.dset_name}, which {named} lacks.")
        files.append(file)
    return files + [Path(name) for name, *_ in item.external or ()]


def _is_left_out(group: Any, name: str) -> bool:
    """A preview shows the old pixels, and an absolute path tells of its owner's folders."""
    h5py, link = library("h5py"), group.get(name, getlink=True)
    files = [link.filename] if isinstance(link, h5py.ExternalLink) else []
    if isinstance(link, h5py.HardLink) and isinstance(item := group[name], h5py.Dataset):
        files += [one.file_name for one in item.virtual_sources()] if item.is_virtual else []
        files += [one[0] for one in item.external or ()]
    return shared.is_preview(name) or any(PureWindowsPath(file).root for file in files)


def _rebuild(old: Any, new: Any, results: dict[Any, Series]) -> None:
    """Copy a file item by item, with the results in place of their data sets.

    A file that was edited in place would keep the old values in its free space.
    """
    h5py, names = library("h5py"), {old["/"]: "/"}

    def copy(group: Any, target: Any) -> None:
        for name in group:
            link = group.get(name, getlink=True)
            item = group[name] if isinstance(link, h5py.HardLink) else None
            if item not in results and _is_left_out(group, name):
                continue
            if item is None or item in names:
                target[name] = link if item is None else new[names[item]]
                continue
            names[item] = f"{target.name.rstrip('/')}/{name}"
            if isinstance(item, h5py.Group):
                copy(item, target.create_group(name, track_order=True))
            elif item in results:
                _like(item, target, name, results[item])
            elif _holds_objects(item):  # which HDF5's own copy leaves pointing into the old file
                target.create_dataset_like(name, item, fillvalue=None, track_times=False)
            else:
                group.copy(name, target, without_attrs=True)

    def moved(value: Any) -> Any:
        """With its references leading to the new file's items."""
        if isinstance(value, h5py.Reference):
            if not value or old[value] not in names:
                return type(value)()
            is_region = isinstance(value, h5py.RegionReference)
            region = h5py.h5r.get_region(value, old.id) if is_region else None
            return h5py.h5r.create(new[names[old[value]]].id, b".", value.typecode, region)
        if isinstance(value, np.ndarray) and value.dtype.hasobject:
            for index in value.dtype.names or np.ndindex(value.shape):
                value[index] = moved(value[index])
        return value

    copy(old, new)
    for item, name in names.items():
        stale = cf.outdated(item.attrs, results[item]) if item in results else ()
        for key in (key for key in item.attrs if key not in stale):
            stored = item.attrs.get_id(key)
            kind = stored.get_type().copy()
            if stored.dtype.hasobject or stored.shape is None:
                new[name].attrs.create(key, moved(item.attrs[key]), dtype=h5py.Datatype(kind))
            else:  # byte for byte, since h5py would cut the last letter off netCDF's texts
                stored.read(raw := np.empty(stored.shape, f"V{kind.get_size()}"), kind)
                attribute = h5py.h5a.create(new[name].id, key.encode(), kind, stored.get_space())
                attribute.write(raw, kind)
        if _holds_objects(item):
            new[name][()] = moved(item[()])


def _holds_objects(item: Any) -> bool:
    return isinstance(item, library("h5py").Dataset) and item.dtype.hasobject and item.size


def _like(old: Any, group: Any, name: str, series: Series) -> None:
    """With the old data set's chunks, and only those of its filters that lose nothing."""
    is_same = shared.REPACKED not in series.metadata
    kept = ["chunks", "maxshape", "shuffle", "fletcher32"] if old.chunks else []
    kept += ["compression", "compression_opts"] * (old.compression in ("gzip", "lzf", "szip"))
    options = {key: getattr(old, key) for key in kept + ["fillvalue"] * is_same}
    if old.chunks and old.id.get_create_plist().get_nfilters():
        options.setdefault("compression", "gzip")
    _filled(group, name, series, old.dtype if is_same else series.pixels.dtype, **options)


def _filled(group: Any, name: str, series: Series, dtype: Any, **options: Any) -> Any:
    dtype = series.pixels.dtype if dtype.kind == "b" else dtype
    target = group.create_dataset(name, series.pixels.shape, dtype, track_order=True, **options)
    for block in blocks(target.shape, target.chunks):
        target[block] = series.pixels[block].astype(dtype, copy=False)
    target.attrs.update(cf.history(series))
    if series.no_data is not None and "fillvalue" not in options:  # or the old one is copied
        target.attrs["_FillValue"] = np.array([series.no_data], dtype)
    return target
