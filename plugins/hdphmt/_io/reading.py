"""Opening a file: which of its series are pictures, and what their axes are."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

import attrs
import numpy as np

from hdphmt._io.array_stack import checked_axes
from hdphmt._io.file_stack import FileStack
from hdphmt._io.files import decoding, reader_for
from hdphmt_core import InputError, Series
from hdphmt_plugins.restore.stack import MAX_CHANNELS

# An array without two sides of this length is a table or a matrix, if there is a larger one.
_MIN_PICTURE_SIDE = 16
_MAX_LISTED = 12


@contextmanager
def open_image(
    path: str | os.PathLike[str],
    channel_axis: int | None = None,
    axes: str | None = None,
    datasets: Sequence[str] = (),
    in_sections: bool | None = False,
) -> Iterator[list[FileStack]]:
    """The pictures of a file, from its header alone; their planes can be read inside the block.

    `axes` overrules the file, and `channel_axis` applies only where the file names no axes.
    """
    path = Path(path)
    with ExitStack() as resources:
        with decoding(path):
            reader = reader_for(path)
            chosen = _chosen(path, list(reader.read(path, resources)), datasets)
            named = [_with_axes(path, one, channel_axis, axes) for one in chosen]
            found = [FileStack(path, *one, in_sections) for one in named]
        yield found


def _chosen(path: Path, found: list[Series], patterns: Sequence[str]) -> list[Series]:
    if not found:
        raise InputError(f"{path} holds no picture.")
    names = [one.name or str(number) for number, one in enumerate(found)]
    listing = ", ".join(
        [f"{name} {tuple(one.pixels.shape)}" for name, one in zip(names, found, strict=True)][
            :_MAX_LISTED
        ]
        + ["..."] * (len(found) > _MAX_LISTED)
    )
    wanted: set[int] = set()
    for pattern in (pattern.strip("/") for pattern in patterns):
        exact = {at for at, name in enumerate(names) if name == pattern}
        if not (own := exact or {at for at, n in enumerate(names) if fnmatchcase(n, pattern)}):
            raise InputError(f"{path} has no --dataset {pattern}. It holds {listing}.")
        wanted |= own
    if wanted:
        return [found[at] for at in sorted(wanted)]
    if certain := [one for one in found if one.is_picture]:
        chosen = certain
    elif len(chosen := [one for one in found if _may_be_picture(one)] or found) > 1:
        raise InputError(f"{path} holds several arrays. Choose with --dataset: {listing}.")
    if len(chosen) == len(found):
        return chosen
    note = f"only {', '.join(one.name for one in chosen)} of {listing}; --dataset chooses others"
    return [attrs.evolve(one, notes=(*one.notes, note)) for one in chosen]


def _may_be_picture(series: Series) -> bool:
    long = sum(side >= _MIN_PICTURE_SIDE for side in series.pixels.shape)
    return long >= 2 and np.dtype(series.pixels.dtype).kind != "b"


def _with_axes(
    path: Path, series: Series, channel_axis: int | None, given: str | None
) -> tuple[Series, str]:
    """The series with a letter for every axis, and the letter of those denoised together."""
    shape, axes = tuple(series.pixels.shape), series.axes
    if len(shape) < 2:
        raise InputError(f"{path} holds an array of shape {shape}; a picture needs two axes.")
    if axes and (len(axes) != len(shape) or axes.count("Y") != 1 or axes.count("X") != 1):
        raise InputError(f"{path} is said to have the axes {axes}, and has the shape {shape}.")
    together = "S"
    if given is not None:
        axes = _given_axes(path, series, given, channel_axis)
        # As for an array, unless the file knows them to be separate exposures.
        together = "S" if "S" in axes or "C" in series.axes else "C"
    elif axes in ("", "I" * (len(shape) - 2) + "YX"):
        axes = _unnamed_axes(path, shape, channel_axis)
    if axes.endswith("YXC") and "S" not in axes and shape[-1] <= MAX_CHANNELS:
        axes, together = axes[:-1] + "S", "S"
    return attrs.evolve(series, axes=axes), together


def _given_axes(path: Path, series: Series, given: str, channel_axis: int | None) -> str:
    shape, axes = tuple(series.pixels.shape), given.upper()
    try:
        # Channels of colour pictures are the one case with both letters.
        checked_axes(axes.replace("C", "Q", 1) if "S" in axes else axes, shape)
    except InputError as error:
        raise InputError(f"--axes {given} does not fit {path}: {error}") from error
    if channel_axis is not None and axes[channel_axis:][:1] not in ("C", "S"):
        raise InputError(f"--channel-axis {channel_axis} is not the C of --axes {given}.")
    if "S" in series.axes and axes[at := series.axes.index("S")] == "C" and "S" not in axes:
        axes = axes[:at] + "S" + axes[at + 1 :]
    if series.alpha is not None and axes.find("S") != series.axes.find("S"):
        raise InputError(f"--axes {given} does not fit {path}, which has colour and alpha.")
    return axes


def _unnamed_axes(path: Path, shape: tuple[int, ...], channel_axis: int | None) -> str:
    stack = ["I"] * (len(shape) - 2)
    if not stack:
        return "YX"
    if channel_axis is None:
        if 2 <= shape[-1] <= 4:
            raise InputError(
                f"{path} has shape {shape} and does not say whether its last axis is colour. "
                "If it is, give --channel-axis -1; if not, name its axes, as in --axes ZYX."
            )
        if shape[-1] > 1:
            return "".join(stack) + "YX"
        channel_axis = -1  # a grey picture's channel, never the width of a stack
    if not -len(shape) <= channel_axis < len(shape) or channel_axis % len(shape) == len(shape) - 2:
        raise InputError(f"--channel-axis {channel_axis} does not fit {path}, of shape {shape}.")
    from_end = channel_axis % len(shape) - len(shape)
    if from_end in (-1, -3):
        return "".join(stack[1:]) + ("YXS" if from_end == -1 else "SYX")
    stack[channel_axis % len(shape)] = "C"
    return "".join(stack) + "YX"
