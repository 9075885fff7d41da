"""`hdphmt score`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from hdphmt.cli import options


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("inputs", metavar="IN...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "--maps",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a float TIFF for each picture, low where it is unlike the training set.",
)
@options.overwrite
@options.jobs
@options.backend
def command(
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
    from hdphmt.cli.picture_table import PictureTable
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
    inputs = {path.resolve() for path in targets}
    owners: dict[str, Path] = {}
    for path, target in targets.items():
        if target.resolve() in inputs:
            raise click.ClickException(f"{target} is an input. Give --maps another folder.")
        if (other := owners.setdefault(str(target).casefold(), path)) != path:
            raise click.ClickException(
                f"{other} and {path} would both be mapped to {target}. Rename one, or give the "
                "folder that holds both of their folders."
            )
    for target in targets.values():
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise click.ClickException(f"cannot make {target.parent}: {error.strerror}.") from None
        options.check_output(target, may_replace)
    return targets
