"""One level's states seen through one noise: their evidence and their Wiener filters."""

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.patches.basis import (
    AREA,
    COSINES,
    COSINES32,
    HIGH,
    LOW,
    N_SYMMETRIES,
    PAIR_BOUNDS,
    PAIRS,
    PARITY,
    PIXEL_ORDER,
    turn_matrices,
)
from hdphmt_plugins.patches.prior import PatchPrior
from hdphmt_plugins.patches.tree_kernels import flipped_quadratics, mix_filters

# A state less probable than this filters each cosine on its own, which is nearly free.
FULL_FILTER_PROBABILITY = 0.02
# Added to every variance, in squared grey levels of 255, so that no noise at all is still solvable.
LEAST_VARIANCE = 1e-6
# Added to the finest states' variances: that of rounding to whole grey levels. Tuning never sees
# noise so slight, and may leave directions with no variance, from which detail would be wiped.
ROUNDING_VARIANCE = 1 / 12

_DIAGONAL = np.arange(AREA)


@attrs.frozen(eq=False)
class Restored:
    """For the pixels of n patches, (n, 64): what to add to the noisy value, how much that counts
    where patches overlap, and the posterior variance."""

    changes: Array
    weights: Array
    variances: Array


class LevelFilters:
    """`noise` (64, 64) is the covariance of the noise in a patch's cosines."""

    def __init__(self, prior: PatchPrior, level: int, noise: Array) -> None:
        noise = noise + LEAST_VARIANCE * np.eye(AREA)
        rounding = ROUNDING_VARIANCE / 4**level * np.eye(AREA)
        temperature = prior.temperatures[level]
        self._prepare_evidence(prior.evidence_covariances[level] + rounding, noise, temperature)
        self._prepare_filters(prior.covariances[level] + rounding, noise, prior.log_distrust[level])

    def evidence(self, values: Array) -> Array:
        """The tempered log p(noisy cosines (n, 64) | state), (n, K), up to a constant."""
        return flipped_quadratics(values, PAIRS, PAIR_BOUNDS, self._weights, self._offsets)

    def restore(self, values: Array, marginals: Array) -> Restored:
        """Mix the states' Wiener filters (journal eq. 64)."""
        changes = mix_filters(values, marginals, self.cross_gains, FULL_FILTER_PROBABILITY)
        gains, distrust, variances = np.split(marginals @ self.tables, 3, axis=1)
        changes += gains * values
        return Restored(changes @ COSINES32, 1 / distrust, np.ascontiguousarray(variances))

    def _prepare_evidence(self, covariances: Array, noise: Array, temperature: float) -> None:
        # The four flips share one product, so evidence takes the noise as its mean over them.
        noise = noise * (PARITY[:, None] == PARITY)
        weights, log_determinants = [], []
        for symmetry in range(2):
            seen = turn_matrices(noise, symmetry, undo=True)
            if symmetry == 0 or not _same(seen, noise):
                self.evidence_precisions, log_determinant = _kept_precisions(covariances + seen)
            weights.append(turn_matrices(self.evidence_precisions, symmetry)[:, *PAIRS.T])
            log_determinants.append(log_determinant)
        repeats = np.where(PAIRS[:, 0] == PAIRS[:, 1], 1, 2)
        offsets = np.concatenate(log_determinants)
        scale = -temperature / 2
        self._weights = np.ascontiguousarray(
            (scale * repeats * np.concatenate(weights)).T, np.float32
        )
        self._offsets = (scale * (offsets - offsets.min())).astype(np.float32)

    def _prepare_filters(self, covariances: Array, noise: Array, log_distrust: Array) -> None:
        """A state's change to the noisy cosines y is -y (covariance + noise)^-1 noise."""
        gains = np.empty((N_SYMMETRIES, *covariances.shape), np.float32)
        variances = np.empty(gains.shape[:3], np.float32)
        solved: list[tuple[Array, Array, Array]] = []
        for symmetry in range(N_SYMMETRIES):
            seen = turn_matrices(noise, symmetry, undo=True)
            known = next((entry for entry in solved if _same(entry[0], seen)), None)
            if known is None:
                gain = _precisions(covariances + seen) @ -seen
                variance = ((seen + seen @ gain) @ COSINES * COSINES).sum(axis=1)
                known = seen, gain.astype(np.float32), np.maximum(variance, LEAST_VARIANCE)
                solved.append(known)
            gains[symmetry] = turn_matrices(known[1], symmetry)
            variances[symmetry] = known[2][:, PIXEL_ORDER[symmetry]]
        self.family_gains = solved[0][1]
        distrust = variances * np.exp(log_distrust)[:, PIXEL_ORDER].swapaxes(0, 1)
        tables = [gains[..., _DIAGONAL, _DIAGONAL], distrust, variances]
        self.tables = np.concatenate(tables, axis=2, dtype=np.float32).reshape(-1, 3 * AREA)
        gains[..., _DIAGONAL, _DIAGONAL] = 0
        self.cross_gains = gains.reshape(-1, AREA, AREA)


def _precisions(covariances: Array) -> Array:
    """Inverses of (B, 64, 64), with a flat prior on the patch's mean."""
    precisions = np.zeros(covariances.shape)
    precisions[:, 1:, 1:] = np.linalg.inv(covariances[:, 1:, 1:])
    return precisions


def _kept_precisions(covariances: Array) -> tuple[Array, Array]:
    """Inverses and log determinants of (B, 64, 64), from the entries that evidence keeps."""
    low, high = covariances[:, LOW[:, None], LOW], covariances[:, HIGH, HIGH]
    precisions = np.zeros(covariances.shape, np.float32)
    precisions[:, LOW[:, None], LOW], precisions[:, HIGH, HIGH] = np.linalg.inv(low), 1 / high
    return precisions, np.linalg.slogdet(low)[1] + np.log(high).sum(axis=1)


def _same(first: Array, second: Array) -> bool:
    return bool(np.abs(first - second).max() <= 1e-6 * first.max())
