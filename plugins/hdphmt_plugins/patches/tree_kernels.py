"""The compiled loops of the patch tree. Values are float32."""

import numpy as np

from hdphmt_core import Array, compiled
from hdphmt_plugins.patches.basis import AREA, N_FLIPS, SIDE
from hdphmt_plugins.patches.rows import add_rows

# Patches whose products of coefficients are formed at once, so that these stay in L2.
_CHUNK = 96


@compiled
def read_patches(plane: Array, corners: Array) -> Array:
    """The pixels (n, 64) of the patches whose top left pixels are `corners` (n, 2)."""
    patches = np.empty((len(corners), AREA), np.float32)
    for patch in range(len(corners)):
        top, left = corners[patch, 0], corners[patch, 1]
        for row in range(SIDE):
            for column in range(SIDE):
                patches[patch, row * SIDE + column] = plane[top + row, np.uint64(left + column)]
    return patches


@compiled
def flipped_quadratics(
    values: Array, pairs: Array, bounds: Array, weights: Array, offsets: Array
) -> Array:
    """S quadratic forms of `values` (n, 64) under each of the four flips, (n, 4 S).

    Form s is `offsets[s]` plus the products of the `pairs` (F, 2) times `weights[:, s]`. A flip
    only changes the signs of the four runs of pairs in `bounds`, so one product serves all flips.
    """
    n_forms = len(offsets)
    result = np.empty((len(values), N_FLIPS * n_forms), np.float32)
    for start in range(0, len(values), _CHUNK):
        columns = np.ascontiguousarray(values[start : start + _CHUNK].T)
        size = columns.shape[1]
        products = np.empty((len(pairs), size), np.float32)
        for pair in range(len(pairs)):
            first, second = pairs[pair, 0], pairs[pair, 1]
            for node in range(size):
                products[pair, node] = columns[first, node] * columns[second, node]
        sums = np.empty((N_FLIPS, size, n_forms), np.float32)
        for parity in range(N_FLIPS):
            run = slice(bounds[parity], bounds[parity + 1])
            np.dot(products[run].T, weights[run], sums[parity])
        by_flip = result[start : start + size].reshape(size, N_FLIPS, n_forms)
        for node in range(size):
            for flip in range(N_FLIPS):
                across, down = np.float32(1 - 2 * (flip & 1)), np.float32(1 - (flip & 2))
                for form in range(n_forms):
                    even = offsets[form] + sums[0, node, form] + across * sums[1, node, form]
                    odd = sums[2, node, form] + across * sums[3, node, form]
                    by_flip[node, flip, form] = even + down * odd
    return result


@compiled
def mix_filters(values: Array, marginals: Array, filters: Array, threshold: float) -> Array:
    """Sum `values` (n, 64) times each of `filters` (K, 64, 64), weighted by `marginals` (n, K).

    Weights at or under `threshold` count as zero. It goes state by state to keep a filter in L1.
    """
    n_nodes, n_states = marginals.shape
    least = np.float32(threshold)
    sizes = np.zeros(n_states, np.int64)
    members = np.empty((n_states, n_nodes + 1), np.int32)
    for node in range(n_nodes):
        for state in range(n_states):
            if marginals[node, state] > least:
                members[state, sizes[state]] = node
                sizes[state] += 1
    mixed = np.zeros((n_nodes, AREA), np.float32)
    weighted = np.empty(AREA, np.float32)
    for state in range(n_states):
        for node in members[state, : sizes[state]]:
            weight = marginals[node, state]
            for entry in range(AREA):
                weighted[entry] = weight * values[node, entry]
            add_rows(mixed, node * AREA, weighted, 0, 1, filters, state * AREA * AREA, AREA, AREA)
    return mixed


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
