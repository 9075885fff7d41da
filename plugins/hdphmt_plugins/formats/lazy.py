"""Arrays that are read only where they are indexed, by integers and slices."""

import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.typing import DTypeLike

from hdphmt_core import Array

Key = tuple[int | slice, ...]

_BLOCK_VALUES = 2**23
_CACHE_BYTES = 2**28


class Lazy:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def _read(self, key: Key) -> Array:
        """The values at a key with an entry for every axis."""
        raise NotImplementedError

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, key: Any) -> Array:
        key = key if isinstance(key, tuple) else (key,)
        key = key if ... in key else (*key, ...)
        at = key.index(...)
        rest = (slice(None),) * (self.ndim - len(key) + 1)
        return self._read(key[:at] + rest + key[at + 1 :])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[()], dtype)


class Planes(Lazy):
    """An array whose last `plane_ndim` axes come from `read`, given the index of the others."""

    def __init__(
        self,
        read: Callable[[tuple[int, ...]], Array],
        shape: Sequence[int],
        dtype: DTypeLike,
        plane_ndim: int = 2,
    ) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self._read_plane, self._split = read, len(shape) - plane_ndim

    def _read(self, key: Key) -> Array:
        chosen = [range(n)[k] for n, k in zip(self.shape[: self._split], key, strict=False)]
        indices = itertools.product(*(c if isinstance(c, range) else [c] for c in chosen))
        parts = [
            self._read_plane(index).reshape(self.shape[self._split :])[key[self._split :]]
            for index in indices
        ]
        kept = tuple(len(c) for c in chosen if isinstance(c, range))
        return np.reshape(parts, kept + parts[0].shape) if kept else parts[0]


class Mapped(Lazy):
    """Raw values in a file. It is mapped afresh each time, so what was read is not resident."""

    def __init__(
        self,
        file: Path | Callable[[], IO[bytes]],
        offset: int,
        shape: Sequence[int],
        dtype: DTypeLike,
        order: Literal["C", "F"] = "C",
    ) -> None:
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self._file = file if isinstance(file, Path) else cache(file)
        self._offset, self._order = offset, order

    def _read(self, key: Key) -> Array:
        file = self._file if isinstance(self._file, Path) else self._file()
        size = os.stat(file if isinstance(file, Path) else file.fileno()).st_size  # noqa: PTH116
        needed = self._offset + math.prod(self.shape) * self.dtype.itemsize
        if size < needed:
            raise ValueError(f"{size:,} bytes of the {needed:,} that its header declares")
        mapped = np.memmap(file, self.dtype, "r", self._offset, self.shape, self._order)
        return np.array(mapped[key])


class Computed(Lazy):
    """A function, value by value, of some arrays. The first gives its shape and its chunks."""

    def __init__(self, function: Callable[..., Array], dtype: DTypeLike, *arrays: Any) -> None:
        self.shape, self.dtype = tuple(map(int, arrays[0].shape)), np.dtype(dtype)
        self._function, self._arrays = function, arrays
        if hasattr(arrays[0], "chunks"):
            self.chunks = arrays[0].chunks

    def _read(self, key: Key) -> Array:
        parts = (np.asarray(array[key]) for array in self._arrays)
        return np.asarray(self._function(*parts), self.dtype)


class View(Lazy):
    """Axes of `base` in a new order. None is a new axis; one left out is `fixed`, or at 0."""

    def __init__(
        self, base: Any, axes: Sequence[int | None], fixed: Mapping[int, int] | None = None
    ) -> None:
        self.shape = tuple(1 if axis is None else int(base.shape[axis]) for axis in axes)
        self.dtype = np.dtype(base.dtype)
        self._base, self._axes, self._fixed = base, tuple(axes), fixed or {}

    def _read(self, key: Key) -> Array:
        given = dict(zip(self._axes, key, strict=True))
        inner = [given.get(axis, self._fixed.get(axis, 0)) for axis in range(len(self._base.shape))]
        left = [axis for axis, entry in enumerate(inner) if isinstance(entry, slice)]
        wanted = [a for a, entry in zip(self._axes, key, strict=True) if isinstance(entry, slice)]
        values = np.asarray(self._base[tuple(inner)])
        values = values.transpose([left.index(axis) for axis in wanted if axis is not None])
        return np.expand_dims(values, [at for at, axis in enumerate(wanted) if axis is None])


def view(array: Any, axes: Sequence[int | None]) -> Any:
    """`View`, but a NumPy or dask array stays one."""
    if not hasattr(array, "transpose"):
        return View(array, axes)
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
        self._cache = dict([*self._cache.items(), (key, slab)][::-1][: self._room][::-1])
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
    return itertools.product(
        *(
            [slice(start, min(start + side, length)) for start in range(0, length, side)]
            for length, side in zip(shape, sides, strict=True)
        )
    )


def write_raw(file: IO[bytes], pixels: Any, dtype: DTypeLike) -> None:
    """Append the values in C order."""
    for block in blocks(pixels.shape):
        file.write(np.ascontiguousarray(pixels[block], dtype).data)
