"""`hdphmt categorize`."""

import logging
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

    A picture unlike every category is labelled "unknown". One that cannot be read is reported, the
    rest are labelled, and the exit status is 1.
    """
    from hdphmt._loading import load_as
    from hdphmt._spreadsheet import inert
    from hdphmt.cli.picture_table import PictureTable
    from hdphmt_core.runtime.context import runtime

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
                logging.getLogger("hdphmt").warning("Unknown: %s is unlike every category.", path)
            figures = [f"{value:.4f}" for value in (chances.max(), *(chances if every else ()))]
            table.add(path, [unknown if verdict.is_unknown else names[chances.argmax()], *figures])
    table.finish("labelled")
