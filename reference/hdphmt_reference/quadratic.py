"""A zero-mean Gaussian's statistics, and its log density as a linear function of them."""

import numpy as np

from hdphmt_reference import Array


def quadratic_form(values: Array, coefficients: Array) -> Array:
    """[1, upper triangle of x x'] times `coefficients`, for each row x of `values`."""
    rows, columns = np.triu_indices(values.shape[1])
    features = np.column_stack([np.ones(len(values)), values[:, rows] * values[:, columns]])
    product: Array = features @ coefficients
    return product.astype(values.dtype)


def outer_sums(values: Array, states: Array, n_states: int) -> Array:
    """The sum of x x' over the values in each state."""
    members = [values[states == state].astype(float) for state in range(n_states)]
    return np.array([vectors.T @ vectors for vectors in members])
