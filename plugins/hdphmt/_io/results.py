"""Results on their way to a file: where they wait, which type they get, and what is not kept."""

import math
import os
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import IO, Any

import attrs
import numpy as np

from hdphmt._io.array_stack import NamedArray
from hdphmt._io.files import decoding, reader_for, writer_for
from hdphmt_core import Array, InputError, Series
from hdphmt_core.errors import Error
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.axes import split
from hdphmt_plugins.formats.lazy import in_file
from hdphmt_plugins.formats.shared import check_size
from hdphmt_plugins.formats.values import UNSCALED, Storage, encoded, loss, portable_storage

_OF_COLOURS = (shared.ICC_PROFILE, shared.CMYK, shared.PREMULTIPLIED, shared.VALID_RANGE)
_STEPS = {"T": "time step", "Z": "Z step"}


class Sink:
    """Takes the planes of a result in any order, and keeps them as floats at the end of `file`.

    `array` has the source's layout. A mean has the source's alpha, and a deviation has none.
    """

    def __init__(self, source: NamedArray, file: IO[bytes], folder: Path, *, is_std: bool) -> None:
        self._source, self._file, self._is_std = source, file, is_std
        self._read = source.reader(source.array)
        self._shape = _blank(source).shape if is_std else source.shape_of_planes
        self._dtype = np.result_type(np.float32, *[source.array.dtype] * (not is_std))
        self._start = file.seek(0, os.SEEK_END)
        end = self._start + math.prod(self._shape) * self._dtype.itemsize
        if end > (free := shutil.disk_usage(folder).free):
            raise InputError(
                f"it declares the shape {source.array.shape}. Its result needs {end / 1e9:,.1f} "
                f"GB, over the limit of {free / 1e9:,.1f} GB free in {folder}."
            )
        file.truncate(end)
        self.array = source.arranged(in_file(lambda: file, self._start, self._shape, self._dtype))

    def put(self, number: int, values: Array) -> None:
        source = self._source
        values = source.joined(values, is_std=self._is_std).astype(self._dtype, copy=False)
        if source.alpha is not None and not self._is_std:
            alpha = np.nan_to_num(self._read(number)[source.alpha], nan=source.series.no_data or 0)
            values = np.insert(values, source.alpha, alpha, 0)
        if not source.in_sections:
            return self._write(number * values.size, values)
        plane, section = divmod(number, len(self._read.planes.boxes))
        (down, across), (rows, columns) = self._read.planes.boxes[section]
        own = values[..., columns.start - across.start : columns.stop - across.start]
        for sample, row in product(range(len(values)), range(rows.start, rows.stop)):
            line = (plane * len(values) + sample) * self._shape[-2] + row
            self._write(line * self._shape[-1] + columns.start, own[sample, row - down.start])

    def _write(self, at: int, values: Array) -> None:
        # Not through a mapping, where a full disk would end the process.
        self._file.seek(self._start + at * self._dtype.itemsize)
        self._file.write(np.ascontiguousarray(values).data)
        self._file.flush()


def deviation_series(series: Series, values: Any) -> Series:
    """The series for a writer, with the deviations of its colours in place of its values."""
    kept = (name for name in series.metadata if not name.endswith(shared.DISPLAY_RANGE))
    metadata = {name: series.metadata[name] for name in kept if name not in _OF_COLOURS}
    like = Series(
        values, series.axes, name=series.name, metadata=metadata | {shared.REPACKED: True}
    )
    if series.alpha is not None and values.shape[series.axes.index("S")] == 1:
        like = attrs.evolve(split(like, "S")[0], name=like.name)
    return encoded(like, like.pixels, Storage(np.dtype(np.float32)))


def kept_storages(
    found: Sequence[NamedArray], target: Path, std: Path | None, as_float: bool, keep_type: bool
) -> list[Storage]:
    """For each series its input's type, or floats if they are asked for or the format lacks that.

    A format that holds neither is refused, and so is one for `std` without floats.
    """
    kept, floats = [], [Storage.of(one.series).floats for one in found]
    for one, plain in zip(found, floats, strict=True):
        own, stack = Storage.of(one.series), one.stack()
        if not _stores_alike(one.path, target):
            check_size(one.path, one.shape_of_planes[-2:])  # it may write whole planes
            own = portable_storage(one.series, map(stack.read, range(stack.count)))
        is_float = (own.dtype, own.scaling) == (plain.dtype, UNSCALED)
        kept.append(plain if as_float and not is_float else own)
    blanks = (deviation_series(one.series, one.arranged(_blank(one))) for one in found)
    if std and (error := _refusal(std, list(blanks))):
        raise error
    if error := _refusal(target, _as_stored(found, kept)):
        if keep_type or _refusal(target, _as_stored(found, floats)):
            raise error
        return floats
    return kept


