"""Options that several commands share, and the checks of their outputs."""

import glob
import os
import tempfile
import tomllib
from collections.abc import Callable, Iterable
from functools import reduce, wraps
from pathlib import Path
from typing import Any

import click

import hdphmt

PATH = click.Path(path_type=Path, readable=False)
# The parameters that name what a command writes, or may replace. A file in any other is an input.
_OUTPUTS = ("output", "std", "report", "table", "save", "intervals", "plot", "maps", "inputs")


def _expand(_context: Any, _option: Any, paths: tuple[Path, ...]) -> tuple[Path, ...]:
    """Windows leaves wildcards to the program."""
    found = []
    for path in paths:
        matches = [] if os.path.lexists(path) else sorted(glob.glob(str(path)))  # noqa: PTH207
        found += matches or [str(path)]
    return tuple(map(Path, found))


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


inputs = click.argument(
    "inputs", metavar="IN...", nargs=-1, required=True, type=PATH, callback=_expand
)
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


def running(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command --jobs and --backend, and run it under them, with progress shown."""

    @jobs
    @backend
    @wraps(command)
    def run(jobs: int | None, backend: str | None, **given: Any) -> None:
        with hdphmt.runtime(backend=backend, n_jobs=jobs, progress=True):
            command(**given)

    return run


def combined(*options: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return lambda command: reduce(lambda inner, option: option(inner), options[::-1], command)


def named_files(value: Any) -> list[Path]:
    """The files that a parameter's value names."""
    if isinstance(value, dict | tuple | list):
        values = value.values() if isinstance(value, dict) else value
        return [path for one in values for path in named_files(one)]
    # Text without a suffix is a name, such as a preset's, whatever folder is called the same.
    is_path = isinstance(value, Path) or (isinstance(value, str) and Path(value).suffix)
    return [Path(value)] if is_path and os.path.exists(value) else []  # noqa: PTH110


def check_apart(outputs: Iterable[Path], inputs: Iterable[Path] = ()) -> None:
    """Refuse an output that is, holds or lies in one of `inputs`, or a file of any option."""
    from hdphmt._io.files import is_store
    from hdphmt_plugins.formats.shared import starts_with

    context = click.get_current_context()
    given = context.find_root().params | context.params
    options = named_files([value for key, value in given.items() if key not in _OUTPUTS])
    places = {path.resolve() for path in (*inputs, *options)}
    stores = set(filter(is_store, places))
    holders = {parent for place in places for parent in place.parents}
    for path in outputs:
        place = path.resolve()
        is_slice = place.parent in places and starts_with(place, b"DICM", at=128)
        if place in places or is_slice:
            raise click.ClickException(f"{path} is an input. Write the results somewhere else.")
        if place in holders or not stores.isdisjoint(place.parents):
            raise click.ClickException(
                f"{path} and an input lie one inside the other. Write somewhere else."
            )


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(f"cannot make the folder {folder}: {error.strerror}.") from None


def check_output(path: Path, may_replace: bool, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a file that could not or should not be written."""
    from hdphmt_core.runtime.files import not_replacing

    try:
        if path.is_dir():
            raise click.ClickException(f"{path} is a folder. Give the name of a file.")
        if not path.parent.is_dir():
            raise click.ClickException(f"the folder {path.parent} does not exist.")
        with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as trial:
            Path(trial, path.name).touch()
    except OSError as error:
        raise click.ClickException(f"cannot write {path}: {error.strerror}.") from None
    check_apart([path], inputs)
    if not may_replace:
        if path.exists():
            raise click.ClickException(f"{path} exists. Give --overwrite to replace it.")
        click.get_current_context().with_resource(not_replacing(path))


def check_figure(path: Path, may_replace: bool) -> None:
    from hdphmt.plots.canvas import check_figure_format

    check_output(path, may_replace)
    check_figure_format(path)
