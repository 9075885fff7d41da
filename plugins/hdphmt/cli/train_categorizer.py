"""`hdphmt train categorizer`."""

import logging
from pathlib import Path
from typing import Any

import click

from hdphmt.cli import options

logger = logging.getLogger("hdphmt")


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
    """Learn categories from FOLDER, which has one subfolder of pictures for each.

    Prints the accuracy and the confusion matrix of held-out pictures.
    """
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
        logger.info("Learning from %d pictures: %s.", len(paths), sizes)
        categorizer = Categorizer(preset, seed, settings=settings).fit(paths, labels)
        categorizer.save(output)
    confusion = getattr(categorizer._task.head, "confusion", None)
    if confusion is None or not confusion.any():
        logger.info("No picture was held out, so the accuracy is not known.")
    else:
        click.echo(_report(confusion, list(categorizer.classes_)).encode(errors="backslashreplace"))
    logger.info("Wrote %s.", output)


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
