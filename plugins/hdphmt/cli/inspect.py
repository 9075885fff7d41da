"""`hdphmt inspect`."""

from pathlib import Path

import click

from hdphmt.cli import options


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Draw the states, transitions and training trace into this PNG, PDF or SVG file.",
)
@click.option("--fit", "place", help="Which of the listed fits to draw.  [default: the first]")
@options.overwrite
def command(model: Path, output: Path | None, place: str | None, overwrite: bool) -> None:
    """Print what a model is made of, and draw it."""
    from hdphmt._inspection import description, records_in
    from hdphmt_core import Fit, InputError, load_model, unknown

    if output:
        options.check_figure(output, overwrite)
    kind, content = load_model(model)
    click.echo("\n".join([f"{model}: a {kind}", *description(content)]))
    fits = {key: record for key, record in records_in(content) if isinstance(record, Fit)}
    if not output:
        if fits:
            click.echo("Give -o FILE.png to draw its states, transitions and trace.", err=True)
        return
    if not fits:
        raise InputError(f"{model} has learned nothing yet, so there is nothing to draw.")
    if place is not None and place not in fits:
        raise InputError(unknown("fit", place, fits))

    from hdphmt.plots.canvas import save_figure
    from hdphmt.plots.model import model_summary

    save_figure(model_summary(fits[place or next(iter(fits))]), output)
