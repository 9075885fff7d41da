"""A vector's quadratic features: one, then the upper triangle of its outer product.

They are a zero-mean Gaussian's sufficient statistics, and its log density is linear in them.
"""

from collections.abc import Callable

import numpy as np

from hdphmt_core import Array, Evidence, Linear, compiled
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


def quadratic_form(values: Array, coefficients: Array) -> Array:
    """The features of `values` (n, D) times `coefficients` (features, K)."""
    product = np.empty((len(values), coefficients.shape[1]), values.dtype)
    for start in range(0, len(values), ROWS):
        rows = slice(start, start + ROWS)
        np.matmul(quadratic_features(values[rows]), coefficients, out=product[rows])
    return product


@compiled
def outer_sums(values: Array, states: Array, n_states: int) -> Array:
    """The sum of outer products of the values in each state, (K, D, D) in float64."""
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
    sums = np.zeros((n_states, dimension, dimension))
    for state in range(n_states):
        if starts[state + 1] > starts[state]:
            members = by_state[starts[state] : starts[state + 1]]
            np.dot(members.T, members, sums[state])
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


def log_density(covariance: Array) -> Callable[[Array], Evidence]:
    """A function from values (n, D) to log N(value; 0, covariance[k]), (n, K)."""
    dimension = covariance.shape[-1]
    constant = -0.5 * (np.linalg.slogdet(covariance)[1] + dimension * np.log(2 * np.pi))
    weights = -pack(np.linalg.inv(covariance) * (1 - np.eye(dimension) / 2))
    coefficients = np.ascontiguousarray(np.vstack([constant, weights.T]))

    def evaluate(values: Array) -> Evidence:
        values = as_floats(values)
        factors = coefficients.astype(values.dtype, copy=False)
        if len(factors) < len(covariance):  # the features take less memory than their product
            return Linear(quadratic_features(values), factors)
        return quadratic_form(values, factors)

    return evaluate
