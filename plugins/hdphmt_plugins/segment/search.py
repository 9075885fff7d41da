"""Where a chain starts: many small states, merged from the bottom up.

A chain that must split one state finds only those states that pay for themselves one split at a
time. This search is a heuristic, and decides nothing but the start and the prior's scale.
"""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Batch,
    ConjugateEmission,
    Counts,
    Dataset,
    Draw,
    Franchise,
    Inference,
    Observed,
    Rng,
    Sampler,
    count_transitions,
)
from hdphmt_plugins.emissions.gaussian import Gaussian
from hdphmt_plugins.emissions.heavy_tailed import HeavyTailed
from hdphmt_plugins.emissions.product import Product
from hdphmt_plugins.segment.rows import seedings

# A search starts from as many states as the sampler may have, within these bounds.
MIN_SEEDS = 12
MAX_SEEDS = 128
# Nor are there so many that a state would have fewer rows than this for each column.
MIN_ROWS_PER_COLUMN = 0.5
# The merges that lose least of the values' likelihood are also judged on their transitions.
CANDIDATE_MERGES = 6
# Between two decodings this share of the states is merged away, or else one.
MERGED_SHARE = 0.2
# The most rounds of Viterbi training for the best partition of a descent.
MAX_ROUNDS = 10


@attrs.frozen(eq=False)
class Partition:
    """Each row's state (N,), and what follows: the `counts`, the emission with its prior scaled to
    them, the prior of the transitions, and log p(values, states) with the parameters integrated
    out."""

    states: Array
    counts: Counts
    emission: ConjugateEmission
    franchise: Franchise
    score: float

    @property
    def n_states(self) -> int:
        return len(self.counts.statistics)

    @cached_property
    def draw(self) -> Draw:
        """The posterior mean."""
        parameters = self.emission.mean_parameters(self.counts.statistics)
        return self.franchise.draw(self.franchise.mean_transitions(self.counts), parameters, None)


class _Remembering(Inference):
    """Keeps each batch's evidence, since a partition is both decoded and scored with it."""

    def __init__(self, emission: ConjugateEmission, draw: Draw) -> None:
        super().__init__(emission, draw)
        self._tables: dict[Batch, Array] = {}

    def evidence(self, batch: Batch) -> Array:
        if batch not in self._tables:
            self._tables[batch] = np.asarray(super().evidence(batch))
        return self._tables[batch]


