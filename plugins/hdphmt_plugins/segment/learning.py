"""From rows to a fitted model: the treatment and the starts, the chains, and numbered states."""

from itertools import combinations

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Batch,
    ConditionalEmission,
    ConfigError,
    ConjugateEmission,
    ContinuousEmission,
    Dataset,
    Draw,
    Emission,
    Fit,
    Inference,
    Observed,
    Parameters,
    Problem,
    Rng,
    Sampler,
    StickySampler,
    storable,
)
from hdphmt_plugins.emissions.gaussian import Gaussian
from hdphmt_plugins.emissions.heavy_tailed import HeavyTailed
from hdphmt_plugins.samplers.online_em import maximise
from hdphmt_plugins.segment import correlation
from hdphmt_plugins.segment.correlation import Treatment
from hdphmt_plugins.segment.rows import dequantised
from hdphmt_plugins.segment.search import Partition, Search

# EM ends after this many rounds, or once a round gains less than this in all, or for each row.
MAX_EM_ROUNDS, MIN_GAIN, MIN_ROW_GAIN = 150, 1e-3, 1e-6
# Nor does it pass over more rows than this in all.
MAX_EM_ROWS = 300_000
# Two states are one level if their Bhattacharyya distance is under this for a row, and under
# `MAX_VISIT_DISTANCE` for a whole visit to the briefer: they differ in timing alone.
MAX_ROW_DISTANCE, MAX_VISIT_DISTANCE = 0.1, 0.5
SIMULATED_ROWS = 1000
# A search that keeps this share of its first states may have had too few.
FULL_SHARE = 0.7
# Heavy tails are tried if some state has under this share of the rows, and this chance of staying.
MAX_TAIL_SHARE, MAX_TAIL_STAY = 0.2, 0.8


@storable("decoder")
@attrs.frozen(eq=False)
class Decoder:
    """What gives rows their states: a `draw` for an `emission` of the features that `treatment`
    makes. Its state k is reported as `groups[k]`."""

    treatment: Treatment
    emission: Emission
    draw: Draw
    groups: Array

    @property
    def n_states(self) -> int:
        return int(self.groups.max()) + 1

    def most_likely(self, rows: Observed) -> Array:
        found = self._data(rows).per_node(Inference(self.emission, self.draw).most_likely)
        return np.asarray(self.groups[found], np.int64)

    def marginals(self, rows: Observed, states: Array | None = None) -> Array:
        """(N, K), or only the probability (N,) of each row's own of `states`."""
        inference, joins = Inference(self.emission, self.draw), np.eye(self.n_states)[self.groups]

        def of(batch: Batch) -> Array:
            found = inference.marginals(batch).probabilities
            found = found @ joins if self.n_states < len(joins) else found
            if states is None:
                return found
            return np.asarray(found[np.arange(len(found)), states[batch.schedule.nodes]])

        return self._data(rows).per_node(of).astype(float, copy=False)

    def _data(self, rows: Observed) -> Dataset:
        return Dataset([for_emission(self.treatment.described(rows), self.emission)])


def for_emission(rows: Observed, emission: Emission) -> Observed:
    """With the empty column of precisions that an emission with heavy tails reads."""
    if not isinstance(emission, HeavyTailed) or rows.values.shape[1] > len(emission.gaussian.unit):
        return rows
    if rows.censored is not None:
        raise ConfigError(
            "this model has heavy tails, and takes no censored values. Fit it with them."
        )
    return attrs.evolve(rows, values=np.column_stack([rows.values, np.full(len(rows), np.nan)]))


@attrs.frozen(eq=False)
class Plan:
    """Chains learn `emission` from the `described` sample of the rows. `n_states` is their number
    of states, if it is fixed. `search` finds starts, of which `start` is the first; an emission
    that is not conjugate has neither. With `is_grouped`, states that differ only in their timing
    are reported as one."""

    treatment: Treatment
    emission: Emission
    described: Observed
    n_states: int | None
    search: Search | None = None
    start: Partition | None = None
    is_grouped: bool = False


