"""The papers' forest of quadtrees (journal Fig. 8): binary trees on signals, octrees on volumes."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import ClassVar, Literal

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, Forest, InputError, Topology, within


def _cells(grid: Sequence[int]) -> tuple[int, ...]:
    """A grid of one cell is no grid, and suits any number of axes."""
    if len(grid) > 3:
        raise ConfigError("root_grid takes a number for each axis: one, two or three.")
    return () if set(grid) == {1} else tuple(grid)


@attrs.frozen(kw_only=True)
class Quadtree(Topology):
    """Each node is the parent of those beneath it: two along each axis, or one if levels are equal.

    `transitions` gives a matrix to each child's direction, to all children alike, or to each level
    and direction. `root_grid` counts cells along each axis, and each cell has its own probabilities
    for the states of its roots. `complete` instead joins all the trees into one, under ever coarser
    levels of nodes that have no observation (journal 4.1).
    """

    name: ClassVar[str] = "quadtree"

    transitions: Literal["direction", "tied", "level-direction"] = "direction"
    root_grid: tuple[int, ...] = attrs.field(
        default=(), converter=_cells, validator=attrs.validators.deep_iterable(within(1))
    )
    complete: bool = False

    def ignored_settings(self, use: str) -> dict[str, str]:
        return {"root_grid": "a complete tree has one root."} if self.complete else {}

    def ndims(self) -> tuple[int, ...]:
        return (len(self.root_grid),) if self.root_grid else (1, 2, 3)

    def build(self, shapes: tuple[tuple[int, ...], ...]) -> Forest:
        return (_completed if self.complete else _build)(self, tuple(shapes))


def _places(shape: tuple[int, ...]) -> Array:
    """Each node's position along each axis, (nodes, axes)."""
    return np.indices(shape).reshape(len(shape), -1).T


def _numbered(places: Array, shape: Sequence[int]) -> Array:
    return np.asarray(np.ravel_multi_index(tuple(places.T), shape, mode="clip"))


# Pictures of one size share a forest, and with it the sorting into batches.
@lru_cache(maxsize=8)
def _build(tree: Quadtree, shapes: tuple[tuple[int, ...], ...]) -> Forest:
    ndim = len(shapes[0])
    grid = tree.root_grid or (1,) * ndim
    if len(grid) != ndim:
        raise InputError(f"topology.root_grid needs an entry for each of the data's {ndim} axes.")
    parents = [np.full(math.prod(shapes[0]), -1)]
    labels = [_numbered(_places(shapes[0]) * grid // shapes[0], grid)]
    first_above = 0
    label_of: dict[object, int] = {}
    for level, (above, shape) in enumerate(pairwise(shapes)):
        ratio = 1 if shape == above else 2
        if any(abs(side - ratio * upper) > 1 for side, upper in zip(shape, above, strict=True)):
            raise InputError(
                f"a quadtree's levels must double or keep their size, but {shape} follows {above}."
            )
        places = _places(shape)
        parents.append(first_above + _numbered(places // ratio, above))
        first_above += math.prod(above)

        turns = 1 if tree.transitions == "tied" else ratio
        family = ratio, level if tree.transitions == "level-direction" else 0
        own = [label_of.setdefault((family, turn), len(label_of)) for turn in range(turns**ndim)]
        labels.append(np.array(own)[_numbered(places % turns, (turns,) * ndim)])
    return Forest(np.concatenate(parents), np.concatenate(labels))


@lru_cache(maxsize=8)
def _completed(tree: Quadtree, shapes: tuple[tuple[int, ...], ...]) -> Forest:
    """The added levels' nodes are moved to the end, where `observe` takes them as hidden."""
    whole = shapes
    while max(whole[0]) > 1:
        whole = (tuple(-(-side // 2) for side in whole[0]), *whole)
    forest = _build(attrs.evolve(tree, root_grid=()), whole)
    return forest.take(np.roll(np.arange(len(forest)), sum(map(math.prod, shapes))))
