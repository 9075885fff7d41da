"""Forests as integer arrays, and the order in which their messages are passed."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt_core.arrays import Array
from hdphmt_core.errors import InputError

# Whole trees are gathered into batches of about this many nodes, whose tables stay in cache.
BATCH_NODES = 8192


@attrs.frozen(eq=False)
class Schedule:
    """A batch of whole trees, sorted into blocks whose messages are one matrix product.

    Parents come before children. A block's nodes share a depth and a label, and are all leaves or
    all not.

    Parameters
    ----------
    nodes : ndarray of shape (n,)
        Their rows in the forest.
    parent : ndarray of shape (n,)
        Indexes this order.
    label, is_leaf : ndarray of shape (n,)
        Of each node.
    block_starts : ndarray
        Where each block starts, and the last ends.
    most_children : int
        Of any one node.
    """

    nodes: Array
    parent: Array
    label: Array
    is_leaf: Array
    block_starts: Array
    most_children: int


def _integers(values: ArrayLike) -> Array:
    array = np.asarray(values)
    if array.ndim != 1 or array.size == 0 or array.dtype.kind not in "iu":
        raise InputError("a forest's parents and labels must be non-empty lists of integers.")
    array = array.astype(np.int64)
    array.flags.writeable = False
    return array


@attrs.frozen(eq=False, slots=False)
class Forest:
    """Trees, chains or lone nodes, as integer arrays with the nodes in any order.

    Parameters
    ----------
    parent : array_like of shape (N,)
        Each node's parent, or -1 for a root.
    label : array_like of shape (N,)
        Picks a child's transition matrix, or a root's row of starting probabilities.

    Examples
    --------
    >>> len(Forest([-1, 0, 0], [0, 0, 1]))
    3
    """

    parent: Array = attrs.field(converter=_integers)
    label: Array = attrs.field(converter=_integers)

    def __attrs_post_init__(self) -> None:
        if self.label.shape != self.parent.shape or self.label.min() < 0:
            raise InputError("a forest needs one label, zero or more, for each node.")
        stray = np.flatnonzero((self.parent < -1) | (self.parent >= len(self)))
        if stray.size:
            raise InputError(
                f"row {stray[0]} has the parent {self.parent[stray[0]]}, which is not a row. "
                "Mark a root with -1."
            )

    @classmethod
    def joined(cls, parts: "Sequence[Forest | Schedule]") -> "Forest":
        """One forest with the nodes of `parts`, one after another."""
        sizes = np.array([len(part.parent) for part in parts])
        parent = np.concatenate([part.parent for part in parts], dtype=np.int64)
        parent += np.repeat(np.cumsum(sizes) - sizes, sizes) * (parent >= 0)
        return cls(parent, np.concatenate([part.label for part in parts]))

    def __len__(self) -> int:
        return len(self.parent)

    @cached_property
    def n_root_labels(self) -> int:
        return int(self.label[self.parent < 0].max(initial=0)) + 1

    @cached_property
    def n_child_labels(self) -> int:
        return int(self.label[self.parent >= 0].max(initial=-1)) + 1

    def ancestry(self) -> tuple[Array, Array]:
        """Each node's tree, numbered in the order of the roots, and its depth: both (N,)."""
        is_root = self.parent < 0
        rows, tree = np.arange(len(self)), np.cumsum(is_root) - 1
        if (is_root | (self.parent == rows - 1)).all():  # sequences, end to end
            return tree, rows - np.flatnonzero(is_root)[tree]
        ancestor = np.where(is_root, rows, self.parent)
        depth = (~is_root).astype(np.int64)
        for _ in range(len(self).bit_length() + 1):
            if is_root[ancestor].all():
                return tree[ancestor], depth
            depth, ancestor = depth + depth[ancestor], ancestor[ancestor]
        looped = ancestor[~is_root[ancestor]].min()
        raise InputError(f"row {looped} is its own ancestor: the parents form a cycle.")

    def take(self, rows: Array) -> "Forest":
        """Those nodes, in that order. One whose parent is not among them becomes a root."""
        position = np.full(len(self) + 1, -1)
        position[rows] = np.arange(len(rows))
        parent = position[self.parent[rows]]
        is_cut = (parent < 0) & (self.parent[rows] >= 0)
        return Forest(parent, np.where(is_cut, 0, self.label[rows]))

    def subforest(self, trees: Array) -> tuple["Forest", Array]:
        """The forest of the given trees alone, and the rows that its nodes had here."""
        rows = np.flatnonzero(np.isin(self.ancestry()[0], trees))
        return self.take(rows), rows

    @cached_property
    def schedules(self) -> tuple[Schedule, ...]:
        """The batches, which depend on the forest alone."""
        tree, depth = self.ancestry()
        sizes = np.bincount(tree)
        batch = ((np.cumsum(sizes) - sizes) // BATCH_NODES)[tree]
        children = np.bincount(self.parent[self.parent >= 0], minlength=len(self))
        block = (2 * depth + (children == 0)) * (self.label.max() + 1) + self.label
        order = np.argsort(batch * (block.max() + 1) + block, kind="stable")
        position = np.empty_like(order)
        position[order] = np.arange(len(self))

        def schedule(start: int, stop: int) -> Schedule:
            nodes = order[start:stop]
            parent = self.parent[nodes]
            return Schedule(
                nodes=nodes,
                parent=np.where(parent < 0, -1, position[parent] - start).astype(np.int32),
                label=self.label[nodes].astype(np.int32),
                is_leaf=children[nodes] == 0,
                block_starts=_run_bounds(block[nodes]),
                most_children=int(children[nodes].max()),
            )

        return tuple(schedule(*bounds) for bounds in pairwise(_run_bounds(batch[order])))


def _run_bounds(values: Array) -> Array:
    return np.concatenate([[0], np.flatnonzero(np.diff(values)) + 1, [len(values)]])
