"""How each small neighbourhood of a picture is described, for the map of what is atypical.

One description is the tree's: at each of the finest levels, the nodes' mean log-likelihood and the
square roots of their states' posterior shares. Roots make a share's variance about the same
whatever its size. The other is the local power spectrum, which holds what the tree leaves out:
the correlation between neighbouring nodes.
"""

from collections.abc import Callable, Iterator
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
from hdphmt_plugins.categorize.draws import smoothed
from hdphmt_plugins.features.frame import Frame
from hdphmt_plugins.features.pictures import grey

# A window is a cell of this side, in pixels.
CELL = 4
# Coarser levels have too few nodes in a picture to show what is typical of them.
DESCRIBED_LEVELS = 2
# The spectrum is of squares of this side. The floor is about what rounding to 8 bits leaves.
SPECTRUM_SIDE, POWER_FLOOR = 3, 0.1
# Averaging over these shifts of the picture removes the decimated transforms' blocks.
SHIFTS = ((-4, -4), (-3, -3), (-2, -1), (-1, -2), (0, 1), (1, 0), (2, 2), (3, 3))
# A large picture is described in tiles, each seen with this much of its surroundings.
TILE, HALO = 768, 64
# Stands for the log-likelihood of a value that a state cannot give.
IMPOSSIBLE = -1e6


def describe_windows(
    tree: TreeModel, picture: Array
) -> Iterator[tuple[tuple[slice, ...], list[Array]]]:
    """For each tile, its place among the picture's cells, and its two descriptions (h, w, F)."""
    per_node = _node_describer(tree)
    height, width = picture.shape[:2]
    if not isinstance(tree.features, InvertibleTransform):  # it may need the whole picture
        cells = -(-height // CELL), -(-width // CELL)
        levels = np.stack([_resampled(each, cells) for each in per_node(picture)], 2)
        yield np.s_[:, :], [_with_roots(levels), _log_spectrum(grey(picture))]
        return
    for top, left in product(range(0, height, TILE), range(0, width, TILE)):
        above, before = min(top, HALO), min(left, HALO)
        seen = picture[top - above : top + TILE + HALO, left - before : left + TILE + HALO]
        both = _with_roots(_over_shifts(per_node, tree.features, seen)), _log_spectrum(seen)
        own = [x[above // CELL :, before // CELL :][: TILE // CELL, : TILE // CELL] for x in both]
        yield np.s_[top // CELL : (top + TILE) // CELL, left // CELL : (left + TILE) // CELL], own


def _node_describer(tree: TreeModel) -> Callable[[Array], list[Array]]:
    """From a picture to each level's (h, w, 1 + K): the expected log-likelihood, and marginals."""
    assert tree.fit is not None
    draw = smoothed(tree.fit.draws[-1], tree.emission)
    evidence, messages = tree.emission.evidence(draw.parameters), propagator(draw.transitions)

    def describe(batch: Batch) -> Array:
        table = np.maximum(np.asarray(evidence(batch.values)), IMPOSSIBLE)
        marginals = messages.marginals(batch.schedule, table).probabilities
        expected = np.einsum("nk,nk->n", marginals, table)
        return np.column_stack([expected, marginals]).astype(np.float32, copy=False)

    def per_node(picture: Array) -> list[Array]:
        levels = tree.features.forward(picture)
        nodes = Dataset([tree.topology.observe(levels)]).per_node(describe)
        return split_levels(nodes, levels)[-DESCRIBED_LEVELS:]

    return per_node


def _over_shifts(
    per_node: Callable[[Array], list[Array]], features: InvertibleTransform, picture: Array
) -> Array:
    """(cells down, cells across, levels, 1 + K)."""

    def shifted(shift: tuple[int, int]) -> Array:
        frame = Frame(picture.shape, features, shift)
        padded = frame.pad(picture)
        cells = -(-padded.shape[0] // CELL), -(-padded.shape[1] // CELL)
        whole = np.stack([_resampled(level, cells) for level in per_node(padded)], 2)
        height, width = (-(-side // CELL) for side in picture.shape)
        return whole[frame.margin // CELL :, frame.margin // CELL :][:height, :width]

    return np.asarray(np.asarray(sum(parallel_map(shifted, SHIFTS))) / len(SHIFTS))


def _resampled(level: Array, cells: tuple[int, int]) -> Array:
    """The mean of the nodes in each cell or, where nodes are larger, the one that it lies in."""
    for axis, count in enumerate(cells):
        starts = np.arange(count) * level.shape[axis] // count
        sizes = np.maximum(np.diff(starts, append=level.shape[axis]), 1).astype(np.float32)
        level = np.add.reduceat(level, starts, axis) / sizes.reshape(-1, *[1] * (2 - axis))
    return level


def _with_roots(cells: Array) -> Array:
    cells[..., 1:] = np.sqrt(np.maximum(cells[..., 1:], 0))
    return cells.reshape(*cells.shape[:2], -1)


def _log_spectrum(picture: Array) -> Array:
    """The log of each cell's mean power in each DCT frequency but the constant."""
    from scipy.fft import dctn

    half = SPECTRUM_SIDE // 2
    widths = [(half, half + -side % CELL) for side in picture.shape]
    padded = np.pad(picture.astype(np.float32), widths, "reflect")
    squares = sliding_window_view(padded, (SPECTRUM_SIDE, SPECTRUM_SIDE))
    power = np.square(dctn(squares, axes=(2, 3), norm="ortho"))
    cells = power.reshape(len(power) // CELL, CELL, -1, CELL, SPECTRUM_SIDE**2).mean(axis=(1, 3))
    logs: Array = np.log(cells[..., 1:] + POWER_FLOOR)
    return logs
