"""The estimate of a pyramid's clean coefficients (journal D.1), back in pixels."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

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
    WienerEmission,
    propagator,
    split_levels,
)
from hdphmt_plugins.emissions.quadratic import as_floats, quadratic_features
from hdphmt_plugins.emissions.wishart import pack
from hdphmt_plugins.restore.patch_tree.filters import is_wiener
from hdphmt_plugins.restore.wavelet_tree.state_mixtures import StateMixtures

# Values simulated from each state of an emission that has no closed form, for each column.
DRAWS_PER_COLUMN = 1000

# From noisy values and their marginals to the noise's posterior mean (n, D), and the mean of its
# squared length (n,). Unlike a variance, both simply average over states and draws.
Moments = Callable[[Array, Array], tuple[Array, Array]]


class Posterior:
    """Of the noise in a batch's values, under one draw. `noise` has a covariance for each level."""

    def __init__(self, emission: Emission, draw: Draw, noise: Array, rng: Rng) -> None:
        parameters, self._messages = draw.parameters, propagator(draw.transitions)
        if isinstance(emission, NoisyEmission):
            evidence = partial(emission.noisy_evidence, parameters)
            clean_moments = partial(emission.clean_moments, parameters)
        else:
            fit = StateMixtures.fit(emission, parameters, DRAWS_PER_COLUMN * len(noise[0]), rng)
            evidence, clean_moments = partial(fit.noisy_evidence), partial(fit.clean_moments)
        self._evidence = list(map(evidence, noise))
        if isinstance(emission, WienerEmission) and is_wiener(emission):
            self._moments = [_wiener(emission.state_covariances(parameters), one) for one in noise]
        else:
            self._moments = [partial(_from_clean, clean_moments(one)) for one in noise]

    def add(self, batch: Batch, levels: dict[int, tuple[Any, Array]], total: Array) -> None:
        """Add both moments to `total` (n, D + 1). `levels` has each level's rows and values."""
        table = np.empty((len(total), self._messages.transitions.n_states), np.float32)
        for level, (rows, values) in levels.items():
            table[rows] = self._evidence[level](values)
        if batch.hidden is not None:
            table[batch.hidden] = 0
        marginals = self._messages.marginals(batch.schedule, table).probabilities
        for level, (rows, values) in levels.items():
            mean, square = self._moments[level](values, marginals[rows])
            total[rows, :-1] += mean
            total[rows, -1] += square


def _from_clean(clean_moments: Moments, values: Array, marginals: Array) -> tuple[Array, Array]:
    clean, variances = clean_moments(values, marginals)
    return values - clean, (np.square(values - clean) + variances).sum(axis=1)


def _wiener(covariances: Array, noise: Array) -> Moments:
    """Mixes the states' filters before it applies them, which is several times as fast."""
    width = len(noise)
    gains = np.linalg.solve(covariances + noise, noise[None]).mT
    left = np.trace(noise - gains @ noise, axis1=1, axis2=2)
    squares = np.column_stack([left, pack(gains.mT @ gains * (2 - np.eye(width)))])
    both = np.hstack([gains.reshape(len(gains), -1), squares]).astype(np.float32)

    def moments(values: Array, marginals: Array) -> tuple[Array, Array]:
        mixed, values = marginals @ both, as_floats(values)
        mean = np.einsum("nij,nj->ni", mixed[:, : width**2].reshape(-1, width, width), values)
        return mean, np.einsum("nf,nf->n", mixed[:, width**2 :], quadratic_features(values))

    return moments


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
        values, levels = batch.values, {}
        for level, rows in batch.groups():
            is_run = rows[-1] - rows[0] < len(rows)  # as it is in a quadtree, and needs no copy
            own = slice(rows[0], rows[-1] + 1) if is_run else rows
            levels[level] = own, values[own]
        total = np.zeros((len(values), values.shape[1] + 1), np.float32)
        for posterior in self._posteriors:
            posterior.add(batch, levels, total)
        total /= len(self._posteriors)
        total[:, -1] -= np.einsum("ni,ni->n", total[:, :-1], total[:, :-1])
        np.maximum(total[:, -1], 0, out=total[:, -1])
        return total


def _enlarged(grid: Array, shape: tuple[int, ...]) -> Array:
    for axis, side in enumerate(shape):
        grid = grid.take(np.arange(side) * grid.shape[axis] // side, axis)
    return grid
