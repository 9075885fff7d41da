"""Questions put to one draw about a dataset, and the E-step that samplers share.

This is the one place where the masks and the weight of `Observed` meet an emission.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import attrs
import numpy as np

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.errors import InputError
from hdphmt_core.interfaces.emission import (
    CensoredEmission,
    ConditionalEmission,
    ConjugateEmission,
    Emission,
    IncompleteEmission,
    NoisyEmission,
)
from hdphmt_core.interfaces.part import require
from hdphmt_core.interfaces.propagator import Beam, Evidence, Lookup, Marginals, Propagator
from hdphmt_core.model.data import GAPS, Batch, Dataset, Observed
from hdphmt_core.model.forest import Forest
from hdphmt_core.model.hdp import add_transitions
from hdphmt_core.model.propagation import CompiledPropagator
from hdphmt_core.model.records import PROBABILITY_FLOOR, Counts, Draw, Transitions
from hdphmt_core.runtime.kernels import propagator


@attrs.frozen(eq=False)
class Tally:
    """What the parameters' posterior needs to know of some batches. Tallies add.

    Parameters
    ----------
    counts : Counts
        Its statistics have the data's weight. On noisy data they are (groups, K, S), of the noisy
        values.
    log_likelihood : float
        Of the batches, with the states summed out.
    """

    counts: Counts
    log_likelihood: float

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.counts + other.counts, self.log_likelihood + other.log_likelihood)


class Inference:
    """One draw, prepared once to answer for any number of batches.

    Parameters
    ----------
    emission : Emission
        The family, bound.
    draw : Draw
        Its parameters and the transitions.
    noise : ndarray, optional
        The batches' `Dataset.noise`.
    among : ndarray, optional
        The states that nodes may take, in rising order. States keep their numbers, but evidence
        and marginals have columns for these alone, and the cost follows their number.
    """

    def __init__(
        self, emission: Emission, draw: Draw, noise: Array | None = None, among: Array | None = None
    ) -> None:
        self._emission, self._parameters, self._noise = emission, draw.parameters, noise
        self._shape = len(draw.transitions.root), *draw.transitions.child.shape[:2]
        self.states = np.arange(self._shape[2]) if among is None else among
        if len(self.states) < self._shape[2]:
            draw = attrs.evolve(draw, counts=None).take(self.states)
        self._transitions, self._propagators = draw.transitions, dict[float, Propagator]()
        self._by_group: list[Callable[[Array], Evidence]]
        if noise is None:
            self._by_group = [emission.evidence(draw.parameters)]
        else:
            noisy = require(emission, NoisyEmission, "noisy data")
            self._by_group = [noisy.noisy_evidence(draw.parameters, each) for each in noise]

    def evidence(self, batch: Batch) -> Evidence:
        """log p(what is known of each node | its state), (n, K)."""
        if batch.observed.has_gaps and np.isnan(batch.present(batch.values)).any():
            require(self._emission, IncompleteEmission, GAPS)
        values, hidden, known = batch.seen_by(self._emission), batch.hidden, batch.known
        censored, weight = batch.censored, batch.observed.weight
        is_bare = hidden is None and censored is None and known is None and weight == 1
        if is_bare and len(self._by_group) == 1:
            return self._by_group[0](values)
        rows = batch.present(np.arange(len(values)))
        groups = batch.groups() if self._noise is not None else [(0, rows)] if len(rows) else []
        pieces = [(own, np.asarray(self._by_group[group](values[own]))) for group, own in groups]
        table = np.zeros((len(values), len(self.states)), pieces[0][1].dtype if pieces else float)
        for own, piece in pieces:
            table[own] = piece
        if censored is not None and len(rows := rows[censored[rows].any(axis=1)]):
            bounded = self._parameters, values[rows], censored[rows]
            table[rows] = self._censoring().censored_log_likelihood(*bounded)[:, self.states]
        if weight != 1:
            table *= weight
        if known is not None:
            if known.max() >= self._shape[2]:
                raise InputError(
                    f"known names the state {known.max()}, but the model's are 0 to "
                    f"{self._shape[2] - 1}."
                )
            table[(known[:, None] >= 0) & (known[:, None] != self.states)] = -np.inf
        return table

    def log_likelihood(self, batch: Batch) -> float:
        return self._propagator(batch).log_likelihood(batch.schedule, self.evidence(batch))

    def log_likelihood_terms(self, batch: Batch) -> Array:
        """A term (n,) for each node. Those of a tree add up to its log-likelihood."""
        compiled = CompiledPropagator(self._propagator(batch).transitions)
        return compiled.log_likelihood_terms(batch.schedule, self.evidence(batch))

    def marginals(self, batch: Batch, counts: bool = False) -> Marginals:
        return self._propagator(batch).marginals(batch.schedule, self.evidence(batch), counts)

    def most_likely(self, batch: Batch) -> Array:
        return self.states[
            self._propagator(batch).most_likely(batch.schedule, self.evidence(batch))
        ]

    def draw(
        self, batch: Batch, seed: int, beam: tuple[float, Array] | None = None
    ) -> tuple[Array, float]:
        """States and log-likelihood. Each batch takes its own random stream from `seed`.

        With the width of a `Beam` and the nodes' current states, it is a step from those.
        """
        rng, schedule = np.random.default_rng([seed, batch.index]), batch.schedule
        given = schedule, self.evidence(batch), rng.random(len(schedule.nodes))
        if beam is None:
            states, log_likelihood = self._propagator(batch).draw(*given)
        else:
            places = np.zeros(self._shape[2], np.int32)
            places[self.states] = np.arange(len(self.states))
            uniforms = 1 - rng.random(len(schedule.nodes), np.float32)
            slices = Beam(beam[0], places.take(beam[1]), uniforms)
            states, log_likelihood = self._propagator(batch).draw_in_beam(*given, slices)
        return self.states.astype(np.int32).take(states), log_likelihood

    def complete(self, batch: Batch, states: Array, seed: int) -> Array:
        """The values, with those that are censored or partly missing drawn given their `states`."""
        emission, values, censored = self._emission, batch.seen_by(self._emission), batch.censored
        if not batch.observed.has_gaps:
            return values
        rng = np.random.default_rng([seed, batch.index, 1])  # apart from the states' stream
        rows, values = batch.present(np.arange(len(values))), values.astype(float)
        if censored is not None and len(own := rows[censored[rows].any(axis=1)]):
            bounded = self._parameters, values[own], censored[own], states[own]
            values[own] = self._censoring().uncensor(*bounded, rng)
        if isinstance(emission, IncompleteEmission):
            values[rows] = emission.impute(self._parameters, values[rows], states[rows], rng)
        return values

    def count(
        self, batches: Sequence[Batch], values: Sequence[Array], states: Sequence[Array]
    ) -> Counts:
        """The counts of some batches, given each one's `complete` values and its states."""
        (n_roots, n_labels, n_states), emission = self._shape, self._emission
        rows = np.zeros((n_roots + n_labels * n_states, n_states), np.int32)
        for batch, own in zip(batches, states, strict=True):
            add_transitions(batch.schedule.parent, batch.schedule.label, own, n_roots, rows)
        moves = rows[:n_roots], rows[n_roots:].reshape(n_labels, n_states, n_states)
        if not isinstance(emission, ConjugateEmission):
            return Counts(*moves, np.empty((n_states, 0)))
        n_groups, weights = 1, [batch.observed.weight for batch in batches]
        if len(set(weights)) > 1:
            raise InputError("the forests of a dataset must have the same weight.")
        if self._noise is not None:
            n_groups, pairs = len(self._noise), zip(batches, states, strict=True)
            states = [batch.group.astype(np.int32) * n_states + own for batch, own in pairs]
        parts = (list(map(Batch.present, batches, each)) for each in (values, states))
        seen, cells = (np.concatenate(each) if each[1:] else each[0] for each in parts)
        statistics = emission.hard_statistics(seen, cells, n_groups * n_states)
        if self._noise is not None:
            statistics = statistics.reshape(n_groups, n_states, -1)
        return Counts(*moves, statistics if weights[0] == 1 else weights[0] * statistics)

    def assign(self, batch: Batch, seed: int) -> Tally:
        """The tally of a draw of the states and the gaps (Algorithm 2, steps 2 and 3)."""
        states, log_likelihood = self.draw(batch, seed)
        counts = self.count([batch], [self.complete(batch, states, seed)], [states])
        return Tally(counts, log_likelihood)

    def expect(self, batch: Batch, seed: int = 0) -> Tally:
        """The expected tally of clean data. Gaps have no expected statistics, so they are drawn."""
        emission = require(self._emission, ConjugateEmission, "expectation-maximisation")
        if batch.observed.has_gaps:
            return self.assign(batch, seed)
        found = self.marginals(batch, counts=True)
        assert found.root_counts is not None and found.child_counts is not None
        statistics = emission.statistics(
            *map(batch.present, (batch.seen_by(emission), found.probabilities))
        )
        counts = Counts(found.root_counts, found.child_counts, batch.observed.weight * statistics)
        return Tally(counts, found.log_likelihood)

    def _propagator(self, batch: Batch) -> Propagator:
        cost, transitions = batch.observed.switch_cost, self._transitions
        if cost not in self._propagators:
            if cost:
                charged = transitions.child * np.where(
                    np.eye(transitions.n_states), 1, np.exp(-cost)
                )
                transitions = Transitions(transitions.root, np.maximum(charged, PROBABILITY_FLOOR))
            self._propagators[cost] = propagator(transitions)
        return self._propagators[cost]

    def _censoring(self) -> CensoredEmission:
        return require(self._emission, CensoredEmission, "a censored value")


