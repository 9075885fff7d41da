"""A zero-mean Gaussian's statistics, in which its log density is linear."""

import numpy as np

from hdphmt_reference import Array


def quadratic_features(values: Array) -> Array:
    """[1, upper triangle of x x'] for each row x of `values`."""
    rows, columns = np.triu_indices(values.shape[1])
    ones = np.ones(len(values), values.dtype)
    return np.column_stack([ones, values[:, rows] * values[:, columns]])


def outer_sums(values: Array, states: Array, n_states: int) -> Array:
    """The sum of x x' over the values in each state."""
    members = [values[states == state].astype(float) for state in range(n_states)]
    return np.array([vectors.T @ vectors for vectors in members])
