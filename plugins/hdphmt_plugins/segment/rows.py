"""The orders and the pieces in which the rows to segment are taken."""

from collections.abc import Iterable, Iterator

import attrs
import numpy as np

from hdphmt_core import Array, ContinuousEmission, Emission, Forest, Observed, Rng
from hdphmt_plugins.emissions.column_family import ColumnFamily
from hdphmt_plugins.emissions.product import families_of

# A column is rounded if its values are repeated this often on average.
MIN_REPEATS = 2
# But if it has so few values, and under this share of the rows change it, they are levels without
# noise. Those are spread over only this share of the step between them.
MAX_EXACT_LEVELS, MAX_EXACT_CHANGES, EXACT_SPREAD = 12, 0.1, 0.02
# Stretches of this many rows tell apart states whose single values overlap.
STRETCH_ROWS = 16
# A first state has this many rows on average, or more.
MIN_ROWS = 8
# A sample of a long table has up to this many stretches.
SAMPLED_STRETCHES = 100


def shuffled(rows: Observed, rng: Rng) -> Observed:
    """In a random order that depends on the rows' contents, not on the order they came in."""
    forest, values = rows.forest, rows.values
    above = np.where(forest.parent[:, None] < 0, 0, values[forest.parent])
    order = np.lexsort([*above.T, *values.T, forest.label, forest.ancestry()[1]])
    return rows.take(order[rng.permutation(len(order))])


def cut(rows: Observed, length: int) -> Observed:
    """With a new root every `length` generations, so that no batch is large."""
    parent, label = rows.forest.parent, rows.forest.label
    is_cut = (rows.forest.ancestry()[1] % length == 0) & (parent >= 0)
    return attrs.evolve(rows, forest=Forest(np.where(is_cut, -1, parent), label * ~is_cut))


def dequantised(rows: Observed, emission: Emission, rng: Rng) -> Observed:
    """With each rounded column that has a density spread evenly over its rounding interval.

    Otherwise a density gains without limit from a state for each repeated value.
    """
    values, later = rows.values.copy(), np.flatnonzero(rows.forest.parent >= 0)
    for family, columns in families_of(emission, values.shape[1]):
        is_positive = isinstance(family, ColumnFamily) and family.has_positive_density
        levels: Iterable[int] = (
            family.continuous_columns() if isinstance(family, ContinuousEmission) else []
        )
        for at in columns if is_positive else [columns[own] for own in levels]:
            column = values[:, at]
            steps = np.diff(np.unique(column[~np.isnan(column)]))
            if 0 < len(steps) < len(rows) / MIN_REPEATS:
                step = np.quantile(steps, 0.5, method="lower")
                changes = np.count_nonzero(
                    np.abs(column[later] - column[rows.forest.parent[later]]) > 0
                )
                if len(steps) < MAX_EXACT_LEVELS and changes < MAX_EXACT_CHANGES * len(later):
                    step = EXACT_SPREAD * steps.min()
                reach = np.minimum(step, column) if is_positive else step
                column += reach * rng.uniform(-0.5, 0.5, len(rows))
    return attrs.evolve(rows, values=values)


def in_time(forest: Forest) -> Array:
    """The rows, tree after tree and from the root down."""
    return np.lexsort(forest.ancestry()[::-1])


def unbranched(forest: Forest) -> tuple[Array, Array]:
    """The rows, one unbranched line after another, and where each line starts and the last ends."""
    n_children = np.bincount(forest.parent + 1, minlength=len(forest) + 1)[1:]
    parent = np.where(n_children[forest.parent] > 1, -1, forest.parent)
    order = in_time(Forest(parent, forest.label))
    return order, np.r_[np.flatnonzero(parent[order] < 0), len(order)]


def seedings(rows: Observed, n_states: int, rng: Rng) -> Iterator[Array]:
    """First states (N,), too many on purpose: clusters of single rows, short stretches and long."""
    order = in_time(rows.forest)
    n_states = min(n_states, max(len(order) // MIN_ROWS, min(len(order), MIN_ROWS)))
    lengths = {1, STRETCH_ROWS, max(1, len(order) // (2 * n_states))}
    for length in sorted(lengths):
        clusters = _clusters(describe_stretches(rows.values, order, length), n_states, rng)[0]
        states = np.empty(len(order), np.int64)
        states[order] = clusters[np.arange(len(order)) // length]
        yield states


def describe_stretches(values: Array, order: Array, length: int) -> Array:
    """The means and standard deviations of each `length` rows of `order`, in standard units."""
    starts, described = np.arange(0, len(values), length), []
    for column in (unordered[order] for unordered in values.T):
        seen = ~np.isnan(column)
        centred = np.where(seen, column - np.nansum(column) / max(1, seen.sum()), 0)
        standard = centred / (np.abs(centred).mean() or 1)
        sizes = np.maximum(np.add.reduceat(seen, starts, dtype=float), 1)
        mean, square = (np.add.reduceat(standard**power, starts) / sizes for power in (1, 2))
        described += [mean, np.sqrt(np.maximum(square - mean**2, 0))][: min(length, 2)]
    return np.column_stack(described)


def sample_of(rows: Observed, size: int, rng: Rng) -> Array:
    """About `size` rows, in stretches. Half are picked for being unlike the others, so that a rare
    state is among them."""
    order, length = in_time(rows.forest), max(1, size // SAMPLED_STRETCHES)
    described = describe_stretches(rows.values, order, length)
    picked = rng.choice(len(described), min(len(described), SAMPLED_STRETCHES // 2), replace=False)
    picked = np.union1d(picked, _clusters(described, SAMPLED_STRETCHES // 2, rng)[1])
    if rows.known is not None:
        labels = rows.known[order]
        picked = np.union1d(picked, np.unique(labels, return_index=True)[1] // length)
    return np.sort(order[np.isin(np.arange(len(order)) // length, picked)])


def _clusters(points: Array, n_clusters: int, rng: Rng) -> tuple[Array, list[int]]:
    """Each point's nearest seed, and the seeds, which k-means++ picks: far points get their own."""
    nearest, distances = np.zeros(len(points), np.int64), np.full(len(points), np.inf)
    seeds = [int(rng.integers(len(points)))]
    while True:
        own = np.square(points - points[seeds[-1]]).sum(axis=1)
        nearest[own < distances], distances = len(seeds) - 1, np.minimum(own, distances)
        if len(seeds) == n_clusters or not distances.any():
            return nearest, seeds
        seeds.append(int(rng.choice(len(points), p=distances / distances.sum())))
