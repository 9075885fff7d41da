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

logger = logging.getLogger("hdphmt")

MAX_CHANNELS = 4


class Pictures(Sequence[Array]):
    """Arrays or paths, as floats (H, W) or (H, W, 3) made on demand, so that no copy is held."""

    def __init__(self, images: Any) -> None:
        if is_one_picture(images) or not isinstance(images, Iterable):
            raise InputError(
                "give a list of pictures, not flattened. For one picture, that is [picture]."
            )
        self._sources = [
            image if isinstance(image, str | os.PathLike) else _checked(image, f"picture {index}")
            for index, image in enumerate(images)
        ]

    def __len__(self) -> int:
        return len(self._sources)

    def __getitem__(self, index: Any) -> Any:
        source = self._sources[index]
        if not isinstance(source, np.ndarray):
            return read_picture(source)
        channels = np.moveaxis(np.atleast_3d(source), 2, 0)  # the last of two or four is alpha
        return _grey_or_colour(channels[: 3 if len(channels) >= 3 else 1].astype(float))

    def __getstate__(self) -> dict[str, Any]:
        """With absolute paths, since a cluster's workers start in other folders."""
        sources = [s if isinstance(s, np.ndarray) else Path(s).absolute() for s in self._sources]
        return {"_sources": sources}


def is_one_picture(images: Any) -> bool:
    shape: Sequence[int] = getattr(images, "shape", ())
    is_array = len(shape) == 2 or (len(shape) == 3 and shape[2] <= MAX_CHANNELS)
    return is_array or isinstance(images, str | os.PathLike)


def read_picture(path: str | os.PathLike[str]) -> Array:
    return _checked(_grey_or_colour(read_channels(path)), os.fspath(path))


def _checked(image: Any, name: str) -> Array:
    try:
        pixels: Array = np.asarray(image)
    except ValueError as error:
        raise InputError(f"{name} is not an array: its rows differ in length.") from error
    if pixels.dtype.kind not in "buif":
        raise InputError(f"{name} holds {pixels.dtype.name} values, not real numbers.")
    is_colour = pixels.ndim == 3 and pixels.shape[2] <= MAX_CHANNELS
    if not (pixels.ndim == 2 or is_colour) or pixels.size == 0:
        raise InputError(
            f"{name} has the shape {pixels.shape}. A picture is (height, width), or "
            f"(height, width, channels) with up to {MAX_CHANNELS} channels."
        )
    if not np.isfinite(pixels).all():
        raise InputError(f"{name} has NaN or infinite pixels. Fill them in first.")
    return pixels


def _grey_or_colour(channels: Array) -> Array:
    """(H, W, 3) from three channels (C, H, W) that differ, and otherwise (H, W)."""
    if len(channels) == 3 and (channels[1:] != channels[0]).any():
        return np.moveaxis(channels, 0, 2)
    return channels[0] if len(channels) in (1, 3) else luma(channels)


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
        found = (
            f"every picture is labelled '{distinct[0]}'" if distinct else "there are no pictures"
        )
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
    """The others are reported."""
    faults = list(progress(parallel_map(_fault, paths), "Reading", len(paths)))
    for fault in filter(None, faults):
        logger.warning("Left out: %s", fault)
    return [path for path, fault in zip(paths, faults, strict=True) if not fault]


def _fault(path: Path) -> str | None:
    try:
        read_picture(path)
    except InputError as error:
        return str(error)
    return None


def _refuse_empty(categories: dict[str, list[Path]], lack: str) -> None:
    if empty := ", ".join(f"'{name}'" for name, paths in categories.items() if not paths):
        raise InputError(f"the category {empty} has {lack}. Add some, or remove its folder.")
