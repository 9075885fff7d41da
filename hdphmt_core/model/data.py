"""Observations on forests, served in batches of whole trees."""

import operator
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import reduce
from itertools import islice
from typing import TypeVar

import attrs
import numpy as np

from hdphmt_core.arrays import Array, Rng
from hdphmt_core.errors import InputError
from hdphmt_core.model.forest import Forest, Schedule
from hdphmt_core.runtime.execution import current_runtime, for_worker, parallel_map

Result = TypeVar("Result")

# Batches that a worker adds up before it reports. One machine adds in the same order.
SHARE_BATCHES = 8


@attrs.frozen(eq=False)
class Observed:
    """A forest with a value at each node.

    Parameters
    ----------
    forest : Forest
        Of N nodes.
    values : ndarray of shape (N, D)
        What they emit.
    group : ndarray of shape (N,), optional
        Each node's level, or kind of noise.
    """

    forest: Forest
    values: Array
    group: Array = attrs.field()

    @group.default
    def _one_group(self) -> Array:
        return np.zeros(len(self.forest), np.uint8)

    def __attrs_post_init__(self) -> None:
        if self.values.ndim != 2 or len(self.values) != len(self.forest):
            raise InputError(
                f"a forest of {len(self.forest)} nodes needs values of shape "
                f"({len(self.forest)}, D), not {self.values.shape}."
            )

    def random_trees(self, count: int, rng: Rng) -> "Observed":
        """At most `count` of the trees, chosen without replacement."""
        n_trees = int((self.forest.parent < 0).sum())
        if count >= n_trees:
            return self
        forest, rows = self.forest.subforest(rng.choice(n_trees, count, replace=False))
        return Observed(forest, self.values[rows], self.group[rows])


@attrs.frozen(eq=False)
class Batch:
    """Some whole trees of a dataset.

    Parameters
    ----------
    index : int
        Numbers it in its dataset, and seeds its draws.
    observed : Observed
        The forest and values that it is part of.
    schedule : Schedule
        Its nodes, in the order of the messages.
    """

    index: int
    observed: Observed
    schedule: Schedule

    @property
    def values(self) -> Array:
        """(n, D), in the schedule's order."""
        return self.observed.values.take(self.schedule.nodes, axis=0)

    @property
    def group(self) -> Array:
        """(n,), in the schedule's order."""
        return self.observed.group.take(self.schedule.nodes)

    def groups(self) -> Iterator[tuple[int, Array]]:
        """Each group present, with the positions of its nodes in the schedule."""
        group = self.group
        for number in np.flatnonzero(np.bincount(group)):
            yield int(number), np.flatnonzero(group == number)


@attrs.frozen(eq=False)
class _DetachedBatch(Batch):
    """A batch whose `observed` is its own nodes alone, in order, so that it is light to send."""

    @classmethod
    def of(cls, batch: Batch) -> "_DetachedBatch":
        forest = Forest(batch.schedule.parent, batch.schedule.label)
        return cls(batch.index, Observed(forest, batch.values, batch.group), batch.schedule)

    @property
    def values(self) -> Array:
        return self.observed.values.copy()

    @property
    def group(self) -> Array:
        return self.observed.group


class Dataset:
    """Forests that share a model.

    Parameters
    ----------
    observed : sequence of Observed
        The forests and their values.
    noise : ndarray of shape (groups, D, D), optional
        The covariance of the Gaussian noise on each group's values, if they are not clean.
    """

    def __init__(self, observed: Iterable[Observed], noise: Array | None = None) -> None:
        self.observed = tuple(observed)
        if not self.observed:
            raise InputError("there is no data to learn from.")
        self.noise = noise
        pairs = ((item, schedule) for item in self.observed for schedule in item.forest.schedules)
        self.batches = tuple(Batch(index, *pair) for index, pair in enumerate(pairs))
        self.n_nodes = sum(len(item.forest) for item in self.observed)
        self.n_root_labels = max(item.forest.n_root_labels for item in self.observed)
        self.n_child_labels = max(item.forest.n_child_labels for item in self.observed)

    def map(
        self, function: Callable[[Batch], Result], which: slice = slice(None)
    ) -> Generator[Result, None, None]:
        """Apply `function` to the batches in parallel, and yield the results in order."""
        return parallel_map(function, self.batches[which])

    def total(self, function: Callable[[Batch], Result], which: slice = slice(None)) -> Result:
        """Add up `function` over the batches, always in one order.

        On a cluster the batches stay with the workers, which send back only their sums.
        """
        batches, cluster = self.batches[which], current_runtime().cluster
        starts = range(0, len(batches), SHARE_BATCHES)
        if cluster is None or len(starts) == 1:
            results = self.map(function, which)
            try:
                return _sum(_sum(islice(results, SHARE_BATCHES)) for _ in starts)
            finally:
                results.close()
        shares = (map(_DetachedBatch.of, batches[at : at + SHARE_BATCHES]) for at in starts)
        held = cluster.hold(self, which.indices(len(self.batches)), lambda: map(list, shares))
        total: Result = _sum(
            cluster.map(for_worker(lambda share: _sum(map(function, share))), held)
        )
        return total

    def per_node(self, function: Callable[[Batch], Array]) -> Array:
        """Gather a result per node, (n, ...) for a batch, in the data's own order: (N, ...)."""
        gathered = np.empty(0)
        offset = done = 0
        for batch, result in zip(self.batches, self.map(function), strict=True):
            if done == 0:
                gathered = np.empty((self.n_nodes, *result.shape[1:]), result.dtype)
            gathered[offset + batch.schedule.nodes] = result
            done += len(result)
            if done - offset == len(batch.observed.forest):
                offset = done
        return gathered

    def some_values(self, rng: Rng, limit: int = 50_000) -> Array:
        """About `limit` random rows, or all if there are fewer: enough to start a model."""
        if self.n_nodes <= limit:
            return np.concatenate([item.values for item in self.observed])
        share = limit / self.n_nodes
        sets = [item.values for item in self.observed]
        return np.concatenate([values[rng.random(len(values)) < share] for values in sets])


def _sum(terms: Iterable[Result]) -> Result:
    return reduce(operator.add, terms)
