"""`hdphmt train denoiser`, `categorizer` and `image-model`."""

import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import hdphmt
from hdphmt.cli import options

logger = logging.getLogger("hdphmt")

_options = options.combined(
    click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path)),
    click.option("-o", "--output", required=True, type=options.PATH, help="The model file."),
    options.preset,
    options.settings,
    options.seed,
    options.jobs,
    options.backend,
    options.scheduler,
    options.overwrite,
)


@click.group()
def train() -> None:
    """Learn a model from a folder of pictures."""


@contextmanager
def _training(task: str, given: dict[str, Any]) -> Iterator[list[Path]]:
    """Yield the pictures, and keep checkpoints beside the model until the block has saved it."""
    from hdphmt._io.files import list_images
    from hdphmt._presets import load_task

    load_task(task, given["preset"], given["settings"])  # a bad setting is refused before reading
    output, paths = given["output"], list_images(given["folder"], recursive=True)
    options.check_output(output, given["overwrite"], paths)
    folder = output.with_name(f"{output.name}.checkpoints")
    choices = {"backend": given["backend"], "n_jobs": given["jobs"], "checkpoints": folder}
    try:
        with hdphmt.runtime(progress=True, scheduler=given["scheduler"], **choices):
            yield paths
    except KeyboardInterrupt:
        click.echo("\nStopped. Run the same command to resume.", err=True)
        raise
    shutil.rmtree(folder, ignore_errors=True)
    logger.info("Wrote %s.", output)


@train.command()
@_options
def denoiser(**given: Any) -> None:
    """Learn a prior from the clean pictures in FOLDER and below it.

    Each channel and plane counts as a grey picture. If stopped, the same command resumes.
    """
    from hdphmt._io.images import read_image
    from hdphmt_core import progress

    with _training("denoise", given) as paths:
        if not paths:
            raise click.ClickException(f"there are no pictures in {given['folder']}.")
        logger.info("Learning from %d files.", len(paths))
        model = hdphmt.Denoiser(given["preset"], None, given["seed"], settings=given["settings"])
        stacks = (read_image(path).channels_first for path in progress(paths, "Reading"))
        model.fit(plane for stack in stacks for plane in stack.reshape(-1, *stack.shape[-2:]))
        model.save(given["output"])


@train.command("image-model")
@_options
def image_model(**given: Any) -> None:
    """Learn a model of the pictures in FOLDER and its subfolders, for `hdphmt score`."""
    from hdphmt._scenes import readable_pictures

    with _training("image-model", given) as listed:
        if not (paths := readable_pictures(listed)):
            raise click.ClickException(f"{given['folder']} has no picture that can be read.")
        logger.info("Learning from %d pictures.", len(paths))
        model = hdphmt.ImageModel(given["preset"], given["settings"], given["seed"])
        model.fit(paths).save(given["output"])


@train.command()
@_options
def categorizer(**given: Any) -> None:
    """Learn categories from FOLDER, which has one subfolder of pictures for each.

    Prints the accuracy and the confusion matrix of held-out pictures.
    """
    from hdphmt._scenes import read_categories

    with _training("categorize", given):
        categories = read_categories(given["folder"])
        paths = [path for members in categories.values() for path in members]
        labels = [name for name, members in categories.items() for _ in members]
        sizes = ", ".join(f"{name} ({len(members)})" for name, members in categories.items())
        logger.info("Learning from %d pictures: %s.", len(paths), sizes)
        model = hdphmt.Categorizer(given["preset"], given["seed"], settings=given["settings"])
        model.fit(paths, labels).save(given["output"])
    confusion = model._task.head.held_out_confusion()
    if confusion is None or not confusion.any():
        logger.info("No picture was held out, so the accuracy is not known.")
    else:
        click.echo(_report(confusion, list(model.classes_)).encode(errors="backslashreplace"))


def _report(confusion: Any, names: list[str]) -> str:
    """The held-out accuracy, and the confusion matrix `confusion[true, predicted]`."""
    sizes = confusion.sum(axis=1)
    accuracy = (confusion.diagonal()[sizes > 0] / sizes[sizes > 0]).mean()
    labels = [f"{number} {name}" for number, name in enumerate(names, 1)]
    margin, width = max(map(len, labels)), len(str(max(confusion.max(), len(names)))) + 2

    def line(label: str, cells: Any, ending: str) -> str:
        return f"{label:{margin}}{''.join(f'{cell:{width}}' for cell in cells)}{ending:>9}"

    rows = [
        line(label, row, f"{row[number] / row.sum():.1%}" if row.any() else "")
        for number, (label, row) in enumerate(zip(labels, confusion, strict=True))
    ]
    return "\n".join(
        [
            f"Held-out accuracy: {accuracy:.1%}, the categories' mean over {sizes.sum()} pictures.",
            "Confusion matrix (rows are true categories, columns predicted):",
            line("", range(1, len(names) + 1), "right"),
            *rows,
        ]
    )