class Search:
    """Partitions of `rows` under the sampler's prior, with the best of the `stickinesses`.

    It starts from the states `seed` (N,), or else from several of its own.
    `visited` holds the last search's states, with their evidence.
    """

    def __init__(
        self,
        emission: ConjugateEmission,
        rows: Observed,
        sampler: Sampler,
        stickinesses: Array,
        rng: Rng,
        seed: Array | None = None,
    ) -> None:
        self.emission, self.rows, self.data, self.rng = emission, rows, Dataset([rows]), rng
        self.sampler, self.stickinesses, self.seed = sampler, stickinesses, seed
        # The states that `known` names come first, and are never dropped or merged together.
        self.n_labels = 0 if rows.known is None else int(rows.known.max()) + 1
        self.visited: list[tuple[Array, float]] = []
        self._values = rows.seen_by(emission)
        self._inference = lru_cache(1)(partial(_Remembering, emission))

    def best(self, n_states: int | None) -> Partition:
        """The best of the descents from the first states: with `n_states`, or with any number."""
        self.visited, found = [], []
        fewest, limit = max(n_states or 1, self.n_labels), self.sampler.max_states
        affordable = int(len(self.rows) / (MIN_ROWS_PER_COLUMN * self.rows.values.shape[1]))
        n_seeds = max(min(limit, MAX_SEEDS, affordable), MIN_SEEDS, 2 * fewest)
        for states in seedings(self.rows, n_seeds, self.rng) if self.seed is None else [self.seed]:
            path = self._descent(self._partition(self._labelled(states)), fewest)
            scored = [(self.evidence(p), p) for p in path if p.n_states <= max(limit, fewest)]
            self.visited += [(p.states.astype(np.int16), evidence) for evidence, p in scored]
            best = scored[-1] if n_states else max(scored, key=lambda pair: pair[0])
            found.append(self._refined(best[1], fewest, MAX_ROUNDS))
        return max(found, key=lambda one: (min(one.n_states, fewest), self.evidence(one)))

    def evidence(self, partition: Partition) -> float:
        """Nearly log p(values): the score, less log p(states | values) at the posterior mean.

        The score alone would count against states that overlap (Chib 1995).
        """
        draw, counts = partition.draw, partition.counts
        inference = self._inference(draw)
        joint = self._fit(inference, partition.states) - self.rows.switch_cost * counts.switches
        joint += (counts.root * np.log(draw.transitions.root)).sum()
        joint += (counts.child * np.log(draw.transitions.child)).sum()
        return float(
            partition.score + sum(map(inference.log_likelihood, self.data.batches)) - joint
        )

    def _fit(self, inference: _Remembering, states: Array) -> float:
        """log p(what is known of the rows | their states)."""
        tables = ((inference.evidence(b), states[b.schedule.nodes]) for b in self.data.batches)
        return float(sum(table[np.arange(len(own)), own].sum() for table, own in tables))

    def _labelled(self, states: Array) -> Array:
        """A cluster takes the commonest label among its rows, and a labelled row its own."""
        known = self.rows.known
        if known is None or not self.n_labels:
            return states
        votes = np.zeros((states.max() + 1, self.n_labels))
        np.add.at(votes, (states[known >= 0], known[known >= 0]), 1)
        own = np.where(votes.any(1), votes.argmax(1), np.arange(len(votes)) + self.n_labels)
        return np.where(known >= 0, known, own[states])

    def _descent(self, current: Partition, fewest: int) -> Iterator[Partition]:
        """Ever coarser partitions, down to `fewest` states."""
        while True:
            current = self._refined(current, fewest, 2)
            yield current
            if current.n_states <= fewest:
                return
            n_merges = min(int(MERGED_SHARE * current.n_states), current.n_states - fewest)
            current = self._merged(current, max(1, n_merges))

    def _refined(self, current: Partition, fewest: int, rounds: int) -> Partition:
        """Viterbi training, for as long as it leaves `fewest` states."""
        for _ in range(rounds):
            states = self.data.per_node(self._inference(current.draw).most_likely)
            if np.count_nonzero(np.bincount(states)) < min(fewest, current.n_states):
                break
            if (states == current.states).all() and not self.rows.has_gaps:
                break
            current = self._partition(states, current.draw)
        return current

    def _partition(self, states: Array, draw: Draw | None = None) -> Partition:
        """Renumbered without the empty states. Gaps are filled in from `draw`, whose states these
        are, or else from a rough fit to the states."""
        values, rows, excess = self._values, self.rows, 0.0
        if rows.has_gaps:
            if draw is None:
                draw = self._judged(states, self._counts(self._roughly_filled(states), states)).draw
            inference, seed = self._inference(draw), int(self.rng.integers(2**63))
            values = self.data.per_node(
                lambda b: inference.complete(b, states[b.schedule.nodes], seed)
            )
            # Entries that were drawn from a state are no evidence for it.
            table = self.emission.log_likelihood(draw.parameters, rows.present(values))
            filled = table[np.arange(len(table)), rows.present(states)].sum()
            excess = rows.weight * filled - self._fit(inference, states)
        states = (np.cumsum(np.bincount(states) > 0) - 1)[states]
        return self._judged(states, self._counts(values, states), excess)

    def _roughly_filled(self, states: Array) -> Array:
        """With a bound taken as the value, and a gap copied from another row of its state."""
        values, shuffled = self._values.copy(), self.rng.permutation(len(states))
        order = shuffled[np.argsort(states[shuffled], kind="stable")]
        for column in values.T:
            gaps, donors = np.isnan(column), order[~np.isnan(column[order])]
            first, last = (np.searchsorted(states[donors], states[gaps] + n) for n in (0, 1))
            at = self.rng.integers(first, np.maximum(last, first + 1)).clip(max=len(donors) - 1)
            column[gaps] = column[donors[at]] if len(donors) else 1  # only precisions have none
        return values

    def _counts(self, values: Array, states: Array) -> Counts:
        rows, data = self.rows, self.data
        shape = data.n_root_labels, data.n_child_labels, int(states.max()) + 1
        sums = self.emission.hard_statistics(rows.present(values), rows.present(states), shape[2])
        moves = count_transitions(rows.forest.parent, rows.forest.label, states, shape)
        return Counts(*moves, rows.weight * sums)

    def _judged(self, states: Array, counts: Counts, excess: float = 0.0) -> Partition:
        emission, n_states = _scaled_to(self.emission, counts.statistics), len(counts.statistics)
        even = Franchise(np.full(n_states, 1 / n_states), self.sampler.alpha, self.sampler.gamma)
        best = even.stickiness_log_likelihoods(counts, self.stickinesses).argmax()
        franchise = attrs.evolve(even, stickiness=float(self.stickinesses[best]))
        score = self._log_prior(counts, franchise) + emission.log_marginal(counts.statistics).sum()
        return Partition(states, counts, emission, franchise, float(score - excess))

    def _log_prior(self, counts: Counts, like: Franchise) -> float:
        """log p(states), if the global weights are even."""
        n_states = len(counts.statistics)
        even = attrs.evolve(like, state_weights=np.full(n_states, 1 / n_states))
        return even.log_marginal(counts) - self.rows.switch_cost * counts.switches

    def _merged(self, current: Partition, n_merges: int) -> Partition:
        states, counts, marginal = current.states, current.counts, current.emission.log_marginal
        own, (later, earlier) = marginal(counts.statistics), np.tril_indices(current.n_states, -1)
        loss = np.full((len(own), len(own)), np.inf)
        n_parts = 1 + len(later) * counts.statistics.shape[1] // 2**18
        for part in np.array_split(np.arange(len(later)), n_parts):
            one, other = later[part], earlier[part]
            joined = marginal(counts.statistics[one] + counts.statistics[other])
            loss[one, other] = own[one] + own[other] - joined
        for done in range(1, n_merges + 1):
            loss[: self.n_labels] = np.inf
            best = np.argsort(loss, axis=None)[: min(CANDIDATE_MERGES, np.isfinite(loss).sum())]
            pairs = list(zip(*np.unravel_index(best, loss.shape), strict=True))
            maps = [np.insert(np.arange(len(own) - 1), gone, kept) for gone, kept in pairs]
            moves = attrs.evolve(counts, statistics=counts.statistics[:, :0])
            priors = [self._log_prior(pooled(moves, into), current.franchise) for into in maps]
            chosen = int(np.argmax(priors - loss.flat[best]))
            gone, kept = pairs[chosen]
            states, counts = maps[chosen][states], pooled(counts, maps[chosen])
            if done < n_merges:
                own[kept] += own[gone] - loss[gone, kept]
                own, loss = np.delete(own, gone), np.delete(np.delete(loss, gone, 0), gone, 1)
                fresh = own + own[kept] - marginal(counts.statistics + counts.statistics[kept])
                loss[kept, :kept], loss[kept + 1 :, kept] = fresh[:kept], fresh[kept + 1 :]
        return self._judged(states, counts)


def pooled(counts: Counts, into: Array) -> Counts:
    """The counts once each state k has become `into[k]`."""
    joins = np.eye(into.max() + 1)[into]
    return Counts(counts.root @ joins, joins.T @ counts.child @ joins, joins.T @ counts.statistics)


def _scaled_to(emission: ConjugateEmission, statistics: Array) -> ConjugateEmission:
    """With the prior of each Gaussian within it scaled to states that have these statistics."""
    if isinstance(emission, Product):
        return attrs.evolve(
            emission, parts=[_scaled_to(*pair) for pair in emission.by_part(statistics)]
        )
    if isinstance(emission, HeavyTailed):
        return attrs.evolve(
            emission, gaussian=emission.gaussian.scaled_to(statistics[:, :-2], statistics[:, -2])
        )
    return emission.scaled_to(statistics) if isinstance(emission, Gaussian) else emission
