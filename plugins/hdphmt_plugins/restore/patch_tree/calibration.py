"""Calibration: from the tree's posterior variance to the size of the errors that it makes."""

from collections.abc import Sequence

import numpy as np

from hdphmt_core import Array, Rng, TreeModel
from hdphmt_plugins.restore.components import zero_lag
from hdphmt_plugins.restore.patch_tree.estimate import TreeEstimate, estimate
from hdphmt_plugins.restore.patch_tree.learning import random_crops
from hdphmt_plugins.restore.patch_tree.prior import PatchPrior
from hdphmt_plugins.restore.patch_tree.tuning import SHIFTS, noisy_copy

MAX_CROPS = 200
# The interval that is made exact, and its half width in deviations of a Gaussian.
COVERAGE, HALF_WIDTH = 0.9, 1.6449
# The spread of overlapping patches' estimates adds to their mean variance with this weight.
SPREAD_WEIGHT = 3.0
# Fewer shifts than the map was fitted with disagree less and err more: the log of the variance
# grows by this over their number.
FEW_SHIFTS = 0.85
# Flat parts of photographs hold grain of about this variance, in squared grey levels, which no
# estimate recovers. The training pictures have little of it.
GRAIN_VARIANCE = 0.7
# The map is fitted within these noise deviations, in grey levels, and held constant beyond them.
SIGMA_LIMITS = (4.0, 110.0)
# It is also held beyond these shares of the noise's variance, which keeps it rising.
SHARE_LIMITS = (0.005, 1.5)
# The map is fitted to grey pictures under white noise. Components that share their states err less,
# and so do estimates under correlated noise, by this times the correlation between neighbours.
COLOUR_SHARE, CORRELATED_FALL = 0.75, 0.5
_ITERATIONS = 30


def calibrated_variance(
    found: TreeEstimate, autocovariances: Array, calibration: Array, n_shifts: int
) -> Array:
    """The variance (C, H, W) of the Gaussian whose 90% interval holds 90% of the errors."""
    lags = np.pad(autocovariances, [(0, 0), (1, 1), (1, 1)])
    noise_variances, beside = zero_lag(lags), zero_lag(lags[:, 2:]) + zero_lag(lags[..., 2:])
    correlations = np.clip(beside / 2 / np.maximum(noise_variances, 1e-12), 0, 1)
    raw, terms = _terms(found, noise_variances)
    shares = (1 - CORRELATED_FALL * correlations) * (COLOUR_SHARE if len(raw) > 1 else 1)
    raw *= shares.astype(raw.dtype)[:, None, None]
    correction = sum(
        weight * term for weight, term in zip(calibration.tolist(), terms, strict=True)
    )
    grain = (
        GRAIN_VARIANCE * (noise_variances / (noise_variances + 4 * GRAIN_VARIANCE))[:, None, None]
    )
    variance: Array = raw * np.exp(correction + FEW_SHIFTS * (1 / n_shifts - 1 / SHIFTS))
    variance += grain
    return variance


def calibrate(prior: PatchPrior, model: TreeModel, pictures: Sequence[Array], rng: Rng) -> Array:
    """The weights of `_terms`, by quantile regression on the log of the squared errors."""
    count = min(MAX_CROPS, 4 + sum(picture.size for picture in pictures) // 100**2)
    designs, targets = [], []
    for clean in random_crops(pictures, count, rng):
        noisy, sigma = noisy_copy(clean, SIGMA_LIMITS, rng)
        noise = np.full((1, 1, 1), sigma**2)
        found = estimate(prior, model, noisy[None], noise, SHIFTS)
        raw, terms = _terms(found, noise.ravel())
        designs.append(
            np.stack(np.broadcast_arrays(*terms), axis=-1)[0, ::4, ::4].reshape(-1, len(terms))
        )
        targets.append(
            np.log(((found.mean - clean) / HALF_WIDTH) ** 2 / raw + 1e-6)[0, ::4, ::4].ravel()
        )
    design, target = np.concatenate(designs, dtype=float), np.concatenate(targets)
    weights = np.zeros(design.shape[1])
    for _ in range(_ITERATIONS):  # Iteratively reweighted least squares, with a light ridge.
        excess = target - design @ weights
        emphasis = np.where(excess > 0, COVERAGE, 1 - COVERAGE) / np.maximum(np.abs(excess), 0.05)
        weighted = design.T * emphasis
        weights = np.linalg.solve(weighted @ design + 10 * np.eye(len(weights)), weighted @ target)
    return weights


def _terms(found: TreeEstimate, noise_variances: Array) -> tuple[Array, list[Array]]:
    """The variance before calibration, and the terms of the log of its correction."""
    raw = found.variance + SPREAD_WEIGHT * found.spread
    noise = np.maximum(noise_variances, 1e-12).astype(np.float32)[:, None, None]
    share = np.log(np.clip(raw / noise, *SHARE_LIMITS)) / 2 + 1
    level = np.log(np.clip(np.sqrt(noise), *SIGMA_LIMITS) / 25)
    return raw, [np.ones_like(level), level, level**2, share, share * level, share**2]
