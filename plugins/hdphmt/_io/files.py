"""Opening a file: its format, which of its series are pictures, and what their axes are."""

import math
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from operator import attrgetter
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt._io.array_stack import SECTION_SIDE, NamedArray, name_axes
from hdphmt_core import Array, Format, InputError, Series, resolve
from hdphmt_core.errors import Error
from hdphmt_core.runtime.registry import registry
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.lazy import Key, Lazy, elementwise, lazy_view
from hdphmt_plugins.formats.shared import check_size
from hdphmt_plugins.formats.values import measurements
from hdphmt_plugins.restore.stack import MAX_CHANNELS

# An array without two sides of this length is a table or a matrix, if there is a larger one.
_MIN_PICTURE_SIDE = 16
_MAX_LISTED = 12
MAX_WHOLE_VALUES = 2**26  # a larger plane is restored in sections, if it can be read in parts


@attrs.frozen
class Reading:
    """How files are read. `axes` overrules a file, and `channel_axis` serves one that names none.

    `stack` is the letter of an axis that runs through the files.
    """

    channel_axis: int | None = None
    axes: str | None = None
    datasets: Sequence[str] = ()
    stack: str | None = None
    may_section: bool = False


def formats() -> list[Format]:
    """Every format, with plugins' before the built-in ones, whose suffixes they may take."""
    return [resolve(Format, name) for kind, name in registry().entries if kind == "format"][::-1]


def can_write(one: Format) -> bool:
    return type(one).write is not Format.write


def suffixes(*, writable: bool = False) -> str:
    """For messages: the usual suffix of each format."""
    return ", ".join(sorted({one.suffixes[0] for one in formats() if can_write(one) >= writable}))


def named_format(path: Path) -> tuple[Format | None, str]:
    """The format with the longest suffix that ends the name, and the name without that."""
    name = path.name.lower()
    found = [(len(end), one) for one in formats() for end in one.suffixes if name.endswith(end)]
    length, best = max(found, key=lambda pair: pair[0], default=(0, None))
    return best, path.name[: -length or None] if best else path.stem


def reader_for(path: Path) -> Format:
    """The format that the name gives, unless the contents are clearly of another."""
    if not path.stat().st_size and not path.is_dir():
        raise InputError(f"{path} is empty.")
    named = named_format(path)[0]
    if named and (type(named).recognises is Format.recognises or named.recognises(path)):
        return named
    if found := next((one for one in formats() if one.recognises(path)), named):
        return found
    raise InputError(f"{path} is not in a format that can be read: {suffixes()}.")


def writer_for(path: Path) -> Format:
    named = named_format(path)[0]
    if named is None:
        raise InputError(
            f"Cannot tell a format from the name {path}. End it in {suffixes(writable=True)}."
        )
    if not can_write(named):
        raise InputError(f"{path}: {named.name} files are only read. Write a .ome.tif instead.")
    return named


def is_store(path: Path) -> bool:
    """Whether it is a folder that stands for one file, as a Zarr store does."""
    named = named_format(path)[0] if path.is_dir() else None
    return named is not None and named.recognises(path)


def list_images(folder: str | os.PathLike[str], *, recursive: bool = False) -> list[Path]:
    """A folder's pictures, sorted by name. Hidden files and other kinds of file are left out."""
    folder, ends = Path(folder), tuple(end for one in formats() for end in one.suffixes)
    with decoding(folder):
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    found = []
    for entry in entries:
        if not entry.is_dir() or is_store(entry):
            found += [entry] if entry.name.lower().endswith(ends) else []
        elif recursive and entry.name != "__MACOSX" and not entry.is_symlink():
            found += list_images(entry, recursive=True)
    return found


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Name the file in whatever a decoder raises: on damaged data they raise nearly anything."""
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise InputError(f"Cannot read {path}: {error}") from error
    except (Error, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        cause = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"Cannot read {path}: it is damaged or incomplete ({cause}).") from error


def guarded(path: Path, array: Any) -> Lazy:
    """A file's array, read by one thread at a time, with errors that name the file."""
    lock = threading.Lock()

    def read(key: Key) -> Array:
        with lock, decoding(path):
            return np.asarray(array[key])

    return Lazy(read, array.shape, array.dtype, like=array)


