"""Making noise independent of brightness, and going back without bias."""

import math
from collections.abc import Sequence
from functools import cached_property

import attrs
import numpy as np

from hdphmt_core import Array, storable

UNCLIPPED = (-math.inf, math.inf)
_ANSCOMBE_SHIFT = 3 / 8  # photons
_TABLE_SIZE = 400
_BIAS_WINDOW = 25  # pixels, applied twice
_DIM_PHOTONS = 6.0  # brighter pixels count less and less in it
_BIAS_FADE = 0.002  # and with less weight than this, the correction fades out
_GAUSSIAN_COUNT = 60  # photons, above which Poisson noise is taken for Gaussian
_NODES = np.linspace(-5, 5, 161)
_NODE_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


@storable("stabiliser")
@attrs.frozen(eq=False, kw_only=True, slots=False)
class Stabiliser:
    """One channel's map from values to values whose noise has standard deviation `sigma`.

    The variance is piecewise linear through (`levels`, `variances`). It is constant below them,
    and rises by `gain` above them; with a gain the noise is also skewed like a photon count.
    Values were clipped to `limits`.
    """

    levels: Array
    variances: Array
    sigma: float
    gain: float = 0.0
    limits: tuple[float, float] = UNCLIPPED

    @property
    def is_identity(self) -> bool:
        return len(self.levels) == 1 and self.gain == 0

    def variance_at(self, values: Array) -> Array:
        beyond = self.gain * np.maximum(values - self.levels[-1], 0)
        return np.asarray(np.interp(values, self.levels, self.variances) + beyond)

    def forward(self, values: Array) -> Array:
        """The integral of sigma over the standard deviation: Anscombe's transform, for a line."""
        if self.is_identity:
            return values
        deviations, at_levels = self._knots
        piece = np.maximum(np.searchsorted(self.levels, values) - 1, 0)
        deviation = np.sqrt(self.variance_at(values) + _ANSCOMBE_SHIFT * self.gain**2)
        within = 2 * (values - self.levels[piece]) / (deviation + deviations[piece])
        return np.asarray(self.levels[0] + self.sigma * (at_levels[piece] + within))

    def backward(self, stabilised: Array) -> tuple[Array, Array]:
        """The algebraic inverse of `forward`, and its slope."""
        if self.is_identity:
            return stabilised, np.ones(1)
        deviations, at_levels = self._knots
        position = (stabilised - self.levels[0]) / self.sigma
        piece = np.maximum(np.searchsorted(at_levels, position) - 1, 0)
        within = position - at_levels[piece]
        rises = np.append(np.diff(self.variances) / np.diff(self.levels), self.gain)
        bend = rises[piece] * np.maximum(within, 0) / 4
        values = self.levels[piece] + within * (deviations[piece] + bend)
        return values, (deviations[piece] + 2 * bend) / self.sigma

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        if self.sigma == 0 or (self.is_identity and self.limits == UNCLIPPED):
            return mean, variance
        values, slopes = self.inverse(mean)
        if self.gain > 0:
            values += self._local_bias(values, noisy)
        return np.clip(values, *self.limits), variance * slopes**2

    def inverse(self, mean: Array) -> tuple[Array, Array]:
        """The clean values that have this mean once noisy, clipped and stabilised; and slopes."""
        values, slope = self.backward(mean)
        biased, corrections, stretches = self._table
        return (
            values + np.interp(values, biased, corrections),
            slope * np.interp(values, biased, stretches),
        )

    def _local_bias(self, values: Array, noisy: Array) -> Array:
        """The noisy picture's local mean less the result's, weighted towards dark pixels.

        The table assumes Poisson counts. Real detectors, photomultipliers above all, differ from
        those where there are few photons, but the mean of their values is unbiased all the same.
        """
        from scipy import ndimage

        nearby = ndimage.uniform_filter(values, 3)
        variances = self.variance_at(nearby)
        brightest = self.variance_at(ndimage.maximum_filter(nearby, 5))
        weights = 1 / (1 + (brightest / (_DIM_PHOTONS * self.gain**2)) ** 2)
        reach = 2.5 * np.sqrt(variances)
        weights *= (nearby - reach > self.limits[0]) & (nearby + reach < self.limits[1])

        def smoothed(plane: Array) -> Array:
            return np.asarray(
                ndimage.uniform_filter(ndimage.uniform_filter(plane, _BIAS_WINDOW), _BIAS_WINDOW)
            )

        return smoothed(weights * (noisy - values)) / (smoothed(weights) + _BIAS_FADE)

    @cached_property
    def _knots(self) -> tuple[Array, Array]:
        """At `levels`: the deviation that the map divides by, and the integral of its inverse."""
        deviations = np.sqrt(self.variances + _ANSCOMBE_SHIFT * self.gain**2)
        steps = 2 * np.diff(self.levels) / (deviations[:-1] + deviations[1:])
        return deviations, np.concatenate([[0], np.cumsum(steps)])

    @cached_property
    def _table(self) -> tuple[Array, Array, Array]:
        """What `backward` makes of clean values' stabilised means; its errors; and their slopes."""
        clean = self._grid()
        deviations = np.sqrt(self.variance_at(clean))
        noisy = clean[:, None] + deviations[:, None] * _NODES
        weights = np.tile(_NODE_WEIGHTS, (len(clean), 1))
        if self.gain > 0:
            # Read noise counts as so many more photons, which is exact where there is none.
            photons = (deviations / self.gain) ** 2
            few = photons < _GAUSSIAN_COUNT
            counts, rates = np.arange(len(_NODES)), np.maximum(photons[few, None], 1e-30)
            log_factorials = np.cumsum(np.log(np.maximum(counts, 1)))
            weights[few] = np.exp(counts * np.log(rates) - rates - log_factorials)
            noisy[few] = clean[few, None] + self.gain * (counts - rates)
        expected = (weights * self.forward(np.clip(noisy, *self.limits))).sum(axis=1)
        biased = self.backward(expected)[0]
        rising = np.diff(np.maximum.accumulate(biased), prepend=-np.inf) > 0
        clean, biased = clean[rising], biased[rising]
        return biased, clean - biased, np.gradient(clean, biased) if len(clean) > 1 else np.ones(1)

    def _grid(self) -> Array:
        """Clean values, closest together wherever the map bends."""
        spread = np.linspace(0, 1, _TABLE_SIZE)
        reach = 8 * math.sqrt(self.variances.max())
        parts: list[Sequence[float] | Array] = []
        if self.gain > 0:
            photons = np.concatenate([[0], np.geomspace(1e-2, 1e6, _TABLE_SIZE)])
            parts.append(self.levels[0] + self.gain * photons)
        elif not self.is_identity:
            parts.append(self.levels[0] - reach + (np.ptp(self.levels) + 2 * reach) * spread)
        for limit, inwards in zip(self.limits, (1, -1), strict=True):
            if math.isfinite(limit):
                deviation = math.sqrt(self.variance_at(np.array(limit)) + self.gain**2)
                parts.append(limit + inwards * 8 * deviation * spread)
        lowest = max(self.limits[0], self.levels[0]) if self.gain > 0 else self.limits[0]
        return np.unique(
            np.clip(np.concatenate(parts), min(lowest, self.limits[1]), self.limits[1])
        )


def clipping_limits(values: Array) -> tuple[float, float]:
    """Where one channel's values (crops, height, width) pile up against an end of their range."""
    return _lower_limit(values), -_lower_limit(-values)


def _lower_limit(values: Array) -> float:
    present = values[~np.isnan(values)]
    lowest = present.min(initial=math.inf)
    above = present[present > lowest]
    piled = len(present) - len(above)
    if not len(above) or piled < max(8, 5e-4 * len(present)):
        return -math.inf
    following = above.min()
    beside = values[..., 1:][values[..., :-1] == lowest]
    beside = beside[~np.isnan(beside)]
    # Counts of a few photons pile up at zero as well, but in steps as large as their noise.
    continuous = len(beside) > 0 and following - lowest < 0.35 * (beside.mean() - lowest)
    return float(lowest) if continuous and piled > 1.5 * (above == following).sum() else -math.inf
