"""A stack of planes with named axes, read lazily. Arrays and files both come to this."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs
import numpy as np

from hdphmt_core import Array, InputError

# The channels' covariance at every lag grows with the square of this.
MAX_CHANNELS = 64


@attrs.frozen(eq=False, kw_only=True)
class Stack:
    """Planes of `plane_shape` (C, H, W) in an array of `shape`, numbered in C order.

    `read(number)` gives a plane in any real type, and `mask(number)` what broadcasts to True where
    it has no data. `axes` has a letter for each axis of `shape`: T, Z, C for channels that were
    exposed separately, Q for unrelated planes, and I where the source does not say.
    `deviation(number)` is each pixel's noise, if the source has a map of that. If `is_complex`, the
    channels are real parts and then imaginary ones.
    """

    read: Callable[[int], Array]
    plane_shape: tuple[int, int, int]
    shape: tuple[int, ...] = ()
    axes: str = ""
    mask: Callable[[int], Array] | None = None
    deviation: Callable[[int], Array] | None = None
    is_complex: bool = False
    metadata: Mapping[str, Any] = attrs.field(factory=dict)  # as a `Series` has it
    channel: tuple[int, int] = (0, 1)  # which of how many, if it came from `by_channel`

    def __attrs_post_init__(self) -> None:
        if self.plane_shape[0] > MAX_CHANNELS:
            raise InputError(
                f"{self.plane_shape[0]} channels are over the limit of {MAX_CHANNELS}. Check the "
                "channel axis, or move it to the front and denoise the channels as a stack."
            )

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @property
    def related_axes(self) -> list[int]:
        """The axes, two at most, along which planes may be alike. Named ones have first call."""
        long = [axis for axis, length in enumerate(self.shape) if length > 1]
        unnamed = [axis for axis in long if self.axes[axis] == "I"]
        return sorted([*unnamed, *(axis for axis in long if self.axes[axis] in "TZ")][-2:])

    def data(self, number: int) -> Array:
        """A plane with NaN under its mask."""
        return with_nan(self.read(number), self.mask(number) if self.mask else None)

    def by_channel(self) -> Iterator[tuple["Stack", Array]]:
        """A stack for each channel of the C axis, with its planes' numbers in this one."""
        numbers = np.arange(self.count).reshape(self.shape)
        if "C" not in self.axes:
            yield self, numbers.ravel()
            return
        each = np.moveaxis(numbers, self.axes.index("C"), 0)
        for channel, own in enumerate(each):
            stack = self._of_planes(own, self.axes.replace("C", "", 1))
            yield attrs.evolve(stack, channel=(channel, len(each))), own.ravel()

    def _of_planes(self, numbers: Array, axes: str) -> "Stack":
        def renumbered(read: Any) -> Any:
            return read and (lambda number: read(int(numbers.flat[number])))

        return attrs.evolve(
            self,
            read=renumbered(self.read),
            shape=numbers.shape,
            axes=axes,
            mask=renumbered(self.mask),
            deviation=renumbered(self.deviation),
        )


def with_nan(plane: Array, mask: Array | None) -> Array:
    if mask is None or not mask.any():
        return plane
    return np.where(mask, float_type(plane.dtype).type("nan"), plane)


def float_type(dtype: np.dtype[np.generic]) -> np.dtype[np.floating]:
    """float32 for types whose every value it holds, and float64 for the rest."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def depth_axis(axes: str) -> int:
    """Z, or else the last unnamed axis; -1 if there is neither."""
    return axes.find("Z") if "Z" in axes else axes.rfind("I")
