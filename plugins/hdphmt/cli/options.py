"""Options that several commands share."""

import shutil
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click


def _parse_settings(_context: Any, _option: Any, pairs: tuple[str, ...]) -> dict[str, Any]:
    settings = {}
    for pair in pairs:
        key, equals, text = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE, as in sampler.sweeps=40.")
        key = key.strip().replace('"', "")  # as a config quotes the keys of its grid
        try:
            settings[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:  # the shell has eaten the quotes of a text
            settings[key] = text.strip()
    return settings


preset = click.option(
    "--preset", default="default", show_default=True, help="A preset's name, or a TOML file."
)
settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_parse_settings,
    help="Change one of the preset's settings, as in sampler.sweeps=40.",
)
seed = click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
jobs = click.option("--jobs", type=int, help="Threads.  [default: all cores]")
backend = click.option("--backend", help='"numba", or the slow NumPy "reference".')
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Spread the work over this dask scheduler's workers."
)
overwrite = click.option("--overwrite", is_flag=True, help="Replace existing output files.")


def training(command: Callable[..., None]) -> Callable[..., None]:
    """The options of every `hdphmt train` command."""
    output = click.option(
        "-o", "--output", required=True, type=click.Path(path_type=Path), help="The model file."
    )
    for option in reversed([output, preset, settings, seed, jobs, backend, scheduler, overwrite]):
        command = option(command)
    return command


def check_output(path: Path, may_replace: bool) -> None:
    """Refuse, before any work, a file that could not or should not be written."""
    if path.is_dir():
        raise click.ClickException(f"{path} is a folder. Give the name of a file.")
    if not path.parent.is_dir():
        raise click.ClickException(f"the folder {path.parent} does not exist.")
    if path.exists() and not may_replace:
        raise click.ClickException(f"{path} exists. Give --overwrite to replace it.")
    if not may_replace:
        from hdphmt_core.runtime.files import not_replacing

        click.get_current_context().with_resource(not_replacing(path))


def check_figure(path: Path, may_replace: bool) -> None:
    from hdphmt.plots.canvas import check_figure_format

    check_output(path, may_replace)
    check_figure_format(path)


@contextmanager
def resumable_training(
    model_path: Path, may_replace: bool, scheduler: str | None = None
) -> Iterator[None]:
    """Show progress and keep checkpoints beside the model until the block, which saves it, ends."""
    from hdphmt_core.runtime.context import runtime

    check_output(model_path, may_replace)
    folder = model_path.with_name(f"{model_path.name}.checkpoints")
    try:
        with runtime(progress=True, checkpoints=folder, scheduler=scheduler):
            yield
    except KeyboardInterrupt:
        click.echo("\nStopped. Run the same command to resume.", err=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)
