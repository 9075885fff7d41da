"""Where a chain starts: many small states, merged from the bottom up.

A chain that must split one state finds only those states that pay for themselves one split at a
time. This search is a heuristic, and decides nothing but the start and the prior's scale.
"""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np
from scipy.special import gammaln

from hdphmt_core import (
    Array,
    ConjugateEmission,
    ContinuousEmission,
    Counts,
    Dataset,
    Draw,
    IncompleteEmission,
    Inference,
    Rng,
    Sampler,
    Transitions,
    count_transitions,
    require,
)
from hdphmt_plugins.emissions.blank_rows import tolerating_gaps
from hdphmt_plugins.segment.annotated import packed
from hdphmt_plugins.segment.rows import Rows
from hdphmt_plugins.segment.seeding import seedings

# A search starts from as many states as the sampler may have, within these bounds.
MIN_SEEDS = 12
MAX_SEEDS = 128
# The merges that lose least of the values' likelihood are also judged on their transitions.
CANDIDATE_MERGES = 6
# Between two decodings this share of the states is merged away, or else one.
MERGED_SHARE = 0.2
# The most rounds of Viterbi training for the best partition of a descent.
MAX_ROUNDS = 10
# Unless the stickiness is given, it is the likeliest of these (empirical Bayes).
STICKINESSES = (0.0, 10.0, 100.0)


@attrs.frozen(eq=False)
class Partition:
    """Each row's state (N,), and what follows: the `counts`, the emission with its prior adapted,
    the best stickiness, and log p(values, states) with the parameters integrated out."""

    states: Array
    counts: Counts
    emission: ConjugateEmission
    stickiness: float
    score: float

    @property
    def n_states(self) -> int:
        return len(self.counts.statistics)


