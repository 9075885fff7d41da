"""The closed-form estimate of a pyramid's clean coefficients (journal D.1), back in pixels."""

from collections.abc import Sequence

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Batch,
    Dataset,
    Draw,
    Inference,
    InvertibleTransform,
    NoisyEmission,
    TreeModel,
    require,
    split_levels,
)

# The transforms wrap around; a mirrored margin keeps that seam out of the picture.
MARGIN = 16


@attrs.frozen
class Frame:
    """A picture of `shape` at `shift`, mirrored out to a size that the transform takes."""

    shape: tuple[int, ...]
    features: InvertibleTransform
    shift: tuple[int, int] = (0, 0)
    margin: int = MARGIN

    def pad(self, image: Array) -> Array:
        period, widths = self.features.period, []
        for side in self.shape:
            padded = max(side + 2 * self.margin, self.features.smallest_side)
            widths.append((self.margin, -(-padded // period) * period - side - self.margin))
        return np.roll(np.pad(image, widths, "symmetric"), self.shift, (0, 1))

    def crop(self, padded: Array) -> Array:
        unrolled = np.roll(padded, [-self.margin - step for step in self.shift], (-2, -1))
        return unrolled[..., : self.shape[0], : self.shape[1]]


def remove_noise(
    model: TreeModel,
    draws: Sequence[Draw],
    levels: list[Array],
    noise: Array,
    autocovariance: Array,
) -> Array:
    """The noise's posterior mean in pixels (eqs. 55 and 64), and the pixels' variance: (2, H, W).

    Inverting the noise, not the signal, leaves the low-pass alone and shrinks the inverse's error.
    """
    features = require(model.features, InvertibleTransform, "denoising")
    emission = require(model.emission, NoisyEmission, "denoising")
    inferences = [Inference(emission, draw, noise) for draw in draws]
    moments = [[emission.clean_moments(d.parameters, level) for level in noise] for d in draws]

    def estimate(batch: Batch) -> Array:
        values = batch.values
        means, variances = np.empty((2, len(draws), *values.shape), values.dtype)
        for number, inference in enumerate(inferences):
            marginals = inference.marginals(batch).probabilities
            for group, rows in batch.groups():
                found = moments[number][group](values[rows], marginals[rows])
                means[number, rows], variances[number, rows] = found
        variance = (variances.mean(axis=0) + means.var(axis=0)).sum(axis=1)
        return np.column_stack([values - means.mean(axis=0), variance])

    found = split_levels(
        Dataset([model.topology.observe(levels)], noise).per_node(estimate), levels
    )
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
