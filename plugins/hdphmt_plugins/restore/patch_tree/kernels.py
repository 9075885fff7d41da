"""The compiled loops of the patch tree. Values are float32."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hdphmt_core import Array, compiled, jit
from hdphmt_plugins.features.dct import AREA, N_FLIPS, SIDE
from hdphmt_plugins.restore.vector_code import (
    BLOCK_ROWS,
    LANES,
    add_product,
    add_rows,
    aligned_zeros,
    bits_above,
    multiply,
    multiply_64,
)

# So that their products, and their weights, stay in L1 for all of 64 patches.
_PAIRS_AT_ONCE = 48


@compiled
def flipped_quadratics(
    values: Array, pairs: Array, bounds: Array, weights: Array, offsets: Array
) -> Array:
    """S quadratic forms of `values` (n, 64) under each of the four flips, (n, 4 S).

    Form s is `offsets[s]` plus the products of the `pairs` (F, 2) times `weights[:, s]`. A flip
    only changes the signs of the four runs of pairs in `bounds`, so one product serves all flips.
    The `weights` are padded to a multiple of 64 columns.
    """
    n_forms, width = len(offsets), weights.shape[1]
    result = np.empty((len(values), N_FLIPS * n_forms), np.float32)
    columns, products = aligned_zeros(AREA), aligned_zeros(_PAIRS_AT_ONCE)
    sums = aligned_zeros(width * N_FLIPS).reshape(N_FLIPS, width // LANES, LANES, LANES)
    for start in range(0, len(values), LANES):
        size = min(LANES, len(values) - start)
        for entry in range(AREA):
            for node in range(size):
                columns[entry, node] = values[np.uint64(start + node), entry]
        sums[:] = 0
        for parity in range(N_FLIPS):
            for pair in range(bounds[parity], bounds[parity + 1], _PAIRS_AT_ONCE):
                count = min(_PAIRS_AT_ONCE, bounds[parity + 1] - pair)
                for row in range(count):
                    one, other = pairs[pair + row, 0] * LANES, pairs[pair + row, 1] * LANES
                    multiply_64(products, row * LANES, columns, one, columns, other)
                for form in range(0, width, LANES):
                    rows = pair * width + form
                    for node in range(0, size, BLOCK_ROWS):
                        at = (parity * width + form + node) * LANES
                        add_product(sums, at, products, node, 1, LANES, weights, rows, width, count)
        by_flip = result[start : start + size].reshape(size, N_FLIPS, n_forms)
        for node in range(size):
            for strip in range(sums.shape[1]):
                first = np.uint64(strip * LANES)
                for flip in range(N_FLIPS):
                    across, down = np.float32(1 - 2 * (flip & 1)), np.float32(1 - (flip & 2))
                    for lane in range(np.uint64(min(LANES, n_forms - strip * LANES))):
                        even = sums[0, strip, node, lane] + across * sums[1, strip, node, lane]
                        odd = sums[2, strip, node, lane] + across * sums[3, strip, node, lane]
                        by_flip[node, flip, first + lane] = (
                            offsets[first + lane] + even + down * odd
                        )
    return result


@compiled
def share_evidence(evidence: Array, share: float, limit: float) -> None:
    """Add to each component's log `evidence` (C, n, K) a `share` of the others', in place.

    That is counted from their likeliest states, and down to `-limit` at most.
    """
    n_components, n_nodes, n_states = evidence.shape
    told, heard = np.empty((n_components, n_states), np.float32), np.empty(n_states, np.float32)
    weight, floor = np.float32(share), np.float32(-limit)
    for node in range(n_nodes):
        heard[:] = 0
        for component in range(n_components):
            own, peak = evidence[component, node], evidence[component, node, 0]
            for state in range(n_states):
                peak = own[state] if own[state] > peak else peak
            for state in range(n_states):
                said = weight * (own[state] - peak)
                told[component, state] = said if said > floor else floor
                heard[state] += told[component, state]
        for component in range(n_components):
            for state in range(n_states):
                evidence[component, node, state] += heard[state] - told[component, state]


@jit
def _likely_states(marginals: Array, node: int, threshold: np.float32, states: Array) -> int:
    """Write the `states` whose marginals are over `threshold`, and return their number."""
    count, n_states = 0, marginals.shape[1]
    whole = n_states // LANES * LANES
    for start in range(0, whole, LANES):
        bits = bits_above(marginals, node * n_states + start, threshold)
        while bits:
            states[count], bits = start + trailing_zeros(bits), bits & (bits - 1)
            count += 1
    for state in range(whole, n_states):
        states[count] = state
        count += marginals[node, state] > threshold
    return count


@compiled
def mix_tables(marginals: Array, tables: Array, threshold: float) -> Array:
    """The mean (T, n, 64) of the states' `tables` (K, T, 64), weighted by `marginals` (n, K).

    Weights at or under `threshold`, which must be under 1 / K, count as zero.
    """
    (n_nodes, n_states), n_tables = marginals.shape, tables.shape[1]
    mixed = aligned_zeros(n_tables * n_nodes).reshape(n_tables, n_nodes, AREA)
    states, weights = np.empty(n_states + 1, np.uint32), np.empty(n_states, np.float32)
    for node in range(n_nodes):
        count, total = _likely_states(marginals, node, np.float32(threshold), states), np.float32(0)
        for at in range(count):
            weights[at] = marginals[node, states[at]]
            total += weights[at]
        for at in range(count):
            weights[at] /= total
        for at in range(count):
            for table in range(n_tables):
                source = (states[at] * n_tables + table) * AREA
                add_rows(
                    mixed, (table * n_nodes + node) * AREA, weights, at, 0, tables, source, 0, 1
                )
    return mixed


@compiled
def mix_filters(
    values: Array, marginals: Array, filters: Array, signs: Array, threshold: float
) -> Array:
    """Sum `values` (n, 64) times each state's filter, weighted by `marginals` (n, 4 S).

    State f S + s has filter s of `filters` (1 or 2, S, 64, 64), flipped by `signs[f]` (4, 64). A
    second set serves the flips of one axis. Weights at or under `threshold` count as zero.
    """
    (n_nodes, n_states), (n_sets, n_forms) = marginals.shape, filters.shape[:2]
    flips = np.arange(n_states) // n_forms
    filter_of_state = (flips ^ flips >> 1) % n_sets * n_forms + np.arange(n_states) % n_forms
    # For each filter, the pairs of a node and a state that use it.
    sizes = np.zeros(n_sets * n_forms, np.int64)
    uses = np.empty((len(sizes), N_FLIPS * n_nodes + 1, 2), np.uint32)
    states = np.empty(n_states + 1, np.uint32)
    for node in range(n_nodes):
        for at in range(_likely_states(marginals, node, np.float32(threshold), states)):
            which = filter_of_state[states[at]]
            uses[which, sizes[which], 0], uses[which, sizes[which], 1] = node, states[at]
            sizes[which] += 1
    mixed = aligned_zeros(n_nodes)
    weighted, filtered = aligned_zeros(BLOCK_ROWS), aligned_zeros(BLOCK_ROWS)
    for which in range(len(sizes)):  # filter by filter, to keep each in L1
        for first in range(0, sizes[which], BLOCK_ROWS):
            count = min(BLOCK_ROWS, sizes[which] - first)
            for row in range(count):
                node, state = uses[which, first + row, 0], uses[which, first + row, 1]
                weight, flip = marginals[node, state], flips[state]
                for entry in range(values.shape[1]):
                    weighted[row, entry] = weight * signs[flip, entry] * values[node, entry]
            multiply(filtered, 0, weighted, 0, AREA, 1, filters, which * AREA * AREA, AREA, AREA)
            for row in range(count):
                node, flip = uses[which, first + row, 0], flips[uses[which, first + row, 1]]
                for entry in range(values.shape[1]):
                    mixed[node, entry] += signs[flip, entry] * filtered[row, entry]
    return mixed


@compiled
def invert_covariances(covariances: Array) -> tuple[Array, Array]:
    """Inverses and log determinants of (B, D, D) in float64, by Gauss-Jordan elimination.

    Positive definite matrices need no pivoting, and at this size LAPACK takes twice as long.
    """
    inverses, log_determinants = covariances.copy(), np.zeros(len(covariances))
    size = inverses.shape[1]
    scaled = np.empty(size)
    for which, matrix in enumerate(inverses):
        for pivot in range(size):
            diagonal = matrix[pivot, pivot]
            log_determinants[which] += np.log(diagonal)
            for column in range(size):
                scaled[column] = matrix[pivot, column] / diagonal
            for row in range(size):
                factor = matrix[row, pivot]
                for column in range(size):
                    matrix[row, column] -= factor * scaled[column]
                matrix[row, pivot] = -factor / diagonal
            scaled[pivot] = 1 / diagonal
            for column in range(size):
                matrix[pivot, column] = scaled[column]
    return inverses, log_determinants


@compiled
def add_patches(
    sums: Array, corners: Array, changes: Array, weights: Array, variances: Array
) -> None:
    """Add patches (n, 64) to `sums` (H, W, 4): weight, and times it change, change^2, variance."""
    for patch in range(len(corners)):
        top, left = corners[patch, 0], corners[patch, 1]
        for row in range(SIDE):
            for column in range(SIDE):
                pixel, y, x = row * SIDE + column, np.uint64(top + row), np.uint64(left + column)
                weight, change = weights[patch, pixel], changes[patch, pixel]
                sums[y, x, 0] += weight
                sums[y, x, 1] += weight * change
                sums[y, x, 2] += weight * change * change
                sums[y, x, 3] += weight * variances[patch, pixel]
