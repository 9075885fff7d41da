"""`hdphmt train categorizer`."""

from pathlib import Path
from typing import Any

import click

from hdphmt.cli import options


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.training
def command(
    folder: Path,
    output: Path,
    preset: str,
    settings: dict[str, Any],
    seed: int,
    jobs: int | None,
    backend: str | None,
    scheduler: str | None,
    overwrite: bool,
) -> None:
    """Learn categories from FOLDER, which has one subfolder of pictures for each."""
    from hdphmt import Categorizer, runtime
    from hdphmt._presets import load_task
    from hdphmt._scenes import read_categories

    load_task("categorize", preset, settings)  # a bad setting is refused before any reading
    with (
        options.resumable_training(output, overwrite, scheduler),
        runtime(backend=backend, n_jobs=jobs),
    ):
        categories = read_categories(folder)
        paths = [path for members in categories.values() for path in members]
        labels = [name for name, members in categories.items() for _ in members]
        sizes = ", ".join(f"{name} ({len(members)})" for name, members in categories.items())
        click.echo(f"Learning from {len(paths)} pictures: {sizes}.", err=True)
        Categorizer(preset, seed, settings=settings).fit(paths, labels).save(output)
    click.echo(f"Wrote {output}.", err=True)
