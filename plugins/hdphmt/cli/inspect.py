"""`hdphmt inspect`."""

import json
from pathlib import Path
from typing import Any

import click

from hdphmt.cli import options


@click.command("inspect")
@click.argument("model", metavar="MODEL|RESULT", type=options.PATH)
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="Draw the states, transitions and training trace into this PNG, PDF or SVG file.",
)
@click.option("--fit", "place", help="Which of the listed fits to draw.  [default: the first]")
@options.overwrite
def inspect(model: Path, output: Path | None, place: str | None, overwrite: bool) -> None:
    """Print what was done to a result; or what a model is made of, and draw it."""
    from hdphmt._io.files import formats, named_format
    from hdphmt._io.results import histories
    from hdphmt._loading import records_in
    from hdphmt_core import Fit, InputError, load_model, unknown

    if named_format(model)[0] or any(one.recognises(model) for one in formats()):
        if output:
            raise InputError(f"{model} is a picture, and -o draws a model.")
        text = "\n\n".join(histories(model)) or f"{model} does not say what was done to it."
        return click.echo("".join(one for one in text if one.isprintable() or one == "\n"))
    if output:
        options.check_figure(output, overwrite)
    kind, content = load_model(model)
    lines: dict[str, str] = {}  # a part that stands in several places is told of once
    for key, record in records_in(content):
        summary = _fit_summary(record) if isinstance(record, Fit) else _part_summary(record)
        lines.setdefault(key if isinstance(record, Fit) else summary, f"{key}: {summary}")
    click.echo("\n".join([f"{model}: a {kind}", *lines.values()]))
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


def _part_summary(part: Any) -> str:
    from hdphmt._loading import records_in
    from hdphmt_core import describe
    from hdphmt_core.runtime.registry import registry

    nested = {place.split(".")[0] for place, _ in records_in(part)}
    settings = "".join(
        f"\n    {key} = {json.dumps(value, default=str)}"
        for key, value in describe(part).items()
        if key != "name" and key not in nested and value is not None
    )
    return (
        f"{part.kind} {part.name!r} from {registry().find(part.kind, part.name).origin}{settings}"
    )


def _fit_summary(fit: Any) -> str:
    import numpy as np

    from hdphmt._diagnostics import diagnose

    last = fit.draws[-1]
    lines = [f"{len(fit.draws)} draw(s) of {last.transitions.n_states} states"]
    if last.counts:
        occupancy = last.counts.occupancy
        lines.append(f"{np.count_nonzero(occupancy)} are occupied, by {occupancy.sum():,.0f} nodes")
    if fit.trace:
        chains, sweeps = next(iter(fit.trace.values())).shape
        lines.append(f"{chains} chain(s) of {sweeps} sweeps; over their second half:")
        for name, found in diagnose(fit, sweeps // 2).items():
            figures = {"mean": fit.trace[name][:, sweeps // 2 :].mean()}
            figures |= {"R-hat": found["r_hat"], "effective sample size": found["ess"]}
            known = [f"{key} {value:.4g}" for key, value in figures.items() if np.isfinite(value)]
            lines.append(f"{name}: {', '.join(known)}")
    return "\n    ".join(lines)
