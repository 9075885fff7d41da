"""A command's files: where each result goes, which are done already, and running the others."""

import hashlib
import logging
import math
import os
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import attrs
import numpy as np

import hdphmt
from hdphmt._io.files import (
    can_write,
    formats,
    is_store,
    list_images,
    named_format,
    open_image,
    suffixes,
)
from hdphmt._io.results import histories
from hdphmt.cli.options import check_apart, make_folder
from hdphmt.cli.restore_job import Destination, Job, Run
from hdphmt_core import InputError, Series, parallel_map, progress
from hdphmt_core.errors import Error
from hdphmt_core.runtime.files import clear, not_replacing, recover
from hdphmt_plugins.formats.metadata import printable_ascii

logger = logging.getLogger("hdphmt")

# Files up to this size take one thread each. Larger ones go in turn, which bounds the memory.
_SMALL_FILE_VALUES = 2**20
_LINE = 70  # fits a FITS card and an MRC label
_STAMP = re.compile(r"hdphmt run (\w{16}) on (\w{16})")


@attrs.frozen
class Command:
    """The `words` that decide a result, with files by their bare names, and those `files`."""

    words: list[str]
    files: list[Path]

    @property
    def digest(self) -> str:
        return _digest([hdphmt.__version__, *self.words], self.files)

    def history(self, stamp: tuple[str, str], source: Path, noises: list[str]) -> str:
        """What a result says of itself. The last line tells a repeated command that it is done."""
        words = ["hdphmt", self.words[0], _named(source).name, *self.words[1:]]
        lines = [f"{shlex.join(words)} (version {hdphmt.__version__})", *noises]
        wrap = partial(textwrap.wrap, width=_LINE, break_on_hyphens=False)
        lines = [part for line in lines for part in wrap(printable_ascii(line))]
        return "\n".join([*lines, "hdphmt run {} on {}".format(*stamp)])


def _digest(words: Iterable[str], paths: Iterable[Path]) -> str:
    whole = hashlib.sha256(ascii(list(words)).encode())
    for path in paths:
        members = path.rglob("*") if is_store(path) else path.glob("[!.]*")
        for file in sorted(filter(Path.is_file, [path, *members])):
            with suppress(OSError), file.open("rb") as opened:  # its reader reports the fault
                whole.update(hashlib.file_digest(opened, "sha256").digest())
    return whole.hexdigest()[:16]


def _stamps(path: Path) -> set[tuple[str, str]]:
    """Of the last command that each of a file's series went through."""
    with suppress(Error):
        return {stamp for text in histories(path) for stamp in _STAMP.findall(text)[-1:]}
    return set()


def run_batch(job: Job, command: Command, given: dict[str, Any]) -> None:
    """Restore every file that can be, and report on each. `given` are the command's options."""
    outputs, may_replace = (given["output"], given["std"], given["report"]), given["overwrite"]
    folders = {Path(one) if _names_folder(one) else Path(one).parent for one in outputs if one}
    left = [hidden for folder in folders for hidden in recover(folder)]
    settings = command.digest
    planned = _destinations(given["inputs"], *outputs, job.as_float, settings)
    _check_distinct(planned)
    groups = [[one] for one in planned]
    if job.reading.stack:
        planned.sort(key=lambda one: _natural(one.source))
        groups = [[planned[0], *(attrs.evolve(one, report=None) for one in planned[1:])]]
        if any(one.is_in_place for one in planned):
            raise InputError("--stack cannot replace its inputs. Give -o another folder.")
    for name, path in zip(filter(None, outputs), planned[0].targets, strict=True):
        if path != Path(name):
            make_folder(path.parent)
    if planned[0].report:
        from hdphmt.plots.canvas import check_figure_format

        check_figure_format(planned[0].report)

    def attempt(places: list[Destination]) -> tuple[bool, str]:
        first, targets = places[0], [path for one in places for path in one.targets]
        run = Run(job, places)
        try:
            stamp = settings, _digest((path.name for path in targets), (p.source for p in places))
            if wanted := _wanted(places, stamp, may_replace):
                with not_replacing(*([] if may_replace else wanted)):
                    run.write(wanted, partial(command.history, stamp))
        except (Error, MemoryError) as error:
            cause = str(error) if isinstance(error, Error) else "there is not enough memory."
            is_named = any(str(path) in cause for path in (*targets, *(p.source for p in places)))
            return False, cause if is_named else f"{first.source}: {cause}"
        for target in targets:
            clear(left, target)
        more = f", and {len(places) - 1} more as one stack" * bool(places[1:])
        notes = dict.fromkeys(run.notes if wanted else ["done already"])
        return True, "\n  ".join([f"{first.source} -> {first.output}{more}", *notes])

    def outcomes() -> Iterator[tuple[bool, str]]:
        shapes = {one.source: _shapes(one.source, job) for one in planned} if groups[1:] else {}
        numbered = Counter(
            (re.sub(r"\d+", "0", path.name), own) for path, own in shapes.items() if own
        )
        for _, count in numbered.most_common(1):
            if count > 1:
                logger.info(
                    "%d numbered files have one shape. If they are the frames of a film or the "
                    "slices of a volume, --stack T or --stack Z restores them together.",
                    count,
                )
        small = {
            path for path, own in shapes.items() if sum(map(math.prod, own)) <= _SMALL_FILE_VALUES
        }
        yield from parallel_map(attempt, (one for one in groups if one[0].source in small))
        yield from map(attempt, (one for one in groups if one[0].source not in small))

    failures = 0
    for written, report in progress(outcomes(), "files", len(groups)) if groups[1:] else outcomes():
        if not (written or groups[1:]):
            raise InputError(report)
        # A warning is shown even to those who asked for quiet.
        level = logging.WARNING if "\n  warning:" in report else logging.INFO
        logger.log(level if written else logging.ERROR, "%s%s", "Error: " * (not written), report)
        failures += not written
    if failures:
        raise InputError(f"{failures} of {len(groups)} files were not written.")


