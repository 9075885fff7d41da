"""From a chain's draws to one estimate, and to draws whose states are numbered alike."""

from typing import Any

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Batch,
    ConjugateEmission,
    Counts,
    Dataset,
    Draw,
    Emission,
    IncompleteEmission,
    Inference,
    Rng,
    Transitions,
    count_transitions,
    sample_dirichlet,
)

# EM ends after this many rounds, or once a round gains less than this in all, or for each row.
MAX_EM_ROUNDS = 150
MIN_GAIN = 1e-3
MIN_ROW_GAIN = 1e-6
# With gaps, the estimate averages rounds of stochastic EM that cover this many rows, or the most.
AVERAGED_ROWS = 200_000


def sizes(draw: Draw) -> Array:
    return draw.state_weights if draw.counts is None else draw.counts.occupancy


def renumbered(draw: Draw, order: Array) -> Draw:
    """The draw with only the states `order`, in that order. -1 adds one that nothing leads to."""
    real, counts = order >= 0, draw.counts
    root, child = draw.transitions.root[:, order], draw.transitions.child[:, order][..., order]
    weights = draw.state_weights[order] * real
    if counts is not None:
        children = counts.child[:, order][..., order] * np.outer(real, real)
        statistics = counts.statistics[order] * real[:, None]
        counts = Counts(counts.root[:, order] * real, children, statistics)
    return attrs.evolve(
        draw,
        transitions=_normalised(root * real, child * real),
        parameters={name: parameter[order] for name, parameter in draw.parameters.items()},
        state_weights=weights / weights.sum(),
        counts=counts,
    )


def matched(draw: Draw, emission: Emission, data: Dataset, states: Array, n_states: int) -> Array:
    """An order for the draw's states: first the best match for each state of the rows' `states`,
    or -1, and then the others by size."""
    from scipy.optimize import linear_sum_assignment

    inference, own = Inference(emission, draw), np.eye(n_states)
    overlap = data.total(
        lambda b: own[states[b.schedule.nodes]].T @ inference.marginals(b).probabilities
    )
    order = np.full(n_states, -1)
    wanted, found = linear_sum_assignment(overlap, maximize=True)
    order[wanted] = found
    by_size = np.argsort(-sizes(draw), kind="stable")
    return np.asarray(np.r_[order, by_size[~np.isin(by_size, found)]])


def transition_posterior(
    draw: Draw, counts: Counts, stickiness: float, states: slice = slice(None)
) -> tuple[Array, Array]:
    """The Dirichlet parameters of the root and the child rows among `states`. The global weights
    are taken as even, and as worth at most one count to a cell."""
    root, child = counts.root[:, states], counts.child[:, states, states]
    prior = min(draw.alpha / root.shape[1], 1)
    return root + prior, child + prior + stickiness * np.eye(root.shape[1])


def polished(draw: Draw, emission: Emission, data: Dataset, stickiness: float, rng: Rng) -> Draw:
    """EM from `draw`, with posterior means in its M-step: an estimate free of a draw's noise."""
    if not isinstance(emission, ConjugateEmission):
        return draw
    has_gaps = _imputes(emission, draw, data.observed[0].values, rng)
    n_rounds = int(np.clip(AVERAGED_ROWS // data.n_nodes, 3, MAX_EM_ROUNDS))
    last = -np.inf
    for done in range(n_rounds if has_gaps else min(MAX_EM_ROUNDS, 2 * n_rounds)):
        if has_gaps:
            counts = drawn_counts(draw, emission, data, rng)
            if done and draw.counts:
                counts = counts * (2 / (done + 2)) + draw.counts * (done / (done + 2))
        else:
            counts, log_likelihood = _expected_counts(draw, emission, data)
            if abs(log_likelihood - last) < max(MIN_GAIN, MIN_ROW_GAIN * data.n_nodes):
                break
            last = log_likelihood
        draw = estimated(draw, emission, counts, stickiness)
    return draw


def _imputes(emission: Emission, draw: Draw, values: Array, rng: Rng) -> bool:
    """Whether the statistics need some gaps filled in. Independent columns never do."""
    gapped = values[np.isnan(values).any(axis=1)][:AVERAGED_ROWS]
    if not (len(gapped) and isinstance(emission, IncompleteEmission)):
        return False
    filled = emission.impute(draw.parameters, gapped, np.zeros(len(gapped), int), rng)
    return bool((np.isnan(gapped) & ~np.isnan(filled)).any())


def estimated(
    like: Draw,
    emission: ConjugateEmission,
    counts: Counts,
    stickiness: float,
    rng: Rng | None = None,
) -> Draw:
    """The posterior mean given the `counts`, or with `rng` a draw from that posterior."""
    root, child = transition_posterior(like, counts, stickiness)
    if rng is None:
        parameters = emission.mean_parameters(counts.statistics)
    else:
        root, child = sample_dirichlet(root, rng), sample_dirichlet(child, rng)
        parameters = emission.sample_posterior(counts.statistics, rng)
    weights = counts.occupancy + 1
    return attrs.evolve(
        like,
        transitions=_normalised(root, child),
        parameters=parameters,
        state_weights=weights / weights.sum(),
        counts=counts,
    )


def drawn_counts(
    draw: Draw, emission: Any, data: Dataset, rng: Rng, states: Array | None = None
) -> Counts:
    """The counts of `states` (N,), or of ones drawn under `draw`, from which gaps are drawn too."""
    inference, seed = Inference(emission, draw), int(rng.integers(2**63))
    shape = len(draw.transitions.root), len(draw.transitions.child), draw.transitions.n_states

    def count(batch: Batch) -> Counts:
        schedule, values = batch.schedule, batch.values
        own = inference.draw(batch, seed)[0] if states is None else states[schedule.nodes]
        if isinstance(emission, IncompleteEmission) and np.isnan(values).any():
            stream = np.random.default_rng([seed, batch.index, 1])
            values = emission.impute(draw.parameters, values, own, stream)
        moves = count_transitions(schedule.parent, schedule.label, own.astype(np.int32), shape)
        return Counts(*moves, emission.hard_statistics(values, own, shape[2]))

    return data.total(count)


def _expected_counts(
    draw: Draw, emission: ConjugateEmission, data: Dataset
) -> tuple[Counts, float]:
    inference = Inference(emission, draw)

    def count(batch: Batch) -> tuple[Counts, float]:
        found: Any = inference.marginals(batch, counts=True)
        statistics = emission.statistics(batch.values, found.probabilities.astype(float))
        return Counts(found.root_counts, found.child_counts, statistics), found.log_likelihood

    counts, log_likelihoods = zip(*data.map(count), strict=True)
    return sum(counts[1:], counts[0]), sum(log_likelihoods)


def _normalised(root: Array, child: Array) -> Transitions:
    return Transitions(*(rows / rows.sum(-1, keepdims=True) for rows in (root, child)))