@contextmanager
def open_series(path: Path, datasets: Sequence[str] = ()) -> Iterator[list[Series]]:
    """The pictures of a file, from its header alone; their values can be read inside the block."""
    with ExitStack() as resources:
        with decoding(path):
            chosen = _chosen(path, list(reader_for(path).read(path, resources)), datasets)
            for one in chosen:
                one.metadata.get(shared.VERIFY, list)()
        yield chosen


@contextmanager
def open_image(
    path: str | os.PathLike[str], reading: Reading | None = None
) -> Iterator[list[NamedArray]]:
    reading = reading or Reading()
    with open_series(Path(path), reading.datasets) as found:
        yield [named_series(Path(path), one, reading) for one in found]


class OpenFiles(ExitStack):
    """The series of some files, by the file's number. One file is open at a time."""

    def __init__(self, paths: Sequence[Path], reading: Reading) -> None:
        super().__init__()
        self.paths, self._reading, self._lock = paths, reading, threading.Lock()
        self._open: dict[int, list[NamedArray]] = {}

    def __getitem__(self, number: int) -> list[NamedArray]:
        if number not in self._open:
            self._open = {}
            self.close()
            self._open[number] = self.enter_context(open_image(self.paths[number], self._reading))
        return self._open[number]

    def stacked(self) -> list[NamedArray]:
        """The one file's series; or if the files are a stack, each series through them all."""
        if not (letter := self._reading.stack):
            return self[0]
        layouts, types, has_errors = [], [], True
        for number, path in enumerate(self.paths):
            layouts.append([(one.axes, one.array.shape, one.alpha) for one in self[number]])
            types += [one.array.dtype for one in self[number]]
            has_errors &= all(one.series.deviations is not None for one in self[number])
            if layouts[-1] != layouts[0] or any(letter in axes for axes, *_ in layouts[0]):
                shapes = ", ".join(f"{axes} {shape}" for axes, shape, _ in layouts[-1])
                raise InputError(
                    f"--stack {letter} needs files of one shape, with no {letter} axis of their "
                    f"own. {path} is {shapes}."
                )
        found = []
        for at, one in enumerate(self[0]):
            values = self._joined(at, "array", np.result_type(*types))
            errors = self._joined(at, "series.deviations", np.float32) if has_errors else None
            series = attrs.evolve(one.series, deviations=errors)
            found.append(attrs.evolve(one, array=values, axes=letter + one.axes, series=series))
        return found

    def part(self, array: Any, number: int) -> Any:
        """One file's share of an array that has the layout of `stacked`."""
        return lazy_view(array, range(1, array.ndim), number) if self._reading.stack else array

    def _joined(self, at: int, attribute: str, dtype: Any) -> Lazy:
        """An `attribute` of each file's series number `at`, along a new first axis."""
        array_of = attrgetter(attribute)

        def read(key: Key) -> Array:
            numbers = np.arange(len(self.paths))[key[0]]
            with self._lock:
                parts = [array_of(self[number][at])[key[1:]] for number in numbers.ravel().tolist()]
            return np.array(parts if numbers.ndim else parts[0], dtype)

        return Lazy(read, (len(self.paths), *array_of(self[0][at]).shape), dtype)


