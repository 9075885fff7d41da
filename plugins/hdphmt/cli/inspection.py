"""`hdphmt inspect` and `plugins`, which describe results, models and parts."""

import json
from itertools import groupby
from pathlib import Path
from typing import Any

import click

import hdphmt
from hdphmt.cli import options


@click.command()
@click.argument("model", metavar="MODEL|RESULT", type=options.PATH)
@click.option(
    "-o",
    "--output",
    type=options.PATH,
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
    from hdphmt.plots.states import model_summary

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
    origin = registry().find(part.kind, part.name).origin
    return f"{part.kind} {part.name!r} from {origin}{settings}"


def _fit_summary(fit: Any) -> str:
    import numpy as np

    from hdphmt_core import Fit

    last = fit.draws[-1]
    lines = [f"{len(fit.draws)} draw(s) of {last.transitions.n_states} states"]
    if last.counts:
        occupancy = last.counts.occupancy
        lines.append(f"{np.count_nonzero(occupancy)} are occupied, by {occupancy.sum():,.0f} nodes")
    if fit.trace:
        chains, sweeps = next(iter(fit.trace.values())).shape
        lines.append(f"{chains} chain(s) of {sweeps} sweeps; over their second half:")
        for name, found in Fit((), fit.trace).diagnostics().items():
            figures = {"mean": fit.trace[name][:, sweeps // 2 :].mean()}
            figures |= {"R-hat": found["r_hat"], "effective sample size": found["ess"]}
            known = [f"{key} {value:.4g}" for key, value in figures.items() if np.isfinite(value)]
            lines.append(f"{name}: {', '.join(known)}")
    return "\n    ".join(lines)


@click.command()
@click.option("--check", "names", multiple=True, metavar="NAME", help="Run this part's checks.")
def plugins(names: tuple[str, ...]) -> None:
    """List the installed parts, with their origins and default settings.

    A plugin that is broken, or whose name is taken, is reported and passed over. With --check, the
    exit status is 1 if a part fails.
    """
    if names:
        _check(names)
    else:
        _list()


def _list() -> None:
    import attrs

    from hdphmt_core import describe
    from hdphmt_core.interfaces.part import setting_fields
    from hdphmt_core.runtime.registry import registry

    def default(field: "attrs.Attribute[object]") -> str:
        if field.default is attrs.NOTHING or field.default is None:
            return field.name
        factory = getattr(field.default, "factory", None)
        value = describe(factory() if factory else field.default)
        shown = value.get("name", value) if isinstance(value, dict) else value
        return f"{field.name}={json.dumps(shown, separators=(',', ':'), default=str)}"

    for kind, entries in groupby(sorted(registry().entries.items()), lambda item: item[0][0]):
        click.echo(kind)
        for (_, name), entry in entries:
            click.echo(f"  {name}  ({entry.origin})")
            try:
                settings = ", ".join(map(default, setting_fields(entry.part).values()))
            except Exception as error:  # one plugin's fault must not hide the others
                settings = f"its settings cannot be read: {type(error).__name__}: {error}"
            if settings:
                click.echo(click.wrap_text(settings, 100, " " * 6, " " * 6))
    if problems := registry().problems:
        click.echo("\n  ".join(["problems", *problems]))


def _check(names: tuple[str, ...]) -> None:
    from hdphmt.testing.conformance import check, classes_named

    parts, failures = [part for name in names for part in classes_named(name)], 0
    for part in parts:
        try:
            click.echo("\n  ".join([f"The {part.kind} {part.name!r} passes:", *check(part)]))
        except hdphmt.Error as error:
            click.echo(str(error), err=True)
            failures += 1
    if failures:
        raise click.ClickException(f"{failures} of {len(parts)} parts failed.")
