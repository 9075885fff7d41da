"""The blocked Gibbs sampler for the truncated model (journal Algorithms 2 and 5)."""

import operator
from functools import partial, reduce
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    PROBABILITY_FLOOR,
    Array,
    Batch,
    ConfigError,
    ConjugateEmission,
    Counts,
    Draw,
    Emission,
    Franchise,
    Inference,
    NoisyEmission,
    Parameters,
    Problem,
    Rng,
    StickySampler,
    parallel_map,
    require,
    storable,
    within,
)
from hdphmt_plugins.samplers.split_merge import Assignment, Moves

# While the burn-in is annealed, alpha starts this many times too large, so that the nodes' states
# do not hold each other in place and a chain forgets its start. It is right again after this share
# of the annealing.
HOT_ALPHA, HOT_ALPHA_SHARE = 30.0, 0.4
# With more states than this, a beam is faster than products with all of them.
BEAM_STATES = 128
# Batches are counted this many at a time, since the counts of many states are large arrays.
COUNTED_BATCHES = 6


@storable("drawn-batch")
@attrs.frozen(eq=False)
class Drawn:
    """A batch's states and log-likelihood, and its values if any of them had to be drawn."""

    states: Array
    log_likelihood: float
    filled: Array | None = None

    def values(self, batch: Batch, emission: Emission) -> Array:
        return batch.seen_by(emission) if self.filled is None else self.filled


@storable("blocked-state")
@attrs.frozen(eq=False)
class BlockedState:
    """The parameters after `sweeps` sweeps. The batches and counts are kept if the next needs them.

    The parameters of states that no node can reach are out of date until `BlockedGibbs.draw`.
    """

    draw: Draw
    sweeps: int = 0
    batches: tuple[Drawn, ...] = ()
    counts: Counts | None = None


