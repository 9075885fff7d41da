"""The estimate of a pyramid's clean coefficients (journal D.1), back in pixels."""

from collections.abc import Callable, Sequence

import numpy as np

from hdphmt_core import (
    Array,
    Batch,
    Dataset,
    Draw,
    Emission,
    InvertibleTransform,
    NoisyEmission,
    Rng,
    Topology,
    propagator,
    split_levels,
)
from hdphmt_plugins.restore.wavelet_tree.state_mixtures import StateMixtures

# Values simulated from each state of an emission that has no closed form, for each column.
DRAWS_PER_COLUMN = 1000

# From a batch to its clean values' posterior means and variances, (2, n, D).
Posterior = Callable[[Batch], Array]


def clean_posterior(emission: Emission, draw: Draw, noise: Array, rng: Rng) -> Posterior:
    """In closed form if the emission has one, and otherwise through mixtures of Gaussians."""
    if isinstance(emission, NoisyEmission):
        evidence = [emission.noisy_evidence(draw.parameters, level) for level in noise]
        moments = [emission.clean_moments(draw.parameters, level) for level in noise]
    else:
        fit = StateMixtures.fit(emission, draw.parameters, DRAWS_PER_COLUMN * len(noise[0]), rng)
        evidence = list(map(fit.noisy_evidence, noise))
        moments = list(map(fit.clean_moments, noise))
    messages = propagator(draw.transitions)

    def posterior(batch: Batch) -> Array:
        values, groups = batch.values, list(batch.groups())
        table = np.empty((len(values), draw.transitions.n_states), values.dtype)
        for group, rows in groups:
            table[rows] = evidence[group](values[rows])
        marginals = messages.marginals(batch.schedule, table).probabilities
        found = np.empty((2, *values.shape), values.dtype)
        for group, rows in groups:
            found[:, rows] = moments[group](values[rows], marginals[rows])
        return found

    return posterior


class NoisyTree:
    """Some draws of a tree over one transform, ready to denoise any frame."""

    def __init__(
        self,
        features: InvertibleTransform,
        topology: Topology,
        posteriors: Sequence[Posterior],
        autocovariance: Array,
    ) -> None:
        self._features, self._topology, self._posteriors = features, topology, posteriors
        impulse = np.zeros((features.smallest_side,) * autocovariance.ndim)
        impulse.flat[0] = 1
        levels = features.forward(impulse)
        alone = (features.inverse([level * (level is only) for level in levels]) for only in levels)
        shares = np.maximum([band.flat[0] for band in alone], 0)
        # A node's error is taken as white within its band, which holds this share of white noise.
        white = np.trace(features.noise_covariance(np.ones((1,) * impulse.ndim)), 0, 1, 2)
        self._weights = (shares / white).tolist()
        self._low_pass_variance = max(1 - shares.sum(), 0) * max(autocovariance.sum(), 0)

    def estimate_noise(self, frame: Array) -> tuple[Array, Array]:
        """The noise's posterior mean (eqs. 55 and 64) and variance, in pixels.

        Inverting the noise, not the signal, leaves the low-pass alone.
        """
        levels = self._features.forward(frame)
        nodes = Dataset([self._topology.observe(levels)]).per_node(self._estimate)
        found = split_levels(nodes, levels)
        variance = np.full((1,) * frame.ndim, self._low_pass_variance, np.float32)
        for level, weight in zip(found, self._weights, strict=True):
            variance = _enlarged(variance, level.shape[:-1]) + weight * level[..., -1]
        noise = self._features.inverse([level[..., :-1] for level in found])
        return noise, _enlarged(variance, frame.shape)

    def _estimate(self, batch: Batch) -> Array:
        """Each node's noise, and then its total variance: (n, D + 1)."""
        means, variances = np.stack([posterior(batch) for posterior in self._posteriors], axis=1)
        variance = (variances.mean(axis=0) + means.var(axis=0)).sum(axis=1)
        return np.column_stack([batch.values - means.mean(axis=0), variance])


def _enlarged(grid: Array, shape: tuple[int, ...]) -> Array:
    for axis, side in enumerate(shape):
        grid = grid.take(np.arange(side) * grid.shape[axis] // side, axis)
    return grid
