"""Gaussians' statistics, in which their log densities are linear, and their covariances' roots."""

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


def centred_powers(values: Array, centre: Array) -> Array:
    """[1, x, x^2] for each row x of `values` less `centre`."""
    centred = values - centre
    return np.column_stack([np.ones(len(values), values.dtype), centred, centred**2])


def power_sums(values: Array, centre: Array, states: Array, n_states: int) -> Array:
    """The sum of `centred_powers` over the values in each state."""
    return np.asarray(np.eye(n_states)[states].T @ centred_powers(values.astype(float), centre))


def solve_lower(triangles: Array, sides: Array) -> Array:
    """Each triangle's inverse times its sides."""
    return np.asarray(np.linalg.solve(triangles, sides))


def square_root(matrices: Array) -> Array:
    """Cholesky's factors, each column from the largest variance that is left."""
    roots = np.zeros(matrices.shape)
    for root, matrix in zip(roots, matrices, strict=True):
        for column in root.T:
            rest = matrix - root @ root.T
            pivot = np.diag(rest).argmax()
            if rest[pivot, pivot] > 1e-13 * np.diag(matrix).max(initial=0):
                column[:] = rest[pivot] / np.sqrt(rest[pivot, pivot])
    return roots
