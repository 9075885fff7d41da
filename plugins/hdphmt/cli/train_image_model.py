"""`hdphmt train image-model`."""

import logging
from pathlib import Path
from typing import Any

import click

from hdphmt.cli import options

logger = logging.getLogger("hdphmt")


@click.command()
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@options.training
def command(folder: Path, output: Path, overwrite: bool, **choices: Any) -> None:
    """Learn a model of the pictures in FOLDER and its subfolders, for `hdphmt score`."""
    from hdphmt import ImageModel
    from hdphmt._io.images import list_images
    from hdphmt._presets import load_task
    from hdphmt._scenes import readable_pictures
    from hdphmt_core.runtime.context import runtime

    preset, settings = choices["preset"], choices["settings"]
    load_task("image-model", preset, settings)  # a bad setting is refused before any reading
    with (
        options.resumable_training(output, overwrite, choices["scheduler"]),
        runtime(backend=choices["backend"], n_jobs=choices["jobs"]),
    ):
        paths = readable_pictures(list_images(folder, recursive=True))
        if not paths:
            raise click.ClickException(f"{folder} has no picture that can be read.")
        logger.info("Learning from %d pictures.", len(paths))
        ImageModel(preset, settings, choices["seed"]).fit(paths).save(output)
    logger.info("Wrote %s.", output)
