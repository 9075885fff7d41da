"""`hdphmt categorize` and `score`, which print a CSV table with a row for each picture."""

import csv
import io
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click

from hdphmt.cli import options

Result = TypeVar("Result")
logger = logging.getLogger("hdphmt")


@click.command()
@click.argument("model", type=options.PATH)
@options.inputs
@click.option("--all", "every", is_flag=True, help="Add a column for each category's probability.")
@options.jobs
@options.backend
def categorize(
    model: Path, inputs: tuple[Path, ...], every: bool, jobs: int | None, backend: str | None
) -> None:
    """Label pictures, or folders of them, and print a CSV table.

    A picture unlike every category is labelled "unknown". One that cannot be read is reported, the
    rest are labelled, and the exit status is 1.
    """
    from hdphmt._loading import load_as
    from hdphmt_core.runtime.context import runtime
    from hdphmt_plugins.formats.guards import inert

    categorizer = load_as(model, "categorizer")
    task, names = categorizer._task, [inert(str(label)) for label in categorizer.classes_]
    unknown = "unknown"
    while unknown in names:
        unknown = f"({unknown})"
    table = PictureTable(inputs, ["category", "probability", *(names if every else ())])
    with runtime(backend=backend, n_jobs=jobs, progress=True):
        judge = task.judge()
        for path, verdict in table.measure(lambda _, image: judge(task.extract(image))):
            chances = verdict.probabilities
            if verdict.is_unknown:
                logger.warning("Unknown: %s is unlike every category.", path)
            figures = [f"{value:.4f}" for value in (chances.max(), *(chances if every else ()))]
            table.add(path, [unknown if verdict.is_unknown else names[chances.argmax()], *figures])
    table.finish("labelled")


@click.command()
@click.argument("model", type=options.PATH)
@options.inputs
@click.option(
    "--maps",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a float TIFF for each picture, low where it is unlike the training set.",
)
@options.overwrite
@options.jobs
@options.backend
def score(
    model: Path,
    inputs: tuple[Path, ...],
    maps: Path | None,
    overwrite: bool,
    jobs: int | None,
    backend: str | None,
) -> None:
    """Score pictures, or folders of them, under an image model, and print a CSV table.

    The columns are a node's mean log-likelihood and, with --maps, the lowest value of the map. A
    picture that cannot be read is reported, the rest are scored, and the exit status is 1.
    """
    import tifffile

    from hdphmt._loading import load_as
    from hdphmt_core.runtime.context import runtime
    from hdphmt_core.runtime.files import atomic_write

    task = load_as(model, "image-model")._task
    table = PictureTable(inputs, ["log_likelihood", *(["lowest"] if maps else [])])
    targets = _targets(table.pictures, maps, overwrite) if maps else {}

    def measure(path: Path, picture: Any) -> list[float]:
        figures = [task.score([task.levels(picture)])]
        if maps:
            scores = task.score_map(picture)
            with atomic_write(targets[path]) as temporary:
                tifffile.imwrite(temporary, scores, photometric="minisblack")
            figures.append(scores.min())
        return figures

    with runtime(backend=backend, n_jobs=jobs, progress=True):
        for path, figures in table.measure(measure):
            table.add(path, [f"{figure:.4f}" for figure in figures])
    table.finish("scored")


def _targets(
    pictures: Iterable[tuple[Path, Path]], folder: Path, may_replace: bool
) -> dict[Path, Path]:
    """Each picture's map. No map may replace a picture, or another picture's map."""
    targets = {path: folder / f"{relative.with_suffix('')}.tif" for path, relative in pictures}
    options.check_apart(targets.values(), targets)
    owners: dict[str, Path] = {}
    for path, target in targets.items():
        if (other := owners.setdefault(str(target).casefold(), path)) != path:
            raise click.ClickException(
                f"{other} and {path} would both be mapped to {target}. Rename one, or give the "
                "folder that holds both of their folders."
            )
    for target in targets.values():
        options.make_folder(target.parent)
        options.check_output(target, may_replace)
    return targets


class PictureTable:
    """`inputs` are files and folders. One that fails is reported, and stops no other."""

    def __init__(self, inputs: Iterable[Path], columns: Sequence[str]) -> None:
        from hdphmt._io.files import list_images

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

    def measure(self, function: Callable[[Path, Any], Result]) -> Iterator[tuple[Path, Result]]:
        """Print the header, and yield `function(path, picture)` of each picture, in order."""
        from hdphmt._scenes import read_picture
        from hdphmt_core import InputError, parallel_map, progress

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
        from hdphmt_plugins.formats.guards import inert

        _print_row([inert(str(path), "./"), *cells])

    def finish(self, done: str) -> None:
        if self.failures:
            raise click.ClickException(f"{self.failures} of the inputs could not be {done}.")

    def _skip(self, cause: str) -> None:
        logger.error("Skipped: %s", cause)
        self.failures += 1


def _print_row(cells: Iterable[str]) -> None:
    """In UTF-8 whatever the locale, and clear of the progress bar."""
    from tqdm import tqdm

    line = io.StringIO()
    csv.writer(line).writerow(cells)
    with tqdm.external_write_mode():
        click.echo(line.getvalue().removesuffix("\r\n").encode(errors="backslashreplace"))