def lost_part(source: NamedArray, values: Any, storage: Storage, target: Path) -> str | None:
    """What a result would lose in this storage. If the format has no floats, that is refused."""
    before, after = source.stack(), attrs.evolve(source, array=values).stack()
    planes = ((before.read(number), after.read(number)) for number in range(before.count))
    is_photo = bool(_refusal(target, _as_stored([source], [storage.floats])))
    has_marks = _stores_alike(source.path, target)
    if (lost := loss(storage, planes, has_marks=has_marks, is_photo=is_photo)) and is_photo:
        raise InputError(
            f"{target}: in {storage.dtype} the result would lose {lost}, and this format has no "
            "type that holds it. Write a .tif, with --float for a folder, or give --keep-type."
        )
    return lost


def _stores_alike(source: Path, target: Path) -> bool:
    """Whether the target can scale values, and mark missing ones, as the source does."""
    becomes_ome = ".ome." in target.name.lower() and ".ome." not in source.name.lower()
    return type(reader_for(source)) is type(writer_for(target)) and not becomes_ome


def _as_stored(found: Sequence[NamedArray], storages: Sequence[Storage]) -> list[Series]:
    return [encoded(one.series, one.array, own) for one, own in zip(found, storages, strict=True)]


def _blank(source: NamedArray) -> Array:
    *stack, samples, height, width = source.shape_of_planes
    shape = (*stack, samples - (source.alpha is not None), height, width)
    return np.broadcast_to(np.float32(0), shape)


def _refusal(target: Path, every: Sequence[Series]) -> InputError | None:
    try:
        writer_for(target).check(target, every)
    except InputError as error:
        return error if str(target) in str(error) else InputError(f"{target}: {error}")
    return None


def write_series(path: Path, every: Sequence[Series], *, name: Path) -> list[str]:
    """Write to the temporary `path`, read it back, and say what it lacks or has made up."""
    writer = writer_for(name)
    try:
        writer.write(path, every)
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"cannot write {name}: {type(error).__name__}: {error}") from error
    with ExitStack() as resources, decoding(name):
        written = list(writer.read(path, resources))
        if _count(written) < _count(every):
            raise InputError(
                f"{name}: the format {writer.name} did not keep every value. Write a .tif instead."
            )
    kept = {name for one in written for name in _metadata_names(one)}
    given = dict.fromkeys(name for one in every for name in _metadata_names(one))
    lost = [name for name in given if name not in kept]
    lost += ["some of the history"] * (0 < _history_lines(written) < _history_lines(every))
    made_up = (step for step in _STEPS.values() if step in kept and step not in given)
    notes = [f"the input has no {step}, so the output's means nothing" for step in made_up]
    return [f"not kept: {', '.join(lost)}"] * bool(lost) + notes


def _history_lines(every: Sequence[Series]) -> int:
    return max(len(one.metadata.get(shared.HISTORY, "").splitlines()) for one in every)


def _count(every: Sequence[Series]) -> int:
    # Without alpha, which a format may leave out where it is opaque.
    return sum(math.prod(one.pixels.shape) // (1 if one.alpha is None else 2) for one in every)


def _metadata_names(series: Series) -> list[str]:
    names = [name for name in series.metadata if name[0] != "_" and name != shared.PIXEL_SIZE]
    lengths = dict(zip(series.axes, series.pixels.shape, strict=False))
    for letter in series.metadata.get(shared.PIXEL_SIZE, ()):
        if letter in "YX" or lengths.get(letter) != 1:
            names.append(_STEPS.get(letter, shared.PIXEL_SIZE))
    has_no_data = series.no_data is not None and not math.isnan(series.no_data)
    return names + ["scaling"] * (series.scaling != UNSCALED) + ["no-data value"] * has_no_data


def histories(path: Path) -> list[str]:
    """What a file's series say was done to them."""
    with ExitStack() as resources, decoding(path):
        found = reader_for(path).read(path, resources)
        return list(filter(None, dict.fromkeys(one.metadata.get(shared.HISTORY) for one in found)))
