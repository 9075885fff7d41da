"""`hdphmt train denoiser`."""

import logging
from pathlib import Path
from typing import Any

import click

from hdphmt.cli import options


@click.command("denoiser")
@click.argument("folder", type=click.Path(path_type=Path))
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
    """Learn a prior from the clean pictures in FOLDER and below it.

    Each channel and plane counts as a grey picture. If stopped, the same command resumes.
    """

    from hdphmt import Denoiser
    from hdphmt._io.images import list_images, read_image
    from hdphmt_core import InputError, progress

    denoiser = Denoiser(preset, random_state=seed, settings=settings, n_jobs=jobs, backend=backend)
    paths = list_images(folder, recursive=True)
    if not paths:
        raise InputError(f"there are no pictures in {folder}.")

    with options.resumable_training(output, overwrite, scheduler):
        stacks = (read_image(path).channels_first for path in progress(paths, "Reading"))
        denoiser.fit(plane for stack in stacks for plane in stack.reshape(-1, *stack.shape[-2:]))
        denoiser.save(output)
    logging.getLogger("hdphmt").info("Learned from %d files. Wrote %s", len(paths), output)
