"""Topologies: from the shapes of a pyramid's levels to a forest."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from hdphmt_core.arrays import Array
from hdphmt_core.interfaces.features import ndims_where
from hdphmt_core.interfaces.part import Part
from hdphmt_core.model.data import Observed
from hdphmt_core.model.forest import Forest


class Topology(Part):
    """How the levels of a feature transform are linked into a forest."""

    kind: ClassVar[str] = "topology"

    @abstractmethod
    def build(self, shapes: tuple[tuple[int, ...], ...]) -> Forest:
        """Link levels with these sides, coarsest first. Nodes go level by level, in C order.

        Any further nodes come after those, and have no observation.
        """

    def observe(self, levels: Sequence[Array]) -> Observed:
        """Put a transform's levels on their forest. Each node's group is its level."""
        shapes = tuple(level.shape[:-1] for level in levels)
        values = np.concatenate([level.reshape(-1, level.shape[-1]) for level in levels])
        group = np.repeat(np.arange(len(shapes), dtype=np.uint8), list(map(math.prod, shapes)))
        forest = self.build(shapes)
        if (added := len(forest) - len(values)) <= 0:
            return Observed(forest, values, group)
        hidden = np.arange(len(forest)) >= len(values)
        values, group = np.pad(values, [(0, added), (0, 0)]), np.pad(group, (0, added))
        return Observed(forest, values, group, hidden=hidden)

    def ndims(self) -> tuple[int, ...]:
        """The numbers of sides that its levels may have. By default, those that `build` takes."""

        def links(ndim: int) -> bool:
            shapes = (2,) * ndim, (4,) * ndim
            return len(self.build(shapes)) >= sum(map(math.prod, shapes))

        return ndims_where(links) or (2,)


def split_levels(per_node: Array, like: Sequence[Array]) -> list[Array]:
    """Put a value for each node back on the levels' grids: the reverse of `Topology.observe`.

    Parameters
    ----------
    per_node : ndarray of shape (N, ...)
        In the forest's order. Nodes past the levels' own are left out.
    like : sequence of ndarray
        The levels.

    Returns
    -------
    list of ndarray
        A grid for each level.
    """
    bounds = np.cumsum([math.prod(level.shape[:-1]) for level in like])
    pieces = zip(np.split(per_node, bounds)[:-1], like, strict=True)
    return [piece.reshape(level.shape[:-1] + per_node.shape[1:]) for piece, level in pieces]
