"""First partitions of the rows, too fine on purpose: clusters of values, and of stretches."""

from collections.abc import Iterator

import numpy as np

from hdphmt_core import Array, Rng
from hdphmt_plugins.segment.rows import Rows, in_time

# Stretches of this many rows tell apart states whose single values overlap.
STRETCH_ROWS = 16
# A first state has this many rows on average, or more.
MIN_ROWS = 8
# A sample of a long table has up to this many stretches.
SAMPLED_STRETCHES = 100


def seedings(rows: Rows, n_states: int, rng: Rng) -> Iterator[Array]:
    """States (N,) that cluster single rows, short stretches and long ones."""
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


def sample_of(rows: Rows, size: int, rng: Rng) -> Array:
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
