"""The pilot: denoise the planes of a Karhunen-Loeve transform along the stack.

An orthonormal transform leaves independent noise as it is, so each plane of coefficients is a
picture for the preset's stages. What the planes share gathers in the first few.
"""

from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, Inner, NoisyBlock, NoisyPicture, parallel_map
from hdphmt_plugins.restore.blur import blur, dct, inverse_dct
from hdphmt_plugins.restore.components import Components
from hdphmt_plugins.restore.neighbours import alignment
from hdphmt_plugins.restore.neighbours.alignment import registered, unregistered


@attrs.frozen(eq=False)
class RelatedPlanes:
    """`planes` (T, Z, C, H, W) are float32 components whose noise has variance 1 and `lags`.

    `synthesis` (C, C) takes them back to the channels of `source`, less `offset`.
    """

    planes: Array
    lags: Array
    synthesis: Array
    offset: Array
    source: NoisyBlock
    inner: Inner

    @classmethod
    def from_block(cls, block: NoisyBlock, inner: Inner) -> Self:
        shape = block.pixels.shape
        parts = Components.from_picture(as_one_picture(block))
        variances = np.maximum(parts.noise_variances, 1e-4 * parts.noise_variances.max())
        units = np.sqrt(variances)

        def stacked(tall: Array) -> Array:
            return np.moveaxis(tall.reshape(shape[2], *shape[:2], *shape[3:]), 0, 2)

        planes = stacked(parts.planes) / units.astype(np.float32)[:, None, None]
        lags = parts.autocovariances / variances[:, None, None]
        synthesis = np.linalg.inv(parts.analysis) * units
        offset = stacked(parts.offset).astype(np.float32)
        return cls(np.ascontiguousarray(planes), lags, synthesis, offset, block, inner)

    def denoise(
        self, plane: Array, scale: float = 1.0, noise: float = 1.0, draft: bool = False
    ) -> tuple[Array, Array]:
        """The stages' mean and variance for components (C, H, W) with noise of variance `noise`.

        The stages see it divided by `scale`, which should bring it to the contrast of one plane.
        """
        pixels = np.tensordot(self.synthesis / scale, plane, 1)[None, None]
        lags = self.source.autocovariance * (noise / scale**2)
        found = self.inner(
            attrs.evolve(self.source, pixels=pixels, autocovariance=lags), draft=draft
        )
        mean = np.tensordot(np.linalg.inv(self.synthesis) * scale, found.mean[0, 0], 1)
        # The stages give no covariance between channels, so the components share one variance.
        variance = found.variance[0, 0].sum(axis=0) * (scale**2 / np.sum(self.synthesis**2))
        return mean.astype(np.float32), variance.astype(np.float32)[None]

    def to_channels(
        self, place: tuple[int, ...], mean: Array, variance: Array, unit: float
    ) -> Estimate:
        """The estimate of the plane at `place`, from that of its components over `unit`."""
        return Estimate(
            np.tensordot(self.synthesis * unit, mean, 1) + self.offset[place],
            np.tensordot((self.synthesis * unit) ** 2, variance, 1),
        )


def as_one_picture(block: NoisyBlock) -> NoisyPicture:
    """The planes one above the other."""
    channels, _, width = block.pixels.shape[2:]
    tall = np.moveaxis(block.pixels, 2, 0).reshape(channels, -1, width)
    return NoisyPicture(tall, block.autocovariance)


# Structure is cut where its local power is under this many times the noise's.
_GARROTE = 2.0
# Slow waves are preferred by this many standard errors of the planes' products.
_SMOOTHNESS = 80.0
# A plane of coefficients with less structure than this, over the noise's variance, is not worth
# the stages' time.
_MIN_STRENGTH = 0.04


@attrs.frozen(eq=False)
class Pilot:
    """`mean` (T, Z, C, H, W) and `variance` (T, Z, 1, H, W).

    `noisy` is the data with the noise that planes share brought down to the level of the rest,
    whose variance is `noise`. The error that shared noise leaves has `shared_variance`.
    """

    mean: Array
    variance: Array
    noisy: Array
    noise: float
    shared_variance: Array


