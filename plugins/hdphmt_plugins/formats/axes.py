"""Naming a series' axes, and putting them in the order that a format wants."""

from collections.abc import Iterable

import attrs
import numpy as np

from hdphmt_core import Array, InputError, Series
from hdphmt_plugins.formats.lazy import Lazy, lazy_view

_NAMES = {
    "X": "x col cols column columns width lon longitude easting",
    "Y": "y row rows height lat latitude northing",
    "Z": "z depth plane pln slice",
    "T": "t time frame frames",
    "C": "c ch channel channels band bands",
    "S": "s rgb rgba color colour",
}
_LETTERS = {name: letter for letter, names in _NAMES.items() for name in names.split()}

# Stored layout -> displayed, for each EXIF orientation: transpose, then flip rows, flip columns.
_ORIENTATIONS = {
    2: (False, False, True),
    3: (False, True, True),
    4: (False, True, False),
    5: (True, False, False),
    6: (True, False, True),
    7: (True, True, True),
    8: (True, True, False),
}


def axis_letters(names: Iterable[object]) -> str:
    """The letters of named dimensions, or "" if the names do not tell which are the picture's."""
    letters = ""
    for name in reversed(list(names)):  # of "height" and "lat", the later is the picture's
        is_unnamed = not name or str(name).startswith("dim_")  # xarray's default
        letter = _LETTERS.get(str(name).lower(), "I" if is_unnamed else "Q")
        letters += "Q" if letter in letters.replace("I", "") else letter
    return letters[::-1] if "Y" in letters and "X" in letters else ""


def picture_last(series: Series) -> Series:
    """The series with axes that end in YX, YXS or SYX. A signal becomes a row."""
    axes = series.axes
    if "Y" not in axes:
        rows = lazy_view(series.pixels, [None, *range(len(axes))])
        return picture_last(attrs.evolve(series, pixels=rows, axes="Y" + axes))
    if axes.endswith(("YXS", "SYX")):
        return series
    stack = [at for at, letter in enumerate(axes) if letter not in "YXS"]
    if axes[0] == "X":  # an order that starts with the fastest axis
        stack.reverse()
    order = stack + [axes.index(letter) for letter in "YXS" if letter in axes]
    letters = "".join(axes[axis] for axis in order)
    return attrs.evolve(series, pixels=lazy_view(series.pixels, order), axes=letters)


def in_order(series: Series, order: str, format_name: str) -> Lazy:
    """The pixels with exactly the axes of `order`, which has T, C, Z, Y and X.

    Samples count as channels, and an unnamed axis takes the place of one that is free.
    """
    long = [at for at, n in enumerate(series.pixels.shape) if n > 1 or series.axes[at] in "YX"]
    places = {series.axes[at]: at for at in long if series.axes[at] in order}
    for at in reversed([at for at in long if at not in places.values()]):
        free = [one for one in ("C" if series.axes[at] == "S" else "ZTC") if one not in places]
        if not free:
            raise InputError(f"{format_name} cannot hold the axes {series.axes}. Write a .tif.")
        places[free[0]] = at
    return lazy_view(series.pixels, [places.get(letter) for letter in order])


def split(series: Series, letter: str) -> list[Series]:
    """A series for each entry of an axis, such as the positions of a stage."""
    if letter not in series.axes:
        return [series]
    at = series.axes.index(letter)
    others = [axis for axis in range(len(series.axes)) if axis != at]
    return [
        attrs.evolve(
            series,
            pixels=lazy_view(series.pixels, others, index),
            axes=series.axes[:at] + series.axes[at + 1 :],
            name=f"{series.name} {index + 1}".strip(),
        )
        for index in range(series.pixels.shape[at])
    ]


def is_transposed(orientation: int) -> bool:
    return orientation in _ORIENTATIONS and _ORIENTATIONS[orientation][0]


def to_displayed(plane: Array, orientation: int, rows: int = 0) -> Array:
    """Turn a plane upright. Its axis `rows` is Y, and the next is X."""
    transpose, *flips = _ORIENTATIONS.get(orientation, (False, False, False))
    plane = plane.swapaxes(rows, rows + 1) if transpose else plane
    return np.flip(plane, tuple(rows + at for at, flip in enumerate(flips) if flip))


def to_stored(plane: Array, orientation: int, rows: int = 0) -> Array:
    # The two quarter turns undo each other; the rest undo themselves.
    return to_displayed(plane, {6: 8, 8: 6}.get(orientation, orientation), rows)
