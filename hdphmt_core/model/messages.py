"""Belief propagation on one `Schedule`, compiled (journal appendix B).

Beliefs are accumulated in logs and exponentiated only for the matrix product, so neither sharp
evidence nor thousands of children underflow. Node n's log evidence is `table[index[n]]`, or
`table[n] @ coefficients` unless they are empty.
"""

from typing import Any

import numpy as np

from hdphmt_core.arrays import Array
from hdphmt_core.model.products import multiply
from hdphmt_core.model.vector_math import (
    MIDDLE_STRIP,
    NARROW_STRIP,
    RUN,
    fast_exp,
    fast_log,
    fast_max,
    fast_min,
    run_search,
    run_sum,
    sum_middle_strip,
    sum_narrow_strip,
    use_widest_vectors,
)
from hdphmt_core.runtime.compiler import jit

# Rows that go through each step together: few enough to stay in cache.
CHUNK = 96
# Marginals below this are flushed to zero, to keep denormals out of the next product.
NEGLIGIBLE = 1e-20
# A message under this, in float32 and in float64, may have lost its largest terms to underflow.
# Only transitions with zeros, or all but zeros, give one.
LEAST_MESSAGE = (1e-15, 1e-200)


@jit
def _peak(rows: Array, row: int) -> Any:
    peak = rows[row, 0]
    for state in range(rows.shape[1]):
        peak = fast_max(peak, rows[row, state])
    return peak


@jit
def load_evidence(table: Array, index: Array, coefficients: Array, start: int, rows: Array) -> None:
    """Fill `rows` with the log evidence of the nodes from `start` on."""
    use_widest_vectors()
    if coefficients.size:
        multiply(table[start : start + len(rows)], coefficients, rows, False)
    else:
        for row in range(len(rows)):
            source = index[start + row]
            for state in range(rows.shape[1]):
                rows[row, state] = table[source, state]


