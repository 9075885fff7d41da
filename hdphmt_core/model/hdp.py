"""The weak-limit hierarchical Dirichlet process over transitions (journal 3.3, A.2 and C.2)."""

import math
from typing import ClassVar

import attrs
import numpy as np
from scipy.special import gammaln

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.errors import InputError
from hdphmt_core.model.records import PROBABILITY_FLOOR, Counts, Draw, Transitions
from hdphmt_core.model.vector_math import fast_exp, fast_log, fast_max, use_widest_vectors
from hdphmt_core.runtime.compiler import jit
from hdphmt_core.runtime.kernels import compiled

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
# The Taylor series of sin(pi x), to 1e-11 for x within a half.
_SINE = np.array([(-1) ** (n // 2) * math.pi**n / math.factorial(n) for n in range(15, 0, -2)])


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
    if not np.isfinite(concentrations).all():
        raise InputError("a Dirichlet's concentrations must be finite.")
    shapes = np.ascontiguousarray(concentrations, np.float64).reshape(-1, concentrations.shape[-1])
    return dirichlet_rows(shapes, np.uint64(rng.integers(2**63))).reshape(concentrations.shape)


@jit
def _uniforms(counter: np.uint64) -> tuple[float, float]:
    """Two numbers in (0, 1) from SplitMix64, which needs no state and so runs on vector units."""
    bits = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    high, low = np.uint32(bits >> np.uint64(32)), np.uint32(bits)
    return (float(high) + 0.5) / 2**32, (float(low) + 0.5) / 2**32


@jit
def _try_log_gammas(shapes: Array, counters: Array, count: int, logs: Array) -> None:
    """The `logs` of gamma draws by Marsaglia and Tsang's (2000) method; infinity where it refuses.

    Each is a draw of the shape plus one, times a uniform to the power of one over the shape.
    """
    use_widest_vectors()
    for at in range(count):
        radius, angle = _uniforms(counters[at])
        test, power = _uniforms(counters[at] + _GOLDEN)
        sine, turn, mode = 0.0, angle - 0.5, shapes[at] + 2 / 3
        for term in range(len(_SINE)):
            sine = sine * turn * turn + _SINE[term]
        normal = math.sqrt(-2 * fast_log(radius)) * sine * turn
        root = fast_max(1 + normal / math.sqrt(9 * mode), 1e-50)
        cube = root * root * root
        is_kept = fast_log(test) < normal * normal / 2 + mode * (1 - cube + fast_log(cube))
        found = fast_log(mode * cube) + fast_log(power) / shapes[at]
        logs[at] = found if is_kept else np.inf


@compiled
def dirichlet_rows(shapes: Array, seed: np.uint64) -> Array:
    """A floored draw for each row of `shapes`. Each try at each cell has its own random numbers."""
    use_widest_vectors()
    n_rows, n_states = shapes.shape
    drawn, step = np.empty_like(shapes), np.uint64(2) * _GOLDEN
    own, logs, places = np.empty(n_states), np.empty(n_states), np.empty(n_states, np.uint64)
    counters = np.empty(n_states, np.uint64)
    for row in range(n_rows):
        for state in range(n_states):
            own[state], places[state] = fast_max(shapes[row, state], 1e-16), state
            counters[state] = seed + np.uint64(row * n_states + state) * step
        n_left, peak, total = n_states, -np.inf, 0.0
        while n_left:
            _try_log_gammas(own, counters, n_left, logs)
            n_tried, n_left = n_left, 0
            for at in range(n_tried):
                drawn[row, places[at]] = logs[at]
                if logs[at] == np.inf:
                    own[n_left], places[n_left] = own[at], places[at]
                    counters[n_left] = counters[at] + np.uint64(shapes.size) * step
                    n_left += 1
        for state in range(n_states):
            peak = fast_max(peak, drawn[row, state])
        for state in range(n_states):
            drawn[row, state] = fast_exp(drawn[row, state] - peak)
            total += drawn[row, state]
        for state in range(n_states):
            drawn[row, state] = fast_max(drawn[row, state] / total, PROBABILITY_FLOOR)
    return drawn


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
    """The top of the hierarchical Dirichlet process, which is the prior of the transitions.

    A row of transitions is Dirichlet(alpha beta), with the `stickiness` added at a state's own
    entry (Fox, Sudderth, Jordan and Willsky 2011).

    Parameters
    ----------
    state_weights : ndarray of shape (K,)
        The global weights, beta.
    alpha, gamma : float
        The concentrations.
    stickiness : float
        Their kappa.
    """

    # A resampled concentration has a gamma prior of this shape, whose mean is the setting's value.
    PRIOR_SHAPE: ClassVar[float] = 2.0

    state_weights: Array
    alpha: float
    gamma: float
    stickiness: float = 0.0

    @classmethod
    def of(cls, draw: Draw) -> "Franchise":
        """The one within a draw."""
        return cls(draw.state_weights, draw.alpha, draw.gamma, draw.stickiness)

    @classmethod
    def sample_concentrations(cls, alpha: float, gamma: float, rng: Rng) -> tuple[float, float]:
        """Both from their priors, which have these means."""
        shape = cls.PRIOR_SHAPE
        return rng.gamma(shape, alpha / shape), rng.gamma(shape, gamma / shape)

    def draw(self, transitions: Transitions, parameters: Parameters, counts: Counts | None) -> Draw:
        """The draw that has this franchise."""
        own = attrs.asdict(self, recurse=False)
        return Draw(transitions=transitions, parameters=parameters, counts=counts, **own)

    def resample(
        self, counts: Counts, rng: Rng, prior_means: tuple[float, float] | None = None
    ) -> "Franchise":
        """Draw the weights (eq. 51), and alpha and gamma too if their `prior_means` are given.

        The transitions are integrated out, so they must be drawn after this.
        """
        alpha, gamma, n_states = self.alpha, self.gamma, len(self.state_weights)
        customers, prior = counts.rows, alpha * self.state_weights
        sizes, n_roots = customers.sum(axis=1), len(counts.root)
        if self.stickiness:  # the self-transitions that are owed to it say nothing of the weights
            own = (
                np.arange(n_roots, len(customers)),
                np.arange(counts.child[..., 0].size) % n_states,
            )
            owed = rng.beta(self.stickiness, prior[own[1]])
            customers[own] -= rng.binomial(np.rint(customers[own]).astype(np.int64), owed)
        tables = sample_tables(customers, prior, rng).sum(axis=0)
        if prior_means is not None:
            alpha = self._resample_alpha(sizes, n_roots, tables.sum(), prior_means[0], rng)
            # In the weak limit a state may stand for several dishes, so these are counted too.
            dishes = sample_tables(tables, gamma / n_states, rng).sum()
            gamma = sample_concentration(
                gamma, tables.sum(keepdims=True), dishes, prior_means[1], rng
            )
        weights = sample_dirichlet(tables + gamma / n_states, rng)
        return Franchise(weights, alpha, gamma, self.stickiness)

    def stickiness_log_likelihoods(self, counts: Counts, choices: Array) -> Array:
        """log p(states) under each stickiness of `choices`, up to a constant."""
        sizes = counts.child.sum(axis=2)
        labels, states = np.nonzero(sizes)
        kappa, stays = choices[:, None], counts.child[labels, states, states]
        own = _log_rising(kappa + self.alpha * self.state_weights[states], stays)
        return np.asarray(
            (own - _log_rising(kappa + self.alpha, sizes[labels, states])).sum(axis=1)
        )

    def resample_stickiness(
        self, counts: Counts, choices: Array, rng: Rng, alpha_mean: float | None = None
    ) -> "Franchise":
        """Draw the stickiness among `choices`, which are even in the logarithm.

        The data tell little but its ratio to alpha. So if alpha's prior mean is given, the two are
        then scaled together. The transitions are integrated out here too.
        """
        logs = self.stickiness_log_likelihoods(counts, choices) + rng.gumbel(size=len(choices))
        drawn = attrs.evolve(self, stickiness=float(choices[logs.argmax()]))
        if alpha_mean is None:
            return drawn
        scales = choices / drawn.stickiness
        alphas = self.alpha * scales
        log_prior = self.PRIOR_SHAPE * (np.log(alphas) - alphas / alpha_mean)  # of log alpha
        logs = drawn._log_marginals(counts, scales) + log_prior + rng.gumbel(size=len(choices))
        chosen = logs.argmax()
        return attrs.evolve(self, alpha=float(alphas[chosen]), stickiness=float(choices[chosen]))

    def posterior(self, counts: Counts) -> tuple[Array, Array]:
        """The Dirichlet parameters of the root rows and of the child rows (eq. 50)."""
        prior = self.alpha * self.state_weights
        return counts.root + prior, counts.child + (prior + self.stickiness * np.eye(len(prior)))

    def sample_transitions(self, counts: Counts, rng: Rng) -> Transitions:
        """A draw from the `posterior`."""
        return Transitions(*(sample_dirichlet(rows, rng) for rows in self.posterior(counts)))

    def mean_transitions(self, counts: Counts) -> Transitions:
        """The mean of the `posterior`."""
        return Transitions.proportional_to(*self.posterior(counts))

    def log_marginal(self, counts: Counts) -> float:
        """log p(states) of states with these counts, with the transitions integrated out."""
        return float(self._log_marginals(counts, np.ones(1))[0])

    def _log_marginals(self, counts: Counts, scales: Array) -> Array:
        """`log_marginal`, with alpha and the stickiness times each of the `scales`."""
        customers, n_roots = counts.rows, len(counts.root)
        rows, states = np.nonzero(customers)
        stays = (rows >= n_roots) & ((rows - n_roots) % len(self.state_weights) == states)
        prior = self.alpha * self.state_weights[states] + self.stickiness * stays
        masses = self.alpha + self.stickiness * (np.arange(len(customers)) >= n_roots)
        cells = _log_rising(scales[:, None] * prior, customers[rows, states])
        totals = _log_rising(scales[:, None] * masses, customers.sum(axis=1))
        return np.asarray(cells.sum(axis=1) - totals.sum(axis=1))

    def _resample_alpha(
        self, sizes: Array, n_roots: int, n_tables: int, prior_mean: float, rng: Rng
    ) -> float:
        if not self.stickiness:
            return sample_concentration(self.alpha, sizes, n_tables, prior_mean, rng)
        masses = self.alpha + self.stickiness * (np.arange(len(sizes)) >= n_roots)
        fractions = np.maximum(rng.beta(masses[sizes > 0], sizes[sizes > 0]), np.finfo(float).tiny)
        rate = self.PRIOR_SHAPE / prior_mean - np.log(fractions).sum()
        return float(rng.gamma(self.PRIOR_SHAPE + n_tables, 1 / rate))


def _log_rising(start: Array, steps: Array) -> Array:
    """log of start (start + 1) ... (start + steps - 1)."""
    return np.asarray(gammaln(start + steps) - gammaln(start))
