"""How each small neighbourhood of a picture is described, for the map of what is atypical.

One description is the tree's: at each of the finest levels, the nodes' mean log-likelihood and the
square roots of their states' posterior shares. Roots make a share's variance about the same
whatever its size. The other is the local power spectrum, which holds what the tree leaves out:
the correlation between neighbouring nodes.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_core import (
    Array,
    Batch,
    Dataset,
    InvertibleTransform,
    TreeModel,
    parallel_map,
    propagator,
    split_levels,
)
from hdphmt_plugins.categorize.trees import grey, last_means
from hdphmt_plugins.categorize.typical import IMPOSSIBLE
from hdphmt_plugins.features.invertible import Frame

# A window is a cell of this side, in pixels.
CELL = 4
# Coarser levels have too few nodes in a picture to show what is typical of them.
DESCRIBED_LEVELS = 2
# The spectrum is of squares of this side. The floor is about what rounding to 8 bits leaves.
SPECTRUM_SIDE, POWER_FLOOR = 3, 0.1
# Averaging over these shifts, a row for each axis, removes the decimated transforms' blocks.
SHIFTS = ((-4, -3, -2, -1, 0, 1, 2, 3), (-4, -3, -1, -2, 1, 0, 2, 3), (-4, -2, -3, -1, 3, 1, 2, 0))
# By number of axes, the side of a tile, and how much of its surroundings it is seen with.
TILES = {1: (2**19, 256), 2: (768, 64), 3: (64, 16)}


def cells_in(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(-(-side // CELL) for side in shape)


def describe_windows(
    tree: TreeModel, picture: Array
) -> Iterator[tuple[tuple[slice, ...], list[Array]]]:
    """For each tile of a transform's input, its place among the cells, and both descriptions."""
    per_node = _node_describer(tree)
    if not isinstance(tree.features, InvertibleTransform):  # it may need the whole picture
        plain = grey(picture) if tree.features.sees_colour else picture
        yield (), [_with_roots(per_node(picture, plain.shape)), _log_spectrum(plain)]
        return
    tile, halo = TILES[picture.ndim]
    for corner in product(*(range(0, side, tile) for side in picture.shape)):
        seen = picture[tuple(slice(max(at - halo, 0), at + tile + halo) for at in corner)]
        both = _with_roots(_over_shifts(per_node, tree.features, seen)), _log_spectrum(seen)
        own = _cells_from([min(at, halo) for at in corner], [tile] * len(corner))
        yield _cells_from(corner, [tile] * len(corner)), [each[own] for each in both]


def _cells_from(corner: Sequence[int], shape: Sequence[int]) -> tuple[slice, ...]:
    pairs = zip(cells_in(corner), cells_in(shape), strict=True)
    return tuple(slice(first, first + count) for first, count in pairs)


def _node_describer(tree: TreeModel) -> Callable[[Array, Sequence[int]], Array]:
    """From a picture and its sides to (*cells, levels, 1 + K): log-likelihoods, then marginals."""
    draw = last_means(tree)
    evidence, messages = tree.emission.evidence(draw.parameters), propagator(draw.transitions)

    def describe(batch: Batch) -> Array:
        table = np.maximum(np.asarray(evidence(batch.values)), IMPOSSIBLE)
        marginals = messages.marginals(batch.schedule, table).probabilities
        expected = np.einsum("nk,nk->n", marginals, table)
        return np.column_stack([expected, marginals]).astype(np.float32, copy=False)

    def per_node(picture: Array, sides: Sequence[int]) -> Array:
        levels = tree.features.forward(picture)
        nodes = Dataset([tree.topology.observe(levels)]).per_node(describe)
        finest = split_levels(nodes, levels)[-DESCRIBED_LEVELS:]
        return np.stack([_resampled(level, cells_in(sides)) for level in finest], -2)

    return per_node


def _over_shifts(
    per_node: Callable[[Array, Sequence[int]], Array], features: InvertibleTransform, picture: Array
) -> Array:
    def shifted(shift: tuple[int, ...]) -> Array:
        frame = Frame(picture.shape, features, shift)
        padded = frame.pad(picture)
        own = _cells_from([frame.margin] * picture.ndim, picture.shape)
        return per_node(padded, padded.shape)[own]

    shifts = list(zip(*SHIFTS[: picture.ndim], strict=True))
    return np.asarray(np.divide(sum(parallel_map(shifted, shifts)), len(shifts)))


def _resampled(level: Array, cells: Sequence[int]) -> Array:
    """The mean of the nodes in each cell or, where nodes are larger, the one that it lies in."""
    for axis, count in enumerate(cells):
        starts = np.arange(count) * level.shape[axis] // count
        sizes = np.maximum(np.diff(starts, append=level.shape[axis]), 1).astype(np.float32)
        level = np.add.reduceat(level, starts, axis) / sizes.reshape(-1, *[1] * (len(cells) - axis))
    return level


def _with_roots(cells: Array) -> Array:
    cells[..., 1:] = np.sqrt(np.maximum(cells[..., 1:], 0))
    return cells.reshape(*cells.shape[:-2], -1)


def _log_spectrum(picture: Array) -> Array:
    """The log of each cell's mean power in each DCT frequency but the constant."""
    from scipy.fft import dctn

    half, ndim = SPECTRUM_SIDE // 2, picture.ndim
    widths = [(half, half + -side % CELL) for side in picture.shape]
    padded = np.pad(picture.astype(np.float32), widths, "reflect")
    squares = sliding_window_view(padded, (SPECTRUM_SIDE,) * ndim)
    power = np.square(dctn(squares, axes=range(ndim, 2 * ndim), norm="ortho"))
    cells = _resampled(power.reshape(*power.shape[:ndim], -1), cells_in(picture.shape))
    logs: Array = np.log(cells[..., 1:] + POWER_FLOOR)
    return logs
