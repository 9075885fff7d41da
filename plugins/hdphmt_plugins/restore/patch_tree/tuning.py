"""Tune a patch prior on the error of the pictures that it denoises.

The result is no longer a draw from the posterior: it is whatever makes the estimate best.
"""

from collections.abc import Sequence

import attrs
import numpy as np
from scipy.special import softmax

from hdphmt_core import Array, Rng, Transitions, TreeModel, progress
from hdphmt_plugins.features.dct import EVIDENCE_MASK
from hdphmt_plugins.features.patch_grid import N_LEVELS, TREE_SIDE, spread_shifts
from hdphmt_plugins.restore.components import zero_lag
from hdphmt_plugins.restore.patch_tree.estimate import TreeEstimate, estimate
from hdphmt_plugins.restore.patch_tree.gradient import error_gradient
from hdphmt_plugins.restore.patch_tree.learning import random_crops
from hdphmt_plugins.restore.patch_tree.prior import PatchPrior, sum_over_symmetries

# Noise is drawn log-uniformly from this range of deviations, in grey levels of 255.
SIGMA_RANGE = (6.0, 85.0)
SHIFTS = 8
WARM_UP_STEPS = 20
# Adam's step sizes. Those of the covariances are relative to their square roots.
RATES = {
    "covariances": 0.0025,
    "evidence_covariances": 0.0015,
    "log_variance_scales": 0.025,
    "temperatures": 0.004,
    "fusion": 0.003,
    "root": 0.01,
    "child": 0.02,
}
MOMENTUM, MEMORY = 0.9, 0.99
# Added to the finest covariances to scale their steps, so that variances near zero can grow.
STEP_VARIANCE = 50.0
MIN_TRANSITION = 1e-8


def noisy_copy(clean: Array, sigmas: tuple[float, float], rng: Rng) -> tuple[Array, float]:
    sigma = float(np.exp(rng.uniform(*np.log(sigmas))))
    return clean + sigma * rng.standard_normal(clean.shape), sigma


def tune(
    prior: PatchPrior, model: TreeModel, pictures: Sequence[Array], steps: int, rng: Rng
) -> PatchPrior:
    """Take `steps` steps of Adam, each on one crop."""
    factors = {name: _Factors(getattr(prior, name)) for name in RATES if "covariances" in name}
    free = {
        "log_variance_scales": prior.log_variance_scales.copy(),
        "temperatures": np.log(prior.temperatures),
        "fusion": prior.fusion.copy(),
        "root": np.log(prior.transitions.root),
        "child": np.log(prior.transitions.child),
    } | {name: factor.moves for name, factor in factors.items()}
    optimisers = {name: _Adam() for name in free}
    for step, clean in enumerate(progress(random_crops(pictures, steps, rng), "Tuning", steps)):
        noisy, sigma = noisy_copy(clean, SIGMA_RANGE, rng)
        shifts = (spread_shifts(SHIFTS) + rng.integers(TREE_SIDE, size=2)) % TREE_SIDE
        gradients = error_gradient(prior, model, clean, noisy, sigma, shifts)[1]
        gradients["temperatures"] *= prior.temperatures
        for name, factor in factors.items():
            gradients[name] = factor.gradient(gradients[name])
        grad_logs = (gradients[name].astype(np.float32) for name in ("root", "child"))
        for name, grad_log in zip(
            ("root", "child"), sum_over_symmetries(model.topology, *grad_logs), strict=True
        ):
            rows = getattr(prior.transitions, name)
            gradients[name] = grad_log - grad_log.sum(axis=-1, keepdims=True) * rows
        pace = min(1, (step + 1) / WARM_UP_STEPS) * (1 - step / steps)
        for name, values in free.items():
            values -= pace * RATES[name] * optimisers[name].direction(gradients[name])
        root, child = (softmax(free[name], axis=-1) + MIN_TRANSITION for name in ("root", "child"))
        prior = attrs.evolve(
            prior,
            transitions=Transitions(root, child),
            covariances=factors["covariances"].covariances(),
            evidence_covariances=factors["evidence_covariances"].covariances() * EVIDENCE_MASK,
            temperatures=np.exp(free["temperatures"]),
            log_variance_scales=free["log_variance_scales"],
            fusion=free["fusion"],
        )
    return prior


class _Factors:
    """Covariances (3, B, 64, 64) as R R', which keeps them valid whatever the `moves` of R.

    The last of `moves` (4, B, 64, 64) is shared by all levels: the coarse ones see few patches.
    """

    def __init__(self, covariances: Array) -> None:
        variances, axes = np.linalg.eigh(covariances)
        variances = np.maximum(variances, 0)[..., None, :]
        added = (STEP_VARIANCE / 4 ** np.arange(N_LEVELS)).astype(np.float32)[:, None, None, None]
        self._start = self._roots = (axes * np.sqrt(variances)) @ axes.mT
        self._scale = (axes * np.sqrt(variances + added)) @ axes.mT
        self.moves = np.zeros((N_LEVELS + 1, *covariances.shape[1:]), np.float32)

    def covariances(self) -> Array:
        self._roots = self._start + self._scale @ (self.moves[:-1] + self.moves[-1])
        product: Array = self._roots @ self._roots.mT.copy()
        return product

    def gradient(self, grad_covariances: Array) -> Array:
        by_level = 2 * self._scale @ grad_covariances @ self._roots
        return np.concatenate([by_level, by_level.sum(axis=0, keepdims=True)])


class _Adam:
    """Adam, with each entry's scale pooled with its row's, so that rare entries do not leap."""

    def __init__(self) -> None:
        self._mean = self._square = np.zeros((), np.float32)
        self._steps = 0

    def direction(self, gradient: Array) -> Array:
        self._steps += 1
        square = np.square(gradient + np.float32(1e-15))  # the offset keeps denormals out
        square += square.mean(axis=-1, keepdims=True) / 2
        self._mean = MOMENTUM * self._mean + (1 - MOMENTUM) * (gradient + np.float32(1e-15))
        self._square = MEMORY * self._square + (1 - MEMORY) / 1.5 * square
        direction: Array = self._mean / (np.sqrt(self._square / (1 - MEMORY**self._steps)) + 1e-9)
        return direction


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
COLOUR_SHARE, CORRELATED_FALL = 0.87, 0.5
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
