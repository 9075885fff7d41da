"""HDF5 data sets, through h5py."""

import math
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from hdphmt_core import Format, Series
from hdphmt_plugins.formats.attributes import described, dimension_names, new_attributes, outdated
from hdphmt_plugins.formats.guards import check_filled, library, starts_with
from hdphmt_plugins.formats.lazy import blocks

_SOURCE = "HDF5 attributes and other data sets"


class Hdf5(Format):
    name = "hdf5"
    suffixes = (".h5", ".hdf5", ".hdf", ".nxs")

    def recognises(self, path: Path) -> bool:
        return starts_with(path, b"\x89HDF\r\n")

    def read(self, path: Path, resources: ExitStack) -> list[Series]:
        h5py = library("h5py")
        file = resources.enter_context(h5py.File(path, "r"))
        found = []

        def visit(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.ndim >= 2 and item.dtype.kind in "buif":
                names = [d.label or (d[0].name.split("/")[-1] if len(d) else "") for d in item.dims]
                found.append(described(item, name, names, item.attrs, **{_SOURCE: path}))

        file.visititems(visit)
        for one in [] if found[1:] else found:  # among others, it may be a sparse table
            check_filled(one.name, one.pixels.shape, partial(_filled_share, one.pixels))
        return found

    def check(self, path: Path, series: Sequence[Series]) -> None:
        library("h5py")

    def write(self, path: Path, series: Sequence[Series]) -> None:
        # A copy keeps all that we know nothing of: groups, links, references and filters.
        if source := series[0].metadata.get(_SOURCE):
            shutil.copyfile(source, path)
        with library("h5py").File(path, "a") as file:
            for number, one in enumerate(series):
                name = f"data{number}" if series[1:] else "data"
                target = _writable(file, one) if source else _created(file, name, one)
                for block in blocks(target.shape, target.chunks):
                    target[block] = one.pixels[block]


def _filled_share(item: Any) -> float:
    if item.chunks:
        return float(item.id.get_num_chunks() * math.prod(item.chunks) / math.prod(item.shape))
    return float(item.is_virtual or item.external is not None or item.id.get_storage_size() > 0)


def _writable(file: Any, series: Series) -> Any:
    """The series' data set, made anew if its type differs or its values are in other files."""
    old, dtype = file[series.name], series.pixels.dtype
    for key in outdated(old.attrs, series):
        del old.attrs[key]
    if old.dtype.name == dtype.name and not (old.is_virtual or old.external):
        return old
    new = file.create_dataset_like(None, old, dtype=dtype, scaleoffset=None, fillvalue=None)
    for key in old.attrs.keys() - {"DIMENSION_LIST"}:
        stored = dtype if key == "_FillValue" else old.attrs.get_id(key).dtype
        new.attrs.create(key, old.attrs[key], dtype=stored)
    scales = [dimension.values() for dimension in old.dims]
    for dimension, own in zip(old.dims, scales, strict=True):
        for scale in own:
            dimension.detach_scale(scale)
    del file[series.name]
    file[series.name] = new
    for dimension, own in zip(new.dims, scales, strict=True):
        for scale in own:
            dimension.attach_scale(scale)
    return new


def _created(file: Any, name: str, series: Series) -> Any:
    target = file.create_dataset(name, series.pixels.shape, series.pixels.dtype, compression="gzip")
    target.attrs.update(new_attributes(series))
    if series.no_data is not None:
        target.attrs["_FillValue"] = series.no_data
    for dimension, label in zip(target.dims, dimension_names(series), strict=True):
        dimension.label = label
    return target
