"""Hidden states for the nodes of any forest: sequences, lineages, or unrelated rows."""

import warnings
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    Counts,
    Dataset,
    Draw,
    Emission,
    Fit,
    Forest,
    Inference,
    Observed,
    Problem,
    Rng,
    Sampler,
    Task,
    Transitions,
    fitted,
    run_chains,
    simulate_states,
    within,
)
from hdphmt_plugins.tasks.blank_rows import bound_to, tolerating_gaps
from hdphmt_plugins.tasks.state_summary import StateSummary

# With more than this share of `max_states` in use, a new state has hardly any room to be tried.
BINDING_SHARE = 0.9


@attrs.frozen(kw_only=True, eq=False)
class Segment(Task):
    """Chains start with `initial_states` states, or by default as the sampler chooses.

    `learned` holds the kept draws. `chosen` is one of them, cut down to the states that the data's
    most likely path visits. States are numbered largest first.
    """

    name: ClassVar[str] = "segment"

    emission: Emission
    sampler: Sampler
    initial_states: int | None = attrs.field(default=None, validator=within(1))
    learned: Fit = fitted()
    chosen: Draw = fitted()

    def __attrs_post_init__(self) -> None:
        self.sampler.check(self.emission, noisy=False)
        if (self.initial_states or 0) > self.sampler.max_states:
            raise ConfigError(
                f"initial_states ({self.initial_states}) must be at most max_states "
                f"({self.sampler.max_states})."
            )

    def fit(self, observed: Observed, rng: Rng) -> Self:
        """Learn from a forest whose values may be NaN where they are missing."""
        observed = _shuffled(observed, rng)
        task = attrs.evolve(self, emission=bound_to(self.emission, observed.values))
        problem = Problem(Dataset([observed]), tolerating_gaps(task.emission, observed.values))
        fit = run_chains(self.sampler, problem, rng, self._start(problem, rng))
        self._warn_if_truncated(fit)
        task = attrs.evolve(task, learned=attrs.evolve(fit, draws=tuple(map(_sorted, fit.draws))))
        chosen = task._plainest(task.log_likelihoods(observed))
        while True:  # dropping a state changes the others' transitions a little
            task = attrs.evolve(task, chosen=attrs.evolve(chosen, counts=None))
            sizes = np.bincount(task.most_likely(observed), minlength=len(chosen.state_weights))
            order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
            chosen = _renumbered(task.chosen, order)
            if sizes.all():
                return attrs.evolve(task, chosen=chosen)

    def most_likely(self, observed: Observed) -> Array:
        """The most probable joint states under the chosen draw, (N,)."""
        inference = self._inference(observed, self.chosen)
        return Dataset([observed]).per_node(inference.most_likely).astype(np.int64)

    def summarise(self, observed: Observed) -> StateSummary:
        return StateSummary.of(observed, self.most_likely(observed), len(self.chosen.state_weights))

    def marginals(self, observed: Observed) -> Array:
        """Each node's posterior over the states of the chosen draw, (N, K)."""
        inference = self._inference(observed, self.chosen)
        found = Dataset([observed]).per_node(lambda batch: inference.marginals(batch).probabilities)
        return found.astype(float, copy=False)

    def log_likelihoods(self, observed: Observed) -> Array:
        """log p(values) under each kept draw."""
        data, draws = Dataset([observed]), self.learned.draws
        return np.array([data.total(self._inference(observed, d).log_likelihood) for d in draws])

    def score(self, observed: Observed) -> float:
        """The log of the likelihood averaged over the kept draws."""
        each = self.log_likelihoods(observed)
        return float(np.logaddexp.reduce(each) - np.log(len(each)))

    def simulate(self, forest: Forest, rng: Rng) -> tuple[Array, Array]:
        """Values (N, D) and states (N,) from the chosen draw."""
        states = simulate_states(forest, self.chosen.transitions, rng).astype(np.int64)
        return self.emission.simulate(self.chosen.parameters, states, rng), states

    def _plainest(self, log_likelihoods: Array) -> Draw:
        """Of the best chain's draws with the fewest states, the likeliest.

        States of a few nodes come and go from sweep to sweep, while those that the data need stay.
        """
        by_chain = np.arange(len(log_likelihoods)).reshape(self.sampler.n_chains, -1)
        best: list[int] = by_chain[log_likelihoods[by_chain].mean(axis=1).argmax()].tolist()
        draws = self.learned.draws
        return draws[
            min(best, key=lambda i: (np.count_nonzero(_sizes(draws[i])), -log_likelihoods[i]))
        ]

    def _inference(self, observed: Observed, draw: Draw) -> Inference:
        return Inference(tolerating_gaps(self.emission, observed.values), draw)

    def _start(self, problem: Problem, rng: Rng) -> Draw | None:
        """The states past `initial_states` are copies that no transition leads to."""
        if self.initial_states is None:
            return None
        used, slots = self.initial_states, np.arange(self.sampler.max_states)
        few = problem.emission.initial_parameters(problem.data.some_values(rng), used, rng)
        start = self.sampler.first_draw(problem, rng, {k: v[slots % used] for k, v in few.items()})
        scale, even = (slots < used) * len(slots) / used, start.transitions
        transitions = Transitions(even.root * scale, even.child * scale)
        return attrs.evolve(start, transitions=transitions, state_weights=transitions.root[0])

    def _warn_if_truncated(self, fit: Fit) -> None:
        limit, in_use = self.sampler.max_states, fit.trace["n_states"][:, -1].max()
        truncated = all(len(draw.state_weights) == limit for draw in fit.draws)
        if truncated and in_use > BINDING_SHARE * limit:
            warnings.warn(
                f"the truncation binds: {in_use:.0f} of max_states = {limit} states are in use, "
                "so the data may hold more. Raise max_states.",
                stacklevel=4,
            )


def _shuffled(observed: Observed, rng: Rng) -> Observed:
    """The nodes in a random order that depends on their contents, not on the order of the rows."""
    forest, values = observed.forest, observed.values
    above = np.where(forest.parent[:, None] < 0, 0, values[forest.parent])
    order = np.lexsort([*above.T, *values.T, forest.label, forest.ancestry()[1]])
    order = order[rng.permutation(len(order))]
    parent = np.where(forest.parent < 0, -1, np.argsort(order)[forest.parent])
    return Observed(Forest(parent[order], forest.label[order]), values[order])


def _sizes(draw: Draw) -> Array:
    return draw.state_weights if draw.counts is None else draw.counts.occupancy


def _sorted(draw: Draw) -> Draw:
    return _renumbered(draw, np.argsort(-_sizes(draw), kind="stable"))


def _renumbered(draw: Draw, order: Array) -> Draw:
    """The draw with only the states `order`, in that order."""
    root, child = draw.transitions.root[:, order], draw.transitions.child[:, order][..., order]
    counts, weights = draw.counts, draw.state_weights[order]
    if counts is not None:
        children = counts.child[:, order][..., order]
        counts = Counts(counts.root[:, order], children, counts.statistics[order])
    return attrs.evolve(
        draw,
        transitions=Transitions(*(rows / rows.sum(-1, keepdims=True) for rows in (root, child))),
        parameters={name: parameter[order] for name, parameter in draw.parameters.items()},
        state_weights=weights / weights.sum(),
        counts=counts,
    )
