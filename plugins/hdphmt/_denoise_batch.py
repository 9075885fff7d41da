"""Which file goes where in a call of `hdphmt denoise`, and running them all."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

from hdphmt._denoise_file import FileJob
from hdphmt.images import FORMATS, list_images, open_image
from hdphmt_core import InputError, parallel_map, progress
from hdphmt_core.errors import Error

logger = logging.getLogger("hdphmt")

# Files up to this size take one thread each. Larger ones go in turn, which bounds the memory.
_SMALL_FILE_VALUES = 2**20


@attrs.frozen
class Destination:
    source: Path
    output: Path
    std: Path | None

    @property
    def targets(self) -> list[Path]:
        return [self.output, self.std] if self.std else [self.output]

    def check(self, may_replace: bool) -> None:
        for target in self.targets:
            if target.is_dir():
                raise InputError(f"{target} is a folder. Give the name of a file.")
            if not target.parent.is_dir():
                raise InputError(f"the folder {target.parent} does not exist.")
            if target.exists() and not may_replace:
                is_input = self.source.exists() and target.samefile(self.source)
                what = "is the input" if is_input else "exists"
                raise InputError(f"{target} {what}. Give --overwrite to replace it.")


def destinations(
    inputs: Sequence[Path], output: str, std: str | None, as_float: bool
) -> list[Destination]:
    """Pair each picture with its results. Those of a folder or several inputs go into folders."""
    several = len(inputs) > 1 or inputs[0].is_dir()
    sources = [
        file for given in inputs for file in (list_images(given) if given.is_dir() else [given])
    ]
    sources = list({source.resolve(): source for source in sources}.values())
    if not sources:
        raise InputError(
            f"no pictures ({', '.join(FORMATS)}) in {', '.join(map(str, inputs))}. "
            "Subfolders are not searched."
        )
    folders = []

    def placed(given: str, source: Path, floats: bool) -> Path:
        path = Path(given)
        if not (several or path.is_dir() or given.endswith(("/", "\\"))):
            return path
        if not path.is_dir() and (path.suffix.lower() in FORMATS or path.exists()):
            raise InputError(f"with a folder or several inputs, {path} must be a folder.")
        folders.append(path)
        holds_floats = FORMATS.get(source.suffix.lower()) in ("TIFF", "NPY")
        keeps_name = holds_floats or (not floats and source.suffix.lower() in FORMATS)
        return path / (source.name if keeps_name else f"{source.stem}.tif")

    planned = [
        Destination(
            source, placed(output, source, as_float), placed(std, source, True) if std else None
        )
        for source in sources
    ]
    _check_distinct(planned)
    for folder in set(folders):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {folder}: {error.strerror}.") from error
    return planned


def _check_distinct(planned: Sequence[Destination]) -> None:
    sources = {one.source.resolve() for one in planned}
    uses = Counter(target.resolve() for one in planned for target in one.targets)
    for one in planned:
        for target in one.targets:
            if uses[target.resolve()] > 1:
                raise InputError(
                    f"two results would both be {target}. Give --std a place of its own, and "
                    "denoise inputs of the same name in separate calls."
                )
            if target.resolve() in sources and (
                target != one.output or target.resolve() != one.source.resolve()
            ):
                raise InputError(f"{target} is an input. Write the results somewhere else.")


def run_batch(job: FileJob, planned: Sequence[Destination], may_replace: bool) -> int:
    """Denoise every file that can be, report on each, and return how many failed."""

    def attempt(one: Destination) -> tuple[bool, str]:
        try:
            one.check(may_replace)
            notes = job.run(one.source, one.output, one.std)
        except (Error, MemoryError) as error:
            cause = str(error) if isinstance(error, Error) else "there is not enough memory."
            if len(planned) == 1:
                raise InputError(cause) from error
            return (
                False,
                f"Error: {cause if str(one.source) in cause else f'{one.source}: {cause}'}",
            )
        return True, "\n  ".join([f"{one.source} -> {one.output}", *notes])

    def outcomes() -> Iterator[tuple[bool, str]]:
        large = {one for one in planned if len(planned) == 1 or _is_large(one.source, job)}
        yield from parallel_map(attempt, (one for one in planned if one not in large))
        yield from map(attempt, (one for one in planned if one in large))

    failures = 0
    for written, report in (
        progress(outcomes(), "files", len(planned)) if planned[1:] else outcomes()
    ):
        logger.log(logging.INFO if written else logging.ERROR, "%s", report)
        failures += not written
    return failures


def _is_large(source: Path, job: FileJob) -> bool:
    try:
        with open_image(source, job.channel_axis) as found:
            return sum(math.prod(series.shape) for series in found) > _SMALL_FILE_VALUES
    except Error:
        return False  # reported when its turn comes
