"""Wishart matrices in stacks (..., D, D), and the packing of symmetric matrices."""

import math
from functools import cache

import numpy as np
from scipy.special import gammaln

from hdphmt_core import Array, Rng, compiled

# What is left of a matrix under this share of its largest variance is rounding.
ROUNDING = 1e-13


@cache
def upper_triangle(dimension: int) -> tuple[Array, Array]:
    rows, columns = np.triu_indices(dimension)
    return rows, columns


@cache
def _places(dimension: int) -> Array:
    """Each entry's place in the packed triangle, (D, D)."""
    rows, columns = upper_triangle(dimension)
    places = np.empty((dimension, dimension), np.intp)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return places


def pack(matrices: Array) -> Array:
    """The upper triangles, row by row: (..., D (D + 1) / 2)."""
    dimension = matrices.shape[-1]
    rows, columns = upper_triangle(dimension)
    flat: Array = matrices.reshape(*matrices.shape[:-2], dimension**2)
    return np.asarray(flat.take(rows * dimension + columns, axis=-1))


def unpack(triangles: Array) -> Array:
    return triangles.take(_places(math.isqrt(2 * triangles.shape[-1])), axis=-1)


def weighted_scatter(rows: Array, weights: Array) -> Array:
    """The packed sums of the outer products of `rows` (n, D), under `weights` (n, K)."""
    sums = np.empty((weights.shape[1], rows.shape[1], rows.shape[1]))
    for state, column in enumerate(weights.T):
        members = np.flatnonzero(column)
        scaled = rows[members] * np.sqrt(column[members, None])
        sums[state] = scaled.T @ scaled
    return pack(sums)


def log_determinant(matrices: Array) -> Array:
    return np.asarray(2 * np.log(np.linalg.cholesky(matrices).diagonal(0, -2, -1)).sum(axis=-1))


@compiled
def square_root(matrices: Array) -> Array:
    """R with R R' equal to each of (K, D, D), which may be singular, by pivoted Cholesky steps.

    Its largest columns come first.
    """
    rest, roots, size = matrices.copy(), np.zeros(matrices.shape), matrices.shape[1]
    for which in range(len(rest)):
        least = 0.0
        for step in range(size):
            pivot, variance = 0, 0.0
            for row in range(size):
                if rest[which, row, row] > variance:
                    pivot, variance = row, rest[which, row, row]
            if variance <= least:
                break
            least = max(least, ROUNDING * variance)
            for row in range(size):
                roots[which, row, step] = rest[which, row, pivot] / math.sqrt(variance)
            for row in range(size):
                for column in range(size):
                    rest[which, row, column] -= roots[which, row, step] * roots[which, column, step]
    return roots


def sample_wishart_root(degrees: Array, dimension: int, rng: Rng) -> Array:
    """Bartlett's factor L, with L L' ~ Wishart(degrees, I). Whole degrees may be below D."""
    remaining = degrees[:, None] - np.arange(dimension)
    diagonals = np.sqrt(2 * rng.standard_gamma(np.maximum(remaining, 0) / 2))
    normals = rng.standard_normal((len(degrees), dimension * (dimension - 1) // 2))
    return lower_triangles(diagonals, normals)


@compiled
def lower_triangles(diagonals: Array, entries: Array) -> Array:
    """With `diagonals` (K, D), and `entries` row by row under those of them that are not 0."""
    count, size = diagonals.shape
    triangles = np.zeros((count, size, size))
    for which in range(count):
        for row in range(size):
            own = entries[which, row * (row - 1) // 2 :]
            for column in range(row):
                triangles[which, row, column] = own[column] * (diagonals[which, column] > 0)
            triangles[which, row, row] = diagonals[which, row]
    return triangles


def sample_inverse_wishart_root(degrees: Array, scatter: Array, rng: Rng) -> Array:
    """R, where R R' is the draw."""
    root = sample_wishart_root(degrees, scatter.shape[-1], rng)
    return np.asarray(np.linalg.cholesky(scatter) @ invert_lower(root).mT)


@compiled
def invert_lower(triangles: Array) -> Array:
    """The inverses of lower triangles (K, D, D)."""
    inverses, size = np.zeros(triangles.shape), triangles.shape[1]
    known = np.empty(size)
    for which in range(len(triangles)):
        for row in range(size):
            known[:] = 0
            for earlier in range(row):
                factor = triangles[which, row, earlier]
                # Zeros are added too, up to a multiple of 8, which leaves no scalar remainder.
                for column in range(min(earlier // 8 * 8 + 8, size)):
                    known[column] -= factor * inverses[which, earlier, column]
            known[row] = 1
            for column in range(row + 1):
                inverses[which, row, column] = known[column] / triangles[which, row, row]
    return inverses


def log_normaliser(degrees: Array, scatter: Array) -> Array:
    """log of the inverse-Wishart's integral, less the terms that do not depend on its arguments."""
    dimension = scatter.shape[-1]
    gammas = gammaln((degrees[..., None] - np.arange(dimension)) / 2).sum(axis=-1)
    logs: Array = gammas - degrees / 2 * (log_determinant(scatter) - dimension * np.log(2))
    return logs
