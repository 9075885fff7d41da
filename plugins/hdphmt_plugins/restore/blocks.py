"""Cutting a stack into overlapping blocks: windows of neighbouring planes, times tiles."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.stack import Stack

# A tile reads this far past its own share, and fades into the next over twice `_TILE_FADE`.
_TILE_MARGIN = 32
_TILE_FADE = 8
_ALIGNMENT = 32  # tiles start on the grid of the whole picture's pyramid
_TILE_SIDE = 1024  # for one plane of up to three channels
_MIN_TILE_SIDE = 128
_SIGNAL_LENGTH = 2**19  # each tile of a signal learns its own model
_BLOCK_VALUES = 10**7  # in one tile of several planes

# A window's own share of an axis, and how many planes it reads past that.
_WINDOW_LENGTH = 32
_WINDOW_MARGIN = 3
# Windows of large planes are shorter, so as to hold about this many values.
_WINDOW_VALUES = 2**26


@attrs.frozen(eq=False)
class Span:
    """A block's `extent` along one axis, and the weight of its result at each place in that."""

    extent: slice
    weights: Array


@attrs.frozen(eq=False)
class Window:
    """The `numbers` of planes that are denoised together, and their results' `weights`: (T, Z).

    A plane's weights sum to 1, over one window or two that follow each other.
    """

    numbers: Array
    weights: Array


@attrs.frozen(eq=False)
class Place:
    """Where a block lies in its stack: its planes' `numbers` (T, Z), and its tile.

    `deviations` (T, Z, C, H, W) are the stack's map of its noise there, if it has one.
    """

    numbers: Array
    rows: slice
    columns: slice
    deviations: Array | None = None


def windows(stack: Stack, axes: Sequence[int]) -> Iterator[Window]:
    """Windows along these axes, of which there may be none, one or two."""
    numbers = np.arange(stack.count).reshape(stack.shape)
    lengths = [*(stack.shape[axis] for axis in axes), 1, 1][:2]
    series = np.moveaxis(numbers, axes, range(-len(axes), 0)).reshape(-1, *lengths)
    room = _WINDOW_VALUES / math.prod(stack.plane_shape)
    room = max(math.sqrt(room), room / min(lengths))
    length = int(np.clip(room * 2 / 3, 2, _WINDOW_LENGTH))
    margin = int(np.clip(length // 4, 1, _WINDOW_MARGIN))
    # Fading along both axes would leave whole volumes waiting for their next window.
    along = spans(lengths[0], length, margin, fade=margin)
    across = spans(lengths[1], length, margin, fade=0.5)
    for planes in series:
        for second, first in product(across, along):
            weights = np.outer(first.weights, second.weights)
            yield Window(planes[first.extent, second.extent], weights)


def volumes(stack: Stack, axis: int, reach: int) -> Iterator[Window]:
    """Windows that hold all of an axis if they can, and otherwise read `reach` past their share."""
    depth = stack.shape[axis]
    numbers = np.moveaxis(np.arange(stack.count).reshape(stack.shape), axis, -1)
    length = max(_WINDOW_VALUES // math.prod(stack.plane_shape), _WINDOW_LENGTH, 4 * reach)
    for volume in numbers.reshape(-1, depth):
        for span in spans(depth, length, _WINDOW_MARGIN + reach, fade=_WINDOW_MARGIN):
            yield Window(volume[None, span.extent], span.weights[None])


def tiles(
    shape: tuple[int, ...], side: int | None, reach: Sequence[int] = (0, 0)
) -> list[tuple[Span, Span]]:
    """Of a window (T, Z, C, H, W), with shares of about `side` at most. Their weights sum to 1.

    They also read the `reach` of pixels, down and across, to which their own may have spread.
    """
    if side is None and min(shape[3:]) == 1:
        side = _SIGNAL_LENGTH
    elif side is None:
        side = int(_TILE_SIDE * min(1.0, 3 / shape[2]) ** 0.5)
        side = min(side, max(math.isqrt(_BLOCK_VALUES // math.prod(shape[:3])), _MIN_TILE_SIDE))
    rows, columns = (
        spans(length, side, _TILE_MARGIN + more, _TILE_FADE, _ALIGNMENT)
        for length, more in zip(shape[3:], reach, strict=True)
    )
    return list(product(rows, columns))


def spans(length: int, share: int, margin: int, fade: float, alignment: int = 1) -> list[Span]:
    """Cut one axis. Each span reads `margin` past its share, and fades over twice `fade`."""
    count = max(math.ceil((length - 2 * margin) / share), 1)
    inner = [round(i * length / count / alignment) * alignment for i in range(1, count)]
    found = []
    for start, stop in pairwise([0, *inner, length]):
        extent = slice(max(start - margin, 0), min(stop + margin, length))
        positions = np.arange(extent.start, extent.stop) + 0.5
        weights = np.ones(len(positions))
        if start > 0:
            weights *= np.clip(0.5 + (positions - start) / (2 * fade), 0, 1)
        if stop < length:
            weights *= np.clip(0.5 + (stop - positions) / (2 * fade), 0, 1)
        found.append(Span(extent, weights))
    return found
