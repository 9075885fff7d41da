"""A vector's quadratic features: one, then the upper triangle of its outer product.

They are a zero-mean Gaussian's sufficient statistics, and its log density is linear in them.
"""

import numpy as np

from hdphmt_core import Array, compiled, multiply
from hdphmt_plugins.emissions.wishart import pack

# Rows whose features are held at once, so that they are still in cache for the product.
ROWS = 512


def as_floats(values: Array) -> Array:
    return np.ascontiguousarray(values, np.float32 if values.dtype == np.float32 else np.float64)


@compiled
def quadratic_features(values: Array) -> Array:
    """(n, features) of `values` (n, D)."""
    n_values, dimension = values.shape
    features = np.empty((n_values, 1 + dimension * (dimension + 1) // 2), values.dtype)
    for row in range(n_values):
        features[row, 0] = 1
        at = np.uint64(1)
        for first in range(dimension):
            factor = values[row, first]
            for second in range(np.uint64(first), np.uint64(dimension)):
                features[row, at] = factor * values[row, second]
                at += np.uint64(1)
    return features


_features = quadratic_features.kernel  # type: ignore[attr-defined]


@compiled
def quadratic_form(values: Array, coefficients: Array) -> Array:
    """The features of `values` (n, D) times `coefficients` (features, K)."""
    forms = np.empty((len(values), coefficients.shape[1]), values.dtype)
    for start in range(0, len(values), ROWS):
        rows = slice(start, start + ROWS)
        multiply(_features(values[rows]), coefficients, forms[rows], False)
    return forms


@compiled
def apply_mixed(values: Array, mixed: Array) -> Array:
    """Each of `values` (n, D) under a matrix and a quadratic form of its own, (n, D + 1).

    A row of `mixed` holds the flat matrix, and then the coefficients of the value's features.
    """
    n_values, dimension = values.shape
    found = np.empty((n_values, dimension + 1), mixed.dtype)
    for row in range(n_values):
        at = np.uint64(dimension**2)
        form = mixed[row, at]
        for first in range(dimension):
            total = inner = mixed.dtype.type(0)
            for second in range(np.uint64(dimension)):
                total += mixed[row, np.uint64(first * dimension) + second] * values[row, second]
            for second in range(np.uint64(first), np.uint64(dimension)):
                at += np.uint64(1)
                inner += mixed[row, at] * values[row, second]
            found[row, first], form = total, form + inner * values[row, first]
        found[row, dimension] = form
    return found


@compiled
def outer_sums(values: Array, states: Array, n_states: int) -> Array:
    """The packed sum of outer products of the values in each state, (K, S) in float64."""
    n_values, dimension = values.shape
    starts = np.zeros(n_states + 1, np.int64)
    for node in range(n_values):
        starts[states[node] + 1] += 1
    starts = np.cumsum(starts)
    filled = starts.copy()
    by_state = np.empty((n_values, dimension))
    for node in range(n_values):
        row = filled[states[node]]
        filled[states[node]] += 1
        for coordinate in range(dimension):
            by_state[row, coordinate] = values[node, coordinate]
    sums, square = (
        np.zeros((n_states, dimension * (dimension + 1) // 2)),
        np.empty((dimension, dimension)),
    )
    for state in range(n_states):
        if starts[state + 1] > starts[state]:
            members, at = by_state[starts[state] : starts[state + 1]], np.uint64(0)
            np.dot(members.T, members, square)
            for first in range(dimension):
                for second in range(np.uint64(first), np.uint64(dimension)):
                    sums[state, at] = square[first, second]
                    at += np.uint64(1)
    return sums


@compiled
def centred_powers(values: Array, centre: Array) -> Array:
    """A diagonal Gaussian's features: one, each value less `centre`, and its square."""
    n_values, dimension = values.shape
    powers = np.empty((n_values, 1 + 2 * dimension), values.dtype)
    for row in range(n_values):
        powers[row, 0] = 1
        for column in range(dimension):
            centred = values[row, column] - centre[column]
            powers[row, 1 + column], powers[row, 1 + dimension + column] = centred, centred**2
    return powers


@compiled
def power_sums(values: Array, centre: Array, states: Array, n_states: int) -> Array:
    """The sum of `centred_powers` in each state, (K, 1 + 2 D) in float64."""
    dimension = len(centre)
    sums = np.zeros((n_states, 1 + 2 * dimension))
    for row, state in enumerate(states):
        sums[state, 0] += 1
        for column in range(dimension):
            centred = values[row, column] - centre[column]
            sums[state, 1 + column] += centred
            sums[state, 1 + dimension + column] += centred**2
    return sums


def density_coefficients(covariance: Array) -> Array:
    """Those (features, K) of log N(value; 0, covariance[k])."""
    dimension = covariance.shape[-1]
    constant = -0.5 * (np.linalg.slogdet(covariance)[1] + dimension * np.log(2 * np.pi))
    weights = -pack(np.linalg.inv(covariance) * (1 - np.eye(dimension) / 2))
    return np.ascontiguousarray(np.vstack([constant, weights.T]))


def log_density(coefficients: Array, values: Array) -> Array:
    """Of `values` (n, D) in each state, (n, K), in their precision."""
    values = as_floats(values)
    return quadratic_form(values, coefficients.astype(values.dtype, copy=False))
