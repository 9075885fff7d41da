"""Arrays that are read only where they are indexed, by integers and slices."""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from hdphmt_core import Array

Key = tuple[int | slice, ...]

_BLOCK_VALUES = 2**23
_CACHE_BYTES = 2**28


class Lazy:
    """`read` gives the values at a key that has an entry for every axis.

    It has the `chunks` of the array that it is `like`, if that has some.
    """

    def __init__(
        self, read: Callable[[Key], Any], shape: Sequence[int], dtype: DTypeLike, like: Any = None
    ) -> None:
        self.shape, self.dtype, self._read = tuple(map(int, shape)), np.dtype(dtype), read
        if hasattr(like, "chunks"):
            self.chunks = like.chunks

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        key = key if ... in key else (*key, ...)
        at = key.index(...)
        rest = (slice(None),) * (self.ndim - len(key) + 1)
        return np.asarray(self._read(key[:at] + rest + key[at + 1 :]))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[()], dtype)


def by_planes(
    read: Callable[[tuple[int, ...]], Array], shape: Sequence[int], dtype: DTypeLike, ndim: int = 2
) -> Lazy:
    """An array whose last `ndim` axes come from `read`, given the index of the others."""
    split = len(shape) - ndim

    def gathered(key: Key) -> Array:
        chosen = [range(length)[entry] for length, entry in zip(shape[:split], key, strict=False)]
        indices = itertools.product(*(one if isinstance(one, range) else [one] for one in chosen))
        parts = [read(index).reshape(shape[split:])[key[split:]] for index in indices]
        kept = tuple(len(one) for one in chosen if isinstance(one, range))
        return np.reshape(parts, kept + parts[0].shape) if kept else parts[0]

    return Lazy(gathered, shape, dtype)


def in_file(
    opened: Callable[[], IO[bytes]],
    offset: int,
    shape: Sequence[int],
    dtype: DTypeLike,
    order: Literal["C", "F"] = "C",
) -> Lazy:
    """Raw values. The file is mapped afresh each time, so what was read is not resident."""
    needed = offset + math.prod(map(int, shape)) * np.dtype(dtype).itemsize

    def read(key: Key) -> Array:
        if (size := os.fstat(opened().fileno()).st_size) < needed:
            raise ValueError(f"{size:,} bytes of the {needed:,} that its header declares")
        return np.array(np.memmap(opened(), dtype, "r", offset, tuple(shape), order)[key])

    return Lazy(read, shape, dtype)


def elementwise(function: Callable[..., Array], dtype: DTypeLike, *arrays: Any) -> Lazy:
    """A function of some arrays. The first gives its shape and its chunks."""

    def read(key: Key) -> Array:
        return np.asarray(function(*(np.asarray(array[key]) for array in arrays)), dtype)

    return Lazy(read, arrays[0].shape, dtype, like=arrays[0])


def lazy_view(base: Any, axes: Sequence[int | None], index: int = 0) -> Lazy:
    """Axes of `base` in a new order. None is a new axis, and one left out is taken at `index`."""

    def read(key: Key) -> Array:
        given = dict(zip(axes, key, strict=True))
        inner = [given.get(axis, index) for axis in range(len(base.shape))]
        left = [axis for axis, entry in enumerate(inner) if isinstance(entry, slice)]
        wanted = [axis for axis, entry in zip(axes, key, strict=True) if isinstance(entry, slice)]
        values = np.asarray(base[tuple(inner)])
        values = values.transpose([left.index(axis) for axis in wanted if axis is not None])
        return np.expand_dims(values, [at for at, axis in enumerate(wanted) if axis is None])

    return Lazy(read, [1 if axis is None else base.shape[axis] for axis in axes], base.dtype)


def view(array: Any, axes: Sequence[int | None]) -> Any:
    """`lazy_view`, but a NumPy or dask array stays one."""
    if not hasattr(array, "transpose"):
        return lazy_view(array, axes)
    kept = sorted(axis for axis in axes if axis is not None)
    array = array[tuple(slice(None) if axis in kept else 0 for axis in range(array.ndim))]
    array = array.transpose([kept.index(axis) for axis in axes if axis is not None])
    return array[tuple(None if axis is None else slice(None) for axis in axes)]


class PlaneReader:
    """Plane number -> (C, H, W), of `planes` (..., C, H, W) that broadcast to a stack of `shape`.

    Planes are read as many at a time as share a chunk, so that it is not decoded for each again.
    """

    def __init__(self, planes: Any, shape: Sequence[int], chunks: Sequence[int]) -> None:
        self.planes, self.shape = planes, tuple(shape)
        sides = [min(pair) for pair in zip(chunks, planes.shape, strict=False)]
        plane_bytes = math.prod(planes.shape[-3:]) * planes.dtype.itemsize
        while math.prod(sides) > 1 and math.prod(sides) * plane_bytes > _CACHE_BYTES:
            sides[sides.index(max(sides))] = -(-max(sides) // 2)
        self._sides, count = np.array(sides, int), math.prod(sides)
        self._room = _CACHE_BYTES // (count * plane_bytes) if count > 1 else 0
        self._cache: dict[tuple[int, ...], Array] = {}

    def __call__(self, number: int) -> Array:
        index = np.array(np.unravel_index(number, self.shape) if self.shape else (), int)
        which, within = np.divmod(index % np.array(self.planes.shape[:-3], int), self._sides)
        key = tuple((which * self._sides).tolist())
        if (slab := self._cache.pop(key, None)) is None:
            box = (slice(at, at + int(side)) for at, side in zip(key, self._sides, strict=True))
            slab = np.asarray(self.planes[tuple(box)])
        recent = [*self._cache.items(), (key, slab)]
        self._cache = dict(recent[-self._room :] if self._room else ())
        return np.asarray(slab[tuple(within)])


def blocks(
    shape: Sequence[int], chunks: Sequence[int] | None = None
) -> Iterator[tuple[slice, ...]]:
    """Cover an array, in order, with blocks of whole chunks that are each small beside memory."""
    sides = list(chunks or [1] * len(shape))
    for axis in reversed(range(len(shape))):
        sides[axis] = min(shape[axis], sides[axis] * max(_BLOCK_VALUES // math.prod(sides), 1))
        if sides[axis] < shape[axis]:
            break
    spans = (
        [slice(start, min(start + side, length)) for start in range(0, length, side)]
        for length, side in zip(shape, sides, strict=True)
    )
    return itertools.product(*spans)


def write_raw(file: IO[bytes], pixels: Any, dtype: DTypeLike) -> None:
    """Append the values in C order."""
    for block in blocks(pixels.shape):
        file.write(np.ascontiguousarray(pixels[block], dtype).data)
