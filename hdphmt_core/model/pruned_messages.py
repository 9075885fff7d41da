"""Belief propagation with beam pruning, compiled.

Sharp evidence leaves few states likely, so a message is a sum of a few rows of the transitions,
not a product with all of them. Values are float32.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hdphmt_core.arrays import Array
from hdphmt_core.model.messages import CHUNK
from hdphmt_core.model.vector_math import (
    MASK,
    RUN,
    STRIP,
    fast_exp,
    fast_log,
    fast_max,
    mask_at_least,
    run_exp,
    sum_strip,
    use_widest_vectors,
)
from hdphmt_core.runtime.compiler import jit

# Scaled beliefs under this are dropped: times the least transition they would be denormal.
NEGLIGIBLE = np.float32(1e-24)
_UNROLLED = 4
# No slice is lower, so that a beam never holds a state that is impossible.
_LEAST_LOG = -1e30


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
            for state in range(len(scores)):  # a slice's error message takes seconds to compile
                scores[state] = root[direction, state]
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
def draw_in_beam(
    table: Array,
    index: Array,
    coefficients: Array,
    parent: Array,
    label: Array,
    root: Array,
    rows: Array,
    upward: Array,
    log_guides: Array,
    log_width: float,
    current: Array,
    slices: Array,
    uniforms: Array,
    products: Array,
) -> tuple[Array, float]:
    """`Propagator.draw_in_beam`, on evidence as `pass_upward` takes it.

    `upward` (labels * K, W) stacks the transposed transitions, padded to whole strips. `products`
    (n, W) is scratch for the product of each node's messages from below.
    """
    use_widest_vectors()
    (n_nodes, width), n_states, zero = products.shape, root.shape[1], np.float32(0)
    evidence, message = np.empty((CHUNK, n_states), np.float32), np.empty(width, np.float32)
    scores = np.full(-(-n_states // MASK) * MASK, -np.inf, np.float32)
    logs = np.zeros(len(scores), np.float32)
    # Node n's beam is `kept[bounds[n + 1] : bounds[n]]`, with its `weights`.
    kept = np.empty(n_nodes * n_states + RUN, np.uint16)
    weights, bounds = np.empty(len(kept), np.float32), np.zeros(n_nodes + 1, np.int64)
    peaks, log_likelihood = np.zeros(n_nodes, np.float32), 0.0
    source = evidence if coefficients.size else table
    for stop in range(n_nodes, 0, -CHUNK):
        start = max(stop - CHUNK, 0)
        if coefficients.size:
            np.dot(table[start:stop], coefficients, evidence[: stop - start])
        for node in range(stop - 1, start - 1, -1):
            above, direction = parent[node], label[node]
            row = node - start if coefficients.size else index[node]
            guide, peak = direction + (len(root) if above >= 0 else 0), np.float32(-np.inf)
            if peaks[node]:
                for state in range(n_states):
                    below = source[row, state] + fast_log(products[node, state])
                    scores[state] = below + log_guides[guide, state]
                    peak = fast_max(peak, scores[state])
            else:
                for state in range(n_states):
                    scores[state] = source[row, state] + log_guides[guide, state]
                    peak = fast_max(peak, scores[state])
            if peak == -np.inf:
                return current, -np.inf
            edge, first = peak + np.float32(log_width), bounds[node + 1]
            own = scores[min(np.uint32(current[node]), n_states - 1)]
            limit = np.float32(max(min(own, edge) + fast_log(slices[node]), _LEAST_LOG))
            count = np.uint64(0)
            for offset in range(0, len(scores), MASK):
                bits = mask_at_least(scores, offset, limit)
                while bits:
                    at, bits = np.uint64(offset + trailing_zeros(bits)), bits & (bits - 1)
                    kept[np.uint64(first) + count] = at
                    logs[count] = fast_max(scores[at], edge) - peak - log_guides[guide, at]
                    count += np.uint64(1)
            bounds[node], log_likelihood = first + np.int64(count), log_likelihood + float(peak)
            for run in range(0, bounds[node] - first, RUN):
                run_exp(logs, run, weights, first + run)
            if above < 0:
                total = zero
                for place in range(first, bounds[node]):
                    total += weights[place] * root[direction, kept[place]]
                log_likelihood += fast_log(total)
                continue
            for column in range(0, width, STRIP):
                corner = direction * n_states * width + column
                last, stride = bounds[node], upward.shape[1]
                sum_strip(upward, corner, stride, kept, weights, first, last, message, column)
            peak = zero
            if peaks[above]:
                scale = np.float32(1) / peaks[above]
                log_likelihood += fast_log(peaks[above])
                for state in range(width):
                    earlier = fast_max(products[above, state] * scale, NEGLIGIBLE)
                    products[above, state] = earlier * message[state]
                    peak = fast_max(peak, earlier * message[state])
            else:
                for state in range(width):
                    products[above, state] = message[state]
                    peak = fast_max(peak, message[state])
            peaks[above] = peak

    states = np.empty(n_nodes, np.int32)
    for node in range(n_nodes):
        above, direction, first = parent[node], label[node], bounds[node + 1]
        row = direction if above < 0 else len(root) + direction * n_states + states[above]
        count, total, passed = bounds[node] - first, zero, 0
        for place in range(count):
            at = np.uint64(first + place)
            total += weights[at] * rows[np.uint64(row), kept[at]]
            scores[place] = total
        target = np.float32(uniforms[node] * total)
        for place in range(count - 1):
            passed += scores[place] <= target
        states[node] = kept[first + passed]
    return states, log_likelihood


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
