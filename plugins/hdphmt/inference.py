"""Exact inference in a hidden Markov tree or chain whose parameters are given, on plain arrays.

All four functions take the same arguments. Nodes may be in any order, and a probability of zero is
exact.

Examples
--------
>>> import numpy as np, hdphmt
>>> problem = [-1, 0, 0], [1, 0], [[0.9, 0.1], [0, 1]], np.log([[1, 1], [1, 99], [99, 1]])
>>> hdphmt.inference.most_likely(*problem).tolist()
[0, 1, 0]
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from hdphmt._forests import as_forest
from hdphmt._seeds import RandomState, generator
from hdphmt_core import (
    Array,
    ImpossibleError,
    InputError,
    Propagator,
    Schedule,
    Transitions,
    parallel_map,
    propagator,
)

__all__ = ["draw", "log_likelihood", "marginals", "most_likely"]

# Rows that were stored in single precision sum to 1 within this.
SUM_TOLERANCE = 1e-5


def marginals(
    parents: ArrayLike,
    initial: ArrayLike,
    transitions: ArrayLike,
    log_evidence: ArrayLike,
    labels: ArrayLike | None = None,
) -> Array:
    """Give each node's posterior over the states.

    Parameters
    ----------
    parents : array_like of shape (N,)
        Each node's parent. A root has -1, or itself as in scikit-image's `max_tree`. A chain of N
        steps is ``np.arange(N) - 1``.
    initial : array_like of shape (K,)
        The probabilities of a root's states.
    transitions : array_like of shape (K, K) or (L, K, K)
        From a parent's state (row) to its child's (column).
    log_evidence : array_like of shape (N, K)
        log p(a node's value | its state). A node with no value has a row of zeros.
    labels : array_like of shape (N,), optional
        Which of the L matrices leads to each node. A root's is ignored.

    Returns
    -------
    ndarray of shape (N, K)
        Each row sums to 1.

    Examples
    --------
    >>> marginals([-1, 0], [1, 0], [[0, 1], [1, 0]], [[0, 0], [-2, -3]]).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    problem = _Problem(parents, initial, transitions, log_evidence, labels)
    return problem.per_node(lambda engine, *batch: engine.marginals(*batch).probabilities)


def log_likelihood(
    parents: ArrayLike,
    initial: ArrayLike,
    transitions: ArrayLike,
    log_evidence: ArrayLike,
    labels: ArrayLike | None = None,
) -> float:
    """Give the log-probability of the values, with the states summed out.

    Parameters
    ----------
    parents, initial, transitions, log_evidence, labels : array_like
        As for `marginals`.

    Returns
    -------
    float
        Minus infinity if the values are impossible.

    Examples
    --------
    >>> log_likelihood([-1, 0], [1, 0], [[0, 1], [1, 0]], [[0, 0], [-2, -3]])
    -3.0
    """
    problem = _Problem(parents, initial, transitions, log_evidence, labels)
    try:
        return float(sum(problem.map(lambda engine, *batch: engine.log_likelihood(*batch))))
    except ImpossibleError:
        return -np.inf


def most_likely(
    parents: ArrayLike,
    initial: ArrayLike,
    transitions: ArrayLike,
    log_evidence: ArrayLike,
    labels: ArrayLike | None = None,
) -> Array:
    """Give the most probable joint states, by max-product (Viterbi's algorithm).

    Parameters
    ----------
    parents, initial, transitions, log_evidence, labels : array_like
        As for `marginals`.

    Returns
    -------
    ndarray of shape (N,)
        From 0 to K - 1.

    Examples
    --------
    >>> most_likely([-1, 0], [1, 0], [[0, 1], [1, 0]], [[0, 0], [-2, -3]]).tolist()
    [0, 1]
    """
    problem = _Problem(parents, initial, transitions, log_evidence, labels)
    return problem.per_node(lambda engine, *batch: engine.most_likely(*batch)).astype(np.int64)


def draw(
    parents: ArrayLike,
    initial: ArrayLike,
    transitions: ArrayLike,
    log_evidence: ArrayLike,
    labels: ArrayLike | None = None,
    random_state: RandomState = 0,
) -> Array:
    """Draw joint states from their posterior.

    Parameters
    ----------
    parents, initial, transitions, log_evidence, labels : array_like
        As for `marginals`.
    random_state : int, Generator or None
        The seed. Pass one generator again and again for many draws.

    Returns
    -------
    ndarray of shape (N,)
        From 0 to K - 1.

    Examples
    --------
    >>> draw([-1, 0], [1, 0], [[0, 1], [1, 0]], [[0, 0], [-2, -3]]).tolist()
    [0, 1]
    """
    problem = _Problem(parents, initial, transitions, log_evidence, labels)
    uniforms = generator(random_state).random(len(problem.evidence))
    states = problem.per_node(
        lambda engine, own, table: engine.draw(own, table, uniforms[own.nodes])[0]
    )
    return states.astype(np.int64)


class _Problem:
    """The arguments, checked and laid out for the engine."""

    def __init__(
        self,
        parents: ArrayLike,
        initial: ArrayLike,
        transitions: ArrayLike,
        log_evidence: ArrayLike,
        labels: ArrayLike | None,
    ) -> None:
        root, child = _numbers(initial, "initial"), _numbers(transitions, "transitions")
        links, self.evidence = _numbers(parents, "parents"), _numbers(log_evidence, "log_evidence")
        if root.ndim != 1 or not root.size:
            raise InputError(f"initial must have the shape (states,), not {root.shape}.")
        if child.ndim != 2 + (labels is not None) or child.shape[-2:] != 2 * root.shape:
            raise InputError(
                f"transitions must have the shape {2 * root.shape}, or with `labels` a stack of "
                f"matrices, not {child.shape}."
            )
        if self.evidence.shape != (links.size, len(root)):
            raise InputError(
                f"log_evidence must have the shape {links.size, len(root)}, a row for each "
                f"node, not {self.evidence.shape}."
            )
        if not self.evidence.max(initial=0) < np.inf:
            raise InputError(
                "log_evidence has NaN or plus infinity. Give a node with no value zeros."
            )
        for name, rows in ("initial", root), ("transitions", child):
            if not (rows >= 0).all() or not (np.abs(rows.sum(axis=-1) - 1) < SUM_TOLERANCE).all():
                raise InputError(
                    f"{name} must be probabilities: none below 0, and each row's sum 1."
                )
        if links.ndim == 1:
            links = np.where(links == np.arange(len(links)), -1, links)
        self.schedules = as_forest(len(self.evidence), None, links, labels, "labels").schedules
        self.engine = propagator(Transitions(root[None], child.reshape(-1, *child.shape[-2:])))

    def map(
        self, function: Callable[[Propagator, Schedule, Array], Array | float]
    ) -> list[Array | float]:
        def answer(schedule: Schedule) -> Array | float:
            return function(self.engine, schedule, self.evidence[_rows(schedule)])

        return list(parallel_map(answer, self.schedules))

    def per_node(self, function: Callable[[Propagator, Schedule, Array], Array]) -> Array:
        results = list(map(np.asarray, self.map(function)))
        if len(results) == 1 and isinstance(_rows(self.schedules[0]), slice):
            return results[0]
        gathered = np.empty((len(self.evidence), *results[0].shape[1:]), results[0].dtype)
        for schedule, result in zip(self.schedules, results, strict=True):
            gathered[schedule.nodes] = result
        return gathered


def _rows(schedule: Schedule) -> Array | slice:
    """As a slice if they are in order, as those of a chain are, which spares a copy."""
    nodes = schedule.nodes
    return slice(nodes[0], nodes[-1] + 1) if (np.diff(nodes) == 1).all() else nodes


def _numbers(given: ArrayLike, name: str) -> Array:
    try:
        return np.asarray(given).astype(float, casting="same_kind", copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of real numbers: {error}.") from error
