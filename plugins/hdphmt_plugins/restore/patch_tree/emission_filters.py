"""One level's states seen through one noise, by any noisy emission's own methods."""

import numpy as np

from hdphmt_core import Array, NoisyEmission
from hdphmt_plugins.features.dct import AREA, DCT, N_SYMMETRIES, SYMMETRY_MATRICES
from hdphmt_plugins.restore.patch_tree.filters import MIN_VARIANCE, Restored, distrust
from hdphmt_plugins.restore.patch_tree.prior import PatchPrior

# A patch is not estimated in a symmetry whose states together are less probable than this.
MIN_PROBABILITY = 1e-4

_TURNS = SYMMETRY_MATRICES[:, 1:, 1:].astype(float)


class EmissionFilters:
    """As `LevelFilters`. The emission sees each patch, and the noise, turned upright."""

    def __init__(
        self, emission: NoisyEmission, prior: PatchPrior, level: int, noise: Array
    ) -> None:
        noise = noise + MIN_VARIANCE * np.eye(AREA)
        upright = _TURNS.mT @ noise[1:, 1:] @ _TURNS
        for_evidence, for_estimates = prior.family_parameters(level)
        self._evidence = [emission.noisy_evidence(for_evidence, seen) for seen in upright]
        self._moments = [emission.clean_moments(for_estimates, seen) for seen in upright]
        self._temperature = prior.temperatures[level]
        self._distrust = distrust(prior.log_distrust[level])
        self._variance_of_mean = noise[0, 0] / AREA

    def evidence(self, values: Array) -> Array:
        views = zip(self._evidence, values[:, 1:] @ _TURNS, strict=True)
        table = self._temperature * np.hstack([evidence(view) for evidence, view in views])
        return np.asarray(table - table.max(axis=1, keepdims=True), np.float32)

    def restore(self, values: Array, marginals: Array, threshold: float = 0.0) -> Restored:
        detail = values[:, 1:].astype(float)
        changes, variances = np.zeros((2, *detail.shape))
        parts = np.split(marginals.astype(float), N_SYMMETRIES, axis=1)
        for turn, moments, part in zip(_TURNS, self._moments, parts, strict=True):
            if (nodes := np.flatnonzero(part.sum(axis=1) > MIN_PROBABILITY)).size:
                share = part[nodes].sum(axis=1, keepdims=True)
                mean, variance = moments(detail[nodes] @ turn, part[nodes] / share)
                changes[nodes] += share * (mean @ turn.T - detail[nodes])
                variances[nodes] += share * (variance @ np.abs(turn.T))
        variances = variances @ DCT[1:] ** 2 + self._variance_of_mean
        found = changes @ DCT[1:], 1 / (variances * (marginals @ self._distrust)), variances
        return Restored(*(part.astype(np.float32) for part in found))