def _wanted(places: list[Destination], stamp: tuple[str, str], may_replace: bool) -> set[Path]:
    """The targets that are still to be written. One that is in the way is refused."""
    targets = [path for one in places for path in one.targets]
    for target in targets:
        if target.is_dir() and not is_store(target):
            raise InputError(f"{target} is a folder. Give the name of a file.")
        if not target.parent.is_dir():
            raise InputError(f"the folder {target.parent} does not exist.")
    missing, first = {path for path in targets if not os.path.lexists(path)}, places[0]
    if first.is_in_place and stamp[0] in {settings for settings, _ in _stamps(first.source)}:
        for target in missing:
            raise InputError(f"{first.source} is a result already, so {target} cannot be made.")
        return set()
    if may_replace:
        return set(targets)
    # A report holds no history, and is taken for ours if the results beside it are.
    results = [p for one in places for p in (one.output, one.std) if p and p not in missing]
    for target in results or set(targets) - missing:
        if stamp not in _stamps(target):
            what = "is the input" if first.is_in_place and target == first.output else "exists"
            raise InputError(f"{target} {what}. Give --overwrite to replace it.")
    return missing


def _shapes(source: Path, job: Job) -> tuple[tuple[int, ...], ...]:
    with (
        suppress(Error),
        open_image(source, job.reading) as found,
    ):  # a fault is reported when its turn comes
        return tuple(one.array.shape for one in found)
    return ()


def _natural(path: Path) -> list[str | int]:
    """A key that puts t2 before t10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", str(path)))]


def sources_of(inputs: Sequence[Path], wants_file: bool = False) -> list[Path]:
    """The pictures among files and folders, each once."""
    listed = (source for given in inputs for source in _pictures(given, wants_file))
    if not (sources := list({source.resolve(): source for source in listed}.values())):
        raise InputError(
            f"no pictures ({suffixes()}) in {', '.join(map(str, inputs))}. "
            "Subfolders are not searched."
        )
    return sources


def _destinations(
    inputs: Sequence[Path],
    output: str,
    std: str | None,
    report: str | None,
    as_float: bool,
    settings: str,
) -> list[Destination]:
    """Pair each picture with its results. Those of a folder or several inputs go into folders."""
    wants_file = len(inputs) == 1 and not _names_folder(output) and named_format(Path(output))[0]
    sources = sources_of(inputs, bool(wants_file))
    is_folder = inputs[0].is_dir() and not is_store(inputs[0])
    several = len(inputs) > 1 or sources != [inputs[0]] or (is_folder and not wants_file)

    def placed(given: str, name: str) -> Path:
        path = Path(given)
        if not (several or _names_folder(given)):
            return path
        if is_store(path) or (not path.is_dir() and (named_format(path)[0] or path.exists())):
            raise InputError(f"with a folder or several inputs, {path} must be a folder.")
        return path / name

    planned = [
        Destination(
            source,
            placed(output, _result_name(source, as_float)),
            placed(std, _result_name(source, True)) if std else None,
            placed(report, f"{_named(source).name}.report.png") if report else None,
        )
        for source in sources
    ]
    # An earlier run may have left results of another format among its inputs.
    made = {one.output.resolve() for one in planned if not one.is_in_place}
    return [
        one
        for one in planned
        if one.source.resolve() not in made or settings not in dict(_stamps(one.source))
    ]


def _pictures(given: Path, wants_file: bool) -> list[Path]:
    """A folder's pictures, or the folder itself if it is one: a store, or a DICOM series."""
    if not given.is_dir() or is_store(given):
        return [given]
    files = list_images(given)
    kinds = {type(named_format(file)[0]) for file in files}
    whole = (one for one in formats() if wants_file or kinds <= {type(one)})
    return [given] if any(one.recognises(given) for one in whole) else files


def _names_folder(given: str) -> bool:
    path = Path(given)
    if path.is_dir():
        return not is_store(path)
    # A shell completes a store's name with a slash.
    return given.endswith(("/", "\\")) and not named_format(path)[0]


def _named(source: Path) -> Path:
    return source.resolve() if source.name in ("", "..") else source


def _result_name(source: Path, floats: bool) -> str:
    """The source's name, if its format can hold the result."""
    own, stem = named_format(_named(source))
    if own is None and source.is_dir():
        own, stem = next(one for one in formats() if one.recognises(source)), _named(source).name
        return stem + (own.suffixes[0] if can_write(own) else ".ome.tif")
    if own is None or not can_write(own):
        return stem + (".ome.tif" if own else ".tif")
    try:
        if floats:
            own.check(source, [Series(np.zeros((1, 1), np.float32), "YX")])
    except InputError:
        return f"{stem}.tif"
    return _named(source).name


def _check_distinct(planned: Sequence[Destination]) -> None:
    """Only a result may be an input, and only its own."""
    uses = Counter(target.resolve() for one in planned for target in one.targets)
    for target in (target for one in planned for target in one.targets):
        if uses[target.resolve()] > 1:
            raise InputError(
                f"two results would both be {target}. Give --std and --report places of their "
                "own, and take inputs of the same name in separate calls."
            )
    outputs = [path for one in planned for path in one.targets[one.is_in_place :]]
    check_apart([one.output for one in planned])
    check_apart(outputs, [one.source for one in planned])
