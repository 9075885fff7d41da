"""Cutting a large picture into overlapping tiles, and a sample of crops to measure it by."""

import math
from itertools import pairwise, product

import attrs
import numpy as np

from hdphmt_core import Array

# Each tile reads this far past its own share, and fades into the next over twice `_FADE`.
MARGIN = 32
_FADE = 8
_ALIGNMENT = 32  # tiles start on the grid of the whole picture's pyramid

_CROP_SIDE = 192


@attrs.frozen(eq=False)
class Span:
    """A tile's extent along one axis, and the weight of its result at each pixel of that."""

    pixels: slice
    weights: Array


def tiles_of(height: int, width: int, side: int) -> list[tuple[Span, Span]]:
    """Tiles whose own shares have at most about `side` pixels a side. Their weights sum to 1."""
    return list(product(_spans(height, side), _spans(width, side)))


def _spans(length: int, side: int) -> list[Span]:
    count = math.ceil((length - 2 * MARGIN) / side) if length > side + 2 * MARGIN else 1
    inner = [round(i * length / count / _ALIGNMENT) * _ALIGNMENT for i in range(1, count)]
    spans = []
    for start, stop in pairwise([0, *inner, length]):
        pixels = slice(max(start - MARGIN, 0), min(stop + MARGIN, length))
        positions = np.arange(pixels.start, pixels.stop) + 0.5
        weights = np.ones(len(positions))
        if start > 0:
            weights *= np.clip(0.5 + (positions - start) / (2 * _FADE), 0, 1)
        if stop < length:
            weights *= np.clip(0.5 + (stop - positions) / (2 * _FADE), 0, 1)
        spans.append(Span(pixels, weights))
    return spans


def crop_boxes(height: int, width: int, most_pixels: int) -> list[tuple[slice, slice]]:
    """The whole picture if it is small enough, or else equal crops spread evenly over it."""
    if height * width <= most_pixels:
        return [(slice(0, height), slice(0, width))]
    tall, wide = min(height, _CROP_SIDE), min(width, _CROP_SIDE)
    count = max(most_pixels // (tall * wide), 1)
    rows = int(np.clip(round(math.sqrt(count * height / width)), 1, min(count, height // tall)))
    columns = int(np.clip(count // rows, 1, width // wide))

    def starts(length: int, side: int, number: int) -> list[int]:
        centres = (np.arange(number) + 0.5) * length / number
        return [max(int(centre - side / 2), 0) // 8 * 8 for centre in centres]  # JPEG's grid

    corners = product(starts(height, tall, rows), starts(width, wide, columns))
    return [(slice(top, top + tall), slice(left, left + wide)) for top, left in corners]
