"""A command's files: where each result goes, which are done already, and running the others."""

import hashlib
import logging
import math
import os
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any

import attrs
import numpy as np

import hdphmt
from hdphmt._io import files
from hdphmt._io.results import histories
from hdphmt.cli.options import check_apart, check_output, make_folder
from hdphmt.cli.restore_job import Destination, Job, Run
from hdphmt_core import InputError, Series, parallel_map, progress
from hdphmt_core.errors import Error
from hdphmt_core.runtime.files import atomic_write, clear, not_replacing, recover
from hdphmt_plugins.formats.shared import inert, printable_ascii

logger = logging.getLogger("hdphmt")

# Files up to this size take one thread each. Larger ones go in turn, which bounds the memory.
_SMALL_FILE_VALUES = 2**20
_LINE = 70  # fits a FITS card and an MRC label
# The last line of a record: digests of the settings and the input, and which output this is.
_STAMP = re.compile(r"hdphmt run (\w{16}) on (\w{16}): (\w+)")


@attrs.frozen
class Record:
    """What the results of a command on some sources say of themselves."""

    job: Job
    places: list[Destination]

    @cached_property
    def _digest(self) -> str:
        reports = (one.report.name for one in self.places if one.report)
        return digest_of(reports, (one.source for one in self.places))

    def text(self, source: Path, noises: list[str], kind: str) -> str:
        verb, *options = self.job.words
        words = shlex.join(["hdphmt", verb, _named(source).name, *options])
        wrap = partial(textwrap.wrap, width=_LINE, break_on_hyphens=False)
        lines = map(printable_ascii, [f"{words} (version {hdphmt.__version__})", *noises])
        stamp = f"hdphmt run {self.job.digest} on {self._digest}: {kind}"
        return "\n".join([*(part for line in lines for part in wrap(line)), stamp])

    def wanted(self, may_replace: bool) -> set[Path]:
        """The targets that are still to be written. One that is in the way is refused."""
        first, targets = self.places[0], [path for one in self.places for path in one.targets]
        for target in targets:
            if target.is_dir() and not files.is_store(target):
                raise InputError(f"{target} is a folder. Give the name of a file.")
            if not target.parent.is_dir():
                raise InputError(f"the folder {target.parent} does not exist.")
        missing = {path for path in targets if not os.path.lexists(path)}
        if first.is_in_place and _is_result(first.source, self.job):
            for target in missing:
                raise InputError(f"{first.source} is a result already, so {target} cannot be made.")
            return set()
        if may_replace:
            return set(targets)
        kinds = {one.output: "result" for one in self.places}
        kinds |= {one.std: "deviations" for one in self.places if one.std}
        # A report holds no record, and is taken for this command's if the results beside it are.
        for target in [one for one in kinds if one not in missing] or set(targets) - missing:
            stamps = _stamps(target)
            if not stamps or (self.job.digest, self._digest, kinds.get(target)) not in stamps:
                what = "is the input" if first.is_in_place and target == first.output else "exists"
                raise InputError(f"{target} {what}. Give --overwrite to replace it.")
        return missing


def digest_of(words: Iterable[str], paths: Iterable[Path]) -> str:
    whole = hashlib.sha256(ascii(list(words)).encode())
    for path in paths:
        members = path.rglob("*") if files.is_store(path) else path.glob("[!.]*")
        for file in sorted(filter(Path.is_file, [path, *members])):
            with suppress(OSError), file.open("rb") as opened:  # its reader reports the fault
                whole.update(hashlib.file_digest(opened, "sha256").digest())
    return whole.hexdigest()[:16]


def _stamps(path: Path) -> set[tuple[str, str, str]]:
    """Of the last command that each of a file's series went through."""
    with suppress(Error):
        return {stamp for text in histories(path) for stamp in _STAMP.findall(text)[-1:]}
    return set()


def _is_result(path: Path, job: Job) -> bool:
    return any(stamp[0] == job.digest for stamp in _stamps(path))


