"""What every format is read into and written from: a stack of planes, decoded one at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import attrs
import numpy as np
from numpy.typing import NDArray

from hdphmt_core import InputError
from hdphmt_core.errors import Error

Pixels = NDArray[Any]

# Height x width x channels of one plane: a 350-megapixel colour photograph fits.
MAX_PLANE_VALUES = 2**30
MAX_PLANES = 10**7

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


@attrs.frozen(kw_only=True, eq=False)
class Series:
    """One picture, or one stack of equal pictures, of a file.

    `read(i)` decodes plane i of the flattened stack as (samples, height, width), upright.
    Samples are the channels that are stored together, alpha included.
    """

    read: Callable[[int], Pixels]
    dtype: np.dtype[Any]
    height: int
    width: int
    samples: int = 1
    sample_axis: Literal[-1, -3] | None = None
    alpha: int | None = None  # which sample it is
    cmyk: bool = False
    bits: int | None = None  # of each value, where that is fewer than its type has
    stack_shape: tuple[int, ...] = ()
    stack_axes: str = ""  # a letter for each: T, Z, C (separately stored channels), Q (unknown)
    icc_profile: bytes | None = None
    dots_per_inch: tuple[float, float] | None = None  # across, down
    exif: bytes | None = None
    native: object = None  # whatever else the writer of the same format can keep
    notes: tuple[str, ...] = ()

    @property
    def planes(self) -> int:
        return math.prod(self.stack_shape)

    @property
    def shape(self) -> tuple[int, ...]:
        plane = {
            None: (self.height, self.width),
            -1: (self.height, self.width, self.samples),
            -3: (self.samples, self.height, self.width),
        }
        return self.stack_shape + plane[self.sample_axis]

    @property
    def colours(self) -> list[int]:
        """The samples that are not alpha."""
        return [sample for sample in range(self.samples) if sample != self.alpha]

    def arranged(self, plane: Pixels) -> Pixels:
        """A (samples, height, width) plane with its axes in the order of `shape`."""
        if self.sample_axis is None:
            return np.asarray(plane[0])
        return np.moveaxis(plane, 0, self.sample_axis)


def samples_first(plane: Pixels, sample_axis: int | None) -> Pixels:
    return plane[None] if sample_axis is None else np.moveaxis(plane, sample_axis, 0)


def is_transposed(orientation: int) -> bool:
    return orientation in _ORIENTATIONS and _ORIENTATIONS[orientation][0]


def to_displayed(plane: Pixels, orientation: int) -> Pixels:
    transpose, flip_rows, flip_columns = _ORIENTATIONS.get(orientation, (False, False, False))
    plane = plane.swapaxes(-1, -2) if transpose else plane
    return plane[..., :: -1 if flip_rows else 1, :: -1 if flip_columns else 1]


def to_stored(plane: Pixels, orientation: int) -> Pixels:
    # The two quarter turns undo each other; the rest undo themselves.
    return to_displayed(plane, {6: 8, 8: 6}.get(orientation, orientation))


def check_size(path: Path, plane_shape: tuple[int, ...], planes: int = 1) -> None:
    """Refuse, from the header's figures alone, what is empty or too large to decode."""
    size = " x ".join(map(str, plane_shape))
    if math.prod(plane_shape) > MAX_PLANE_VALUES:
        raise InputError(
            f"{path} declares a picture of {size} values, over the limit of "
            f"{MAX_PLANE_VALUES:,}. If that is its true size, split it into parts."
        )
    if planes > MAX_PLANES:
        raise InputError(f"{path} declares {planes:,} planes, over the limit of {MAX_PLANES:,}.")
    if min(*plane_shape, planes) < 1:
        raise InputError(f"{path} holds no pixels.")


def split_axes(
    path: Path, shape: tuple[int, ...], axes: str, channel_axis: int | None
) -> tuple[str, Literal[-1, -3] | None]:
    """The letters of an array's stack axes, and where its samples are.

    `axes` has a letter for each axis, or is empty when the file does not name them.
    """
    if len(shape) < 2:
        raise InputError(f"{path} holds an array of shape {shape}; a picture needs two axes.")
    if axes.endswith(("YXS", "YXC")):
        return axes[:-3], -1
    if axes.endswith("SYX"):
        return axes[:-3], -3
    if axes.endswith("YX") and set(axes[:-2]) - set("QI"):
        return axes[:-2], None
    stack = ["Q"] * (len(shape) - 2)
    if not stack:
        return "", None
    if channel_axis is None:
        if shape[-1] == 1:  # a grey picture's channel, never the width of a stack
            return "".join(stack[1:]), -1
        if 2 <= shape[-1] <= 4:
            raise InputError(
                f"{path} has shape {shape} and does not say whether its last axis is colour. "
                "If it is, give --channel-axis -1; if another is, give that one."
            )
        return "".join(stack), None
    if not -len(shape) <= channel_axis < len(shape) or channel_axis % len(shape) == len(shape) - 2:
        raise InputError(f"--channel-axis {channel_axis} does not fit {path}, of shape {shape}.")
    from_end = channel_axis % len(shape) - len(shape)
    if from_end in (-1, -3):
        return "".join(stack[1:]), -1 if from_end == -1 else -3
    stack[channel_axis % len(shape)] = "C"
    return "".join(stack), None


def plane_size(shape: tuple[int, ...], sample_axis: int | None) -> tuple[int, int, int]:
    """Samples, height and width of the planes of an array."""
    if sample_axis == -1:
        return shape[-1], shape[-3], shape[-2]
    return 1 if sample_axis is None else shape[-3], shape[-2], shape[-1]


def check_type(path: Path, dtype: np.dtype[Any]) -> None:
    if dtype.kind not in "buif":
        raise InputError(f"{path} holds values of type {dtype}; a picture needs real numbers.")


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Name the file in whatever a decoder raises: on damaged data they raise nearly anything."""
    try:
        yield
    except (Error, MemoryError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}.") from error
        raise InputError(f"Cannot read {path}: it is damaged or incomplete ({error}).") from error