class Search:
    """Partitions of `rows`, whose likelihood has the power `weight`, under the sampler's prior with
    the best of `stickinesses`. `visited` holds the last search's states, with their evidence."""

    def __init__(
        self,
        emission: ConjugateEmission,
        rows: Rows,
        weight: float,
        sampler: Sampler,
        stickinesses: tuple[float, ...],
    ) -> None:
        self.emission, self.rows = emission, rows
        # The states that `known` names come first, and are never dropped or merged together.
        self.n_labels = 0 if rows.known is None else int(rows.known.max()) + 1
        self.visited: list[tuple[Array, float]] = []
        self.sampler, self.stickinesses, self.weight = sampler, stickinesses, weight
        stand_in, observed = packed(emission, rows, weight)
        self._stand_in = require(stand_in, ConjugateEmission, "the search for a start")
        self.data, self._values = Dataset([observed]), observed.values
        self._has_gaps = bool(np.isnan(self._values).any())

    def best(self, n_states: int | None, rng: Rng) -> Partition:
        """The best of several descents: with `n_states`, or with any number."""
        self.rng, self.visited, found = rng, [], []
        fewest, limit = max(n_states or 1, self.n_labels), self.sampler.max_states
        n_seeds = max(MIN_SEEDS, min(limit, MAX_SEEDS), 2 * fewest)
        for states in seedings(self.rows, n_seeds, rng):
            path = self.descent(self.partition(self._labelled(states)), fewest)
            scored = [(self.evidence(p), p) for p in path if p.n_states <= max(limit, fewest)]
            self.visited += [(p.states.astype(np.int16), evidence) for evidence, p in scored]
            best = scored[-1] if n_states else max(scored, key=lambda pair: pair[0])
            found.append(self.refined(best[1], fewest))
        return max(found, key=lambda one: (min(one.n_states, fewest), self.evidence(one)))

    def evidence(self, partition: Partition) -> float:
        """Nearly log p(values): the score, less log p(states | values) at the posterior mean.
        The score alone would count against states that overlap (Chib 1995)."""
        draw, counts = self.draw(partition), partition.counts
        table = np.asarray(self._stand_in.evidence(draw.parameters)(self._values))
        joint = table[np.arange(len(table)), partition.states].sum()
        joint += (counts.root * np.log(draw.transitions.root)).sum()
        joint += (counts.child * np.log(draw.transitions.child)).sum()
        marginal = self.data.total(Inference(self._stand_in, draw).log_likelihood)
        return float(partition.score + marginal - joint)

    def _labelled(self, states: Array) -> Array:
        """A cluster takes the commonest label among its rows, and a labelled row its own."""
        known = self.rows.known
        if known is None or not self.n_labels:
            return states
        votes = np.zeros((states.max() + 1, self.n_labels))
        np.add.at(votes, (states[known >= 0], known[known >= 0]), 1)
        own = np.where(votes.any(1), votes.argmax(1), np.arange(len(votes)) + self.n_labels)
        return np.where(known >= 0, known, own[states])

    def descent(self, current: Partition, fewest: int) -> Iterator[Partition]:
        """Ever coarser partitions, down to `fewest` states."""
        while True:
            current = self.refined(current, fewest, 2)
            yield current
            if current.n_states <= fewest:
                return
            n_merges = min(int(MERGED_SHARE * current.n_states), current.n_states - fewest)
            current = self._merged(current, max(1, n_merges))

    def refined(self, current: Partition, fewest: int, rounds: int = MAX_ROUNDS) -> Partition:
        """Viterbi training, for as long as it leaves `fewest` states."""
        for _ in range(rounds):
            draw = self.draw(current)
            states = self.data.per_node(Inference(self._stand_in, draw).most_likely)
            if np.count_nonzero(np.bincount(states)) < min(fewest, current.n_states):
                break
            if (states == current.states).all() and not self._has_gaps:
                break
            current = self.partition(states, draw)
        return current

    def partition(self, states: Array, draw: Draw | None = None) -> Partition:
        """Renumbered without the empty states. Gaps are filled in from `draw`, whose states these
        are, or else from a rough fit to the states."""
        values, excess = self._values, 0.0
        if self._has_gaps and isinstance(self._stand_in, IncompleteEmission):
            parameters = (
                draw.parameters
                if draw
                else self.emission.mean_parameters(
                    rough_statistics(self.emission, self.rows, states, states.max() + 1, self.rng)
                )
            )
            values = self._stand_in.impute(parameters, values, states, self.rng)
            # Entries that were drawn from a state are no evidence for it.
            evidence, own = self._stand_in.evidence(parameters), (np.arange(len(states)), states)
            filled, given = (np.asarray(evidence(v))[own] for v in (values, self._values))
            excess = float((filled - given).sum())
        used, forest = np.bincount(states) > 0, self.rows.forest
        states = (np.cumsum(used) - 1)[states]
        shape = self.data.n_root_labels, self.data.n_child_labels, int(used.sum())
        statistics = self._stand_in.hard_statistics(values, states, shape[2])
        counts = Counts(*count_transitions(forest.parent, forest.label, states, shape), statistics)
        return self._judged(states, counts, excess)

    def draw(self, partition: Partition, n_slots: int = 0) -> Draw:
        """The posterior mean, with states that nothing leads to added up to `n_slots`."""
        counts, n_states = partition.counts, partition.n_states
        prior = self.sampler.alpha / n_states
        root = counts.root + prior
        child = counts.child + prior + partition.stickiness * np.eye(n_states)
        spare = 0, max(0, n_slots - n_states)
        root, child = (rows / rows.sum(axis=-1, keepdims=True) for rows in (root, child))
        child = np.pad(np.pad(child, ((0, 0), (0, 0), spare)), ((0, 0), spare, (0, 0)), "edge")
        statistics = np.pad(counts.statistics, (spare, (0, 0)), "edge")
        return Draw(
            transitions=Transitions(np.pad(root, ((0, 0), spare)), child),
            parameters=partition.emission.mean_parameters(statistics),
            state_weights=np.pad(np.full(n_states, 1 / n_states), spare, constant_values=1e-3),
            alpha=self.sampler.alpha,
            gamma=self.sampler.gamma,
        )

    def _judged(self, states: Array, counts: Counts, excess: float = 0.0) -> Partition:
        emission = self.emission
        if isinstance(emission, ContinuousEmission):
            emission = emission.adapted(counts.statistics)
        scores = [log_prior(counts, self.sampler.alpha, each) for each in self.stickinesses]
        score = max(scores) + emission.log_marginal(counts.statistics).sum() - excess
        return Partition(states, counts, emission, self.stickinesses[np.argmax(scores)], score)

    def _merged(self, current: Partition, n_merges: int) -> Partition:
        states, counts, marginal = current.states, current.counts, current.emission.log_marginal

        def losses(statistics: Array, state: int, others: slice) -> Array:
            joined = marginal(statistics[others] + statistics[state])
            return np.asarray(own[others] + own[state] - joined)

        own = marginal(counts.statistics)
        loss = np.full((len(own), len(own)), np.inf)
        for state in range(1, len(own)):
            loss[state, :state] = losses(counts.statistics, state, slice(state))
        for _ in range(n_merges):
            loss[: self.n_labels] = np.inf
            best = np.argsort(loss, axis=None)[: min(CANDIDATE_MERGES, np.isfinite(loss).sum())]
            options = []
            for gone, kept in zip(*np.unravel_index(best, loss.shape), strict=True):
                into = np.insert(np.arange(len(own) - 1), gone, kept)
                pooled = _pooled(counts, into)
                score = log_prior(pooled, self.sampler.alpha, current.stickiness) - loss[gone, kept]
                options.append((score, gone, kept, into, pooled))
            _, gone, kept, into, counts = max(options, key=lambda option: option[0])
            states, own = into[states], marginal(counts.statistics)
            loss = np.delete(np.delete(loss, gone, 0), gone, 1)
            fresh = losses(counts.statistics, kept, slice(None))
            loss[kept, :kept], loss[kept + 1 :, kept] = fresh[:kept], fresh[kept + 1 :]
        return self._judged(states, counts)


