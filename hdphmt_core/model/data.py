"""Observations on forests, served in batches of whole trees."""

import operator
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cached_property, reduce
from itertools import islice
from typing import Any, TypeVar

import attrs
import numpy as np

from hdphmt_core.arrays import Array, Rng
from hdphmt_core.errors import InputError
from hdphmt_core.interfaces.emission import ConditionalEmission, Emission, IncompleteEmission
from hdphmt_core.interfaces.part import require
from hdphmt_core.model.forest import Forest, Schedule
from hdphmt_core.runtime.execution import current_runtime, for_worker, parallel_map

Result = TypeVar("Result")
Family = TypeVar("Family", bound=Emission)

# Batches that a worker adds up before it reports. One machine adds in the same order.
SHARE_BATCHES = 8
GAPS = "a row that lacks only some of its columns"


@attrs.frozen(eq=False, slots=False)
class Observed:
    """A forest with a value at each node, and what else is known of the nodes.

    Parameters
    ----------
    forest : Forest
        Of N nodes.
    values : ndarray of shape (N, D)
        What they emit. NaN is missing.
    group : ndarray of shape (N,), optional
        Each node's level, or kind of noise.
    hidden : ndarray of bool of shape (N,), optional
        True for a node with no observation, whose values are ignored. So is a row of NaN.
    censored : ndarray of bool of shape (N, D), optional
        True where a value is only a lower bound.
    known : ndarray of shape (N,), optional
        A node's state, or -1.
    weight : float
        The power to which the values' likelihood is raised. Below 1 it is tempered.
    switch_cost : float
        Nats that the states' posterior is charged for each node whose state is not its parent's.
    """

    forest: Forest
    values: Array
    group: Array = attrs.field()
    hidden: Array | None = attrs.field(default=None, kw_only=True)
    censored: Array | None = attrs.field(default=None, kw_only=True)
    known: Array | None = attrs.field(default=None, kw_only=True)
    weight: float = attrs.field(default=1.0, kw_only=True)
    switch_cost: float = attrs.field(default=0.0, kw_only=True)

    @group.default
    def _one_group(self) -> Array:
        return np.zeros(len(self.forest), np.uint8)

    def __attrs_post_init__(self) -> None:
        n_nodes, values = len(self.forest), self.values
        if values.ndim != 2 or len(values) != n_nodes:
            raise InputError(
                f"a forest of {n_nodes} nodes needs values of shape ({n_nodes}, D), "
                f"not {values.shape}."
            )
        shapes = {"hidden": (n_nodes,), "censored": values.shape, "known": (n_nodes,)}
        for name, mask in self._masks().items():
            if np.shape(mask) != shapes[name]:
                raise InputError(f"{name} must have the shape {shapes[name]}, not {mask.shape}.")
        hidden = np.zeros(n_nodes, bool) if self.hidden is None else np.array(self.hidden, bool)
        if values.size:
            suspects = np.flatnonzero(np.isnan(values[:, 0]))
            hidden[suspects] |= np.isnan(values[suspects]).all(axis=1)
        object.__setattr__(self, "hidden", hidden if hidden.any() else None)

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def joined(cls, parts: "Sequence[Observed]") -> "Observed":
        """One forest with the nodes of `parts`, one after another. It is tempered as the first."""
        masks: dict[str, Any] = {}
        for name, blank in ("hidden", False), ("censored", False), ("known", -1):
            given = [part._masks().get(name) for part in parts]
            for like in [mask for mask in given if mask is not None][:1]:
                masks[name] = np.concatenate(
                    [
                        np.full((len(part), *like.shape[1:]), blank) if mask is None else mask
                        for part, mask in zip(parts, given, strict=True)
                    ]
                )
        return cls(
            Forest.joined([part.forest for part in parts]),
            np.concatenate([part.values for part in parts]),
            np.concatenate([part.group for part in parts]),
            weight=parts[0].weight,
            switch_cost=parts[0].switch_cost,
            **masks,
        )

    def take(self, rows: Array) -> "Observed":
        """Those rows, in that order. One whose parent is not among them becomes a root."""
        masks: dict[str, Any] = {name: mask[rows] for name, mask in self._masks().items()}
        nodes = self.forest.take(rows), self.values[rows], self.group[rows]
        return Observed(*nodes, weight=self.weight, switch_cost=self.switch_cost, **masks)

    def random_trees(self, count: int, rng: Rng) -> "Observed":
        """At most `count` of the trees, chosen without replacement."""
        n_trees = int((self.forest.parent < 0).sum())
        if count >= n_trees:
            return self
        chosen = rng.choice(n_trees, count, replace=False)
        return self.take(np.flatnonzero(np.isin(self.forest.ancestry()[0], chosen)))

    def seen_by(self, emission: Emission | None) -> Array:
        """The values as `emission` takes them: beside their parents', if it is conditional."""
        return _seen_by(emission, self.values, self.forest.parent, self.hidden)

    def present(self, rows: Array) -> Array:
        """Those of the `rows` (N, ...) whose nodes have an observation."""
        return _without(rows, self.hidden)

    @cached_property
    def has_gaps(self) -> bool:
        """Whether some value is censored, or some row lacks only some of its columns."""
        return self.censored is not None or bool(np.isnan(self.present(self.values)).any())

    def _masks(self) -> dict[str, Array]:
        masks = {"hidden": self.hidden, "censored": self.censored, "known": self.known}
        return {name: mask for name, mask in masks.items() if mask is not None}


