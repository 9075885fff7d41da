"""Restoring one file into another, or several files as one stack, a few planes at a time."""

import tempfile
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt._io.array_stack import NamedArray
from hdphmt._io.files import open_image, open_series, reader_for, writer_for
from hdphmt._io.images import fitted_map
from hdphmt._io.results import Sink, deviation_series, refusal, write_series
from hdphmt_core import Array, InputError, Series
from hdphmt_core.runtime.files import atomic_write
from hdphmt_plugins.formats import metadata as shared
from hdphmt_plugins.formats.guards import check_size
from hdphmt_plugins.formats.lazy import Computed, Key, Lazy, View
from hdphmt_plugins.formats.values import UNSCALED, Storage, encoded, loss, portable_storage
from hdphmt_plugins.restore.driver import Restoration
from hdphmt_plugins.restore.stack import Stack

_MAX_REPORT_ROWS = 6


@attrs.frozen
class Destination:
    source: Path
    output: Path
    std: Path | None = None
    report: Path | None = None

    @property
    def targets(self) -> list[Path]:
        return [path for path in (self.output, self.std, self.report) if path]

    @property
    def is_in_place(self) -> bool:
        return self.output.resolve() == self.source.resolve()


@attrs.frozen(kw_only=True, eq=False)
class Job:
    """A command's options. `plan` measures a channel of a picture, and says what is done to it."""

    plan: Callable[[Stack, NamedArray, int], Restoration]
    channel_axis: int | None
    axes: str | None
    datasets: tuple[str, ...]
    stack: str | None
    mask: Path | None
    as_float: bool
    keep_type: bool

    def open(self, path: Path) -> AbstractContextManager[list[NamedArray]]:
        return open_image(path, self.channel_axis, self.axes, self.datasets, may_section=True)

    def run(
        self,
        places: Sequence[Destination],
        wanted: Collection[Path],
        history: Callable[[Path, list[str]], str],
    ) -> list[str]:
        """Write the `wanted` targets, all or none, and return what the user should be told.

        `history` words the record of a source, from the notes on its noise.
        """
        first, notes = places[0], list[str]()
        with ExitStack() as stack:
            # Entered first, so that nothing is renamed until all is written and the inputs closed.
            # A result that replaces its input is renamed last, and any other first.
            order = [path for one in places for path in one.targets if path in wanted]
            order = order if first.is_in_place else order[::-1]
            temporary = {path: stack.enter_context(atomic_write(path)) for path in order}
            files = stack.enter_context(Files(self, [one.source for one in places]))
            choices = [self._storages(files[at], one) for at, one in enumerate(places)]
            masks = stack.enter_context(open_series(self.mask)) if self.mask else []
            scratch = stack.enter_context(tempfile.TemporaryFile(dir=first.output.parent))
            works = []
            for source in files.stacked():
                mask = fitted_map(self.mask, masks, source, "mask") if self.mask else None
                with_std = first.std or source.series.deviations is not None
                kinds = (False, True) if with_std else (False,)
                sinks = [Sink(source, scratch, first.output.parent, is_std=one) for one in kinds]
                works.append(_Work(source, source.stack(mask), sinks))
            for work in works:  # so that a file cut short fails before the work
                if work.stack.count > 1 or works[1:]:
                    work.stack.read(work.stack.count - 1)
            samples: list[Any] | None = [] if first.report else None
            for at, work in enumerate(works):
                label = f"{work.source.series.name or f'image {at}'}: " if works[1:] else ""
                notes += [note.replace("{}", label, 1) for note in self._restore(work, samples)]
            losses = [self._loss(files, places, choices, at, one) for at, one in enumerate(works)]
            for at, place in enumerate(places):
                results, maps = [], []
                for source, work, storages, lost in zip(
                    files[at], works, choices[at], losses, strict=True
                ):
                    old = source.series.metadata.get(shared.HISTORY, "")
                    record = {
                        shared.HISTORY: f"{old}\n{history(place.source, work.noises)}".strip()
                    }
                    series = attrs.evolve(
                        source.series, metadata={**source.series.metadata, **record}
                    )
                    mean, *std = (files.part(sink.array, at) for sink in work.sinks)
                    storage = storages[-1 if lost else 0]
                    result = encoded(series, mean, storage)
                    results.append(attrs.evolve(result, deviations=std[0] if std else None))
                    maps += [deviation_series(series, one) for one in std]
                    notes += [*series.notes, *_type_note(series, storages[0], storage, lost)]
                if place.output in wanted:
                    notes += write_series(temporary[place.output], results, name=place.output)
                if place.std and place.std in wanted:
                    write_series(temporary[place.std], maps, name=place.std)
            if first.report and first.report in wanted and samples:
                from hdphmt.plots.report import report

                report(first.source.name, samples).savefig(temporary[first.report])
        return list(dict.fromkeys(notes))

    def _storages(self, found: list[NamedArray], place: Destination) -> list[list[Storage]]:
        """For each series, its input's storage and then floats, as far as the output holds them."""
        is_same_format = _is_same_format(place)
        floats = [Storage.of(one.series).floats for one in found]
        kept = []
        for one, plain in zip(found, floats, strict=True):
            linked = one.series.metadata.get(shared.VERIFY, list)() or ()
            for path in (
                path for path in place.targets if path != place.output or not place.is_in_place
            ):
                if path.exists() and any(path.samefile(other) for other in linked):
                    raise InputError(
                        f"{path} holds values of {place.source}. Write somewhere else."
                    )
            if not is_same_format:  # which may write whole planes
                check_size(place.source, one.shape_of_planes[-2:])
            stack = one.stack()
            own = Storage.of(one.series)
            own = (
                own
                if is_same_format
                else portable_storage(one.series, map(stack.read, range(stack.count)))
            )
            is_float = (own.dtype, own.scaling) == (plain.dtype, UNSCALED)
            kept.append(plain if self.as_float and not is_float else own)
        choices = [kept] if self.as_float or self.keep_type else [kept, floats]
        errors = [
            refusal(
                place.output,
                [encoded(a.series, a.array, b) for a, b in zip(found, one, strict=True)],
            )
            for one in choices
        ]
        maps = [deviation_series(one.series, _without_alpha(one)) for one in found]
        if error := (all(errors) and errors[0]) or (place.std and refusal(place.std, maps)):
            raise error
        held = [one for one, error in zip(choices, errors, strict=True) if not error]
        return [list(own) for own in zip(*held, strict=True)]

    def _restore(self, work: "_Work", samples: list[Any] | None) -> list[str]:
        """Fill the sinks. In each note, {} stands for the name of the series."""
        stack, notes = work.stack, []
        if stack.mask:  # masks of the opposite sense are common, and this shows one
            where = " of the middle plane" if stack.count > 1 else ""
            share = np.mean(stack.mask(stack.count // 2))
            notes.append(f"{{}}the mask marks {share:.0%}{where} as having no data")
        for channel, (own, numbers) in enumerate(stack.by_channel()):
            restoration = self.plan(own, work.source, channel)
            name = f"channel {channel}: " if own.count < stack.count else ""
            notes += ["{}" + name + note for note in restoration.notes]
            noise = restoration.measured.noise
            work.noises.append(name + noise.summary())
            middle = np.arange(own.count).reshape(own.shape)[tuple(n // 2 for n in own.shape)]
            for number, plane in restoration.planes(with_std=len(work.sinks) > 1):
                if samples is not None and number == middle and len(samples) < _MAX_REPORT_ROWS:
                    from hdphmt.plots.report import Sample

                    is_counted = own.count > 1 and not work.source.in_sections
                    title = name + f"plane {number + 1} of {own.count}" * is_counted
                    samples.append(Sample.cropped(title, own.data(number), plane.mean, noise))
                for sink, values in zip(work.sinks, (plane.mean, plane.std), strict=False):
                    sink.put(int(numbers[number]), np.asarray(values))
            notes += [f"warning: {{}}{name}{line}" for line in restoration.measured.warnings]
        return notes

    def _loss(
        self,
        files: "Files",
        places: Sequence[Destination],
        choices: list[Any],
        at: int,
        work: "_Work",
    ) -> str | None:
        """What a series would lose in its input's type. The files of a stack get one type."""
        for number, place in enumerate(() if self.as_float or self.keep_type else places):
            source, storages = files[number][at], choices[number][at]
            result = attrs.evolve(source, array=files.part(work.sinks[0].array, number))
            before, after = source.stack(), result.stack()
            planes = ((before.read(plane), after.read(plane)) for plane in range(before.count))
            is_photo = len(storages) == 1
            if lost := loss(
                storages[0], planes, has_marks=_is_same_format(place), is_photo=is_photo
            ):
                if is_photo:
                    raise InputError(
                        f"{place.output}: in {storages[0].dtype} the result would lose {lost}, "
                        "and this format has no type that holds it. Write a .tif, with --float "
                        "for a folder, or give --keep-type."
                    )
                return lost
        return None


@attrs.frozen(eq=False)
class _Work:
    """A series, its planes, the sinks of its mean and perhaps its deviation, and its noise."""

    source: NamedArray
    stack: Stack
    sinks: list[Sink]
    noises: list[str] = attrs.field(factory=list)


def _is_same_format(place: Destination) -> bool:
    """Whether the output can store values as the input does. OME has no scalings."""
    becomes_ome = ".ome." in place.output.name.lower() and ".ome." not in place.source.name.lower()
    return type(reader_for(place.source)) is type(writer_for(place.output)) and not becomes_ome


def _without_alpha(named: NamedArray) -> Any:
    """Blank deviations, in the shape that a picture's would have."""
    lengths = zip(named.axes, named.array.shape, strict=True)
    shape = [n - (letter == "S" and named.alpha is not None) for letter, n in lengths]
    return Computed(np.asarray, np.float32, np.broadcast_to(np.float32(0), shape))


def _type_note(series: Series, kept: Storage, used: Storage, lost: str | None) -> list[str]:
    if lost:
        return [f"written as {used.dtype}, since {kept.dtype} would lose {lost}; see --keep-type"]
    slope, intercept = series.scaling
    if used.scaling != series.scaling:
        return [
            f"values are written as measured, {slope:g} x stored {intercept:+g}, in {used.dtype}"
        ]
    return [f"written as {used.dtype}"] * (used.dtype.name != np.dtype(series.pixels.dtype).name)


class Files(ExitStack):
    """The series of a job's files, by the file's number. One file is open at a time."""

    def __init__(self, job: Job, paths: Sequence[Path]) -> None:
        super().__init__()
        self.job, self.paths, self.lock = job, paths, threading.Lock()
        self._open: dict[int, list[NamedArray]] = {}

    def __getitem__(self, number: int) -> list[NamedArray]:
        if number not in self._open:
            self._open = {}
            self.close()
            self._open[number] = self.enter_context(self.job.open(self.paths[number]))
        return self._open[number]

    def stacked(self) -> list[NamedArray]:
        """The file's series; or with --stack, each series through all the files."""
        if not (letter := self.job.stack):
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
            values = _Joined(self, lambda found, at=at: found[at].array, np.result_type(*types))
            errors = (
                _Joined(self, lambda found, at=at: found[at].series.deviations, np.float32)
                if has_errors
                else None
            )
            series = attrs.evolve(one.series, deviations=errors)
            found.append(attrs.evolve(one, array=values, axes=letter + one.axes, series=series))
        return found

    def part(self, array: Any, number: int) -> Any:
        """One file's share of an array that has the layout of `stacked`."""
        return View(array, range(1, len(array.shape)), {0: number}) if self.job.stack else array


class _Joined(Lazy):
    def __init__(self, files: Files, array: Callable[..., Any], dtype: Any) -> None:
        self.shape, self.dtype = (len(files.paths), *array(files[0]).shape), np.dtype(dtype)
        self._files, self._array, self.path = files, array, files.paths[0]

    def _read(self, key: Key) -> Array:
        numbers = np.arange(self.shape[0])[key[0]]
        with self._files.lock:
            parts = [self._array(self._files[at])[key[1:]] for at in numbers.ravel().tolist()]
        return np.array(parts if numbers.ndim else parts[0], self.dtype)
