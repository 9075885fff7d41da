"""The collapsed, direct-assignment Gibbs sampler (journal Algorithm 1 and appendix A)."""

from collections.abc import Callable
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    CompiledPredictive,
    ConfigError,
    ConjugateEmission,
    Counts,
    Dataset,
    Draw,
    Emission,
    Franchise,
    Inference,
    LogPredictive,
    Observed,
    Problem,
    Rng,
    Sampler,
    Update,
    count_transitions,
    require,
    sample_concentration,
    sample_dirichlet,
    sample_tables,
    storable,
)
from hdphmt_plugins.samplers.reassignment import (
    FIRST_CHILD,
    IS_SEEN,
    LABEL,
    NEXT_SIBLING,
    PARENT,
    reassign_nodes,
)

# Free slots at the start of a sweep. When they run out, the sweep goes on with more.
SPARE_SLOTS = 8


@storable("collapsed-state")
@attrs.frozen(eq=False)
class CollapsedState:
    """Each node's state, of K that are all occupied. `weights` (K + 1,) ends with the rest's."""

    states: Array
    weights: Array
    alpha: float
    gamma: float


@attrs.frozen(kw_only=True, eq=False)
class CollapsedGibbs(Sampler):
    """Redraws one node at a time, with transitions and parameters integrated out.

    It is not truncated: `max_states` bounds only the start. A draw holds the occupied states and a
    last one that stands for all others. With `resample_concentrations`, `alpha` and `gamma` are the
    means of their gamma priors.
    """

    name: ClassVar[str] = "collapsed"
    is_truncated: ClassVar[bool] = False
    reads_masks: ClassVar[bool] = True

    resample_concentrations: bool = False

    def check(self, emission: Emission, noisy: bool) -> None:
        _conjugate(emission)
        super().check(emission, noisy)

    def sample_hyperparameters(self, rng: Rng) -> tuple[float, float, float]:
        if self.resample_concentrations:
            return *Franchise.sample_concentrations(self.alpha, self.gamma, rng), 0.0
        return super().sample_hyperparameters(rng)

    def init(self, problem: Problem, rng: Rng, start: Draw | None) -> CollapsedState:
        if problem.earlier is not None:
            raise ConfigError("the sampler 'collapsed' cannot take earlier counts. Use 'blocked'.")
        if any(
            item.censored is not None or item.known is not None or item.switch_cost
            for item in problem.data.observed
        ):
            raise ConfigError(
                "the sampler 'collapsed' takes no censored values, known states or switch cost. "
                "Use 'blocked'."
            )
        start = start or self.first_draw(problem, rng)
        inference, seed = Inference(problem.emission, start), int(rng.integers(2**63))
        states = problem.data.per_node(lambda batch: inference.draw(batch, seed)[0])
        alpha, gamma = (
            (start.alpha, start.gamma) if self.resample_concentrations else (self.alpha, self.gamma)
        )
        states, weights = _compacted(states, np.append(start.state_weights, 0))
        nodes = Nodes.of(problem.data, problem.emission)
        return self._resample_top(nodes, CollapsedState(states, weights, alpha, gamma), rng)

    def step(
        self, problem: Problem, state: CollapsedState, rng: Rng
    ) -> tuple[CollapsedState, dict[str, float]]:
        emission, nodes = _conjugate(problem.emission), Nodes.of(problem.data, problem.emission)
        order, uniforms = rng.permutation(len(state.states)), rng.random((len(state.states), 2))
        state = self._resample_top(nodes, reassign(nodes, emission, state, order, uniforms), rng)
        n_states = len(state.weights) - 1
        statistics = nodes.statistics(emission, state.states, n_states)
        return state, {
            "log_likelihood": float(emission.log_marginal(statistics).sum()),
            "n_states": float(n_states),
            "alpha": state.alpha,
            "gamma": state.gamma,
        }

    def draw(self, problem: Problem, state: CollapsedState, rng: Rng) -> Draw:
        emission, nodes = _conjugate(problem.emission), Nodes.of(problem.data, problem.emission)
        statistics = nodes.statistics(emission, state.states, len(state.weights))
        counts = attrs.evolve(nodes.count(state.states, len(state.weights)), statistics=statistics)
        franchise = Franchise(state.weights, state.alpha, state.gamma)
        return Draw(
            transitions=franchise.sample_transitions(counts, rng),
            parameters=emission.sample_posterior(statistics, rng),
            state_weights=state.weights,
            alpha=state.alpha,
            gamma=state.gamma,
            counts=counts,
        )

    def assignments(self, problem: Problem, state: CollapsedState) -> Array:
        return state.states

    def _resample_top(self, nodes: "Nodes", state: CollapsedState, rng: Rng) -> CollapsedState:
        """Eqs. 22 and 23, and the concentrations."""
        n_states, alpha, gamma = len(state.weights) - 1, state.alpha, state.gamma
        customers = nodes.count(state.states, n_states).rows
        tables = sample_tables(customers, alpha * state.weights[:-1], rng).sum(axis=0)
        if self.resample_concentrations:
            alpha = sample_concentration(
                alpha, customers.sum(axis=1), tables.sum(), self.alpha, rng
            )
            gamma = sample_concentration(
                gamma, tables.sum(keepdims=True), n_states, self.gamma, rng
            )
        weights = sample_dirichlet(np.append(tables, gamma), rng)
        return CollapsedState(state.states, weights, alpha, gamma)


