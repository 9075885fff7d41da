"""Wishart matrices in stacks (..., D, D), and the packing of symmetric matrices."""

from functools import cache

import numpy as np
from scipy.special import gammaln

from hdphmt_core import Array, Rng


@cache
def upper_triangle(dimension: int) -> tuple[Array, Array]:
    rows, columns = np.triu_indices(dimension)
    return rows, columns


def pack(matrices: Array) -> Array:
    """The upper triangles, row by row: (..., D (D + 1) / 2)."""
    return matrices[..., *upper_triangle(matrices.shape[-1])]


def unpack(triangles: Array) -> Array:
    dimension = int(np.sqrt(2 * triangles.shape[-1]))
    rows, columns = upper_triangle(dimension)
    matrices = np.empty((*triangles.shape[:-1], dimension, dimension), triangles.dtype)
    matrices[..., rows, columns] = matrices[..., columns, rows] = triangles
    return matrices


def square_root(matrices: Array) -> Array:
    """R with R R' equal to each matrix, which may be singular. Its largest columns come first."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrices)
    roots: Array = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[..., None, :]
    return roots[..., ::-1]


def sample_wishart_root(degrees: Array, dimension: int, rng: Rng) -> Array:
    """Bartlett's factor L, with L L' ~ Wishart(degrees, I). Whole degrees may be below D."""
    remaining = degrees[..., None] - np.arange(dimension)
    root = np.tril(rng.standard_normal((*degrees.shape, dimension, dimension)), -1)
    diagonal = np.arange(dimension)
    root[..., diagonal, diagonal] = np.sqrt(2 * rng.standard_gamma(np.maximum(remaining, 0) / 2))
    trimmed: Array = root * (remaining > 0)[..., None, :]
    return trimmed


def sample_inverse_wishart(degrees: Array, scatter: Array, rng: Rng) -> Array:
    root = sample_wishart_root(degrees, scatter.shape[-1], rng)
    factor = np.linalg.solve(root, np.linalg.cholesky(scatter).mT)
    covariance: Array = factor.mT @ factor
    return covariance


def log_normaliser(degrees: Array, scatter: Array) -> Array:
    """log of the inverse-Wishart's integral, less the terms that do not depend on its arguments."""
    dimension = scatter.shape[-1]
    gammas = gammaln((degrees[..., None] - np.arange(dimension)) / 2).sum(axis=-1)
    logs: Array = gammas - degrees / 2 * (np.linalg.slogdet(scatter)[1] - dimension * np.log(2))
    return logs
