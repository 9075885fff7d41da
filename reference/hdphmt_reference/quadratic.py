"""Gaussians' statistics, in which their log densities are linear, and their covariances' roots."""

import numpy as np

from hdphmt_reference import Array


def matrix_product(rows: Array, matrix: Array) -> Array:
    """The rows times the matrix."""
    return np.asarray(rows @ matrix)


def quadratic_features(values: Array) -> Array:
    """[1, upper triangle of x x'] for each row x of `values`."""
    rows, columns = np.triu_indices(values.shape[1])
    ones = np.ones(len(values), values.dtype)
    return np.column_stack([ones, values[:, rows] * values[:, columns]])


def quadratic_form(values: Array, coefficients: Array) -> Array:
    """The rows' features times the coefficients."""
    return np.asarray(quadratic_features(values) @ coefficients)


def apply_mixed(values: Array, mixed: Array) -> Array:
    """Each row's own matrix times its values, and its own coefficients times their features."""
    matrices, coefficients = np.hsplit(mixed, [values.shape[1] ** 2])
    means = np.vecdot(matrices.reshape(*values.shape, -1), values[:, None])
    return np.column_stack([means, np.vecdot(coefficients, quadratic_features(values))])


def outer_sums(values: Array, states: Array, n_states: int) -> Array:
    """The upper triangle of the sum of x x' over the values in each state."""
    members = [values[states == state].astype(float) for state in range(n_states)]
    return np.array([vectors.T @ vectors for vectors in members])[
        :, *np.triu_indices(values.shape[1])
    ]


def centred_powers(values: Array, centre: Array) -> Array:
    """[1, x, x^2] for each row x of `values` less `centre`."""
    centred = values - centre
    return np.column_stack([np.ones(len(values), values.dtype), centred, centred**2])


def power_sums(values: Array, centre: Array, states: Array, n_states: int) -> Array:
    """The sum of `centred_powers` over the values in each state."""
    return np.asarray(np.eye(n_states)[states].T @ centred_powers(values.astype(float), centre))


def lower_triangles(diagonals: Array, entries: Array) -> Array:
    """The entries under each diagonal, and zeros in the columns where that is 0."""
    triangles = diagonals[:, None] * np.eye(diagonals.shape[1])
    triangles[:, *np.tril_indices(diagonals.shape[1], -1)] = entries
    return np.asarray(triangles * (diagonals[:, None] > 0))


def invert_lower(triangles: Array) -> Array:
    """Each triangle's inverse."""
    return np.asarray(np.linalg.inv(triangles))


def lift(values: Array, centre: Array, unit: Array) -> Array:
    """[1, x] for each row x of `values` in standard units."""
    return np.column_stack([np.ones(len(values)), (values - centre) / unit])


def squared_lengths(lifted: Array, whiteners: Array) -> Array:
    """Of each whitener times each row."""
    return np.asarray(np.square(lifted @ whiteners.mT).sum(axis=2).T)


def centred_scatter(statistics: Array, mean: Array, prior: Array) -> Array:
    """The sums of x x', less each mean times the sum of x, plus the prior's."""
    size, scatter = len(prior), np.empty((len(mean), *prior.shape))
    rows, columns = np.triu_indices(size)
    scatter[:, rows, columns] = scatter[:, columns, rows] = statistics[:, size + 1 :]
    return np.asarray(scatter - mean[:, :, None] * statistics[:, None, 1 : size + 1] + prior)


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