@attrs.frozen(eq=False)
class Nodes:
    """A dataset as one forest, whose nodes can be visited in any order."""

    values: Array
    links: Array
    n_root_labels: int
    n_child_labels: int
    weight: float

    @classmethod
    def of(cls, data: Dataset, emission: Emission | None = None) -> "Nodes":
        whole = Observed.joined(data.observed)
        forest = whole.forest
        parent = forest.parent
        links = np.full((len(parent), 5), -1, np.int64)
        links[:, PARENT], links[:, LABEL] = parent, forest.label
        links[:, IS_SEEN] = True if whole.hidden is None else ~whole.hidden
        children = np.argsort(parent, kind="stable")[np.count_nonzero(parent < 0) :]
        is_first = np.diff(parent[children], prepend=-1) > 0
        links[parent[children[is_first]], FIRST_CHILD] = children[is_first]
        links[children[:-1], NEXT_SIBLING] = np.where(is_first[1:], -1, children[1:])
        values = np.ascontiguousarray(whole.seen_by(emission), np.float64)
        return cls(values, links, data.n_root_labels, data.n_child_labels, whole.weight)

    def statistics(self, emission: ConjugateEmission, states: Array, n_states: int) -> Array:
        seen = self.links[:, IS_SEEN] > 0
        return self.weight * emission.hard_statistics(self.values[seen], states[seen], n_states)

    def count(self, states: Array, n_states: int) -> Counts:
        shape = self.n_root_labels, self.n_child_labels, n_states
        root, child = count_transitions(self.links[:, PARENT], self.links[:, LABEL], states, shape)
        return Counts(root.astype(float), child.astype(float), np.empty((n_states, 0)))


def reassign(
    nodes: Nodes, emission: ConjugateEmission, state: CollapsedState, order: Array, uniforms: Array
) -> CollapsedState:
    """Redraw the nodes in `order`, making room for as many states as are born."""
    to_rows, update, log_predictive = _predictive(emission, nodes)
    states, weights = state.states.astype(np.int64), state.weights
    while len(order):
        n_slots = len(weights) - 1 + SPARE_SLOTS
        weights = np.insert(weights, -1, np.zeros(SPARE_SLOTS))
        rows = np.ascontiguousarray(to_rows(nodes.statistics(emission, states, n_slots)))
        counts = nodes.count(states, n_slots).rows
        done = reassign_nodes(
            *(order, uniforms, nodes.values, nodes.links, states, counts, nodes.n_root_labels),
            *(weights, float(state.alpha), float(state.gamma), rows, rows[-1].copy()),
            *(update, log_predictive),
        )
        order, uniforms = order[done:], uniforms[done:]
    return CollapsedState(*_compacted(states, weights), state.alpha, state.gamma)


def _compacted(states: Array, weights: Array) -> tuple[Array, Array]:
    """Number the occupied states from zero, and give the others' weight to the rest."""
    occupied, states = np.unique(states, return_inverse=True)
    return states, np.append(weights[occupied], np.delete(weights, occupied).sum())


def _conjugate(emission: Emission) -> ConjugateEmission:
    return require(emission, ConjugateEmission, "the sampler 'collapsed'")


def _predictive(
    emission: ConjugateEmission, nodes: Nodes
) -> tuple[Callable[[Array], Array], Update, LogPredictive]:
    """The emission's kernels, or a slower predictive that is the ratio of two marginals."""
    is_plain = nodes.weight == 1 and not np.isnan(nodes.values[nodes.links[:, IS_SEEN] > 0]).any()
    if isinstance(emission, CompiledPredictive) and is_plain:
        return emission.predictive_rows, *emission.predictive_kernels()
    alone = np.full((1, 1), nodes.weight)

    def update(row: Array, value: Array, sign: float) -> None:
        row += sign * emission.statistics(value[None], alone)[0]

    def log_predictive(rows: Array, value: Array, out: Array) -> None:
        joined = rows + emission.statistics(value[None], alone)
        with_value, without = emission.log_marginal(np.concatenate([joined, rows])).reshape(2, -1)
        out[:] = with_value - without

    return lambda statistics: statistics.astype(float), update, log_predictive
