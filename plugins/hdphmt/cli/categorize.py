"""`hdphmt categorize`."""

import csv
import io
import logging
from collections.abc import Iterable
from pathlib import Path

import click

from hdphmt.cli import options


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("inputs", metavar="IN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--all", "every", is_flag=True, help="Add a column for each category's probability.")
@options.jobs
@options.backend
def command(
    model: Path, inputs: tuple[Path, ...], every: bool, jobs: int | None, backend: str | None
) -> None:
    """Label pictures, or folders of them, and print a CSV table.

    A picture that cannot be read is reported, the rest are labelled, and the exit status is 1.
    """
    from hdphmt._loading import load_as
    from hdphmt._scenes import read_picture
    from hdphmt._spreadsheet import inert
    from hdphmt.images import list_images
    from hdphmt_core import Array, InputError, parallel_map, progress
    from hdphmt_core.execution import runtime

    categorizer = load_as(model, "categorizer")
    task, logger = categorizer._task, logging.getLogger("hdphmt")
    names = [inert(str(label)) for label in categorizer.classes_]
    paths, failures = [], 0
    for given in inputs:
        found = list_images(given, recursive=True) if given.is_dir() else [given]
        if not found:
            logger.error("Skipped: %s holds no pictures.", given)
            failures += 1
        paths += found

    with runtime(backend=backend, n_jobs=jobs, progress=True):
        score = task.scorer()

        def attempt(path: Path) -> Array | InputError:
            try:
                picture = read_picture(path)
            except InputError as error:
                return error
            probabilities: Array = score(task.extract(picture))
            return probabilities

        _print_row(["file", "category", "probability", *(names if every else ())])
        results = progress(parallel_map(attempt, paths), "Categorizing", len(paths))
        for path, result in zip(paths, results, strict=True):
            if isinstance(result, InputError):
                logger.error("Skipped: %s", result)
                failures += 1
                continue
            figures = [f"{value:.4f}" for value in (result.max(), *(result if every else ()))]
            _print_row([inert(str(path), "./"), names[result.argmax()], *figures])
    if failures:
        raise click.ClickException(f"{failures} of the inputs could not be labelled.")


def _print_row(cells: Iterable[str]) -> None:
    """In UTF-8 whatever the locale, and clear of the progress bar."""
    from tqdm import tqdm

    line = io.StringIO()
    csv.writer(line).writerow(cells)
    with tqdm.external_write_mode():
        click.echo(line.getvalue().removesuffix("\r\n").encode(errors="backslashreplace"))
