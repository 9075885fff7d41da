"""Belief propagation with beam pruning, compiled.

Sharp evidence leaves few states likely, so a message is a sum of a few rows of the transitions,
not a product with all of them. Values are float32.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hdphmt_core.arrays import Array
from hdphmt_core.model.messages import load_evidence
from hdphmt_core.model.vector_math import (
    MASK,
    STRIP,
    count_bits,
    fast_exp,
    fast_log,
    fast_max,
    mask_at_least,
    sum_strip,
    use_widest_vectors,
)
from hdphmt_core.runtime.compiler import jit

# Scaled beliefs under this are dropped: times the least transition they would be denormal.
NEGLIGIBLE = np.float32(1e-24)
_UNROLLED = 4
# No slice is lower, so that a beam never holds a state that is impossible.
_LEAST_LOG = -1e30
# Nodes whose beams are found together: enough to repay a product, few enough to stay in cache.
BEAM_ROWS = 96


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
        count = _at_least(scores, share * peak, chosen, 0)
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
            count = _at_least(beliefs[above], share * peaks[above], chosen, 0)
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
    is_leaf: Array,
    block_starts: Array,
    rows: Array,
    upward: Array,
    log_guides: Array,
    log_width: float,
    current: Array,
    slices: Array,
    uniforms: Array,
    below: Array,
) -> tuple[Array, float]:
    """`Propagator.draw_in_beam`, on evidence as `pass_upward` takes it.

    `upward` (labels * K, W) stacks the transposed transitions, padded to whole strips. `below`
    (n, W) is scratch for the log messages that each node receives.
    """
    use_widest_vectors()
    n_nodes, n_states, width = len(parent), rows.shape[1], upward.shape[1]
    n_roots = len(log_guides) - len(upward) // n_states
    scores, message = np.empty((BEAM_ROWS, n_states), np.float32), np.empty(width, np.float32)
    peaks, limits = np.empty(BEAM_ROWS, np.float32), np.empty(BEAM_ROWS, np.float32)
    # Node n's beam is `kept[bounds[n + 1] : bounds[n]]`, with its `weights`.
    kept = np.empty(n_nodes * n_states + _UNROLLED, np.uint16)
    weights, bounds = np.empty(len(kept), np.float32), np.zeros(n_nodes + 1, np.uint64)
    log_likelihood, edge = 0.0, np.float32(log_width)
    for node in range(n_nodes):
        for state in range(0 if is_leaf[node] else width):
            below[node, state] = 0
    for block in range(len(block_starts) - 2, -1, -1):
        first, last = block_starts[block], block_starts[block + 1]
        direction, has_parent = label[first], parent[first] >= 0
        guides = log_guides[direction + n_roots * has_parent]
        # Each step goes through many nodes, so that the processor can overlap them.
        for stop in range(last, first, -BEAM_ROWS):
            start = max(stop - BEAM_ROWS, first)
            load_evidence(table, index, coefficients, start, scores[: stop - start])
            for row in range(0 if is_leaf[first] else stop - start):
                for state in range(n_states):
                    scores[row, state] += below[start + row, state]
            for row in range(stop - start):
                peak = np.float32(-np.inf)
                for state in range(n_states):
                    scores[row, state] += guides[state]
                    peak = fast_max(peak, scores[row, state])
                peaks[row] = peak
            for row in range(stop - start):
                own = scores[row, min(np.uint32(current[start + row]), n_states - 1)]
                limit = min(own, peaks[row] + edge) + fast_log(slices[start + row])
                limits[row] = max(limit, _LEAST_LOG)
                log_likelihood += peaks[row]
            if log_likelihood == -np.inf:
                return current, -np.inf
            for node in range(stop - 1, start - 1, -1):
                row, after = node - start, bounds[node + 1]
                bounds[node] = _at_least(scores[row], limits[row], kept, after)
            for node in range(start, stop):
                for place in range(bounds[node + 1], bounds[node]):
                    score = scores[node - start, kept[place]] - peaks[node - start]
                    weights[place] = fast_max(score, edge) - guides[kept[place]]
            for place in range(bounds[stop], bounds[start]):
                weights[place] = fast_exp(weights[place])
            for node in range(start, stop if has_parent else start):
                above, beam = parent[node], (bounds[node + 1], bounds[node])
                for column in range(0, width, STRIP):
                    corner = direction * n_states * width + column
                    sum_strip(upward, corner, width, kept, weights, *beam, message, column)
                for state in range(width):
                    below[above, state] += fast_log(message[state])

    states = np.empty(n_nodes, np.int32)
    for node in range(n_nodes):
        above, direction, first = parent[node], label[node], bounds[node + 1]
        row = direction if above < 0 else n_roots + direction * n_states + states[above]
        total, chosen = np.float32(0), first
        for place in range(first, bounds[node]):
            total += weights[place] * rows[np.uint64(row), kept[place]]
            weights[place] = total
        target = np.float32(uniforms[node] * total)
        for place in range(first, bounds[node] - np.uint64(1)):
            chosen += np.uint64(weights[place] <= target)
        states[node] = kept[chosen]
        if above < 0:
            log_likelihood += fast_log(total)
    return states, log_likelihood


@jit
def _at_least(values: Array, limit: float, positions: Array, start: int) -> int:
    """From `start` on, write the `positions` of the values that reach `limit`. Return their end.

    A few more are written past the end, since a branch for each would be a coin toss.
    """
    end, whole = np.uint64(start), len(values) // MASK * MASK
    for offset in range(0, whole, MASK):
        bits, at = mask_at_least(values, offset, limit), end
        end += np.uint64(count_bits(bits))
        while True:
            for _ in range(_UNROLLED):
                positions[at], bits = offset + trailing_zeros(bits), bits & (bits - 1)
                at += np.uint64(1)
            if not bits:
                break
    for position in range(whole, len(values)):
        positions[end] = position
        end += np.uint64(values[position] >= limit)
    return np.int64(end)  # type: ignore[return-value]
