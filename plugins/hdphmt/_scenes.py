"""A categorizer's pictures and labels, from arrays, files or a folder with a subfolder for each."""

import logging
import os
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt._io.images import list_images, luma, read_channels
from hdphmt_core import Array, InputError, parallel_map, progress
from hdphmt_plugins.categorize.trees import KINDS, common_ndim

logger = logging.getLogger("hdphmt")

MAX_CHANNELS = 4


class Pictures(Sequence[Array]):
    """Arrays or paths, as floats (*sides, 1 or 3) made on demand, so that no copy is held.

    `axes` names the arrays' axes, as in "ZYX". Without it they are signals or pictures.
    """

    def __init__(self, images: Any, axes: str | None = None) -> None:
        axes = _checked_axes(axes)
        if is_one_picture(images, axes) or not isinstance(images, Iterable):
            raise InputError(
                "give a list of pictures, not flattened. For one picture, that is [picture]. "
                'If the rows are signals, give axes="X".'
            )
        self._sources = [
            one if isinstance(one, str | os.PathLike) else _checked(one, axes, f"picture {at}")
            for at, one in enumerate(images)
        ]

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: Any) -> Any:
        source = self._sources[index]
        if not isinstance(source, np.ndarray):
            return read_picture(source)
        channels = np.moveaxis(source, -1, 0)  # the last of two or four is alpha
        return _grey_or_colour(channels[: 3 if len(channels) >= 3 else 1].astype(float))

    def __getstate__(self) -> dict[str, Any]:
        """With absolute paths, since a cluster's workers start in other folders."""
        sources = [s if isinstance(s, np.ndarray) else Path(s).absolute() for s in self._sources]
        return {"_sources": sources}


def is_one_picture(images: Any, axes: str | None = None) -> bool:
    shape: Sequence[int] = getattr(images, "shape", ())
    if len(shape) < 2 and not (shape and np.asarray(images).dtype.kind in "buif"):
        return isinstance(images, str | os.PathLike)
    if axes := _checked_axes(axes):
        return len(shape) == len(axes)
    return len(shape) in (1, 2) or (len(shape) == 3 and shape[2] <= MAX_CHANNELS)


def read_picture(path: str | os.PathLike[str]) -> Array:
    picture = _grey_or_colour(read_channels(path, volumes=True))
    _refuse_gaps(picture, os.fspath(path))
    return picture


def _checked_axes(axes: str | None) -> str | None:
    """In capitals, with C for the channels, and without a first Q for the list itself."""
    if axes is None:
        return None
    letters = str(axes).upper().removeprefix("Q").replace("S", "C")
    sides = letters.replace("C", "", 1)
    is_known = set(sides) <= set("TZYX") and len(set(sides)) == len(sides)
    if not is_known or len(sides) not in ((2, 3) if "C" in letters else (1, 2, 3)):
        raise InputError(
            f'axes must be "X" for signals, "YX" for pictures or "ZYX" for volumes, not {axes!r}. '
            'Pictures and volumes may have a "C" for their colours.'
        )
    return letters


def _checked(image: Any, axes: str | None, name: str) -> Array:
    """A view with the channels last."""
    try:
        pixels: Array = np.asarray(image)
    except ValueError as error:
        raise InputError(f"{name} is not an array: its rows differ in length.") from error
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{name} holds {pixels.dtype.name} values, not real numbers.")
    own = axes or {1: "X", 2: "YX"}.get(pixels.ndim, "YXC")
    has_channels = "C" in own and pixels.ndim == len(own)
    viewed = np.moveaxis(pixels, own.index("C"), -1) if has_channels else pixels[..., None]
    has_sides = viewed.ndim - 1 == len(own.replace("C", ""))
    if not has_sides or not viewed.size or viewed.shape[-1] > MAX_CHANNELS:
        wanted = f"Its axes should be {axes}" if axes else 'For volumes, give axes="ZYX"'
        raise InputError(
            f"{name} has the shape {pixels.shape}. A picture is (height, width), or "
            f"(height, width, channels) with up to {MAX_CHANNELS} channels. {wanted}."
        )
    _refuse_gaps(viewed, name)
    return viewed


def _refuse_gaps(pixels: Array, name: str) -> None:
    if not np.isfinite(pixels).all():
        raise InputError(f"{name} has NaN or infinite pixels. Fill them in first.")


