"""A start for zero-mean Gaussians. From the prior, a chain seldom finds oriented states."""

import numpy as np

from hdphmt_core import Array, Rng

# One state in this many starts isotropic; the rest start along a direction common in the data.
ISOTROPIC_EVERY = 8
# The share of an oriented state's variance that starts isotropic.
ISOTROPIC_SHARE = 0.2
# Directions are learned from this share of the values, the largest, where noise matters least.
STRONG_SHARE = 0.05
# Variances run from this share of the lower quartile of the values' mean squares...
MIN_SHARE = 0.005
# ...to this percentile of them.
TOP_PERCENTILE = 99.5
CLUSTERING_ROUNDS = 8


def spread_covariances(values: Array, n_states: int, least: float, rng: Rng) -> Array:
    """Covariances (K, D, D) whose sizes run geometrically over the data's, from `least` up."""
    values = values.astype(float)
    dimension = values.shape[1]
    power = np.mean(values**2, axis=1)
    low = max(least, MIN_SHARE * np.percentile(power, 25))
    sizes = np.geomspace(low, max(low, np.percentile(power, TOP_PERCENTILE)), n_states)
    strong = values[power >= np.quantile(power, 1 - STRONG_SHARE)]
    directions = _common_directions(strong, n_states, rng)
    oriented = dimension * directions[:, :, None] * directions[:, None, :]
    shapes = ISOTROPIC_SHARE * np.eye(dimension) + (1 - ISOTROPIC_SHARE) * oriented
    shapes[::ISOTROPIC_EVERY] = np.eye(dimension)
    covariances: Array = sizes[:, None, None] * shapes
    return covariances


def _common_directions(values: Array, count: int, rng: Rng) -> Array:
    """Unit vectors (count, D) by k-means on lines through the origin."""
    units = values / np.maximum(np.linalg.norm(values, axis=1, keepdims=True), np.finfo(float).tiny)
    directions: Array = units[rng.integers(len(units), size=count)]
    for _ in range(CLUSTERING_ROUNDS):
        alignment = units @ directions.T
        nearest = np.abs(alignment).argmax(axis=1)
        pulled = (alignment * (nearest[:, None] == np.arange(count))).T @ units
        norms = np.linalg.norm(pulled, axis=1, keepdims=True)
        directions = np.divide(pulled, norms, out=directions, where=norms > 0)
    return directions