def simulate_states(forest: Forest, transitions: Transitions, rng: Rng) -> Array:
    """Draw the states (N,) of a forest that has no evidence.

    Parameters
    ----------
    forest : Forest
        Of N nodes.
    transitions : Transitions
        The model's.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    ndarray of shape (N,)
        The states.
    """
    nothing, prior = np.zeros((1, transitions.n_states)), propagator(transitions)
    uniforms = rng.random(len(forest))

    def draw(batch: Batch) -> Array:
        nodes = batch.schedule.nodes
        return prior.draw(batch.schedule, Lookup(nothing, 0 * nodes), uniforms[nodes])[0]

    return Dataset([Observed(forest, np.empty((len(forest), 0)))]).per_node(draw)


def simulate_values(
    emission: Emission, parameters: Parameters, forest: Forest, states: Array, rng: Rng
) -> Array:
    """Draw a forest's values given its states, from the roots down if the emission is conditional.

    Parameters
    ----------
    emission : Emission
        The family, bound.
    parameters : dict of ndarray
        Of its states.
    forest : Forest
        Of N nodes.
    states : ndarray of shape (N,)
        Of the nodes.
    rng : numpy.random.Generator
        The source of randomness.

    Returns
    -------
    ndarray of shape (N, D)
        The values.
    """
    values = emission.simulate(parameters, states, rng)
    if isinstance(emission, ConditionalEmission):
        depth = forest.ancestry()[1]
        order = np.argsort(depth, kind="stable")
        for start, stop in pairwise(np.cumsum(np.bincount(depth))):
            nodes = order[start:stop]
            above = values[forest.parent[nodes]]
            values[nodes] = emission.simulate_given(parameters, states[nodes], above, rng)
    return values