@attrs.frozen(kw_only=True, eq=False)
class BlockedGibbs(StickySampler):
    """Alternates whole trees of states with the parameters, among at most `max_states` states.

    A sweep redraws the transitions and the emission's parameters `updates_per_sweep` times, each
    after a share of the batches. On noisy data an update alternates clean values and parameters
    `clean_rounds` times. With `resample_concentrations`, `alpha` and `gamma` are the means of their
    gamma priors. With many states, trees are drawn in a `Beam` of `beam_width`, unless it is 0.

    Each sweep proposes `split_merge` moves that split a state or merge two; an emission that is not
    conjugate has no marginal to judge them by, and goes without. With moves, a chain starts from
    one state, and the share `annealing` of its burn-in is annealed. Later sweeps are exact.
    """

    name: ClassVar[str] = "blocked"
    reads_masks: ClassVar[bool] = True

    updates_per_sweep: int = attrs.field(default=1, validator=within(1))
    clean_rounds: int = attrs.field(default=1, validator=within(1))
    resample_concentrations: bool = False
    split_merge: int = attrs.field(default=0, validator=within(0))
    annealing: float = attrs.field(default=0.9, validator=within(0, 1))
    beam_width: float = attrs.field(default=0.3, validator=within(0, 1))

    def check(self, emission: Emission, noisy: bool) -> None:
        if noisy:
            require(emission, NoisyEmission, "sampling on noisy data")
        if self.split_merge and noisy:
            raise ConfigError("split_merge needs clean data. Set split_merge = 0.")

    def without_moves(self) -> Self:
        return attrs.evolve(self, split_merge=0) if self.split_merge else self

    def sample_hyperparameters(self, rng: Rng) -> tuple[float, float, float]:
        alpha, gamma, stickiness = super().sample_hyperparameters(rng)
        if self.resample_concentrations:
            alpha, gamma = Franchise.sample_concentrations(alpha, gamma, rng)
        return alpha, gamma, stickiness

    def init(self, problem: Problem, rng: Rng, start: Draw | None) -> BlockedState:
        if self.split_merge and (problem.earlier or _known_states(problem).size):
            raise ConfigError(
                "split_merge cannot take earlier counts or known states. Set split_merge = 0."
            )
        if any(item.weight != 1 for item in problem.data.observed):
            require(problem.emission, ConjugateEmission, "tempering")
        if start is None and self._has_moves(problem):
            slots = np.r_[0, np.full(self.max_states - 1, -1)]
            start = self.first_draw(problem, rng).take(slots)
        return BlockedState(attrs.evolve(start or self.first_draw(problem, rng), counts=None))

    def step(
        self, problem: Problem, state: BlockedState, rng: Rng
    ) -> tuple[BlockedState, dict[str, float]]:
        data, draw = problem.data, state.draw
        n_shares = min(self.updates_per_sweep, len(data.batches))
        may_beam = self.beam_width > 0 and draw.transitions.n_states > BEAM_STATES
        has_statistics = isinstance(problem.emission, ConjugateEmission)
        if n_shares > 1 or may_beam or self._has_moves(problem) or not has_statistics:
            state = self._sweep_by_shares(problem, state, n_shares, rng)
            log_likelihood = sum(drawn.log_likelihood for drawn in state.batches)
            if not (n_shares > 1 or may_beam):
                state = BlockedState(state.draw, state.sweeps)
        else:  # the nodes' states need not be kept, nor sent back from a cluster's workers
            tally = data.total(partial(_inference(problem, draw).assign, seed=_seed(rng)))
            draw = self._resample_top(problem, draw, tally.counts, rng)
            draw = self._update(problem, draw, tally.counts, rng, {})
            state, log_likelihood = BlockedState(draw, state.sweeps + 1), tally.log_likelihood
        draw = state.draw
        assert draw.counts is not None
        figures = {
            "log_likelihood": log_likelihood,
            "n_states": float(np.count_nonzero(draw.counts.occupancy)),
            "alpha": draw.alpha,
            "gamma": draw.gamma,
        }
        return state, figures | (
            {"stickiness": draw.stickiness} if self.resample_stickiness else {}
        )

    def draw(self, problem: Problem, state: BlockedState, rng: Rng) -> Draw:
        draw, emission = state.draw, problem.emission
        if draw.counts is None or not isinstance(emission, ConjugateEmission):
            return draw
        stale = np.setdiff1d(np.arange(draw.transitions.n_states), _reachable(problem, draw))
        statistics = _with_earlier(problem, draw.counts).statistics
        return attrs.evolve(
            draw, parameters=_redrawn(emission, draw.parameters, statistics, stale, rng)
        )

    def assignments(self, problem: Problem, state: BlockedState) -> Array | None:
        return (
            problem.data.per_node(lambda b: state.batches[b.index].states)
            if state.batches
            else None
        )

    def _has_moves(self, problem: Problem) -> bool:
        return self.split_merge > 0 and isinstance(problem.emission, ConjugateEmission)

    def _sweep_by_shares(
        self, problem: Problem, state: BlockedState, n_shares: int, rng: Rng
    ) -> BlockedState:
        """Algorithm 2, in which each share of the batches takes its turn to change the counts."""
        data, draw, counts = problem.data, state.draw, state.counts
        drawn, heat = dict(enumerate(state.batches)), 0.0
        if self._has_moves(problem):
            heat = max(0, 1 - (state.sweeps + 1) / max(1, self.annealing * self.burn_in_sweeps))
        for share in range(n_shares):
            which, inference = slice(share, None, n_shares), _inference(problem, draw)
            batches = data.batches[which]
            before = {b.index: drawn[b.index] for b in batches if b.index in drawn}
            width = self.beam_width if len(inference.states) > BEAM_STATES else 0
            redraw = partial(_redraw, inference, _seed(rng), width, before if width else {})
            drawn |= dict(data.total(redraw, which))
            change = _count(inference, problem, batches, drawn)
            if n_shares == 1 or counts is None:
                counts = change
            else:
                counts += change - _count(inference, problem, batches, before) if before else change
            if share == n_shares - 1:
                if self._has_moves(problem):
                    draw, counts = self._split_and_merge(problem, draw, counts, drawn, heat, rng)
                draw = self._resample_top(problem, draw, counts, rng)
            draw = self._update(problem, draw, counts, rng, drawn, heat)
        return BlockedState(
            draw, state.sweeps + 1, tuple(drawn[at] for at in sorted(drawn)), counts
        )

    def _franchise(self, draw: Draw) -> Franchise:
        source = draw if self.resample_concentrations else self
        stickiness = draw.stickiness if self.resample_stickiness else self.stickiness
        weights = np.maximum(draw.state_weights, PROBABILITY_FLOOR)
        return Franchise(weights, source.alpha, source.gamma, stickiness)

    def _split_and_merge(
        self,
        problem: Problem,
        draw: Draw,
        counts: Counts,
        drawn: dict[int, Drawn],
        heat: float,
        rng: Rng,
    ) -> tuple[Draw, Counts]:
        """New global weights and counts, from which the rest of the draw must then be redrawn.

        The states in `drawn` are brought up to date.
        """
        assert isinstance(problem.emission, ConjugateEmission)
        batches = problem.data.batches
        values = np.concatenate([drawn[b.index].values(b, problem.emission) for b in batches])
        moves = Moves(problem.data, problem.emission, values, heat)
        states = np.concatenate([drawn[batch.index].states for batch in batches])
        current = Assignment(states, counts, _heated(self._franchise(draw), heat))
        for _ in range(self.split_merge):
            current = moves.attempt(current, rng)
        bounds = np.cumsum([len(batch.schedule.nodes) for batch in batches])[:-1]
        for index, own in enumerate(np.split(current.states.astype(np.int32), bounds)):
            drawn[index] = attrs.evolve(drawn[index], states=own)
        return attrs.evolve(draw, state_weights=current.franchise.state_weights), current.counts

    def _resample_top(self, problem: Problem, draw: Draw, counts: Counts, rng: Rng) -> Draw:
        """Algorithm 2, step 5. The transitions must be drawn after this."""
        if problem.earlier:
            counts = Counts(
                counts.root + problem.earlier.root,
                counts.child + problem.earlier.child,
                counts.statistics,
            )
        prior_means = (self.alpha, self.gamma) if self.resample_concentrations else None
        franchise = self._franchise(draw).resample(counts, rng, prior_means)
        if self.resample_stickiness:
            alpha_mean = self.alpha if self.resample_concentrations else None
            franchise = franchise.resample_stickiness(counts, self.STICKINESSES, rng, alpha_mean)
        return franchise.draw(draw.transitions, draw.parameters, None)

    def _update(
        self,
        problem: Problem,
        draw: Draw,
        counts: Counts,
        rng: Rng,
        drawn: dict[int, Drawn],
        heat: float = 0.0,
    ) -> Draw:
        """Algorithm 2, step 4. The draw's counts have the statistics of clean values."""
        emission, noise, parameters = problem.emission, problem.data.noise, draw.parameters
        if noise is not None:
            assert isinstance(emission, NoisyEmission)
            noisy = counts.statistics
            for done in range(self.clean_rounds):
                if done:
                    parameters = emission.sample_posterior(
                        _with_earlier(problem, counts).statistics, rng
                    )
                each = zip(noisy, noise, strict=True)
                clean = [emission.sample_clean_statistics(parameters, *pair, rng) for pair in each]
                counts = attrs.evolve(counts, statistics=np.sum(clean, axis=0))
        franchise, pooled = self._franchise(draw), _with_earlier(problem, counts)
        draw = franchise.draw(
            _heated(franchise, heat).sample_transitions(pooled, rng), parameters, counts
        )
        if isinstance(emission, ConjugateEmission):
            live = _reachable(problem, draw)
            parameters = _redrawn(emission, parameters, pooled.statistics, live, rng)
        else:
            batches = [problem.data.batches[index] for index in drawn]
            values = np.concatenate(
                [b.present(drawn[b.index].values(b, emission)) for b in batches]
            )
            states = np.concatenate([b.present(drawn[b.index].states) for b in batches])
            parameters = emission.sample_parameters(
                values, states, len(draw.state_weights), rng, parameters
            )
        return attrs.evolve(draw, parameters=parameters)


