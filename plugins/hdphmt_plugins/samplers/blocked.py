"""The blocked Gibbs sampler for the truncated model (journal Algorithms 2 and 5)."""

import operator
from functools import reduce
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import (
    ConfigError,
    ConjugateEmission,
    Counts,
    Draw,
    Emission,
    Franchise,
    NoisyEmission,
    Parameters,
    Problem,
    Rng,
    Sampler,
    Transitions,
    require,
    storable,
    within,
)
from hdphmt_plugins.samplers.assignment import Tally, assigner
from hdphmt_plugins.samplers.split_merge import Assignment, Moves
from hdphmt_plugins.samplers.sticky import resample_sticky, staying

# Among many states that stand for one cluster, the nodes' labels hold each other in place, and an
# exact merge of two is hardly ever accepted. So the moves' proposal term is phased in over this
# share of the burn-in, after Hughes, Fox and Sudderth (2012). Kept draws come from exact moves.
ANNEALED_SHARE = 0.5


@storable("blocked-state")
@attrs.frozen(eq=False)
class BlockedState:
    """The parameters, and the latest tally of each share of the data, after `sweeps` sweeps."""

    draw: Draw
    tallies: tuple[Tally, ...] = ()
    sweeps: int = 0


@attrs.frozen(kw_only=True, eq=False)
class BlockedGibbs(Sampler):
    """Alternates whole trees of states with the parameters, among at most `max_states` states.

    A sweep redraws the parameters `updates_per_sweep` times, each after a share of the batches. On
    noisy data an update alternates clean values and parameters `clean_rounds` times. With
    `resample_concentrations`, `alpha` and `gamma` are the means of their gamma priors.

    `stickiness` is a count that the prior adds to each state's transitions to itself. Each sweep
    proposes `split_merge` moves that split a state or merge two; an emission that is not conjugate
    has no marginal to judge them by, and goes without. With moves, a chain starts from one state.
    """

    name: ClassVar[str] = "blocked"

    updates_per_sweep: int = attrs.field(default=1, validator=within(1))
    clean_rounds: int = attrs.field(default=1, validator=within(1))
    resample_concentrations: bool = False
    stickiness: float = attrs.field(default=0.0, validator=within(0))
    split_merge: int = attrs.field(default=0, validator=within(0))

    def check(self, emission: Emission, noisy: bool) -> None:
        if noisy:
            require(emission, NoisyEmission, "sampling on noisy data")
        if self.split_merge and (noisy or self.updates_per_sweep > 1):
            raise ConfigError(
                "split_merge needs clean data and updates_per_sweep = 1. Set split_merge = 0."
            )

    def init(self, problem: Problem, rng: Rng, start: Draw | None) -> BlockedState:
        if self.split_merge and problem.earlier:
            raise ConfigError("split_merge cannot take earlier counts. Set split_merge = 0.")
        if start is None and self.split_merge and isinstance(problem.emission, ConjugateEmission):
            start = _with_one_state(self.first_draw(problem, rng))
        return BlockedState(start or self.first_draw(problem, rng))

    def step(
        self, problem: Problem, state: BlockedState, rng: Rng
    ) -> tuple[BlockedState, dict[str, float]]:
        draw, tallies = state.draw, dict(enumerate(state.tallies))
        n_shares = min(self.updates_per_sweep, len(problem.data.batches))
        for share in range(n_shares):
            assign = assigner(problem, draw, int(rng.integers(2**63)), self.split_merge > 0)
            tallies[share] = problem.data.total(assign, slice(share, None, n_shares))
            tally = reduce(operator.add, tallies.values())
            if self.split_merge:
                draw, tally = self._split_and_merge(problem, draw, tally, state.sweeps, rng)
            draw = self._update(problem, draw, tally, rng)
        figures = {
            "log_likelihood": tally.log_likelihood,
            "n_states": float(np.count_nonzero(tally.counts.occupancy)),
            "alpha": draw.alpha,
            "gamma": draw.gamma,
        }
        kept = tuple(tallies.values()) if n_shares > 1 else ()
        return BlockedState(draw, kept, state.sweeps + 1), figures

    def draw(self, problem: Problem, state: BlockedState, rng: Rng) -> Draw:
        return state.draw

    def _franchise(self, draw: Draw) -> Franchise:
        source = draw if self.resample_concentrations else self
        return Franchise(draw.state_weights, source.alpha, source.gamma)

    def _split_and_merge(
        self, problem: Problem, draw: Draw, tally: Tally, sweeps: int, rng: Rng
    ) -> tuple[Draw, Tally]:
        """New global weights and counts, from which the rest of the draw must then be redrawn."""
        if not isinstance(problem.emission, ConjugateEmission):
            return draw, tally
        values, states = tally.nodes()
        exactness = min(1, (sweeps + 1) / max(1, ANNEALED_SHARE * self.burn_in_sweeps))
        prior = self._franchise(draw), self.stickiness
        moves = Moves(problem.data, problem.emission, values, *prior, exactness)
        current = Assignment(states, tally.counts, draw.state_weights)
        for _ in range(self.split_merge):
            current = moves.attempt(current, rng)
        moved = attrs.evolve(draw, state_weights=current.weights)
        return moved, Tally(current.counts, tally.log_likelihood)

    def _update(self, problem: Problem, draw: Draw, tally: Tally, rng: Rng) -> Draw:
        """Algorithm 2, steps 4 and 5."""
        parameters, counts = self._update_emission(problem, draw, tally, rng)
        pooled = counts + problem.earlier if problem.earlier else counts
        prior_means = (self.alpha, self.gamma) if self.resample_concentrations else None
        franchise = self._franchise(draw)
        if self.stickiness:
            franchise = resample_sticky(franchise, pooled, self.stickiness, rng, prior_means)
            pooled += staying(pooled, self.stickiness)
        else:
            franchise = franchise.resample(pooled, rng, prior_means)
        return Draw(
            transitions=franchise.sample_transitions(pooled, rng),
            parameters=parameters,
            state_weights=franchise.state_weights,
            alpha=franchise.alpha,
            gamma=franchise.gamma,
            counts=counts,
        )

    def _update_emission(
        self, problem: Problem, draw: Draw, tally: Tally, rng: Rng
    ) -> tuple[Parameters, Counts]:
        """New parameters, and the counts with the statistics of clean values."""
        emission, noise, counts = problem.emission, problem.data.noise, tally.counts
        parameters = draw.parameters
        if not isinstance(emission, ConjugateEmission):
            values, states = tally.nodes()
            n_states = draw.transitions.n_states
            return emission.sample_parameters(values, states, n_states, rng, parameters), counts
        earlier = problem.earlier.statistics if problem.earlier else 0.0
        if noise is None:
            return emission.sample_posterior(counts.statistics + earlier, rng), counts
        assert isinstance(emission, NoisyEmission)
        for _ in range(self.clean_rounds):
            clean = np.zeros(counts.statistics.shape[1:])
            for noisy, covariance in zip(counts.statistics, noise, strict=True):
                clean += emission.sample_clean_statistics(parameters, noisy, covariance, rng)
            parameters = emission.sample_posterior(clean + earlier, rng)
        return parameters, attrs.evolve(counts, statistics=clean)


def _with_one_state(draw: Draw) -> Draw:
    """Splits of one state find long regimes, where a start from many cuts each into its phases."""
    first = np.eye(len(draw.state_weights))[0]
    root, child = draw.transitions.root, draw.transitions.child
    return attrs.evolve(
        draw,
        transitions=Transitions(0 * root + first, 0 * child + first),
        parameters={name: array[[0] * len(first)] for name, array in draw.parameters.items()},
    )
