"""Online expectation-maximisation of the HDP model: a point estimate from a few passes."""

import operator
from functools import partial, reduce
from typing import ClassVar

import attrs
import numpy as np
from scipy.special import digamma

from hdphmt_core import (
    Array,
    ConjugateEmission,
    Counts,
    Draw,
    Emission,
    Franchise,
    Inference,
    Problem,
    Rng,
    Sampler,
    parallel_map,
    require,
    storable,
    within,
)

# Nodes between two updates of the parameters, or one batch of whole trees if that is more.
STEP_NODES = 12_000
# Update t forgets t^-FORGETTING of the counts. Convergence needs more than a half.
FORGETTING = 0.55


@storable("online-em-state")
@attrs.frozen(eq=False)
class _State:
    draw: Draw
    updates: int


@attrs.frozen(kw_only=True, eq=False)
class OnlineEM(Sampler):
    """After every few thousand nodes, adds their expected counts to a decaying total, and moves
    each parameter to its posterior mean given that total. Its draws are estimates, not samples."""

    name: ClassVar[str] = "online-em"
    exact: ClassVar[bool] = False
    reads_masks: ClassVar[bool] = True

    sweeps: int = attrs.field(default=20, validator=within(1))

    def check(self, emission: Emission, noisy: bool) -> None:
        require(emission, ConjugateEmission, f"the sampler {self.name!r}")
        super().check(emission, noisy)

    def init(self, problem: Problem, rng: Rng, start: Draw | None) -> _State:
        return _State(attrs.evolve(start or self.first_draw(problem, rng), counts=None), 0)

    def step(self, problem: Problem, state: _State, rng: Rng) -> tuple[_State, dict[str, float]]:
        emission = require(problem.emission, ConjugateEmission, self.name)
        data, draw, updates, log_likelihood = problem.data, state.draw, state.updates, 0.0
        n_steps = min(len(data.batches), max(1, data.n_nodes // STEP_NODES))
        for chosen in np.array_split(rng.permutation(len(data.batches)), n_steps):
            expect = partial(Inference(emission, draw).expect, seed=updates)
            tally = reduce(operator.add, parallel_map(expect, [data.batches[i] for i in chosen]))
            counts, log_likelihood = tally.counts, log_likelihood + tally.log_likelihood
            updates += 1
            if draw.counts is not None:
                # Never remember more nodes than there are, which would overstate the evidence.
                counts += draw.counts * (1 - max(updates**-FORGETTING, 1 / n_steps))
            draw = maximise(emission, draw, counts, problem.earlier)
        assert draw.counts is not None
        occupied = float((draw.counts.occupancy >= 0.5).sum())
        return _State(draw, updates), {"log_likelihood": log_likelihood, "n_states": occupied}

    def draw(self, problem: Problem, state: _State, rng: Rng) -> Draw:
        return state.draw


def maximise(
    emission: ConjugateEmission, draw: Draw, counts: Counts, earlier: Counts | None = None
) -> Draw:
    """The M-step: each parameter goes to its posterior mean given the expected `counts`."""
    known = counts if earlier is None else counts + earlier
    prior = draw.alpha * draw.state_weights
    # Of a state's transitions to itself, only a share is owed to the weights, not the stickiness.
    owed = np.where(np.eye(len(prior)), prior / (prior + draw.stickiness), 1)
    customers = attrs.evolve(known, child=known.child * owed).rows
    tables = expected_tables(customers, prior).sum(axis=0)
    weights = (tables + draw.gamma / len(tables)) / (tables.sum() + draw.gamma)
    return attrs.evolve(
        draw,
        transitions=Franchise(weights, draw.alpha, draw.gamma, draw.stickiness).mean_transitions(
            known
        ),
        parameters=emission.mean_parameters(known.statistics),
        state_weights=weights,
        counts=counts,
    )


def expected_tables(customers: Array, concentrations: Array) -> Array:
    """The mean of journal eq. 22. A fraction of one customer is the chance of one table."""
    later = np.maximum(customers, 1)
    more = concentrations * (digamma(concentrations + later) - digamma(concentrations + 1))
    tables: Array = np.minimum(customers, 1) + more
    return tables
