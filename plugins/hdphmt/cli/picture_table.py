"""A CSV table on standard output, with a row for each picture that a command was given."""

import csv
import io
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import click
from tqdm import tqdm

from hdphmt._io.images import list_images
from hdphmt._scenes import read_picture
from hdphmt._spreadsheet import inert
from hdphmt_core import Array, InputError, parallel_map, progress

Result = TypeVar("Result")
logger = logging.getLogger("hdphmt")


class PictureTable:
    """`inputs` are files and folders. One that fails is reported, and stops no other."""

    def __init__(self, inputs: Iterable[Path], columns: Sequence[str]) -> None:
        self.columns, self.failures = columns, 0
        # Each picture's path, and that path from the input which it was found under.
        self.pictures: list[tuple[Path, Path]] = []
        for given in inputs:
            if not given.is_dir():
                self.pictures.append((given, Path(given.name)))
            elif found := list_images(given, recursive=True):
                self.pictures += [(path, path.relative_to(given)) for path in found]
            else:
                self._skip(f"{given} holds no pictures.")

    def measure(self, function: Callable[[Path, Array], Result]) -> Iterator[tuple[Path, Result]]:
        """Print the header, and yield `function(path, picture)` of each picture, in order."""

        def attempt(path: Path) -> Result | InputError:
            try:
                return function(path, read_picture(path))
            except InputError as error:
                return error

        _print_row(["file", *self.columns])
        paths = [path for path, _ in self.pictures]
        results = progress(parallel_map(attempt, paths), "Pictures", len(paths))
        for path, result in zip(paths, results, strict=True):
            if isinstance(result, InputError):
                self._skip(str(result))
            else:
                yield path, result

    def add(self, path: Path, cells: Iterable[str]) -> None:
        _print_row([inert(str(path), "./"), *cells])

    def finish(self, done: str) -> None:
        if self.failures:
            raise click.ClickException(f"{self.failures} of the inputs could not be {done}.")

    def _skip(self, cause: str) -> None:
        logger.error("Skipped: %s", cause)
        self.failures += 1


def _print_row(cells: Iterable[str]) -> None:
    """In UTF-8 whatever the locale, and clear of the progress bar."""
    line = io.StringIO()
    csv.writer(line).writerow(cells)
    with tqdm.external_write_mode():
        click.echo(line.getvalue().removesuffix("\r\n").encode(errors="backslashreplace"))
