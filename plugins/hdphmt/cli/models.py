"""`hdphmt train`, and `categorize` and `score`, which apply its models to pictures."""

import csv
import io
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import hdphmt
from hdphmt.cli import options

# Each picture's path, and that path from the input that it was found under; None if that is empty.
Pictures = list[tuple[Path, Path | None]]

logger = logging.getLogger("hdphmt")

_options = options.combined(
    click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path)),
    click.option("-o", "--output", required=True, type=options.PATH, help="The model file."),
    options.preset,
    options.settings,
    options.seed,
    options.running,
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
    try:
        with hdphmt.runtime(scheduler=given["scheduler"], checkpoints=folder):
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
    import pandas as pd

    sizes, numbers = confusion.sum(axis=1), range(1, len(names) + 1)
    table = pd.DataFrame(confusion, [f"{n} {names[n - 1]}" for n in numbers], numbers)
    table["right"] = pd.Series(confusion.diagonal(), table.index) / sizes
    return (
        f"Held-out accuracy: {table['right'].mean():.1%}, the categories' mean over {sizes.sum()} "
        "pictures.\nConfusion matrix (rows are true categories, columns predicted):\n"
    ) + str(table.to_string(float_format="{:.1%}".format, na_rep=""))


@click.command()
@click.argument("model", type=options.PATH)
@options.inputs
@click.option("--all", "every", is_flag=True, help="Add a column for each category's probability.")
@options.running
def categorize(model: Path, inputs: tuple[Path, ...], every: bool) -> None:
    """Label pictures, or folders of them, and print a CSV table.

    A picture unlike every category is labelled "unknown". One that cannot be read is reported, the
    rest are labelled, and the exit status is 1.
    """
    from hdphmt._loading import load_as
    from hdphmt_plugins.formats.shared import inert

    categorizer = load_as(model, "categorizer")
    task, names = categorizer._task, [inert(str(label)) for label in categorizer.classes_]
    unknown = "unknown"
    while unknown in names:
        unknown = f"({unknown})"
    judge = task.judge()

    def measure(path: Path, picture: Any) -> list[str]:
        verdict = judge(task.extract(picture))
        chances = verdict.probabilities
        if verdict.is_unknown:
            logger.warning("Unknown: %s is unlike every category.", path)
        figures = [f"{value:.4f}" for value in (chances.max(), *(chances if every else ()))]
        return [unknown if verdict.is_unknown else names[chances.argmax()], *figures]

    columns = ["category", "probability", *(names if every else ())]
    _print_table(_pictures(inputs), columns, measure, "labelled")


@click.command()
@click.argument("model", type=options.PATH)
@options.inputs
@click.option(
    "--maps",
    metavar="FOLDER",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write a float TIFF for each picture, low where it is unlike the training set.",
)
@options.overwrite
@options.running
def score(model: Path, inputs: tuple[Path, ...], maps: Path | None, overwrite: bool) -> None:
    """Score pictures, or folders of them, under an image model, and print a CSV table.

    The columns are a node's mean log-likelihood and, with --maps, the lowest value of the map. A
    picture that cannot be read is reported, the rest are scored, and the exit status is 1.
    """
    import tifffile

    from hdphmt._loading import load_as
    from hdphmt_core.runtime.files import atomic_write

    task = load_as(model, "image-model")._task
    pictures = _pictures(inputs)
    targets = _targets(pictures, maps, overwrite) if maps else {}

    def measure(path: Path, picture: Any) -> list[str]:
        figures = [task.score([task.levels(picture)])]
        if maps:
            scores = task.score_map(picture)
            with atomic_write(targets[path]) as temporary:
                tifffile.imwrite(temporary, scores, photometric="minisblack")
            figures.append(scores.min())
        return [f"{figure:.4f}" for figure in figures]

    _print_table(pictures, ["log_likelihood", *(["lowest"] if maps else [])], measure, "scored")


def _pictures(inputs: Iterable[Path]) -> Pictures:
    from hdphmt._io.files import is_store, list_images

    pictures: Pictures = []
    for given in inputs:
        if given.is_dir() and not is_store(given):
            found = list_images(given, recursive=True)
            pictures += [(path, path.relative_to(given)) for path in found] or [(given, None)]
        else:
            pictures.append((given, Path(given.name)))
    return pictures


def _targets(pictures: Pictures, folder: Path, may_replace: bool) -> dict[Path, Path]:
    """Each picture's map. No map may replace a picture, or another picture's map."""
    targets = {path: folder / name.with_suffix(".tif") for path, name in pictures if name}
    options.check_apart(targets.values(), targets)
    owners: dict[str, Path] = {}
    for path, target in targets.items():
        if (other := owners.setdefault(str(target).casefold(), path)) != path:
            raise click.ClickException(
                f"{other} and {path} would both be mapped to {target}. Rename one, or give the "
                "folder that holds both of their folders."
            )
    for target in targets.values():
        options.make_folder(target.parent)
        options.check_output(target, may_replace)
    return targets


def _print_table(
    pictures: Pictures, columns: Sequence[str], measure: Callable[[Path, Any], list[str]], done: str
) -> None:
    """A row of cells for each picture. One that fails is reported, and stops no other."""
    from hdphmt._scenes import read_picture
    from hdphmt_core import InputError, parallel_map, progress
    from hdphmt_plugins.formats.shared import inert

    def attempt(picture: tuple[Path, Path | None]) -> list[str] | InputError:
        path, name = picture
        if name is None:
            return InputError(f"{path} holds no pictures.")
        try:
            return [inert(str(path), "./"), *measure(path, read_picture(path))]
        except InputError as error:
            return error

    _print_row(["file", *columns])
    failures = 0
    for row in progress(parallel_map(attempt, pictures), "Pictures", len(pictures)):
        if isinstance(row, InputError):
            logger.error("Skipped: %s", row)
            failures += 1
        else:
            _print_row(row)
    if failures:
        raise click.ClickException(f"{failures} of the inputs could not be {done}.")


def _print_row(cells: Iterable[str]) -> None:
    """In UTF-8 whatever the locale, and clear of the progress bar."""
    from tqdm import tqdm

    line = io.StringIO()
    csv.writer(line).writerow(cells)
    with tqdm.external_write_mode():
        click.echo(line.getvalue().removesuffix("\r\n").encode(errors="backslashreplace"))
