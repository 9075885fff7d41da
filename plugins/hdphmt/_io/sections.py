"""Planes too large for memory, as a stack of equal, overlapping sections."""

import math
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.formats.guards import check_size
from hdphmt_plugins.formats.lazy import Key, Lazy

MAX_WHOLE_VALUES = 2**26
_SIDE = 2048
_MARGIN = 64  # twice a tile's, since sections are joined without a fade


class Sections(Lazy):
    """(..., C, H, W) as (..., section, C, h, w). `boxes` has what each reads, and its own share."""

    def __init__(self, planes: Any) -> None:
        rows, columns = (_spans(length) for length in planes.shape[-2:])
        self.boxes = [tuple(zip(*pair, strict=True)) for pair in product(rows, columns)]
        sides = (span.stop - span.start for span in self.boxes[0][0])
        self.shape = (*planes.shape[:-3], len(self.boxes), planes.shape[-3], *sides)
        self.dtype, self._planes = planes.dtype, planes

    def _read(self, key: Key) -> Array:
        chosen = np.arange(len(self.boxes))[key[-4]]
        parts = [
            self._planes[(*key[:-4], slice(None), *self.boxes[at][0])] for at in chosen.ravel()
        ]
        values = np.stack(parts, axis=-4) if chosen.ndim else parts[0]
        return np.asarray(values[(..., *key[-3:])])


def check_count(path: Path, shape: tuple[int, ...]) -> None:
    """Each section counts as a plane."""
    count = math.prod(-(-length // _SIDE) for length in shape[-2:])
    check_size(path, (1,), math.prod(shape[:-3]) * count)


def _spans(length: int) -> list[tuple[slice, slice]]:
    side = min(_SIDE + 2 * _MARGIN, length)
    spans = []
    for start in range(0, length, _SIDE if side < length else length):
        first = min(max(start - _MARGIN, 0), length - side)
        stop = min(start + _SIDE, length) if side < length else length
        spans.append((slice(first, first + side), slice(start, stop)))
    return spans
