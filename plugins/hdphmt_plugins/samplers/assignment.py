"""The blocked sampler's first stage: draw the states of whole trees, and tally them."""

from collections.abc import Callable

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Batch,
    ConjugateEmission,
    Counts,
    Draw,
    Inference,
    Problem,
    count_transitions,
    storable,
)


@storable("tally")
@attrs.frozen(eq=False)
class Tally:
    """What the parameters' posterior needs to know of some assigned trees.

    On noisy data `counts.statistics` is (groups, K, S), of the noisy values. For an emission that
    is not conjugate, `assigned` holds each batch's values and states instead.
    """

    counts: Counts
    log_likelihood: float
    assigned: tuple[tuple[Array, Array], ...] = ()

    def __add__(self, other: "Tally") -> "Tally":
        log_likelihood = self.log_likelihood + other.log_likelihood
        return Tally(self.counts + other.counts, log_likelihood, self.assigned + other.assigned)


def assigner(problem: Problem, draw: Draw, seed: int) -> Callable[[Batch], Tally]:
    """A function that draws a batch's states given `draw` (Algorithm 2, steps 2 and 3)."""
    emission, noise = problem.emission, problem.data.noise
    inference = Inference(emission, draw, noise)
    n_states = draw.transitions.n_states
    shape = len(draw.transitions.root), len(draw.transitions.child), n_states

    def assign(batch: Batch) -> Tally:
        states, log_likelihood = inference.draw(batch, seed)
        root, child = count_transitions(batch.schedule, states, shape)
        if not isinstance(emission, ConjugateEmission):
            counts = Counts(root, child, np.empty((n_states, 0)))
            return Tally(counts, log_likelihood, ((batch.values, states),))
        if noise is None:
            statistics = emission.hard_statistics(batch.values, states, n_states)
        else:
            cells = batch.group.astype(np.int32) * n_states + states
            statistics = emission.hard_statistics(batch.values, cells, len(noise) * n_states)
            statistics = statistics.reshape(len(noise), n_states, -1)
        return Tally(Counts(root, child, statistics), log_likelihood)

    return assign