def pilot(related: RelatedPlanes, shifts: Array) -> Pilot:
    """`shifts` (T, 2) are the drift along the first axis, which the transform follows."""
    sides = related.planes.shape[-2:]
    planes = registered(related.planes, shifts)
    shape, spectrum = planes.shape, alignment.noise_spectrum(related.lags, planes.shape[-2:])
    flat = planes.reshape(-1, *shape[2:])
    structures = alignment.structure(flat, spectrum)
    shown = _above_noise(structures).reshape(*shape[:2], -1)
    basis = np.kron(_basis(shown), _basis(shown.swapaxes(0, 1)))
    coefficients = np.tensordot(basis, flat, 1)
    noises = noise_levels(coefficients, related.lags)
    strengths = _above_noise(np.tensordot(basis / np.sqrt(noises[:, None]), structures, 1))
    strengths = np.mean(strengths**2, axis=(1, 2, 3))

    def denoise(number: int) -> tuple[Array, Array]:
        plane, noise = coefficients[number], float(noises[number])
        if number and strengths[number] < _MIN_STRENGTH:
            return _wiener(plane, noise * spectrum)
        scale = max(abs(float(basis[number].sum())), 1.0)
        # The groups make up for a draft, except in the first plane, which holds all that is still.
        return related.denoise(plane, scale, noise, draft=number > 0)

    means, variances = np.empty_like(flat), np.empty_like(flat[:, :1])
    for number, found in enumerate(parallel_map(denoise, range(len(basis)))):
        means[number], variances[number] = found

    def back(matrix: Array, values: Array, moves: Array) -> Array:
        canvas = np.tensordot(matrix, values, 1).reshape(*shape[:2], *values.shape[1:])
        return unregistered(canvas, moves, sides)

    mean, level = back(basis.T, means, shifts), float(np.median(noises))
    noisy, shared = related.planes, np.zeros((*shape[:2], 1, 1, 1), np.float32)
    gains = np.ones(len(basis), np.float32)
    if noises.max() > 1.05 * level:
        gains = np.sqrt(np.minimum(level / noises, 1), dtype=np.float32)
        noisy = mean + back(basis.T * gains, coefficients - means, shifts)
        shared = back(basis.T**2 * (1 - gains**2), variances, shifts.round())
    variance = back((basis.T * gains) ** 2, variances, shifts.round())
    return Pilot(mean, variance, noisy, min(level, 1.0), shared)


def _above_noise(structures: Array) -> Array:
    """Structure where its local power is clearly more than the noise's, by a garrote."""
    power = blur(structures**2, 1.5)
    return np.asarray(structures * np.maximum(1 - _GARROTE / np.maximum(power, 1e-6), 0))


def _basis(shown: Array) -> Array:
    """The principal axes, as rows, along the first axis; slow waves where the data has no say."""
    flat = shown.reshape(len(shown), -1)
    steps = np.arange(len(flat))
    smoothness = 0.9 ** np.abs(np.subtract.outer(steps, steps)) + 1
    products = flat @ flat.T + _SMOOTHNESS * np.sqrt(flat.shape[1]) * smoothness
    return np.ascontiguousarray(np.linalg.eigh(products)[1].T[::-1], np.float32)


def _wiener(plane: Array, spectrum: Array) -> tuple[Array, Array]:
    """For a plane with too little in it to be worth the stages' time."""
    coefficients = dct(plane)
    ratio = alignment.signal_to_noise((coefficients / np.sqrt(spectrum))[None])
    gains = ratio / (1 + ratio)
    gains[:, 0, 0] = 1
    return inverse_dct(gains * coefficients), np.full(1, np.mean(gains * spectrum))


_BLOCK = 12
_MAX_SIDE = 240
# Blocks with less of the noise's power are masked, saturated or without light, and say nothing.
_MIN_POWER = 0.8
_MIN_BLOCKS = 4


def noise_levels(coefficients: Array, lags: Array) -> Array:
    """The noise's variance in each plane of coefficients (n, C, H, W): 1 if none is shared.

    No plane has more noise than the power of its fine detail. The total is poured over the planes
    up to those limits, as in water-filling.
    """
    count = len(coefficients)
    powers = _block_powers(coefficients, lags)
    powers = powers[:, powers.mean(axis=0) > _MIN_POWER]
    if powers.shape[1] < _MIN_BLOCKS:
        return np.ones(count)
    lower, typical = np.quantile(powers, [0.16, 0.5], axis=1)
    standard_errors = 1.25 * (typical - lower) / np.sqrt(powers.shape[1])
    limits = np.maximum(typical + 3 * standard_errors, 1e-3)
    ordered = np.sort(limits)
    levels = (count - np.r_[0, np.cumsum(ordered)[:-1]]) / np.arange(count, 0, -1)
    return np.asarray(np.minimum(limits, levels.max()), float)


def _block_powers(planes: Array, lags: Array) -> Array:
    """Of the fine detail in blocks about the middle (n, blocks), as shares of the noise's."""
    sides = [min(side, _MAX_SIDE) // _BLOCK * _BLOCK for side in planes.shape[-2:]]
    if not all(sides):
        return np.zeros((len(planes), 0))
    top, left = ((whole - side) // 2 for whole, side in zip(planes.shape[-2:], sides, strict=True))
    spectrum = alignment.noise_spectrum(lags, tuple(sides))
    # The frequencies that carry the noise, without those that carry most of the picture.
    weights = np.minimum(spectrum, 1) ** 2
    weights[:, : sides[0] // 3, : sides[1] // 3] = 0
    gains = np.sqrt(weights / (spectrum * weights.mean()))
    middle = planes[..., top : top + sides[0], left : left + sides[1]]
    detail = np.mean(inverse_dct(dct(middle) * gains) ** 2, axis=1)
    rows = detail.reshape(len(planes), -1, _BLOCK, sides[1]).mean(axis=2)
    return np.asarray(rows.reshape(len(planes), -1, _BLOCK).mean(axis=2))
