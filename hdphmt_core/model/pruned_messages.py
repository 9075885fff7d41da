"""Belief propagation with beam pruning, compiled.

Sharp evidence leaves few states likely, so a message is a sum of a few rows of the transitions,
not a product with all of them. Values are float32.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hdphmt_core.arrays import Array
from hdphmt_core.model.vector_math import (
    MASK,
    fast_exp,
    fast_max,
    mask_at_least,
    use_widest_vectors,
)
from hdphmt_core.runtime.compiler import jit

# Scaled beliefs under this are dropped: times the least transition they would be denormal.
NEGLIGIBLE = np.float32(1e-24)
_UNROLLED = 4


@jit
def _sum_rows(matrix: Array, chosen: Array, weights: Array, count: int, total: Array) -> None:
    """`total` = the first `count` of the `chosen` rows, times their `weights` (K + 4,)."""
    use_widest_vectors()
    for spare in range(count, count + _UNROLLED):
        chosen[spare], weights[spare] = chosen[0], 0
    for state in range(len(total)):
        total[state] = 0
    for at in range(0, count, _UNROLLED):
        a, b, c, d = chosen[at], chosen[at + 1], chosen[at + 2], chosen[at + 3]
        w, x, y, z = weights[at], weights[at + 1], weights[at + 2], weights[at + 3]
        for state in range(len(total)):
            total[state] += (
                w * matrix[a, state] + x * matrix[b, state] + y * matrix[c, state]
            ) + z * matrix[d, state]


@jit
def pruned_marginals(
    evidence: Array,
    parent: Array,
    label: Array,
    root: Array,
    child: Array,
    child_to_parent: Array,
    ceilings: Array,
    tolerance: float,
    messages: Array,
) -> Array:
    """The marginals (n, K), given log `evidence`. `messages` (n, K) is scratch.

    Upward, a state counts if its belief times the most that any parent gives it, its `ceilings`
    (labels, K), is at least `tolerance` of the best. Downward, the same holds of its marginal.
    """
    use_widest_vectors()
    n_nodes, n_states = evidence.shape
    beliefs, share = np.empty_like(evidence), np.float32(tolerance)
    chosen = np.zeros(n_states + _UNROLLED, np.uint32)
    weights, scores = np.empty(len(chosen), np.float32), np.empty(n_states, np.float32)
    is_started, zero = np.zeros(n_nodes, np.bool_), np.float32(0)
    for node in range(n_nodes - 1, -1, -1):
        above, direction = parent[node], label[node]
        for which in (node, np.int64(above)):
            if which >= 0 and not is_started[which]:
                is_started[which], peak = True, evidence[which, 0]
                for state in range(n_states):
                    peak = fast_max(peak, evidence[which, state])
                for state in range(n_states):
                    beliefs[which, state] = fast_exp(evidence[which, state] - peak)
        if above < 0:
            continue
        peak = zero
        for state in range(n_states):
            scores[state] = beliefs[node, state] * ceilings[direction, state]
            peak = fast_max(peak, scores[state])
        count = _at_least(scores, share * peak, chosen)
        for at in range(count):
            weights[at] = beliefs[node, chosen[at]]
        _sum_rows(child_to_parent[direction], chosen, weights, count, messages[node])
        peak = zero
        for state in range(n_states):
            scores[state] = beliefs[above, state] * messages[node, state]
            peak = fast_max(peak, scores[state])
        for state in range(n_states):
            belief = scores[state] / peak
            beliefs[above, state] = belief if belief > NEGLIGIBLE else zero

    peaks = np.empty(n_nodes, np.float32)
    for node in range(n_nodes):
        above, direction = parent[node], label[node]
        if above < 0:
            scores[:] = root[direction]
        else:
            count = _at_least(beliefs[above], share * peaks[above], chosen)
            for at in range(count):
                weights[at] = beliefs[above, chosen[at]] / messages[node, chosen[at]]
            _sum_rows(child[direction], chosen, weights, count, scores)
        total = peak = zero
        for state in range(n_states):
            scores[state] *= beliefs[node, state]
            total += scores[state]
            peak = fast_max(peak, scores[state])
        peaks[node] = peak / total
        for state in range(n_states):
            beliefs[node, state] = scores[state] / total
    return beliefs


@jit
def _at_least(values: Array, limit: float, positions: Array) -> int:
    """Write the `positions` of the values that reach `limit`, and return their number."""
    count, whole = np.uint64(0), len(values) // MASK * MASK
    for start in range(0, whole, MASK):
        bits = mask_at_least(values, start, limit)
        while bits:
            positions[count], bits = start + trailing_zeros(bits), bits & (bits - 1)
            count += np.uint64(1)
    for position in range(whole, len(values)):
        positions[count] = position
        count += np.uint64(values[position] >= limit)
    return np.int64(count)  # type: ignore[return-value]