def named_series(path: Path, series: Series, reading: Reading) -> NamedArray:
    """A series' measurements, with a letter for every axis."""
    if (kind := np.dtype(series.pixels.dtype).kind) not in "buifc":
        raise InputError(f"{path} holds values of type {series.pixels.dtype}, not numbers.")
    if kind == "b":
        notes = (*series.notes, shared.depth_note(1))
        pixels = elementwise(lambda bits: bits * np.uint8(255), np.uint8, series.pixels)
        series = attrs.evolve(series, pixels=pixels, notes=notes)
    try:
        letters, together = _axes(series, reading.channel_axis, reading.axes)
    except InputError as error:
        start = f"--axes {reading.axes} does not fit " if reading.axes else ""
        cause = str(error).replace("channel_axis=", "--channel-axis ")
        cause = cause.replace("its axes,", "its --axes,")
        raise InputError(f"{start}{path}: {cause}") from None
    series = attrs.evolve(series, axes=letters)
    named = NamedArray(guarded(path, measurements(series)), letters, None, series, path, together)
    *stack, channels, height, width = named.shape_of_planes
    is_large = channels * height * width > MAX_WHOLE_VALUES
    if reading.may_section and is_large and hasattr(series.pixels, "chunks"):
        stack += [-(-length // SECTION_SIDE) for length in (height, width)]
        named, height, width = attrs.evolve(named, in_sections=True), 1, 1
    check_size(path, (height, width, *[channels] * (channels != 1)), math.prod(stack))
    return named


def _chosen(path: Path, found: list[Series], patterns: Sequence[str]) -> list[Series]:
    if not found:
        raise InputError(f"{path} holds no picture.")
    every = {one: one.name or str(number) for number, one in enumerate(found)}
    # Beside pictures, an array of one axis is taken only by its own name.
    names = {one: name for one, name in every.items() if len(one.pixels.shape) > 1} or every
    shown = [f"{name} {tuple(one.pixels.shape)}" for one, name in names.items()]
    listing = ", ".join(shown[:_MAX_LISTED] + ["..."] * (len(shown) > _MAX_LISTED))
    names = {one: name for one, name in names.items() if not shared.is_preview(name)} or names
    wanted: set[Series] = set()
    for pattern in (pattern.strip("/") for pattern in patterns):
        exact = {one for one, name in every.items() if name == pattern}
        if not (own := exact or {one for one in names if fnmatchcase(names[one], pattern)}):
            raise InputError(f"{path} has no --dataset {pattern}. It holds {listing}.")
        wanted |= own
    if wanted:
        return [one for one in found if one in wanted]
    if not (chosen := [one for one in names if one.is_picture]):
        chosen = [one for one in names if _may_be_picture(one)] or list(names)
        if len(chosen) > 1:
            raise InputError(f"{path} holds several arrays. Choose with --dataset: {listing}.")
    if len(chosen) == len(names):
        return chosen
    note = f"only {', '.join(one.name for one in chosen)} of {listing}; --dataset chooses others"
    return [attrs.evolve(one, notes=(*one.notes, note)) for one in chosen]


def _may_be_picture(series: Series) -> bool:
    long = sum(side >= _MIN_PICTURE_SIDE for side in series.pixels.shape)
    return long >= 2 and np.dtype(series.pixels.dtype).kind != "b"


def _axes(series: Series, channel_axis: int | None, given: str | None) -> tuple[str, str]:
    """A letter for every axis, and the letter of the one whose entries are restored together."""
    shape, axes, together = tuple(series.pixels.shape), series.axes, "S"
    if axes and (len(axes) != len(shape) or axes.count("Y") > 1 or axes.count("X") != 1):
        raise InputError(f"it is said to have the axes {axes}, and has the shape {shape}.")
    if given is not None:
        axes = given.upper()
        # Channels of colour pictures are the one case with both letters.
        name_axes(shape, channel_axis, axes.replace("C", "Q", 1) if "S" in axes else axes)
        if "S" in series.axes and axes[at := series.axes.index("S")] == "C" and "S" not in axes:
            axes = axes[:at] + "S" + axes[at + 1 :]
        if series.alpha is not None and axes.find("S") != series.axes.find("S"):
            raise InputError("it has colour and alpha.")
        # As for an array, unless the file knows them to be separate exposures.
        together = "S" if "S" in axes or "C" in series.axes else "C"
    elif axes in ("", "I" * (len(shape) - 2) + "YX"):
        axes = name_axes(shape, channel_axis if len(shape) > 2 else None, None)
        axes = axes.replace("C", "S") if "C" in axes[-3:] else axes
    if axes.endswith("YXC") and "S" not in axes and shape[-1] <= MAX_CHANNELS:
        return axes[:-1] + "S", "S"
    return axes, together