@attrs.frozen(eq=False)
class Planner:
    """Settles the treatment, the prior's scale and the starts, for the rows `sample` of `rows`."""

    emission: Emission
    sampler: Sampler
    rows: Observed
    sample: Array
    n_states: int | None
    rng: Rng

    def plan(self, kind: str, weight: float | None) -> Plan:
        """For the setting `correlation`, and the likelihood's power if that is given."""
        emission, columns = self.emission, np.empty(0, int)
        is_plain = self.rows.censored is None and not isinstance(emission, ConditionalEmission)
        if isinstance(emission, ContinuousEmission) and is_plain:
            columns = emission.continuous_columns()
        if kind not in ("auto", "independent") and not len(columns):
            raise ConfigError(f"correlation = {kind!r} needs Gaussian columns, none censored.")
        is_free = kind == "auto" and isinstance(self.sampler, StickySampler)
        if not len(columns) or (kind in ("auto", "independent") and not is_free):
            return self._searched(Treatment(weight=weight or 1), self.n_states)
        # Too few states would leave their own differences in the residuals.
        plain = self._searched(Treatment(), None)
        assert plain.search and plain.start
        rho, matters, levels = correlation.residual_correlation(
            plain.described, columns, plain.search.visited
        )
        # With too few states for its levels, a table leaves their differences in the residuals.
        is_crowded = (
            plain.start.n_states > FULL_SHARE * self.sampler.max_states
            and correlation.are_plain(plain.described, columns, plain.start.states).mean() > 0.5
        )
        if kind == "auto" and (is_crowded or not matters):
            treatment = Treatment(rho=rho, weight=weight or 1)
            if weight or self.n_states:
                return self._searched(treatment, self.n_states)
            return self._with_best_tails(attrs.evolve(plain, treatment=treatment, is_grouped=True))
        *trials, last = (
            attrs.evolve(treatment, weight=weight or treatment.weight)
            for treatment in correlation.treatments(self.rows, columns, rho, kind)
        )
        for treatment in trials:  # a wave that never changes has its phases as its only states
            plan = self._searched(treatment, None)
            if plan.start and plan.start.n_states > 1:
                return self._searched(treatment, self.n_states) if self.n_states else plan
        are_far = correlation.are_far_apart(plain.described, columns, levels)
        if last.kind == "drift" and are_far.all() and len(are_far) < self.sampler.max_states:
            # Their number is plain. Tempering enough to find it would lose brief visits to them.
            last = attrs.evolve(last, weight=weight or correlation.MAX_DRIFT_WEIGHT)
            if not self.n_states:
                return self._searched(last, len(are_far), levels)
        return self._searched(last, self.n_states)

    def _searched(
        self, treatment: Treatment, n_states: int | None, seed: Array | None = None
    ) -> Plan:
        if not isinstance(self.sampler, StickySampler):
            treatment = attrs.evolve(treatment, switch_cost=0.0)
        emission, is_plain = self.emission, treatment.kind == "independent"
        rows = dequantised(
            self.rows.take(self.sample) if is_plain else self.rows, emission, self.rng
        )
        rows = treatment.described(rows)
        if not is_plain:
            rows = rows.take(self.sample)
            emission = correlation.widened(emission, rows.values)
        if not isinstance(emission, ConjugateEmission):
            return Plan(treatment, emission, rows, n_states)
        search = self._search(emission, rows, seed)
        start = search.best(n_states)
        return Plan(treatment, start.emission, rows, n_states, search, start)

    def _search(self, emission: ConjugateEmission, rows: Observed, seed: Array | None) -> Search:
        sampler, choices = self.sampler, np.zeros(1)
        if isinstance(sampler, StickySampler):
            fixed = np.array([sampler.stickiness])
            choices = sampler.STICKINESSES if sampler.resample_stickiness else fixed
        return Search(emission, rows, sampler, choices, self.rng, seed)

    def _with_best_tails(self, plan: Plan) -> Plan:
        """Student's t in place of a Gaussian, if it has more evidence with fewer states."""
        assert plan.search and plan.start
        counts = plan.start.counts
        stays, departures = np.einsum("lkk->k", counts.child), counts.child.sum(axis=(0, 2))
        are_tails = (counts.occupancy < MAX_TAIL_SHARE * len(plan.described)) & (
            stays <= MAX_TAIL_STAY * departures
        )
        if not are_tails.any() or type(self.emission) is not Gaussian:
            return plan
        emission = HeavyTailed(gaussian=self.emission)
        search = self._search(emission, for_emission(plan.described, emission), plan.start.states)
        start = search.best(None)
        gain = search.evidence(start) - plan.search.evidence(plan.start)
        if start.n_states < plan.start.n_states and gain > 0:
            return Plan(plan.treatment, start.emission, search.rows, None, search, start, True)
        return plan


