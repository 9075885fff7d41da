"""Restoring one file into another, or several files as one stack, a few planes at a time."""

import tempfile
from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import attrs
import numpy as np

from hdphmt._io.array_stack import NamedArray
from hdphmt._io.files import OpenFiles, Reading, open_series
from hdphmt._io.images import fitted_map
from hdphmt._io.results import Sink, deviation_series, kept_storages, lost_part, write_series
from hdphmt_core import Array, InputError, NoiseModel, Series
from hdphmt_core.runtime.files import atomic_write
from hdphmt_plugins.formats import shared
from hdphmt_plugins.formats.shared import inert
from hdphmt_plugins.formats.values import Storage, encoded
from hdphmt_plugins.restore.noise.levels import MEDIAN_DEVIATION
from hdphmt_plugins.restore.pipeline import Restoration
from hdphmt_plugins.restore.regions import Regions
from hdphmt_plugins.restore.stack import Stack

_MAX_REPORT_ROWS = 6
# Weights are often only in proportion to inverse variances. They are scaled if this far off.
_MAX_WEIGHT_ERROR = 2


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
    """A command's options. `plan` measures a stack, and says what is done to it.

    The `words` that decide a result have a `digest`, which covers the files that they name too.
    `maps` has the files of the "mask", the "map of sigma" and the "map of labels", if given. With
    `uses_errors`, a file's own deviations stand for a map of sigma.
    """

    words: list[str]
    digest: str
    plan: Callable[[Stack], Restoration]
    reading: Reading
    maps: Mapping[str, Path]
    uses_errors: bool
    as_float: bool
    keep_type: bool