def rough_statistics(
    emission: ConjugateEmission, rows: Rows, states: Array, n_states: int, rng: Rng
) -> Array:
    """Each state's, with a bound taken as the value, and a gap copied from another of its rows."""
    values, shuffled = rows.values.copy(), rng.permutation(len(states))
    order = shuffled[np.argsort(states[shuffled], kind="stable")]
    for column in values.T:
        gaps, donors = np.isnan(column), order[~np.isnan(column[order])]
        if len(donors):
            first, last = (np.searchsorted(states[donors], states[gaps] + n) for n in (0, 1))
            at = rng.integers(first, np.maximum(last, first + 1))
            column[gaps] = column[donors[at.clip(max=len(donors) - 1)]]
    tolerant: Any = tolerating_gaps(emission, values)
    return np.asarray(tolerant.hard_statistics(values, states, n_states))


def log_prior(counts: Counts, alpha: float, stickiness: float) -> float:
    """log p(states), if the global weights are even."""
    customers, n_states = counts.rows, counts.root.shape[1]
    prior = np.full(customers.shape, alpha / n_states)
    prior[len(counts.root) :] += stickiness * np.tile(np.eye(n_states), (len(counts.child), 1))
    used, masses = customers > 0, prior.sum(axis=1)
    cells = gammaln(prior[used] + customers[used]) - gammaln(prior[used])
    return float(cells.sum() - (gammaln(masses + customers.sum(axis=1)) - gammaln(masses)).sum())


def _pooled(counts: Counts, into: Array) -> Counts:
    """The counts once each state k has become `into[k]`."""
    joins = np.eye(into.max() + 1)[into]
    return Counts(counts.root @ joins, joins.T @ counts.child @ joins, joins.T @ counts.statistics)
