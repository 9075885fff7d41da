"""`hdphmt segment`."""

from pathlib import Path
from typing import Any

import click

from hdphmt.cli import options

_PATH = click.Path(path_type=Path)
_NOT_TEXT = (".xlsx", ".xls", ".ods", ".parquet", ".npy", ".gz")


@click.command()
@click.argument("path", metavar="TABLE", type=_PATH)
@click.option("-o", "--output", required=True, type=_PATH, help="The table, with its states.")
@click.option("--columns", metavar="A,B", help="The columns to model.  [default: all measured]")
@click.option("--sequence", metavar="COL", help="The column that says which sequence a row is in.")
@click.option("--id", "id_", metavar="COL", help="For trees: the column of each row's id.")
@click.option("--parent", metavar="COL", help="For trees: its parent's id, empty for a root.")
@click.option("--plot", type=_PATH, help="Draw the states in this picture file.")
@options.preset
@options.settings
@options.seed
@options.jobs
@options.backend
@options.overwrite
def command(
    path: Path,
    output: Path,
    columns: str | None,
    sequence: str | None,
    id_: str | None,
    parent: str | None,
    plot: Path | None,
    preset: str,
    settings: dict[str, Any],
    seed: int,
    jobs: int | None,
    backend: str | None,
    overwrite: bool,
) -> None:
    """Find hidden states in a CSV table of sequences or trees.

    The output is the table with each row's state and its probability. A summary of the states is
    printed. Without --sequence or --id, the rows are one sequence.
    """
    import csv

    import numpy as np

    from hdphmt._table_forest import read_nodes
    from hdphmt._table_reader import read_table
    from hdphmt_core.execution import runtime

    options.check_output(output, overwrite)
    if output.suffix.lower() in _NOT_TEXT:
        raise click.ClickException(f"the output is delimited text. Name it {output.stem}.csv.")
    if plot:
        if plot.resolve() in (path.resolve(), output.resolve()):
            raise click.ClickException("give --plot a file of its own.")
        options.check_figure(plot, overwrite)
    table = read_table(path)
    names = next(csv.reader([columns], skipinitialspace=True)) if columns else None
    nodes = read_nodes(table, names, sequence, id_, parent)

    from hdphmt._hdphmt import HDPHMT

    model = HDPHMT(random_state=seed, preset=preset, settings=settings)
    with runtime(backend=backend, n_jobs=jobs, progress=True):
        states = model.fit(nodes.values, parents=nodes.parents).predict(
            nodes.values, parents=nodes.parents
        )
        marginals = model.predict_proba(nodes.values, parents=nodes.parents)
    by_row, mark = np.argsort(nodes.rows), table.decimal_mark() or table.usual_mark
    added = {
        "state": [str(state) for state in states[by_row]],
        "probability": [f"{p:.4f}".replace(".", mark) for p in marginals[by_row, states[by_row]]],
    }
    table.write(output, added)
    click.echo(model.summary(nodes.columns).encode())
    if plot:
        from hdphmt.plots.canvas import save_figure
        from hdphmt.plots.states import segmentation

        figure = segmentation(nodes.values, states, parents=nodes.parents, columns=nodes.columns)
        save_figure(figure, plot)