@attrs.define(eq=False)
class Run:
    """A job on the sources of `places`. It gathers `notes`, and `tables` of any regions."""

    job: Job
    places: list[Destination]
    notes: list[str] = attrs.field(factory=list)
    tables: list[Any] = attrs.field(factory=list)
    _samples: list[Any] = attrs.field(factory=list)

    def write(
        self, wanted: Collection[Path], history: Callable[[Path, list[str], str], str]
    ) -> None:
        """Write all the `wanted` targets or none. `history` words a record, given the noise."""
        job, places, first = self.job, self.places, self.places[0]
        with ExitStack() as resources:
            # Entered first, so that nothing is renamed until all is written and the inputs closed.
            # A result that replaces its input is renamed last, and any other first.
            order = [path for one in places for path in one.targets if path in wanted]
            order = order if first.is_in_place else order[::-1]
            temporary = {path: resources.enter_context(atomic_write(path)) for path in order}
            files = resources.enter_context(OpenFiles([one.source for one in places], job.reading))
            storages = [self._checked(files[at], one) for at, one in enumerate(places)]
            maps = {key: resources.enter_context(open_series(job.maps[key])) for key in job.maps}
            scratch = resources.enter_context(tempfile.TemporaryFile(dir=first.output.parent))
            sources = files.stacked()
            works = []
            for at, source in enumerate(sources):
                label = f"{source.series.name or f'image {at}'}: " if sources[1:] else ""
                works.append(self._prepared(source, label, maps, scratch))
            noises = [self._restore(work) for work in works]

            losses = (
                lost_part(source, files.part(work.sinks[0].array, at), storage, place.output)
                for at, place in enumerate(() if job.keep_type else places)
                for source, work, storage in zip(files[at], works, storages[at], strict=True)
            )
            lost = next(filter(None, losses), None)  # one type serves all, so that they compare
            for at, place in enumerate(places):
                results, deviations = [], []
                for source, work, noise, kept in zip(
                    files[at], works, noises, storages[at], strict=True
                ):
                    series = _with_history(source.series, history(place.source, noise, "result"))
                    mean, *std = (files.part(sink.array, at) for sink in work.sinks)
                    result = encoded(series, mean, Storage.of(series).floats if lost else kept)
                    results.append(attrs.evolve(result, deviations=std[0] if std else None))
                    like = _with_history(source.series, history(place.source, noise, "deviations"))
                    deviations += [deviation_series(like, one) for one in std]
                    self.notes += [*series.notes, *_type_note(series, result, lost)]
                if place.output in wanted:
                    self.notes += write_series(temporary[place.output], results, name=place.output)
                if place.std and place.std in wanted:
                    write_series(temporary[place.std], deviations, name=place.std)
            if first.report and first.report in wanted:
                from hdphmt.plots.report import report

                report(first.source.name, self._samples).savefig(temporary[first.report])

    def _checked(self, found: list[NamedArray], place: Destination) -> list[Storage]:
        """Refuse, before any work, what cannot be written; and give the series' storages."""
        linked = [p for one in found for p in one.series.metadata.get(shared.VERIFY, list)() or ()]
        for path in place.targets[place.is_in_place :]:
            if path.exists() and any(map(path.samefile, linked)):
                raise InputError(f"{path} holds values of {place.source}. Write somewhere else.")
        return kept_storages(found, place.output, place.std, self.job.as_float, self.job.keep_type)

    def _prepared(self, source: NamedArray, label: str, maps: Any, scratch: IO[bytes]) -> "_Work":
        fitted = {key: fitted_map(self.job.maps[key], maps[key], source, key) for key in maps}
        stack, first = source.stack(fitted.get("mask")), self.places[0]
        if stack.count > 1 or label:  # so that a file cut short fails before the work
            stack.read(stack.count - 1)
        if stack.mask:  # masks of the opposite sense are common, and this shows one
            where = " of the middle plane" if stack.count > 1 else ""
            share = np.mean(stack.mask(stack.count // 2))
            self.notes.append(f"{label}the mask marks {share:.0%}{where} as having no data")
        errors = source.series.deviations
        if "map of sigma" in fitted:
            stack = _with_deviations(stack, source.beside(fitted["map of sigma"]))
        elif errors is not None and self.job.uses_errors:
            stack = self._with_own_errors(stack, source, label)
        kinds = (False, True) if first.std or errors is not None else (False,)
        sinks = [Sink(source, scratch, first.output.parent, is_std=kind) for kind in kinds]
        return _Work(label, source, stack, sinks, fitted.get("map of labels"))

    def _with_own_errors(self, stack: Stack, source: NamedArray, label: str) -> Stack:
        name = source.series.metadata[shared.DEVIATIONS]
        read = source.beside(source.series.deviations)
        mapped, middle = _with_deviations(stack, read), stack.count // 2
        with np.errstate(all="ignore"):
            sigmas = np.hypot(read(middle)[..., 1:], read(middle)[..., :-1])
            steps = np.abs(np.diff(mapped.data(middle).astype(float))) / sigmas
        if not np.isfinite(steps).any():
            self.notes.append(f"{label}the file's {name} is blank, so the noise is estimated")
            return stack
        scale = float(np.nanmedian(steps)) / MEDIAN_DEVIATION
        if name == "WHT" and scale and abs(np.log(scale)) > np.log(_MAX_WEIGHT_ERROR):
            self.notes.append(f"{label}the noise is {scale:.3g} times what the file's WHT implies")
            return _with_deviations(stack, lambda number: scale * read(number))
        self.notes.append(f"{label}the noise is from the file's {name}")
        return mapped

    def _restore(self, work: "_Work") -> list[str]:
        """Fill the sinks, and say what each channel's noise was."""
        noises = []
        for channel, (own, numbers) in enumerate(work.stack.by_channel()):
            restoration = self.job.plan(own)
            noise, has_channels = restoration.measured.noise, own.count < work.stack.count
            name = f"channel {channel}: " if has_channels else ""
            noises.append(name + noise.summary())
            name = work.name + name
            self.notes += [name + note for note in restoration.notes]
            regions = None if work.labels is None else work.regions(own, numbers, noise)
            middle = np.arange(own.count).reshape(own.shape)[tuple(n // 2 for n in own.shape)]
            is_drawn = self.places[0].report and len(self._samples) < _MAX_REPORT_ROWS
            for number, plane in restoration.planes(with_std=len(work.sinks) > 1):
                if is_drawn and number == middle:
                    from hdphmt.plots.report import Sample

                    is_counted = own.count > 1 and not work.source.in_sections
                    title = name + f"plane {number + 1} of {own.count}" * is_counted
                    self._samples.append(Sample.cropped(title, own.data(number), plane.mean, noise))
                if regions:
                    regions.add(number, plane.mean)
                for sink, values in zip(work.sinks, (plane.mean, plane.std), strict=False):
                    sink.put(int(numbers[number]), np.asarray(values))
            if regions:
                columns: dict[str, Any] = {"C": channel} if has_channels else {}
                columns |= {"image": inert(work.name[:-2])} if work.name else {}
                self.tables.append(regions.table().assign(**columns))
            self.notes += [f"warning: {name}{line}" for line in restoration.measured.warnings]
        return noises


@attrs.frozen(eq=False)
class _Work:
    """A series: its `name` in notes, its planes, and the `sinks` of its mean and any deviation."""

    name: str
    source: NamedArray
    stack: Stack
    sinks: list[Sink]
    labels: Any

    def regions(self, channel: Stack, numbers: Array, noise: NoiseModel) -> Regions:
        """For one channel, whose planes have these `numbers` in the whole stack."""
        read = self.source.beside(self.labels)
        lengths = zip(self.source.axes, self.labels.shape, strict=True)
        in_depth = any(letter in "ZI" and length > 1 for letter, length in lengths)
        return Regions(channel, noise, lambda number: read(int(numbers[number])), in_depth)


def _with_deviations(stack: Stack, read: Callable[[int], Array]) -> Stack:
    """A pixel without a deviation has no data."""

    def mask(number: int) -> Array:
        deviations = read(number)
        is_unknown = ~((deviations > 0) & (deviations < np.inf))
        return np.asarray(is_unknown | stack.mask(number) if stack.mask else is_unknown)

    return attrs.evolve(stack, deviation=read, mask=mask)


def _with_history(series: Series, record: str) -> Series:
    history = f"{series.metadata.get(shared.HISTORY, '')}\n{record}".strip()
    return attrs.evolve(series, metadata={**series.metadata, shared.HISTORY: history})


def _type_note(series: Series, result: Series, lost: str | None) -> list[str]:
    old, new = (np.dtype(one.pixels.dtype).name for one in (series, result))
    if lost and old != new:
        return [f"written as {new}, since the input's type would lose {lost}; see --keep-type"]
    if result.scaling != series.scaling:
        slope, intercept = series.scaling
        return [f"values are written as measured, {slope:g} x stored {intercept:+g}, in {new}"]
    return [f"written as {new}"] * (old != new)
