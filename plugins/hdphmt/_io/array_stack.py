"""An array with named axes, from memory or from a file, as a lazy stack of planes; and back."""

import math
import os
import sys
from collections import Counter
from collections.abc import Callable
from functools import cached_property, partial
from itertools import product
from numbers import Integral
from operator import itemgetter
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt_core import Array, InputError
from hdphmt_plugins.formats.axes import axis_letters
from hdphmt_plugins.formats.lazy import Key, Lazy, PlaneReader, view
from hdphmt_plugins.formats.shared import MICROMETRES_PER_INCH, PIXEL_SIZE
from hdphmt_plugins.restore.pipeline import Restoration
from hdphmt_plugins.restore.stack import MAX_CHANNELS, Stack

# A file's slice is taken along Z if Y or X is shorter than this, as a sagittal one is.
_MIN_SIDE = 8
# The axes that a mask or another map may do without, in the order in which they are tried.
_SHARED = ("", "S", "CS", "TZQI", "TZQIS", "TS", "ZS", "TQCS", "TZQIC", "TZQICS")
# These would have a `DataArray` rounded to the input's type when it is saved.
_PACKING = ("dtype", "scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_PRINTED_DPI = (72, 96, 150, 300, 600)  # what programs write when they know no pixel size
SECTION_SIDE, SECTION_MARGIN = 2048, 64  # twice a tile's margin, since sections join unfaded


@attrs.frozen(eq=False)
class NamedArray:
    """Measurements in a NumPy, dask or lazy `array`, with a letter for each of its `axes`.

    The letters are Y, X, those of a `Stack`, and `together` for channels that are restored as one
    colour. It came from the xarray `labels`, from a `series` of the file at `path`, or from
    neither. With `in_sections`, each plane is a stack of sections.
    """

    array: Any
    axes: str
    labels: Any = None
    series: Any = None
    path: Any = None
    together: str = "C"
    in_sections: bool = False

    @classmethod
    def checked(cls, image: ArrayLike, channel_axis: int | None, axes: str | None = None) -> Self:
        labels: Any = image if _is_labelled(image) else None
        array = _numbers(image if labels is None else labels.data)
        own = _labelled_axes(labels, channel_axis) if labels is not None and not axes else None
        return cls(array, own or name_axes(array.shape, channel_axis, axes), labels)

    @cached_property
    def order(self) -> list[int | None]:
        """The array's axis, if it has one, for each of (..., C, H, W)."""
        shape, plane = self.array.shape, [self.axes.find(one) for one in self.together + "YX"]
        if self.series and {"Z", "Y"} < set(self.axes):
            longest = sorted([*plane[1:], self.axes.index("Z")], key=lambda at: -shape[at])[:2]
            if min(shape[at] for at in plane[1:]) < _MIN_SIDE <= shape[longest[1]]:
                plane[1:] = longest
        stack = [at for at in range(len(shape)) if at not in plane]
        return [*stack, *(None if at < 0 else at for at in plane)]

    @property
    def alpha(self) -> int | None:
        return self.series.alpha if self.series else None

    @property
    def planes(self) -> Array:
        """In memory, with the shape (..., C, H, W)."""
        return np.asarray(self.channels(np.asarray(view(self.array, self.order))))

    def channels(self, planes: Any) -> Any:
        """What is restored of (..., C, H, W): no alpha, and complex values as their two parts."""
        planes = planes if self.alpha is None else np.delete(planes, self.alpha, -3)
        return np.concatenate([planes.real, planes.imag], -3) if self.is_complex else planes

    @property
    def is_complex(self) -> bool:
        return bool(self.array.dtype.kind == "c")

    @property
    def shape_of_planes(self) -> tuple[int, ...]:
        return tuple(1 if at is None else self.array.shape[at] for at in self.order)

    def reader(self, array: Any) -> PlaneReader:
        """Of an array with this one's axes, each of its length or of length 1."""
        planes, shape = view(array, self.order), self.shape_of_planes[:-3]
        chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
        depths = [chunks[at] if chunks else 1 for at in self.order[:-3]]
        if self.in_sections:
            planes = Sections(planes)
            shape, depths = (*shape, planes.shape[-4]), [*depths, 1]
        return PlaneReader(planes, shape, depths)

    def stack(self, mask: ArrayLike | None = None) -> Stack:
        read = self.reader(self.array)
        channels, height, width = read.planes.shape[-3:]
        channels = (channels - (self.alpha is not None)) * (1 + self.is_complex)
        masks = [] if mask is None else [self.fitted(mask, what="mask")]
        masks = [one if one.dtype == bool else one != 0 for one in masks]
        if self.labels is not None:
            marks = (np.ravel(self.labels.attrs.get(key, ())) for key in _PACKING[3:5])
            masks += [self.array == mark for some in marks for mark in some]
        letters = "".join(self.axes[at] for at in self.order[:-3] if at is not None)
        is_plain = self.alpha is None and not self.is_complex
        return Stack(
            read=read if is_plain else partial(_read, read, self.channels),
            plane_shape=(channels, height, width),
            shape=read.shape,
            axes=letters.replace("Y", "Q").replace("X", "Q") + "Q" * self.in_sections,
            mask=self._beside(sum(masks[1:], masks[0])) if masks else None,
            is_complex=self.is_complex,
            metadata=self._optics() if self.series else {},
        )

    def _optics(self) -> dict[str, Any]:
        """The file's metadata, with its pixel sizes by the stack's letters."""
        sizes = self.series.metadata.get(PIXEL_SIZE, {})
        is_printed = round(MICROMETRES_PER_INCH / sizes.get("X", 1), 1) in _PRINTED_DPI
        plane = zip(self.order[-2:], "YX", strict=True)
        letters = {self.axes[at]: letter for at, letter in plane if at is not None}
        sizes = {letters.get(one, one if one == "T" else "Z"): n for one, n in sizes.items()}
        return {**self.series.metadata, PIXEL_SIZE: {} if is_printed else sizes}

    def beside(self, values: Any) -> Callable[[int], Array]:
        """Plane number -> what broadcasts to the stack's plane, of a map that goes with it."""
        return self._beside(self.fitted(values))

    def _beside(self, fitted: Any) -> Callable[[int], Array]:
        read = self.reader(fitted)
        count = read.planes.shape[-3]
        if count == 1 or not (self.is_complex or self.alpha is not None):
            return read
        own = [at for at in range(count) if at != self.alpha] * (1 + self.is_complex)
        return partial(_read, read, itemgetter(own))

    def fitted(self, values: Any, axes: str = "", what: str = "map") -> Any:
        """A map with this array's axes, of length 1 where it has none. It may name its `axes`."""
        if self.labels is not None and _is_labelled(values):
            return _aligned(values, self.labels, what)
        if not (isinstance(values, Lazy) or (_is_dask(values) and _is_dask(self.array))):
            values = np.asarray(values)
        if values.dtype.kind not in "buif":
            raise InputError(f"a {what} must hold real numbers or booleans, not {values.dtype}.")
        shape, own = self.array.shape, values.shape
        long = [at for at, length in enumerate(own) if length > 1]
        if axes and all(self.axes.count(axes[at]) == 1 for at in long):
            choices = [[self.axes.index(axes[at]) for at in long]]
        else:
            choices = [long] * (len(own) == len(shape)) + [
                [at for at, n in enumerate(shape) if n > 1 and self.axes[at] not in shared]
                for shared in _SHARED
            ]
            choices.append(choices[-len(_SHARED)][-len(long) :])  # as NumPy would broadcast it
        plane = {at for at in self.order[-2:] if at is not None and shape[at] > 1}
        for kept in choices:
            if plane <= set(kept) and [shape[at] for at in kept] == [own[at] for at in long]:
                places = dict(zip(kept, long, strict=True))
                return view(values, [places.get(at) for at in range(len(shape))])
        raise InputError(
            f"a {what} of shape {own} does not fit an array of shape {shape}. "
            "Give one of that shape, or of one plane's."
        )

    def gather(self, restoration: Restoration, *, with_std: bool) -> list[Any]:
        """The mean and, if wanted, the deviation, in the layout and kind of this array."""
        if _is_dask(self.array):
            from hdphmt._io.dask_arrays import lazy_results

            planes = self.channels(view(self.array, self.order))
            masks: Any = getattr(restoration.stack.mask, "planes", None)
            masks = np.broadcast_to(masks, planes.shape) if _is_dask(masks) else None
            found = lazy_results(restoration, planes, masks, with_std=with_std)
        else:
            found = restoration.gather(with_std=with_std)
        return [self.arranged(self.joined(one, is_std=bool(at))) for at, one in enumerate(found)]

    def joined(self, planes: Any, *, is_std: bool) -> Any:
        """With the two parts of complex values as one."""
        if not self.is_complex:
            return planes
        half = planes.shape[-3] // 2
        real, imaginary = planes[..., :half, :, :], planes[..., half:, :, :]
        return np.hypot(real, imaginary) if is_std else real + 1j * imaginary

    def arranged(self, planes: Any) -> Any:
        """(..., C, H, W) with its axes in the array's order, and with its labels."""
        values = view(planes, [self.order.index(at) for at in range(len(self.axes))])
        return values if self.labels is None else _labelled_like(self.labels, values)


def _read(read: PlaneReader, then: Callable[[Array], Array], number: int) -> Array:
    return then(read(number))


class Sections(Lazy):
    """Planes too large for memory, (..., C, H, W), as equal parts (..., section, C, h, w).

    `boxes` has the rows and columns that each reads, and those that are its own.
    """

    def __init__(self, planes: Any) -> None:
        rows, columns = (self._spans(length) for length in planes.shape[-2:])
        self.boxes = [tuple(zip(*pair, strict=True)) for pair in product(rows, columns)]
        sides = (span.stop - span.start for span in self.boxes[0][0])
        shape = (*planes.shape[:-3], len(self.boxes), planes.shape[-3], *sides)
        super().__init__(self._sections, shape, planes.dtype)
        self._planes = planes

    def _sections(self, key: Key) -> Array:
        boxes = (self.boxes[at][0] for at in np.arange(len(self.boxes))[key[-4]])
        return np.stack([self._planes[(*key[:-4], slice(None), *box)] for box in boxes], axis=-4)

    @staticmethod
    def _spans(length: int) -> list[tuple[slice, slice]]:
        side = min(SECTION_SIDE + 2 * SECTION_MARGIN, length)
        step = SECTION_SIDE if side < length else length
        starts = step * np.arange(math.ceil(length / step))
        firsts = np.clip(starts - SECTION_MARGIN, 0, length - side)
        pairs = zip(firsts.tolist(), starts.tolist(), strict=True)
        return [(slice(at, at + side), slice(own, min(own + step, length))) for at, own in pairs]


def name_axes(shape: tuple[int, ...], channel_axis: int | None, axes: str | None) -> str:
    """A letter for each axis: the user's, once checked, or else I for all but Y, X and C."""
    if not shape:
        raise InputError("a picture needs two axes and a signal one, and this is a single number.")
    if channel_axis is not None and (
        not isinstance(channel_axis, Integral)
        or not -len(shape) <= channel_axis < len(shape)
        or (len(shape) < 3 and axes is None)
    ):
        raise InputError(
            f"channel_axis={channel_axis!r} does not fit an array of shape {shape}. "
            "A grey picture needs none."
        )
    if axes is not None:
        named = axes.upper().replace("S", "C") if isinstance(axes, str) else "?"
        counts = Counter(named.replace("Q", ""))
        if not {"X"} <= counts.keys() <= set("TZCYX") or max(counts.values()) > 1:
            raise InputError(
                "axes needs Y and X, or X alone for signals, and may have C for channels, Z and T "
                f"once each, and Q for unrelated planes; not {axes!r}."
            )
        if len(named) != len(shape):
            raise InputError(f"axes {axes!r} names {len(named)} axes, and the shape is {shape}.")
        if channel_axis is not None and named[channel_axis] != "C":
            raise InputError(f"channel_axis={channel_axis} is not the C of {axes!r}.")
        return named
    if channel_axis is None and len(shape) >= 3 and shape[-1] <= 4:
        if shape[-1] > 1:
            raise InputError(
                f"an array of shape {shape} looks like colour. Give channel_axis=-1 if it "
                "is. If its planes are that narrow, name its axes, such as ZYX."
            )
        channel_axis = -1  # a grey picture's channel, never the width of a stack
    letters = [*"I" * (len(shape) - 2 - (channel_axis is not None)), "Y", "X"][-len(shape) :]
    if channel_axis is not None:
        letters.insert(channel_axis % len(shape), "C")
    return "".join(letters)


def _is_dask(array: object) -> bool:
    module = sys.modules.get("dask.array")  # whoever has such an array has imported it
    return bool(module and isinstance(array, module.Array))


def _is_labelled(array: object) -> bool:
    xarray = sys.modules.get("xarray")
    if xarray and isinstance(array, xarray.Dataset):
        raise InputError('expected an array, not a Dataset. Give one variable, as in data["name"].')
    return bool(xarray and isinstance(array, xarray.DataArray))


def _numbers(image: Any) -> Any:
    if isinstance(image, str | os.PathLike):
        raise InputError(
            f"expected an array, not the name {image!r}. `hdphmt denoise` takes files."
        )
    if _is_dask(image):
        if np.isnan(image.size):
            raise InputError("the dask array's shape is unknown. Call its compute_chunk_sizes().")
        if np.ma.isMaskedArray(image._meta):
            image = sys.modules["dask.array"].ma.filled(image * np.float64(1), np.nan)
    elif np.ma.is_masked(image):
        image = np.ma.filled(image * np.float64(1), np.nan)
    try:
        array = image if _is_dask(image) else np.asarray(image)
    except ValueError as error:
        raise InputError(f"the picture is not a rectangular array ({error})") from error
    if array.dtype.kind not in "buifc":
        raise InputError(f"a picture needs numbers, not values of type {array.dtype}.")
    if array.size == 0:
        raise InputError(f"the picture is empty: its shape is {array.shape}.")
    return array


def _labelled_axes(array: Any, channel_axis: int | None) -> str | None:
    """The letters of a `DataArray`, or None if its dimensions' names do not tell the picture's."""
    letters = list(axis_letters(array.dims))
    if not letters:
        return None
    found = [letters.index(one) for one in "SC" if one in letters]
    channels = [at for at in found if array.shape[at] <= MAX_CHANNELS][:1]
    if channel_axis is not None:
        channels = [at for at in range(array.ndim) if channel_axis in (at, at - array.ndim)]
        if not channels or letters[channels[0]] in "YX":
            return None
    elif not found and letters[-1] == "I":  # which may be colour
        return None
    for at in [*found, *channels]:
        letters[at] = "C" if at in channels else "Q"
    return "".join(letters)


def _aligned(values: Any, array: Any, what: str) -> Any:
    """A labelled map's values with the array's axes, of length 1 where it has none."""
    if any(array.sizes.get(name) != length for name, length in values.sizes.items()):
        raise InputError(f"a {what} of {dict(values.sizes)} does not fit {dict(array.sizes)}.")
    for name in values.indexes.keys() & array.indexes.keys():
        if not values.indexes[name].equals(array.indexes[name]):
            raise InputError(f"the {what} and the array have different coordinates along {name!r}.")
    return values.variable.set_dims(array.dims).data


def _labelled_like(array: Any, values: Any) -> Any:
    if values.shape != array.shape:  # an operator has changed the grid
        resized = {d for d, n in zip(array.dims, values.shape, strict=True) if n != array.sizes[d]}
        coords = {name: one for name, one in array.coords.items() if not resized & set(one.dims)}
        return type(array)(values, coords, array.dims, array.name, array.attrs)
    result = array.copy(deep=False, data=values)
    result.encoding = {key: value for key, value in array.encoding.items() if key not in _PACKING}
    return result
