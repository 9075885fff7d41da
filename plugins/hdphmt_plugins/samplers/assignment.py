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
    IncompleteEmission,
    Inference,
    Problem,
    count_transitions,
    storable,
)


@storable("tally")
@attrs.frozen(eq=False)
class Tally:
    """What the parameters' posterior needs to know of some assigned trees.

    On noisy data `counts.statistics` is (groups, K, S), of the noisy values. `assigned` holds each
    batch's values and states, if they were asked for or the emission is not conjugate.
    """

    counts: Counts
    log_likelihood: float
    assigned: tuple[tuple[Array, Array], ...] = ()

    def __add__(self, other: "Tally") -> "Tally":
        log_likelihood = self.log_likelihood + other.log_likelihood
        return Tally(self.counts + other.counts, log_likelihood, self.assigned + other.assigned)

    def nodes(self) -> tuple[Array, Array]:
        """The values and the states of all the batches, one after another."""
        values, states = (np.concatenate(column) for column in zip(*self.assigned, strict=True))
        return values, states


def assigner(
    problem: Problem, draw: Draw, seed: int, keep_nodes: bool = False
) -> Callable[[Batch], Tally]:
    """A function that draws a batch's states (Algorithm 2, steps 2 and 3) and missing entries."""
    emission, noise = problem.emission, problem.data.noise
    inference = Inference(emission, draw, noise)
    n_states = draw.transitions.n_states
    shape = len(draw.transitions.root), len(draw.transitions.child), n_states

    def assign(batch: Batch) -> Tally:
        states, log_likelihood = inference.draw(batch, seed)
        root, child = count_transitions(batch.schedule.parent, batch.schedule.label, states, shape)
        values = batch.values
        if isinstance(emission, IncompleteEmission) and np.isnan(values).any():
            rng = np.random.default_rng([seed, batch.index, 1])  # apart from the states' stream
            values = emission.impute(draw.parameters, values, states, rng)
        assigned = ((values, states),)
        if not isinstance(emission, ConjugateEmission):
            return Tally(Counts(root, child, np.empty((n_states, 0))), log_likelihood, assigned)
        if noise is None:
            statistics = emission.hard_statistics(values, states, n_states)
        else:
            cells = batch.group.astype(np.int32) * n_states + states
            statistics = emission.hard_statistics(values, cells, len(noise) * n_states)
            statistics = statistics.reshape(len(noise), n_states, -1)
        return Tally(
            Counts(root, child, statistics), log_likelihood, assigned if keep_nodes else ()
        )

    return assign
