"""Reading a chunked array by planes, without decoding each chunk once for every plane in it."""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from hdphmt_core import Array

_CACHE_BYTES = 2**28


def plane_reader(planes: Any, chunks: Sequence[int]) -> Callable[[int], Array]:
    """Plane number -> (C, H, W), of an array (..., C, H, W) with these `chunks` along its stack."""
    shape = planes.shape[:-3]
    sides = [min(pair) for pair in zip(chunks, shape, strict=True)]
    plane_bytes = math.prod(planes.shape[-3:]) * planes.dtype.itemsize
    while math.prod(sides) > 1 and math.prod(sides) * plane_bytes > _CACHE_BYTES:
        sides[sides.index(max(sides))] = -(-max(sides) // 2)
    count = math.prod(sides)

    @lru_cache(maxsize=_CACHE_BYTES // (count * plane_bytes) if count > 1 else 0)
    def slab(*index: int) -> Array:
        box = (slice(i * side, (i + 1) * side) for i, side in zip(index, sides, strict=True))
        return np.asarray(planes[tuple(box)])

    def read(number: int) -> Array:
        index = np.array(np.unravel_index(number, shape) if shape else (), int)
        which, within = np.divmod(index, np.array(sides, int))
        return np.asarray(slab(*which.tolist())[tuple(within)])

    return read
