"""Which file goes where, when a command is given files, folders and stores."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hdphmt._denoise_file import Destination
from hdphmt._io.files import can_write, formats, is_store, list_images, named_format, suffixes
from hdphmt_core import InputError, Series


def destinations(
    inputs: Sequence[Path], output: str, std: str | None, report: str | None, as_float: bool
) -> list[Destination]:
    """Pair each picture with its results. Those of a folder or several inputs go into folders."""
    wants_file = len(inputs) == 1 and not _names_folder(output) and named_format(Path(output))[0]
    listed = [_pictures(given, bool(wants_file)) for given in inputs]
    is_folder = inputs[0].is_dir() and not is_store(inputs[0])
    several = listed != [[inputs[0]]] or (is_folder and not wants_file)
    sources = list({source.resolve(): source for some in listed for source in some}.values())
    if not sources:
        raise InputError(
            f"no pictures ({suffixes()}) in {', '.join(map(str, inputs))}. "
            "Subfolders are not searched."
        )
    folders = []

    def placed(given: str, name: str) -> Path:
        path = Path(given)
        if not (several or _names_folder(given)):
            return path
        if is_store(path) or (not path.is_dir() and (named_format(path)[0] or path.exists())):
            raise InputError(f"with a folder or several inputs, {path} must be a folder.")
        folders.append(path)
        return path / name

    planned = [
        Destination(
            source,
            placed(output, _result_name(source, as_float)),
            placed(std, _result_name(source, True)) if std else None,
            placed(report, f"{_named(source).name}.report.png") if report else None,
        )
        for source in sources
    ]
    _check_distinct(planned)
    for folder in set(folders):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot make the folder {folder}: {error.strerror}.") from error
    return planned


def check_targets(one: Destination, may_replace: bool) -> None:
    for target in one.targets:
        if target.is_dir() and not is_store(target):
            raise InputError(f"{target} is a folder. Give the name of a file.")
        if not target.parent.is_dir():
            raise InputError(f"the folder {target.parent} does not exist.")
        if target.exists() and not may_replace:
            is_input = one.source.exists() and target.samefile(one.source)
            what = "is the input" if is_input else "exists"
            raise InputError(f"{target} {what}. Give --overwrite to replace it.")
    if one.report:
        from hdphmt.plots.canvas import check_figure_format

        check_figure_format(one.report)


def _pictures(given: Path, wants_file: bool) -> list[Path]:
    """A folder's pictures, or the folder itself if it is one: a store, or a DICOM series."""
    if not given.is_dir() or is_store(given):
        return [given]
    files = list_images(given)
    kinds = {type(named_format(file)[0]) for file in files}
    whole = (one for one in formats() if wants_file or kinds <= {type(one)})
    return [given] if any(one.recognises(given) for one in whole) else files


def _names_folder(given: str) -> bool:
    path = Path(given)
    if path.is_dir():
        return not is_store(path)
    # A shell completes a store's name with a slash.
    return given.endswith(("/", "\\")) and not named_format(path)[0]


def _named(source: Path) -> Path:
    return source.resolve() if source.name in ("", "..") else source


def _result_name(source: Path, floats: bool) -> str:
    """The source's name, if its format can hold the result."""
    own, stem = named_format(_named(source))
    if own is None and source.is_dir():
        own, stem = next(one for one in formats() if one.recognises(source)), _named(source).name
        return stem + (own.suffixes[0] if can_write(own) else ".ome.tif")
    if own is None or not can_write(own):
        return stem + (".ome.tif" if own else ".tif")
    try:
        if floats:
            own.check(source, [Series(np.zeros((1, 1), np.float32), "YX")])
    except InputError:
        return f"{stem}.tif"
    return _named(source).name


def _check_distinct(planned: Sequence[Destination]) -> None:
    sources = {one.source.resolve() for one in planned}
    stores = {source for source in sources if is_store(source)}
    holders = {parent for source in sources for parent in source.parents}
    uses = Counter(target.resolve() for one in planned for target in one.targets)
    for one in planned:
        for target in one.targets:
            place = target.resolve()
            if uses[place] > 1:
                raise InputError(
                    f"two results would both be {target}. Give --std and --report places of their "
                    "own, and take inputs of the same name in separate calls."
                )
            if place in sources and (target != one.output or place != one.source.resolve()):
                raise InputError(f"{target} is an input. Write the results somewhere else.")
            if stores.intersection(place.parents) or place in holders:
                raise InputError(
                    f"{target} and an input lie one inside the other. Write somewhere else."
                )
