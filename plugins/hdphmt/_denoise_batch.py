"""Running a job on every file of a call, and reporting on each."""

import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from hdphmt._denoise_file import Destination, FileJob
from hdphmt._destinations import check_targets
from hdphmt._io.reading import open_image
from hdphmt_core import InputError, parallel_map, progress
from hdphmt_core.errors import Error
from hdphmt_core.runtime.files import not_replacing

logger = logging.getLogger("hdphmt")

# Files up to this size take one thread each. Larger ones go in turn, which bounds the memory.
_SMALL_FILE_VALUES = 2**20


def run_batch(job: FileJob, planned: Sequence[Destination], may_replace: bool) -> int:
    """Restore every file that can be, report on each, and return how many failed."""

    def attempt(one: Destination) -> tuple[bool, str]:
        try:
            check_targets(one, may_replace)
            with not_replacing(*([] if may_replace else one.targets)):
                notes = job.run(one)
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
        # A warning is shown even to those who asked for quiet.
        level = logging.WARNING if "\n  warning:" in report else logging.INFO
        logger.log(level if written else logging.ERROR, "%s", report)
        failures += not written
    return failures


def _is_large(source: Path, job: FileJob) -> bool:
    try:
        with open_image(source, job.channel_axis, job.axes, job.datasets, None) as found:
            return sum(math.prod(series.shape) for series in found) > _SMALL_FILE_VALUES
    except Error:
        return False  # reported when its turn comes
