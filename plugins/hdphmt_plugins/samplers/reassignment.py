"""The collapsed sampler's sweep, node by node (journal Algorithm 1, step 2).

States live in C slots, and a slot with no node is free. `counts` (root labels + labels * C, C)
stacks the root rows and the child rows. `weights` (C + 1,) ends with that of all unused states.
`links` (N, 5) holds a node's parent, its label, its first child and its next sibling, or -1, and
whether it has an observation.
"""

import numpy as np
from numba import types

from hdphmt_core import Array, LogPredictive, Update, compiled_with_callbacks, jit

PARENT, LABEL, FIRST_CHILD, NEXT_SIBLING, IS_SEEN = range(5)
# A product of probabilities moves into its logarithm before it can underflow.
MIN_PRODUCT = 1e-150

_vector, _matrix = types.float64[::1], types.float64[:, ::1]
_integers, _integer_table = types.int64[::1], types.int64[:, ::1]
_update = types.FunctionType(types.none(_vector, _vector, types.float64))
_log_predictive = types.FunctionType(types.none(_matrix, _vector, _vector))
_SIGNATURE = types.int64(
    *(_integers, _matrix, _matrix, _integer_table, _integers, _matrix, types.int64, _vector),
    *(types.float64, types.float64, _matrix, _vector, _update, _log_predictive),
)


@jit
def _row(node: int, links: Array, states: Array, n_roots: int, n_slots: int) -> int:
    parent, label = links[node, PARENT], links[node, LABEL]
    return int(label if parent < 0 else n_roots + label * n_slots + states[parent])


@jit
def _count(
    node: int, links: Array, states: Array, counts: Array, totals: Array, n_roots: int, sign: float
) -> None:
    """Add or remove the transitions into a node and out of it."""
    n_slots = counts.shape[1]
    edge, following = node, links[node, FIRST_CHILD]
    while edge >= 0:
        row = _row(edge, links, states, n_roots, n_slots)
        counts[row, states[edge]] += sign
        totals[row] += sign
        edge = following
        following = links[edge, NEXT_SIBLING]


@jit
def _add_log_priors(
    node: int,
    links: Array,
    states: Array,
    counts: Array,
    totals: Array,
    n_roots: int,
    weights: Array,
    alpha: float,
    scores: Array,
) -> None:
    """Eq. 21 for each slot. The transitions join the counts one by one, so any may share a row."""
    n_slots = counts.shape[1]
    for slot in range(len(scores)):
        if weights[slot] == 0:
            scores[slot] = -np.inf
            continue
        states[node] = slot
        product = 1.0
        edge, following = node, links[node, FIRST_CHILD]
        while edge >= 0:
            row, state = _row(edge, links, states, n_roots, n_slots), states[edge]
            product *= (counts[row, state] + alpha * weights[state]) / (totals[row] + alpha)
            if product < MIN_PRODUCT:
                scores[slot] += np.log(product)
                product = 1.0
            counts[row, state] += 1
            totals[row] += 1
            edge = following
            following = links[edge, NEXT_SIBLING]
        _count(node, links, states, counts, totals, n_roots, -1.0)
        scores[slot] += np.log(product)


@jit
def _choose(scores: Array, uniform: float) -> int:
    peak, total = scores.max(), 0.0
    for slot in range(len(scores)):
        total += np.exp(scores[slot] - peak)
        scores[slot] = total
    chosen = 0
    while scores[chosen] <= uniform * total and scores[chosen] < total:
        chosen += 1
    return chosen


@compiled_with_callbacks(_SIGNATURE)
def reassign_nodes(
    order: Array,
    uniforms: Array,
    values: Array,
    links: Array,
    states: Array,
    counts: Array,
    n_roots: int,
    weights: Array,
    alpha: float,
    gamma: float,
    rows: Array,
    prior_row: Array,
    update: Update,
    log_predictive: LogPredictive,
) -> int:
    """Redraw the nodes in `order`, with two `uniforms` each, while there is a free slot.

    Updates `states`, `counts`, `weights` and `rows` in place; returns how many nodes it redrew.
    """
    n_slots = counts.shape[1]
    totals, occupancy = counts.sum(axis=1), counts.sum(axis=0)
    scores = np.empty(n_slots)
    for position in range(len(order)):
        node = order[position]
        free, top = -1, 0
        for slot in range(n_slots - 1, -1, -1):
            if occupancy[slot] == 0:
                free = slot
            elif top == 0:
                top = slot + 1
        if free < 0:
            return position

        old, is_seen = states[node], links[node, IS_SEEN]
        _count(node, links, states, counts, totals, n_roots, -1.0)
        occupancy[old] -= 1
        if is_seen and occupancy[old] > 0:
            update(rows[old], values[node], -1.0)
        if occupancy[old] == 0:
            for column in range(len(prior_row)):
                rows[old, column] = prior_row[column]
            weights[-1] += weights[old]
            weights[old] = 0
            free = min(free, old)

        # The first free slot stands for all unused states.
        top = max(top, free + 1)
        weights[free] = weights[-1]
        scores[:top] = 0
        if is_seen:
            log_predictive(rows[:top], values[node], scores[:top])
        _add_log_priors(node, links, states, counts, totals, n_roots, weights, alpha, scores[:top])
        new = _choose(scores[:top], uniforms[position, 0])
        weights[free] = 0
        if new == free:  # break the unused stick (eq. 6)
            log_remainder = np.log1p(-uniforms[position, 1]) / gamma
            weights[new] = -np.expm1(log_remainder) * weights[-1]
            weights[-1] *= np.exp(log_remainder)

        states[node] = new
        _count(node, links, states, counts, totals, n_roots, 1.0)
        occupancy[new] += 1
        if is_seen:
            update(rows[new], values[node], 1.0)
    return len(order)
