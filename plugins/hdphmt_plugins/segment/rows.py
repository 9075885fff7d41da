"""The rows to segment, and the orders and pieces in which they are taken."""

import attrs
import numpy as np

from hdphmt_core import Array, ContinuousEmission, Emission, Forest, Observed, Rng

# A column is rounded if its values are repeated this often on average.
MIN_REPEATS = 2


@attrs.frozen(eq=False)
class Rows:
    """A forest's `values` (N, D), with NaN where missing. `censored` (N, D) is True for a lower
    bound, and `known` (N,) holds a row's state or -1."""

    forest: Forest
    values: Array
    censored: Array | None = None
    known: Array | None = None

    @classmethod
    def of(cls, data: "Rows | Observed") -> "Rows":
        return data if isinstance(data, Rows) else cls(data.forest, data.values)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Array) -> "Rows":
        """Those rows, in that order. One whose parent is not among them becomes a root."""
        position = np.full(len(self) + 1, -1)
        position[rows] = np.arange(len(rows))
        parent, label = position[self.forest.parent[rows]], self.forest.label[rows]
        label = np.where((parent < 0) & (self.forest.parent[rows] >= 0), 0, label)
        notes = (None if note is None else note[rows] for note in (self.censored, self.known))
        return Rows(Forest(parent, label), self.values[rows], *notes)

    def shuffle(self, rng: Rng) -> Array:
        """A random order that depends on the rows' contents, not on the order they came in."""
        forest, values = self.forest, self.values
        above = np.where(forest.parent[:, None] < 0, 0, values[forest.parent])
        order = np.lexsort([*above.T, *values.T, forest.label, forest.ancestry()[1]])
        return order[rng.permutation(len(order))]

    def cut(self, length: int) -> "Rows":
        """With a new root every `length` generations, so that no batch is large."""
        is_cut = (self.forest.ancestry()[1] % length == 0) & (self.forest.parent >= 0)
        parent, label = self.forest.parent, self.forest.label
        return attrs.evolve(self, forest=Forest(np.where(is_cut, -1, parent), label * ~is_cut))

    def dequantised(self, emission: Emission, rng: Rng) -> "Rows":
        """With each rounded column that has a density spread evenly over its rounding interval.
        Otherwise a density gains without limit from a state for each repeated value."""
        values, is_level = self.values, isinstance(emission, ContinuousEmission)
        levels = list(emission.continuous_columns()) if is_level else []  # type: ignore[attr-defined]
        positive = list(getattr(emission, "positive_columns", list)())
        for column in levels + positive:
            steps = np.diff(np.unique(values[:, column]))
            steps = steps[~np.isnan(steps)]
            if 0 < len(steps) < len(self) / MIN_REPEATS:
                step = np.quantile(steps, 0.5, method="lower")
                values = values.copy() if values is self.values else values
                reach = np.minimum(step, values[:, column]) if column in positive else step
                values[:, column] += reach * rng.uniform(-0.5, 0.5, len(self))
        return attrs.evolve(self, values=values)


def in_time(forest: Forest) -> Array:
    """The rows, tree after tree and from the root down."""
    return np.lexsort(forest.ancestry()[::-1])


def unbranched(forest: Forest) -> tuple[Array, Array]:
    """The rows, one unbranched line after another, and where each line starts and the last ends."""
    n_children = np.bincount(forest.parent + 1, minlength=len(forest) + 1)[1:]
    parent = np.where(n_children[forest.parent] > 1, -1, forest.parent)
    order = in_time(Forest(parent, forest.label))
    return order, np.r_[np.flatnonzero(parent[order] < 0), len(order)]