def _seen_by(
    emission: Emission | None, values: Array, parent: Array, hidden: Array | None
) -> Array:
    if not isinstance(emission, ConditionalEmission):
        return values
    is_unseen = parent < 0 if hidden is None else (parent < 0) | hidden[parent]
    return np.hstack([values, np.where(is_unseen[:, None], np.nan, values[parent])])


def _without(rows: Array, hidden: Array | None) -> Array:
    return rows if hidden is None else rows[~hidden]


def bind(emission: Family, observed: Observed) -> Family:
    """Bind an emission to the nodes that have an observation.

    Parameters
    ----------
    emission : Emission
        The family.
    observed : Observed
        What it is to learn from.

    Returns
    -------
    Emission
        A copy whose prior has the dimension and the scale of those values.
    """
    if observed.hidden is not None and observed.hidden.all():
        raise InputError("every value is missing.")
    if np.isnan(observed.present(observed.values)).any():
        require(emission, IncompleteEmission, GAPS)
    return emission.bind(observed.present(observed.seen_by(emission)))


@attrs.frozen(eq=False)
class Batch:
    """Some whole trees of a dataset. Its arrays are those of `Observed`, in the schedule's order.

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
        return self.observed.values.take(self.schedule.nodes, axis=0)

    @property
    def group(self) -> Array:
        return self.observed.group.take(self.schedule.nodes)

    @property
    def hidden(self) -> Array | None:
        return self._own(self.observed.hidden)

    @property
    def censored(self) -> Array | None:
        return self._own(self.observed.censored)

    @property
    def known(self) -> Array | None:
        return self._own(self.observed.known)

    def seen_by(self, emission: Emission) -> Array:
        """The values as `emission` takes them: beside their parents', if it is conditional."""
        return _seen_by(emission, self.values, self.schedule.parent, self.hidden)

    def present(self, rows: Array) -> Array:
        """Those of the `rows` (n, ...) whose nodes have an observation."""
        return _without(rows, self.hidden)

    def groups(self) -> Sequence[tuple[int, Array | slice]]:
        """Each group present, with the positions of its nodes that have an observation.

        They are a slice if they follow each other, as a quadtree's levels do, which spares copies.
        """
        group = self.group
        bounds = [0, *(np.flatnonzero(group[1:] != group[:-1]) + 1).tolist(), len(group)]
        numbers = group[bounds[:-1]].tolist()
        if self.observed.hidden is None and len(set(numbers)) == len(numbers):
            return list(zip(numbers, map(slice, bounds, bounds[1:]), strict=True))
        group, nodes = self.present(group), self.present(np.arange(len(group)))
        return [(number, nodes[group == number]) for number in np.unique(group).tolist()]

    def _own(self, mask: Array | None) -> Array | None:
        return None if mask is None else mask[self.schedule.nodes]

    def _detached(self) -> "Batch":
        """With its own nodes alone, so that it is light to send."""
        nodes = self.schedule.nodes
        in_order = attrs.evolve(self.schedule, nodes=np.arange(len(nodes)))
        return Batch(self.index, self.observed.take(nodes), in_order)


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
        shares = (map(Batch._detached, batches[at : at + SHARE_BATCHES]) for at in starts)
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

    def some_values(self, rng: Rng, limit: int = 50_000, emission: Emission | None = None) -> Array:
        """About `limit` random observed rows, as `emission` takes them: enough to start a model."""
        share = limit / self.n_nodes
        sets = (item.present(item.seen_by(emission)) for item in self.observed)
        return np.concatenate(
            [values[rng.random(len(values)) < share] if share < 1 else values for values in sets]
        )


def _sum(terms: Iterable[Result]) -> Result:
    return reduce(operator.add, terms)
