"""`hdphmt segment`."""

from typing import Any

import click

from hdphmt.cli import options
from hdphmt.cli.options import PATH

_NOT_TEXT = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".zip")


def _parse_families(_context: Any, _option: Any, pairs: tuple[str, ...]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise click.BadParameter(f"{pair!r} is not COL=NAME, as in step=gamma.")
    return {pair.rpartition("=")[0]: pair.rpartition("=")[2].strip() for pair in pairs}


@click.command()
@click.argument("path", metavar="TABLE", type=PATH)
@click.option("-o", "--output", required=True, type=PATH, help="The table, with its states.")
@click.option("--columns", metavar="A,B", help="The columns to model.  [default: all measured]")
@click.option(
    "--family",
    "families",
    multiple=True,
    metavar="COL=NAME",
    callback=_parse_families,
    help="A column's family: gaussian, gamma, zero-inflated-gamma, von-mises, poisson, bernoulli, "
    "categorical, or a plugin's.  [default: chosen]",
)
@click.option("--states", type=click.IntRange(1), metavar="K", help="Fix the number of states.")
@click.option("--sequence", metavar="COL", help="The column that says which sequence a row is in.")
@click.option("--order", metavar="COL", help="The rows' time.  [default: the table's order]")
@click.option("--id", metavar="COL", help="For trees: the column of each row's id.")
@click.option("--parent", metavar="COL", help="For trees: its parent's id, empty for a root.")
@click.option("--known", metavar="COL", help="The states of some rows; empty for the others.")
@click.option(
    "--censored",
    metavar="COL[=A,B]",
    help="Yes or 1 where the row's values, or only those of A and B, are lower bounds.",
)
@click.option("--save", type=PATH, metavar="MODEL", help="Keep the model in this file.")
@click.option("--model", type=PATH, help="Apply this saved model, and learn nothing.")
@click.option("--intervals", type=PATH, help="Write a table of the visits to states.")
@click.option("--plot", type=PATH, help="Draw the states in this picture file.")
@options.preset
@options.settings
@options.seed
@options.running
@options.overwrite
def segment(overwrite: bool, **given: Any) -> None:
    """Find hidden states in a table of sequences or trees: text, xlsx or Parquet.

    The output is the table with each row's state and its probability. A summary of the states is
    printed. Without --sequence or --id, the rows are one sequence.
    """
    _check_files(given, overwrite)
    if given["model"]:
        learning = {"--save": "save", "--family": "families", "--states": "states"}
        for flag, key in (learning | {"--set": "settings"}).items():
            if given[key]:
                raise click.UsageError(f"{flag} is for learning, and --model learns nothing.")

    from hdphmt.cli.segment_job import segment_table

    click.echo(segment_table(given).encode())


def _check_files(given: dict[str, Any], overwrite: bool) -> None:
    taken = []
    for key in filter(given.get, ("output", "intervals", "save", "plot")):
        file = given[key]
        if file.resolve() in taken:
            raise click.ClickException(f"give --{key} a file of its own.")
        taken.append(file.resolve())
        (options.check_figure if key == "plot" else options.check_output)(file, overwrite)
        if key in ("output", "intervals") and file.suffix.lower() in _NOT_TEXT:
            raise click.ClickException(f"the output is delimited text. Name it {file.stem}.csv.")