@jit
def pass_upward(
    table: Array,
    index: Array,
    coefficients: Array,
    parent: Array,
    label: Array,
    is_leaf: Array,
    block_starts: Array,
    root: Array,
    child_to_parent: Array,
    leaf_log_messages: Array,
    keep_leaves: bool,
    beliefs: Array,
    messages: Array,
) -> float:
    """Fill `beliefs` (n, K) with p(subtree | state), scaled; return the log-likelihood (eq. 37).

    `messages` are kept if it has n rows, else it is scratch of `CHUNK` rows. `leaf_log_messages`
    (labels, V, K), unless empty, replaces the leaves' products by a look-up. The result is minus
    infinity if a message is too small to trust: `pass_upward_in_logs` is then needed.
    """
    use_widest_vectors()
    n_nodes, n_states = beliefs.shape
    log_likelihood, start, logs = 0.0, 0, np.empty((CHUNK, n_states), beliefs.dtype)
    least, trusted = beliefs.dtype.type(1), LEAST_MESSAGE[beliefs.itemsize // 8]
    while start < n_nodes:  # in runs that ignore the blocks, which in a chain are single nodes
        stop = start
        while stop < min(start + CHUNK, n_nodes) and not is_leaf[stop]:
            stop += 1
        if stop > start:
            load_evidence(table, index, coefficients, start, beliefs[start:stop])
        for node in range(start, stop):
            peak = _peak(beliefs, node)
            for state in range(n_states):
                beliefs[node, state] -= peak
            log_likelihood += peak
        start = max(stop, start + 1)

    for block in range(len(block_starts) - 2, -1, -1):
        first, last = block_starts[block], block_starts[block + 1]
        direction, has_parent = label[first], parent[first] >= 0
        looked_up = has_parent and is_leaf[first] and leaf_log_messages.size > 0
        for start in range(first, last, CHUNK):
            stop = min(start + CHUNK, last)
            if keep_leaves or not looked_up:
                if is_leaf[first]:
                    load_evidence(table, index, coefficients, start, beliefs[start:stop])
                for node in range(start, stop):
                    peak = _peak(beliefs, node)
                    for state in range(n_states):
                        beliefs[node, state] -= peak
                    log_likelihood += 0.0 if looked_up else peak
                flat = beliefs[start:stop].reshape(-1)  # short rows would leave lanes idle
                for at in range(len(flat)):
                    flat[at] = fast_exp(flat[at])

            if looked_up:
                for node in range(start, stop):
                    above, word = parent[node], index[node]
                    for state in range(n_states):
                        beliefs[above, state] += leaf_log_messages[direction, word, state]
            elif has_parent:
                offset = 0 if len(messages) == n_nodes else start
                sent = messages[start - offset : stop - offset]
                multiply(beliefs[start:stop], child_to_parent[direction], sent, False)
                flat, flat_logs = sent.reshape(-1), logs.reshape(-1)
                for at in range(len(flat)):
                    flat_logs[at], least = fast_log(flat[at]), fast_min(least, flat[at])
                for row in range(stop - start):
                    above = parent[start + row]
                    for state in range(n_states):
                        beliefs[above, state] += logs[row, state]
            else:
                for node in range(start, stop):
                    total = beliefs.dtype.type(0)
                    for state in range(n_states):
                        total += root[direction, state] * beliefs[node, state]
                    log_likelihood += np.log(np.float64(total))
                    least = fast_min(least, total)
    return log_likelihood if least > trusted else -np.inf


@jit
def draw_downward(
    beliefs: Array, parent: Array, label: Array, rows: Array, n_root_labels: int, uniforms: Array
) -> Array:
    """Draw each state given its parent's (eqs. 47, 49). `rows` stacks the root and child rows."""
    n_nodes, n_states = beliefs.shape
    states = np.empty(n_nodes, np.int32)
    # The search counts, first runs of states and then states, since a branch would be a coin toss.
    n_runs = n_states // RUN
    before_run = np.zeros(n_runs + 1, beliefs.dtype)
    for node in range(n_nodes):
        row = label[node]
        if parent[node] >= 0:
            row = n_root_labels + row * n_states + states[parent[node]]
        row_at, node_at = row * n_states, node * n_states
        total = before_run[0]
        for run in range(n_runs):
            total += run_sum(rows, row_at + run * RUN, beliefs, node_at + run * RUN)
            before_run[run + 1] = total
        for state in range(n_runs * RUN, n_states):
            total += rows[row, state] * beliefs[node, state]
        target = beliefs.dtype.type(uniforms[node] * total)
        passed = 0
        for run in range(n_runs):
            passed += before_run[run + 1] <= target
        remaining, chosen = target - before_run[passed], passed * RUN
        if passed < n_runs:
            further = run_search(rows, row_at + chosen, beliefs, node_at + chosen, remaining)
            chosen += min(further, RUN - 1)
        else:
            for state in range(chosen, n_states):
                remaining -= rows[row, state] * beliefs[node, state]
                chosen += remaining >= 0
            chosen = min(chosen, n_states - 1)
        while chosen > 0 and beliefs[node, chosen] == 0:  # rounding ran past the last possible one
            chosen -= 1
        states[node] = chosen
    return states


@jit
def marginalise_downward(
    beliefs: Array,
    messages: Array,
    parent: Array,
    label: Array,
    block_starts: Array,
    root: Array,
    child: Array,
    pair_sums: Array,
) -> None:
    """Turn `beliefs` into marginals (eqs. 38, 39), spending `messages`.

    `pair_sums` (labels, K, K), unless empty, gains what times `child` is the expected counts.
    """
    use_widest_vectors()
    n_states = beliefs.shape[1]
    zero, negligible = beliefs.dtype.type(0), beliefs.dtype.type(NEGLIGIBLE)
    from_above = np.empty((CHUNK, n_states), beliefs.dtype)
    for block in range(len(block_starts) - 1):
        first, last = block_starts[block], block_starts[block + 1]
        direction = label[first]
        for start in range(first, last, CHUNK):
            stop = min(start + CHUNK, last)
            if parent[first] < 0:
                for row in range(stop - start):
                    for state in range(n_states):
                        from_above[row, state] = root[direction, state]
            else:
                ratios = messages[start:stop]
                for row in range(stop - start):
                    above = parent[start + row]
                    for state in range(n_states):
                        ratios[row, state] = beliefs[above, state] / ratios[row, state]
                multiply(ratios, child[direction], from_above[: stop - start], False)
                if pair_sums.size:
                    pairs = np.dot(ratios.T, beliefs[start:stop])
                    for state in range(n_states):
                        for below in range(n_states):
                            pair_sums[direction, state, below] += pairs[state, below]
            for row in range(stop - start):
                total = zero
                for state in range(n_states):
                    total += beliefs[start + row, state] * from_above[row, state]
                scale = beliefs.dtype.type(1 / total)
                for state in range(n_states):
                    marginal = beliefs[start + row, state] * from_above[row, state] * scale
                    beliefs[start + row, state] = marginal if marginal > negligible else zero


@jit
def pass_up_chains(
    beliefs: Array, parent: Array, label: Array, root: Array, upward: Array, messages: Array
) -> float:
    """`pass_upward` where no node has two children, so that no message need be put in logs.

    `beliefs` starts as the log evidence. `upward` (labels * K, W) stacks the transposed
    transitions, padded to whole strips.
    """
    use_widest_vectors()
    n_nodes, n_states = beliefs.shape
    log_likelihood, least, flat = 0.0, 1.0, beliefs.reshape(-1)
    for node in range(n_nodes):
        peak = _peak(beliefs, node)
        if peak == -np.inf:
            return -np.inf
        log_likelihood += peak
        for state in range(n_states):
            beliefs[node, state] -= peak
    for at in range(len(flat)):
        flat[at] = fast_exp(flat[at])
    states = np.arange(n_states).astype(np.uint16)
    own, sent = np.empty(n_states), np.empty(upward.shape[1])
    totals = np.empty(n_nodes)
    for node in range(n_nodes - 1, -1, -1):
        above, direction, total = parent[node], label[node], 0.0
        if above < 0:
            for state in range(n_states):
                total += root[direction, state] * beliefs[node, state]
        else:
            for state in range(n_states):
                own[state] = beliefs[node, state]
                total += own[state]
            _multiply_strips(own, upward, direction * n_states, states, sent)
            scale = 1 / max(total, LEAST_MESSAGE[1])
            for state in range(n_states):
                messages[node, state] = sent[state]
                beliefs[above, state] *= sent[state] * scale
                least = fast_min(least, sent[state])
        totals[node], least = total, fast_min(least, total)
    for node in range(n_nodes):
        log_likelihood += fast_log(totals[node])
    return log_likelihood if least > LEAST_MESSAGE[1] else -np.inf


@jit
def marginalise_chains(
    beliefs: Array,
    messages: Array,
    parent: Array,
    label: Array,
    root: Array,
    downward: Array,
    pair_sums: Array,
) -> None:
    """`marginalise_downward` node by node. `downward` stacks the transitions, padded likewise."""
    use_widest_vectors()
    n_nodes, n_states = beliefs.shape
    states = np.arange(n_states).astype(np.uint16)
    ratios, prior = np.empty(n_states), np.empty(downward.shape[1])
    for node in range(n_nodes):
        above, direction, total = parent[node], label[node], 0.0
        if above < 0:
            for state in range(n_states):
                prior[state] = root[direction, state]
        else:
            for state in range(n_states):
                ratios[state] = beliefs[above, state] / messages[node, state]
            _multiply_strips(ratios, downward, direction * n_states, states, prior)
            for state in range(n_states if pair_sums.size else 0):
                for below in range(n_states):
                    pair_sums[direction, state, below] += ratios[state] * beliefs[node, below]
        for state in range(n_states):
            total += beliefs[node, state] * prior[state]
        for state in range(n_states):
            marginal = beliefs[node, state] * prior[state] / total
            beliefs[node, state] = marginal if marginal > NEGLIGIBLE else 0.0


@jit
def _multiply_strips(vector: Array, matrices: Array, top: int, states: Array, out: Array) -> None:
    """For so small a product, a call of the BLAS costs more than the arithmetic."""
    use_widest_vectors()
    size, width = len(vector), len(out)
    if width < MIDDLE_STRIP:
        for column in range(0, width, NARROW_STRIP):
            sum_narrow_strip(
                matrices, top * width + column, width, states, vector, 0, size, out, column
            )
    else:
        for column in range(0, width, MIDDLE_STRIP):
            sum_middle_strip(
                matrices, top * width + column, width, states, vector, 0, size, out, column
            )


@jit
def pass_upward_in_logs(
    scores: Array,
    parent: Array,
    label: Array,
    log_root: Array,
    log_child: Array,
    maximise: bool,
    terms: Array,
) -> None:
    """Turn the log evidence `scores` (n, K) into log p(subtree | state), up to a constant each.

    Nothing leaves the logs, so zeros are exact. Over each tree, the `terms` (n,) add up to
    its log-likelihood; or, to `maximise`, to the log-probability of its likeliest states.
    """
    use_widest_vectors()
    n_nodes, n_states = scores.shape
    for node in range(n_nodes - 1, -1, -1):
        above, direction, peak = parent[node], label[node], _peak(scores, node)
        terms[node] = peak
        if peak == -np.inf:
            return
        for state in range(n_states):
            scores[node, state] -= peak
        rows = log_child[direction] if above >= 0 else log_root[direction : direction + 1]
        for row in range(len(rows)):
            message = -np.inf
            for state in range(n_states):
                message = fast_max(message, rows[row, state] + scores[node, state])
            if not maximise and message > -np.inf:
                total = 0.0
                for state in range(n_states):
                    total += fast_exp(rows[row, state] + scores[node, state] - message)
                message += fast_log(total)
            if above >= 0:
                scores[above, row] += message
            else:
                terms[node] += message


@jit
def _given_parent(logs: Array, scores: Array, shares: Array) -> None:
    """Fill `shares` (K,) with a node's posterior, given the `logs` of its parent's transitions."""
    peak, total = -np.inf, 0.0
    for state in range(len(shares)):
        peak = fast_max(peak, logs[state] + scores[state])
    for state in range(len(shares)):
        shares[state] = fast_exp(logs[state] + scores[state] - peak)
        total += shares[state]
    shares /= total


@jit
def choose_in_logs(
    scores: Array, parent: Array, label: Array, log_root: Array, log_child: Array, uniforms: Array
) -> Array:
    """Each state given its parent's: drawn, or the likeliest if `uniforms` is empty."""
    n_nodes, n_states = scores.shape
    states, shares = np.zeros(n_nodes, np.int32), np.empty(n_states)
    for node in range(n_nodes):
        above, direction = parent[node], label[node]
        logs = log_root[direction] if above < 0 else log_child[direction, states[above]]
        if len(uniforms):
            _given_parent(logs, scores[node], shares)
            remaining = uniforms[node]
            for state in range(n_states):
                if remaining >= 0 and shares[state] > 0:
                    states[node], remaining = state, remaining - shares[state]
        else:
            best = -np.inf
            for state in range(n_states):
                if logs[state] + scores[node, state] > best:
                    states[node], best = state, logs[state] + scores[node, state]
    return states


@jit
def marginalise_in_logs(
    scores: Array, parent: Array, label: Array, log_root: Array, log_child: Array, counts: Array
) -> Array:
    """The marginals (n, K). `counts` (labels, K, K) gains the expected transitions."""
    marginals, shares = np.zeros_like(scores), np.empty(scores.shape[1])
    for node in range(len(scores)):
        above, direction = parent[node], label[node]
        if above < 0:
            _given_parent(log_root[direction], scores[node], marginals[node])
            continue
        for row in range(len(shares)):
            if marginals[above, row] > 0:
                _given_parent(log_child[direction, row], scores[node], shares)
                for state in range(len(shares)):
                    marginals[node, state] += marginals[above, row] * shares[state]
                    counts[direction, row, state] += marginals[above, row] * shares[state]
    return marginals