def _grey_or_colour(channels: Array) -> Array:
    """(*sides, 3) from three channels (C, *sides) that differ, and otherwise (*sides, 1)."""
    if len(channels) == 3 and (channels[1:] != channels[0]).any():
        return np.moveaxis(channels, 0, -1)
    return (channels[0] if len(channels) in (1, 3) else luma(channels))[..., None]


def label_array(labels: Iterable[Any]) -> Array:
    """A 1-D array of the labels as they are: NumPy alone would turn [1, "a"] into text."""
    items = list(labels)
    if len(set(map(type, items))) == 1 and isinstance(items[0], np.generic | str | int | float):
        array = np.array(items)
        if type(items[0]) in (str, int, float, bool, array.dtype.type):  # and not an enum
            return array
    return np.fromiter(items, object, len(items))


def number_labels(labels: Any, n_pictures: int) -> tuple[Array, Array]:
    """The distinct labels (C,), sorted if they can be, and each picture's place among them."""
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"give a list of labels, one for each picture; not {labels!r}.")
    is_column = getattr(labels, "shape", ())[1:] == (1,)
    items = list(np.asarray(labels)[:, 0] if is_column else labels)
    if len(items) != n_pictures:
        raise InputError(f"there are {n_pictures} pictures but {len(items)} labels.")
    try:
        distinct = list(dict.fromkeys(items))
    except TypeError as error:
        raise InputError(f"a picture takes one label, such as a name, but found {error}.") from None
    for label in distinct:
        if isinstance(label, float | np.floating) and np.isnan(label):
            raise InputError(f"the label of picture {items.index(label)} is missing (NaN).")
    if len(distinct) < 2:
        found = f"every picture is labelled '{items[0]}'" if items else "there are no pictures"
        raise InputError(f"{found}. A categorizer needs at least two categories.")
    try:
        distinct = sorted(distinct)
    except TypeError:
        distinct.sort(key=repr)
    place = {label: number for number, label in enumerate(distinct)}
    return label_array(distinct), np.array([place[label] for label in items])


def list_categories(folder: Path) -> dict[str, list[Path]]:
    """The picture files under each subfolder, by its name."""
    loose = list_images(folder)
    listed: dict[str, list[Path]] = {}
    for entry in sorted(folder.iterdir()):
        is_stray = entry.name.startswith(".") or entry.name.endswith(("__MACOSX", ".checkpoints"))
        if entry.is_dir() and not is_stray:
            # macOS spells accents in two characters, which would not match the name as typed.
            name = unicodedata.normalize("NFC", entry.name)
            listed.setdefault(name, []).extend(list_images(entry, recursive=True))
    if len(listed) < 2:
        found = f"only the category '{next(iter(listed))}'" if listed else "no subfolders"
        raise InputError(f"{folder} has {found}. Give each of two or more categories a subfolder.")
    _refuse_empty(listed, "no pictures")
    if loose:
        logger.warning(
            "Pictures in no subfolder are left out (%d, such as %s).", len(loose), loose[0]
        )
    return listed


def read_categories(folder: Path) -> dict[str, list[Path]]:
    """`list_categories`, less the pictures that cannot be read, which are reported."""
    listed = list_categories(folder)
    kept = set(readable_pictures([path for members in listed.values() for path in members]))
    readable = {name: [path for path in paths if path in kept] for name, paths in listed.items()}
    _refuse_empty(readable, "no picture that can be read")
    return readable


def readable_pictures(paths: Sequence[Path]) -> list[Path]:
    """The others are reported, as is a stack among single pictures."""
    shapes = list(progress(parallel_map(_shape_or_fault, paths), "Reading", len(paths)))
    ndim, kept = common_ndim(shape for shape in shapes if isinstance(shape, tuple)), []
    for path, found in zip(paths, shapes, strict=True):
        if isinstance(found, str):
            logger.warning("Left out: %s", found)
        elif ndim in (len(found) - 1, common_ndim([found])):
            kept.append(path)
        else:
            logger.warning("Left out: %s is no %s, as the others are.", path, KINDS[ndim])
    return kept


def _shape_or_fault(path: Path) -> tuple[int, ...] | str:
    try:
        return read_picture(path).shape
    except InputError as error:
        return str(error)


def _refuse_empty(categories: dict[str, list[Path]], lack: str) -> None:
    if empty := ", ".join(f"'{name}'" for name, paths in categories.items() if not paths):
        raise InputError(f"the category {empty} has {lack}. Add some, or remove its folder.")