def _seed(rng: Rng) -> int:
    return int(rng.integers(2**63))


def _heated(franchise: Franchise, heat: float) -> Franchise:
    return attrs.evolve(
        franchise, alpha=franchise.alpha * HOT_ALPHA ** max(0, 1 - (1 - heat) / HOT_ALPHA_SHARE)
    )


def _with_earlier(problem: Problem, counts: Counts) -> Counts:
    return counts + problem.earlier if problem.earlier else counts


def _known_states(problem: Problem) -> Array:
    each = [item.known for item in problem.data.observed if item.known is not None]
    return np.flatnonzero(np.bincount(np.concatenate([[0], *(k + 1 for k in each)]))[1:])


def _reachable(problem: Problem, draw: Draw) -> Array:
    """The states that a node can take.

    Most states that hold no node are drawn a probability under the floor in every row, so leaving
    them out changes nothing, and a sweep's cost follows the states in use.
    """
    least = 2 * PROBABILITY_FLOOR
    links = np.asarray((draw.transitions.child > least).any(axis=0))
    found = np.asarray((draw.transitions.root > least).any(axis=0))
    found[_known_states(problem)] = True
    if draw.counts is not None:
        found |= draw.counts.occupancy > 0
    while ((more := found | links[found].any(axis=0)) != found).any():
        found = more
    return np.flatnonzero(found)


def _inference(problem: Problem, draw: Draw) -> Inference:
    return Inference(problem.emission, draw, problem.data.noise, _reachable(problem, draw))


def _redraw(
    inference: Inference, seed: int, width: float, before: dict[int, Drawn], batch: Batch
) -> list[tuple[int, Drawn]]:
    """As a list, so that the batches' results add up."""
    beam = (width, before[batch.index].states) if before else None
    states, log_likelihood = inference.draw(batch, seed, beam)
    filled = inference.complete(batch, states, seed) if batch.observed.has_gaps else None
    return [(batch.index, Drawn(states, log_likelihood, filled))]


def _count(
    inference: Inference, problem: Problem, batches: tuple[Batch, ...], drawn: dict[int, Drawn]
) -> Counts:
    def count(start: int) -> Counts:
        some = batches[start : start + COUNTED_BATCHES]
        values = [drawn[batch.index].values(batch, problem.emission) for batch in some]
        return inference.count(some, values, [drawn[batch.index].states for batch in some])

    return reduce(operator.add, parallel_map(count, range(0, len(batches), COUNTED_BATCHES)))


def _redrawn(
    emission: ConjugateEmission, parameters: Parameters, statistics: Array, states: Array, rng: Rng
) -> Parameters:
    """The parameters, with those of some `states` drawn from their posterior."""
    if len(states) == len(statistics):
        return emission.sample_posterior(statistics, rng)
    if not len(states):
        return parameters
    redrawn = {}
    for name, fresh in emission.sample_posterior(statistics[states], rng).items():
        redrawn[name] = parameters[name].astype(fresh.dtype)
        redrawn[name][states] = fresh
    return redrawn