def starts(plan: Plan, sampler: Sampler, initial_states: int | None, rng: Rng) -> list[Draw | None]:
    """Each chain's: random states if their number is given, or else a search of its own."""
    problem, found = Problem(Dataset([plan.described]), plan.emission), list[Draw | None]()
    for number in range(sampler.n_chains):
        if initial_states:
            draw = attrs.evolve(sampler, max_states=initial_states).first_draw(problem, rng)
        elif plan.search and plan.start:
            draw = (plan.search.best(plan.n_states) if number else plan.start).draw
        else:
            return [None] * sampler.n_chains
        slots = np.arange(max(len(draw.state_weights), sampler.max_states * sampler.is_truncated))
        found.append(draw.take(np.where(slots < len(draw.state_weights), slots, -1)))
    return found


def occupied(draw: Draw, n_kept: int = 0) -> Array:
    """The states that hold a node, and the first `n_kept`."""
    sizes = draw.state_weights if draw.counts is None else draw.counts.occupancy
    return np.union1d(np.flatnonzero(sizes), np.arange(n_kept))


def best_estimate(fit: Fit, plan: Plan, n_kept: int, rng: Rng) -> tuple[Decoder, float | None]:
    """The best chain's estimate, and the least adjusted Rand index between two chains' states.

    A chain's estimate starts from the likeliest of its draws with the fewest states: those of a
    few nodes come and go from sweep to sweep, while those that the data need stay.
    """
    from sklearn.metrics import adjusted_rand_score

    emission, data, n_chains = plan.emission, Dataset([plan.described]), len(fit.trace["n_states"])
    draws = [attrs.evolve(draw, counts=None).take(occupied(draw, n_kept)) for draw in fit.draws]
    scores = np.array([data.total(Inference(emission, draw).log_likelihood) for draw in draws])
    by_chain, decoders, paths = np.arange(len(scores)).reshape(n_chains, -1), [], []
    for chain in by_chain:
        draw = draws[min(chain, key=lambda at: (len(draws[at].state_weights), -scores[at]))]
        path = data.per_node(Inference(emission, draw).most_likely)
        draw = polished(draw.take(np.union1d(path, np.arange(n_kept))), emission, data, rng)
        groups = np.arange(len(draw.state_weights))
        if plan.is_grouped and not n_kept:
            groups = _alike_states(emission, draw, rng)
        decoders.append(Decoder(plan.treatment, emission, draw, groups))
        paths.append(groups[data.per_node(Inference(emission, draw).most_likely)])
    agreement = min((adjusted_rand_score(*pair) for pair in combinations(paths, 2)), default=None)
    return decoders[scores[by_chain].mean(axis=1).argmax()], agreement


