"""The weak-limit hierarchical Dirichlet process over transitions (journal 3.3, A.2 and C.2)."""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core.arrays import Array, Rng
from hdphmt_core.model.records import PROBABILITY_FLOOR, Counts, Transitions
from hdphmt_core.runtime.kernels import compiled


def sample_dirichlet(concentrations: Array, rng: Rng) -> Array:
    """Draw along the last axis, floored. In logs, since gamma draws of tiny shape underflow.

    Parameters
    ----------
    concentrations : ndarray of shape (..., K)
        Above zero.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    ndarray
        Probabilities of the same shape.
    """
    shape = np.maximum(concentrations, np.finfo(float).eps)
    logs = np.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential(shape.shape) / shape
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    floored: Array = np.maximum(weights / weights.sum(axis=-1, keepdims=True), PROBABILITY_FLOOR)
    return floored


def count_transitions(
    parent: Array, label: Array, states: Array, shape: tuple[int, int, int]
) -> tuple[Array, Array]:
    """Count the roots' states, and the moves from parents to children.

    Parameters
    ----------
    parent, label : ndarray of shape (n,)
        As in `Forest`.
    states : ndarray of shape (n,)
        Of the nodes.
    shape : tuple of int
        The numbers of root labels, child labels and states.

    Returns
    -------
    tuple of ndarray
        The root and child counts, shaped as in `Transitions`.
    """
    n_roots, n_children, n_states = shape
    counts = np.zeros((n_roots + n_children * n_states, n_states), np.int64)
    add_transitions(parent, label, states, n_roots, counts)
    return counts[:n_roots], counts[n_roots:].reshape(n_children, n_states, n_states)


@compiled
def add_transitions(
    parent: Array, label: Array, states: Array, n_roots: int, counts: Array
) -> None:
    """Add one for each node to `counts`, which is shaped as `Counts.rows`."""
    n_rows, n_states = counts.shape
    for node in range(len(states)):
        row = label[node]
        if parent[node] >= 0:
            row = n_roots + row * n_states + states[parent[node]]
        if not (0 <= row < n_rows and 0 <= states[node] < n_states):
            raise IndexError("a state or a label is outside the shape of the counts.")
        counts[row, states[node]] += 1


@compiled
def count_tables(customers: Array, concentrations: Array, rng: Rng) -> Array:
    """Seat `customers` (M,) in M Chinese restaurants, and count the tables of each (eq. 22)."""
    tables = np.zeros(len(customers), np.int64)
    for restaurant in range(len(customers)):
        concentration = concentrations[restaurant]
        for seated in range(customers[restaurant]):
            opens = rng.random() * (concentration + seated) < concentration
            tables[restaurant] += opens or seated == 0
    return tables


def sample_tables(customers: Array, concentrations: Array | float, rng: Rng) -> Array:
    """Draw the number of tables in Chinese restaurants (journal eq. 22).

    Parameters
    ----------
    customers, concentrations : ndarray
        They broadcast together. Fractional customers are rounded.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    ndarray
        The tables.
    """
    spread = np.broadcast_to(concentrations, customers.shape).astype(np.float64).ravel()
    whole = np.rint(customers).astype(np.int64).ravel()
    return count_tables(whole, spread, rng).reshape(customers.shape)


def sample_concentration(
    current: float, customers: Array, n_tables: float, prior_mean: float, rng: Rng
) -> float:
    """One auxiliary-variable update of the concentration that restaurants of `customers` share.

    The scheme is that of Teh, Jordan, Beal and Blei (2006), appendix A.

    Parameters
    ----------
    current : float
        The concentration.
    customers : ndarray
        In each restaurant.
    n_tables : int
        In all of them.
    prior_mean : float
        Of its gamma prior.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    float
        The new concentration.
    """
    sizes = customers[customers > 0]
    log_fractions = np.log(rng.beta(current + 1, sizes))
    switched = rng.random(len(sizes)) * (sizes + current) < sizes
    rate = Franchise.PRIOR_SHAPE / prior_mean - log_fractions.sum()
    return float(rng.gamma(Franchise.PRIOR_SHAPE + n_tables - switched.sum(), 1 / rate))


@attrs.frozen(eq=False)
class Franchise:
    """The top of the hierarchical Dirichlet process.

    Parameters
    ----------
    state_weights : ndarray of shape (K,)
        The global weights.
    alpha, gamma : float
        The concentrations.
    """

    # A resampled concentration has a gamma prior of this shape, whose mean is the setting's value.
    PRIOR_SHAPE: ClassVar[float] = 2.0

    state_weights: Array
    alpha: float
    gamma: float

    def resample(
        self, counts: Counts, rng: Rng, prior_means: tuple[float, float] | None = None
    ) -> "Franchise":
        """Draw the weights (eq. 51), and alpha and gamma too if their `prior_means` are given.

        The transitions are integrated out, so they must be drawn after this.
        """
        customers = np.rint(counts.rows)
        tables = sample_tables(customers, self.alpha * self.state_weights, rng).sum(axis=0)
        alpha, gamma, n_states = self.alpha, self.gamma, len(tables)
        if prior_means is not None:
            sizes = customers.sum(axis=1)
            alpha = sample_concentration(alpha, sizes, tables.sum(), prior_means[0], rng)
            # In the weak limit a state may stand for several dishes, so these are counted too.
            dishes = sample_tables(tables, gamma / n_states, rng).sum()
            gamma = sample_concentration(
                gamma, tables.sum(keepdims=True), dishes, prior_means[1], rng
            )
        return Franchise(sample_dirichlet(tables + gamma / n_states, rng), alpha, gamma)

    def sample_transitions(self, counts: Counts, rng: Rng) -> Transitions:
        """Eq. 50."""
        prior = self.alpha * self.state_weights
        return Transitions(
            sample_dirichlet(counts.root + prior, rng), sample_dirichlet(counts.child + prior, rng)
        )

    def mean_transitions(self, counts: Counts) -> Transitions:
        """The mean of eq. 50."""
        root, child = (
            part + self.alpha * self.state_weights for part in (counts.root, counts.child)
        )
        return Transitions(root / root.sum(-1, keepdims=True), child / child.sum(-1, keepdims=True))
