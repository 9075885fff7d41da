"""The papers' forest of quadtrees (journal Fig. 8)."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import ClassVar, Literal

import attrs
import numpy as np

from hdphmt_core import Forest, InputError, Topology, within


def _hashable(grid: Sequence[int]) -> tuple[int, int]:
    rows, columns = grid
    return rows, columns


@attrs.frozen(kw_only=True)
class Quadtree(Topology):
    """Each node is the parent of the 2x2 nodes beneath it, or of one if the levels are equal.

    `transitions` gives a matrix to each child's direction, to all children alike, or to each level
    and direction. `root_grid` (rows, columns) gives each cell of the picture its own root row.
    """

    name: ClassVar[str] = "quadtree"

    transitions: Literal["direction", "tied", "level-direction"] = "direction"
    root_grid: tuple[int, int] = attrs.field(
        default=(1, 1),
        converter=_hashable,
        validator=attrs.validators.deep_iterable(within(1)),
    )

    def build(self, shapes: tuple[tuple[int, int], ...]) -> Forest:
        return _build(self, tuple(shapes))


# Pictures of one size share a forest, and with it the sorting into batches.
@lru_cache(maxsize=8)
def _build(tree: Quadtree, shapes: tuple[tuple[int, int], ...]) -> Forest:
    row, column = np.indices(shapes[0]).reshape(2, -1)
    (height, width), (cell_rows, cell_columns) = shapes[0], tree.root_grid
    parents = [np.full(row.size, -1)]
    labels = [row * cell_rows // height * cell_columns + column * cell_columns // width]
    first_above = 0
    label_of: dict[object, int] = {}
    for level, (above, shape) in enumerate(pairwise(shapes)):
        ratio = 1 if shape == above else 2
        if any(abs(side - ratio * upper) > 1 for side, upper in zip(shape, above, strict=True)):
            raise InputError(
                f"a quadtree's levels must double or keep their size, but {shape} follows {above}."
            )
        row, column = np.indices(shape).reshape(2, -1)
        parent_row = np.minimum(row // ratio, above[0] - 1)
        parents.append(
            first_above + parent_row * above[1] + np.minimum(column // ratio, above[1] - 1)
        )
        first_above += above[0] * above[1]

        directed = ratio == 2 and tree.transitions != "tied"
        family = ratio, level if tree.transitions == "level-direction" else 0
        own = [label_of.setdefault((family, turn), len(label_of)) for turn in range(4**directed)]
        labels.append(np.array(own)[(row % 2 * 2 + column % 2) * directed])
    return Forest(np.concatenate(parents), np.concatenate(labels))