def polished(draw: Draw, emission: Emission, data: Dataset, rng: Rng) -> Draw:
    """EM from `draw`, with posterior means in its M-step: an estimate free of a draw's noise.

    With gaps the E-step is a draw, so the rounds are averaged.
    """
    if not isinstance(emission, ConjugateEmission):
        return draw
    last, has_gaps = -np.inf, data.observed[0].has_gaps
    least_gain = max(MIN_GAIN, MIN_ROW_GAIN * data.n_nodes)
    for done in range(int(np.clip(MAX_EM_ROWS // data.n_nodes, 3, MAX_EM_ROUNDS))):
        inference, seed = Inference(emission, draw), int(rng.integers(2**63))
        tally = data.total(lambda batch: inference.expect(batch, seed))  # noqa: B023
        counts = tally.counts
        if has_gaps and done and draw.counts:
            counts = counts * (2 / (done + 2)) + draw.counts * (done / (done + 2))
        draw = maximise(emission, draw, counts)
        if not has_gaps and abs(tally.log_likelihood - last) < least_gain:
            break
        last = tally.log_likelihood
    return draw


def _alike_states(emission: Emission, draw: Draw, rng: Rng) -> Array:
    """A group (K,) for each state, shared by those that a visit could not tell apart."""
    from scipy.sparse.csgraph import connected_components

    n_states, child = draw.transitions.n_states, draw.transitions.child
    if not len(child):
        return np.arange(n_states)
    overlap = np.empty((n_states, n_states))
    for state in range(n_states):
        values = emission.simulate(draw.parameters, np.full(SIMULATED_ROWS, state), rng)
        table = emission.log_likelihood(draw.parameters, values)
        # sqrt(p q) over the even mixture of p and q, which is at most 1 and so averages well.
        overlap[state] = (1 / np.cosh((table - table[:, [state]]).clip(-99, 99) / 2)).mean(axis=0)
    distance = -np.log((overlap + overlap.T) / 2)
    leaving = 1 - np.diag(child.mean(axis=0))
    limit = np.minimum(MAX_ROW_DISTANCE, MAX_VISIT_DISTANCE * np.maximum.outer(leaving, leaving))
    return np.asarray(connected_components(distance < limit)[1])


def numbered(decoder: Decoder, rows: Observed, n_kept: int, labels: Array) -> tuple[Decoder, Array]:
    """Without the states that no row has, but for the first `n_kept`, and with the rows' states.

    Known states get their `labels`, and the others the free numbers, largest first.
    """
    while True:  # dropping a state changes the others' transitions a little
        states = decoder.most_likely(rows)
        sizes = np.bincount(states, minlength=decoder.n_states)
        is_kept = (sizes > 0) | (np.arange(len(sizes)) < n_kept)
        if is_kept.all():
            break
        kept = np.flatnonzero(is_kept[decoder.groups])
        groups = (np.cumsum(is_kept) - 1)[decoder.groups[kept]]
        decoder = attrs.evolve(decoder, draw=decoder.draw.take(kept), groups=groups)
    n_states, n_labels = max(len(sizes), labels.max(initial=0) + 1), len(labels)
    numbers = np.r_[labels, np.zeros(len(sizes) - n_labels, int)]
    free = np.setdiff1d(np.arange(n_states), labels)
    numbers[n_labels + np.argsort(-sizes[n_labels:], kind="stable")] = free[: len(sizes) - n_labels]
    unused = free[len(sizes) - n_labels :]
    groups = np.r_[numbers[decoder.groups], unused]
    order = np.r_[np.arange(len(decoder.groups)), -np.ones_like(unused)][np.argsort(groups)]
    decoder = attrs.evolve(decoder, draw=decoder.draw.take(order), groups=np.sort(groups))
    return decoder, numbers[states]


def aligned(
    draw: Draw, problem: Problem, states: Array, n_states: int, n_kept: int
) -> tuple[Draw, Array]:
    """The draw with the best matches for the rows' `states` first, and its others by size.

    Also the one of those `states` that each of its own stands for (K,), or -1 if it has no row.
    """
    from scipy.optimize import linear_sum_assignment

    used, own = occupied(draw, n_kept), np.eye(n_states)
    inference = Inference(problem.emission, draw, None, used)
    overlap = np.zeros((len(draw.state_weights), n_states))
    overlap[used] = problem.data.total(
        lambda b: inference.marginals(b).probabilities.T @ own[states[b.schedule.nodes]]
    )
    order, (found, wanted) = np.full(n_states, -1), linear_sum_assignment(overlap, maximize=True)
    order[wanted] = found
    by_size = np.argsort(-overlap.sum(axis=1), kind="stable")
    order = np.r_[order, by_size[~np.isin(by_size, found)]]
    groups = np.where(overlap.any(axis=1), overlap.argmax(axis=1), -1)[order]
    groups[:n_states] = np.arange(n_states)
    return draw.take(order), groups


def of_own_columns(draw: Draw, like: Parameters | None) -> Draw:
    """Without statistics, and with the features' parameters cut off to the shapes of `like`."""
    parameters, counts = draw.parameters, draw.counts
    if like:
        parameters = {
            name: parameters[name][:, *map(slice, one.shape[1:])] for name, one in like.items()
        }
    counts = counts and attrs.evolve(counts, statistics=np.empty((len(counts.statistics), 0)))
    return attrs.evolve(draw, parameters=parameters, counts=counts)