def run_batch(job: Job, given: dict[str, Any]) -> None:
    """Restore every file that can be, and report on each. `given` are the command's options."""
    outputs = [given[key] for key in ("output", "std", "report") if given[key]]
    folders = {Path(one) if _names_folder(one) else Path(one).parent for one in outputs}
    left = [hidden for folder in folders for hidden in recover(folder)]
    runs = [Run(job, places) for places in _planned(job, given)]
    table = _wanted_table(runs, given)

    def attempt(run: Run) -> tuple[bool, str]:
        first, record = run.places[0], Record(job, run.places)
        targets = [path for one in run.places for path in one.targets]
        try:
            if (wanted := record.wanted(given["overwrite"])) or table:
                with not_replacing(*([] if given["overwrite"] else wanted)):
                    run.write(wanted, record.text)
        except (Error, MemoryError) as error:
            cause = str(error) if isinstance(error, Error) else "there is not enough memory."
            is_named = any(str(path) in cause for path in (*targets, first.source))
            return False, cause if is_named else f"{first.source}: {cause}"
        for target in targets:
            clear(left, target)
        more = f", and {len(run.places) - 1} more as one stack" * bool(run.places[1:])
        notes = dict.fromkeys(run.notes if wanted else ["done already"])
        return True, "\n  ".join([f"{first.source} -> {first.output}{more}", *notes])

    small, failures = _small_runs(runs) if runs[1:] else set(), 0
    outcomes = chain(
        parallel_map(attempt, (run for run in runs if run in small)),
        map(attempt, (run for run in runs if run not in small)),
    )
    for written, report in progress(outcomes, "files", len(runs)) if runs[1:] else outcomes:
        if not (written or runs[1:]):
            raise InputError(report)
        # A warning is shown even to those who asked for quiet.
        level = logging.WARNING if "\n  warning:" in report else logging.INFO
        logger.log(level if written else logging.ERROR, report if written else f"Error: {report}")
        failures += not written
    if failures:
        nor = f", and so neither was {table}" * bool(table)
        raise InputError(f"{failures} of {len(runs)} files were not written{nor}.")
    if table:
        _write_table(table, runs)
    if given.get("table"):
        clear(recover(given["table"].parent), given["table"])


def _wanted_table(runs: list[Run], given: dict[str, Any]) -> Path | None:
    """The table of regions, unless it was written after results that are all there."""
    if not (table := given.get("table")):
        return None
    records = (Record(run.job, run.places) for run in runs)
    if table.exists() and not (given["overwrite"] or any(one.wanted(False) for one in records)):
        return None
    check_output(table, given["overwrite"])
    return Path(table)


def _write_table(path: Path, runs: list[Run]) -> None:
    import pandas as pd

    names = [{"file": inert(_named(run.places[0].source).name)} if runs[1:] else {} for run in runs]
    parts = (one.assign(**names[at]) for at, run in enumerate(runs) for one in run.tables)
    with atomic_write(path) as temporary:
        pd.concat(parts).to_csv(temporary, index=False, errors="backslashreplace")


def _small_runs(runs: list[Run]) -> set[Run]:
    """Those that may share the threads. Files that look like one stack are pointed out."""
    small, alike = set(), Counter[Any]()
    for run in runs:
        source = run.places[0].source
        with suppress(Error), files.open_image(source, run.job.reading) as found:
            shapes = tuple(one.array.shape for one in found)
            alike[re.sub(r"\d+", "0", source.name), shapes] += 1
            small |= {run} if sum(map(math.prod, shapes)) <= _SMALL_FILE_VALUES else set()
    if (count := max(alike.values(), default=0)) > 1:
        logger.info(
            "%d numbered files have one shape. If they are the frames of a film or the slices of "
            "a volume, --stack T or --stack Z restores them together.",
            count,
        )
    return small


def sources_of(inputs: Sequence[Path], wants_file: bool = False) -> list[Path]:
    """The pictures among files and folders, each once, with t2 before t10."""
    listed = (source for given in inputs for source in _pictures(given, wants_file))
    if not (sources := {source.resolve(): source for source in listed}.values()):
        raise InputError(
            f"no pictures ({files.suffixes()}) in {', '.join(map(str, inputs))}. "
            "Subfolders are not searched."
        )
    return sorted(sources, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(30), str(path)))


