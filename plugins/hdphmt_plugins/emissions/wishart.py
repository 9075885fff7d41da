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
    remaining = degrees[..., None] - np.arange(dimension)
    root = np.tril(rng.standard_normal((*degrees.shape, dimension, dimension)), -1)
    diagonal = np.arange(dimension)
    root[..., diagonal, diagonal] = np.sqrt(2 * rng.standard_gamma(np.maximum(remaining, 0) / 2))
    trimmed: Array = root * (remaining > 0)[..., None, :]
    return trimmed


def sample_inverse_wishart_root(degrees: Array, scatter: Array, rng: Rng) -> Array:
    """R, where R R' is the draw."""
    root = sample_wishart_root(degrees, scatter.shape[-1], rng)
    return solve_lower(root, np.linalg.cholesky(scatter).mT.copy()).mT


@compiled
def solve_lower(triangles: Array, sides: Array) -> Array:
    """Each lower triangle's inverse times its right-hand `sides`, which are spent: (K, D, D)."""
    size = sides.shape[2]
    known = np.empty(size)
    for which in range(len(sides)):
        for row in range(size):
            known[:] = 0
            for earlier in range(row):
                factor = triangles[which, row, earlier]
                for column in range(size):
                    known[column] += factor * sides[which, earlier, column]
            for column in range(size):
                rest = sides[which, row, column] - known[column]
                sides[which, row, column] = rest / triangles[which, row, row]
    return sides


def log_normaliser(degrees: Array, scatter: Array) -> Array:
    """log of the inverse-Wishart's integral, less the terms that do not depend on its arguments."""
    dimension = scatter.shape[-1]
    gammas = gammaln((degrees[..., None] - np.arange(dimension)) / 2).sum(axis=-1)
    logs: Array = gammas - degrees / 2 * (log_determinant(scatter) - dimension * np.log(2))
    return logs
