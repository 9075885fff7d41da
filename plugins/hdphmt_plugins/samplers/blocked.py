"""The blocked Gibbs sampler for the truncated model (journal Algorithms 2 and 5)."""

import operator
from functools import reduce
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import (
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
    require,
    storable,
    within,
)
from hdphmt_plugins.samplers.assignment import Tally, assigner


@storable("blocked-state")
@attrs.frozen(eq=False)
class BlockedState:
    """The parameters, and the latest tally of each share of the data."""

    draw: Draw
    tallies: tuple[Tally, ...] = ()


@attrs.frozen(kw_only=True, eq=False)
class BlockedGibbs(Sampler):
    """Alternates whole trees of states with the parameters, among at most `max_states` states.

    A sweep redraws the parameters `updates_per_sweep` times, each after a share of the batches. On
    noisy data an update alternates clean values and parameters `clean_rounds` times. With
    `resample_concentrations`, `alpha` and `gamma` are the means of their gamma priors.
    """

    name: ClassVar[str] = "blocked"

    updates_per_sweep: int = attrs.field(default=1, validator=within(1))
    clean_rounds: int = attrs.field(default=1, validator=within(1))
    resample_concentrations: bool = False

    def check(self, emission: Emission, noisy: bool) -> None:
        if noisy:
            require(emission, NoisyEmission, "sampling on noisy data")

    def init(self, problem: Problem, rng: Rng, start: Draw | None) -> BlockedState:
        return BlockedState(start or self.first_draw(problem, rng))

    def step(
        self, problem: Problem, state: BlockedState, rng: Rng
    ) -> tuple[BlockedState, dict[str, float]]:
        draw, tallies = state.draw, dict(enumerate(state.tallies))
        n_shares = min(self.updates_per_sweep, len(problem.data.batches))
        for share in range(n_shares):
            assign = assigner(problem, draw, int(rng.integers(2**63)))
            tallies[share] = problem.data.total(assign, slice(share, None, n_shares))
            tally = reduce(operator.add, tallies.values())
            draw = self._update(problem, draw, tally, rng)
        figures = {
            "log_likelihood": tally.log_likelihood,
            "n_states": float(np.count_nonzero(tally.counts.occupancy)),
            "alpha": draw.alpha,
            "gamma": draw.gamma,
        }
        return BlockedState(draw, tuple(tallies.values()) if n_shares > 1 else ()), figures

    def draw(self, problem: Problem, state: BlockedState, rng: Rng) -> Draw:
        return state.draw

    def _update(self, problem: Problem, draw: Draw, tally: Tally, rng: Rng) -> Draw:
        """Algorithm 2, steps 4 and 5."""
        parameters, counts = self._update_emission(problem, draw, tally, rng)
        pooled = counts + problem.earlier if problem.earlier else counts
        prior_means = (self.alpha, self.gamma) if self.resample_concentrations else None
        alpha, gamma = (draw.alpha, draw.gamma) if prior_means else (self.alpha, self.gamma)
        franchise = Franchise(draw.state_weights, alpha, gamma).resample(pooled, rng, prior_means)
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
            values, states = (
                np.concatenate(column) for column in zip(*tally.assigned, strict=True)
            )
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