def _planned(job: Job, given: dict[str, Any]) -> list[list[Destination]]:
    """Pair each picture with its results, in a list for each run, and make their folders."""
    inputs, output, folders = given["inputs"], given["output"], set()
    has_format = files.named_format(Path(output))[0] is not None
    wants_file = len(inputs) == 1 and has_format and not _names_folder(output)
    sources = sources_of(inputs, wants_file)
    is_folder = inputs[0].is_dir() and not files.is_store(inputs[0])
    several = len(inputs) > 1 or sources != [inputs[0]] or (is_folder and not wants_file)

    def placed(option: str | None, name: str) -> Any:
        if not option or not (several or _names_folder(option)):
            return option and Path(option)
        path = Path(option)
        is_file = not path.is_dir() and (files.named_format(path)[0] or path.exists())
        if is_file or files.is_store(path):
            raise InputError(f"with a folder or several inputs, {path} must be a folder.")
        folders.add(path)
        return path / name

    planned = [
        Destination(
            source,
            placed(output, _result_name(source, job.as_float)),
            placed(given["std"], _result_name(source, True)),
            placed(given["report"], f"{_named(source).name}.report.png"),
        )
        for source in sources
    ]
    # An earlier run may have left results of another format among its inputs.
    made = {one.output.resolve() for one in planned if not one.is_in_place}
    earlier = {path for path in sources if path.resolve() in made and _is_result(path, job)}
    planned = [one for one in planned if one.source not in earlier]
    _check_distinct(planned)
    for option in filter(given.get, ("stack", "table")):  # a repeat would need the noisy data
        if any(one.is_in_place for one in planned):
            raise InputError(f"with --{option}, results cannot replace their inputs.")
    if planned[0].report:
        from hdphmt.plots.canvas import check_figure_format

        check_figure_format(planned[0].report)
    for folder in folders:
        make_folder(folder)
    if job.reading.stack:
        return [[planned[0], *(attrs.evolve(one, report=None) for one in planned[1:])]]
    return [[one] for one in planned]


def _pictures(given: Path, wants_file: bool) -> list[Path]:
    """A folder's pictures, or the folder itself if it is one: a store, or a DICOM series."""
    if not given.is_dir() or files.is_store(given):
        return [given]
    pictures = files.list_images(given)
    kinds = {type(files.named_format(file)[0]) for file in pictures}
    whole = (one for one in files.formats() if wants_file or kinds <= {type(one)})
    return [given] if any(one.recognises(given) for one in whole) else pictures


def _names_folder(given: str) -> bool:
    path = Path(given)
    if path.is_dir():
        return not files.is_store(path)
    # A shell completes a store's name with a slash.
    return given.endswith(("/", "\\")) and not files.named_format(path)[0]


def _named(source: Path) -> Path:
    return source.resolve() if source.name in ("", "..") else source


def _result_name(source: Path, floats: bool) -> str:
    """The source's name, if its format can hold the result."""
    own, stem = files.named_format(_named(source))
    if own is None and source.is_dir():
        own = files.reader_for(source)
        return _named(source).name + (own.suffixes[0] if files.can_write(own) else ".ome.tif")
    if own is None or not files.can_write(own):
        return stem + (".ome.tif" if own else ".tif")
    try:
        if floats:
            own.check(source, [Series(np.zeros((1, 1), np.float32), "YX")])
    except InputError:
        return f"{stem}.tif"
    return _named(source).name


def _check_distinct(planned: Sequence[Destination]) -> None:
    """Only a result may be an input, and only its own."""
    targets = [target for one in planned for target in one.targets]
    uses = Counter(map(Path.resolve, targets))
    for target in targets:
        if uses[target.resolve()] > 1:
            raise InputError(
                f"two results would both be {target}. Give --std and --report places of their "
                "own, and take inputs of the same name in separate calls."
            )
    outputs = [path for one in planned for path in one.targets[one.is_in_place :]]
    check_apart([one.output for one in planned])
    check_apart(outputs, [one.source for one in planned])
