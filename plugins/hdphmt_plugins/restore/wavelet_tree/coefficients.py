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
    TreeModel,
    propagator,
    require,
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


def remove_noise(
    model: TreeModel,
    posteriors: Sequence[Posterior],
    levels: list[Array],
    autocovariance: Array,
) -> Array:
    """The noise's posterior mean in pixels (eqs. 55 and 64), and the pixels' variance: (2, H, W).

    Inverting the noise, not the signal, leaves the low-pass alone and shrinks the inverse's error.
    """
    features = require(model.features, InvertibleTransform, "denoising")

    def estimate(batch: Batch) -> Array:
        means, variances = np.stack([posterior(batch) for posterior in posteriors], axis=1)
        variance = (variances.mean(axis=0) + means.var(axis=0)).sum(axis=1)
        return np.column_stack([batch.values - means.mean(axis=0), variance])

    found = split_levels(Dataset([model.topology.observe(levels)]).per_node(estimate), levels)
    removed = features.inverse([level[..., :-1] for level in found])
    variances = [level[..., -1] for level in found]
    return np.array([removed, _pixel_variance(features, variances, removed.shape, autocovariance)])


def _pixel_variance(
    features: InvertibleTransform,
    variances: list[Array],
    shape: tuple[int, ...],
    autocovariance: Array,
) -> Array:
    """Spread each node's variance over its pixels, as if its error were white within its band."""
    white, shares = _band_shares(features)
    total = np.full(shape, max(1 - shares.sum(), 0) * max(autocovariance.sum(), 0))
    for variance, unit, share in zip(variances, white, shares, strict=True):
        block = np.ones((shape[0] // variance.shape[0], shape[1] // variance.shape[1]))
        total += np.kron(variance * (share / unit), block)
    return total


def _band_shares(features: InvertibleTransform) -> tuple[Array, Array]:
    """A node's total variance under unit white noise, and each level's share of that noise."""
    impulse = np.zeros((features.smallest_side,) * 2)
    impulse[0, 0] = 1
    levels = features.forward(impulse)
    shares = [
        features.inverse([level * (level is only) for level in levels])[0, 0] for only in levels
    ]
    white = np.trace(features.noise_covariance(np.ones((1, 1))), axis1=1, axis2=2)
    return white, np.maximum(shares, 0)
