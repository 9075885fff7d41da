"""Making noise independent of brightness, and going back without bias."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import attrs
import numpy as np

from hdphmt_core import Array, storable
from hdphmt_plugins.restore.blur import blur

UNCLIPPED = (-math.inf, math.inf)
# In photons. Anscombe's 3/8 leaves the darkest parts with too little variance, and so too smooth.
_ANSCOMBE_SHIFT = 0.2
_CHORD_SHARE = 0.9  # with which the error bars of magnitudes hold their 90%
_TABLE_SIZE = 400
_BIAS_WIDTH = 10.0  # pixels
_DIM_PHOTONS = 6.0  # brighter pixels count less and less in it
_BIAS_FADE = 0.002  # and with less weight than this, the correction fades out
_GAUSSIAN_COUNT = 60  # photons, above which Poisson noise is taken for Gaussian
_NODES = np.linspace(-5, 5, 121)
_FEW_NODES = np.linspace(-4, 4, 13)  # for a second source of noise


@storable("stabiliser")
@attrs.frozen(eq=False, kw_only=True, slots=False)
class Stabiliser:
    """One channel's map from values to values whose noise has standard deviation `sigma`.

    The variance is piecewise linear through (`levels`, `variances`). It is constant below them,
    and rises by `gain` above them; with a gain the noise is also skewed like a photon count.
    Values were clipped to `limits`. If `is_rician`, they are magnitudes of complex ones.
    """

    levels: Array
    variances: Array
    sigma: float
    gain: float = 0.0
    limits: tuple[float, float] = UNCLIPPED
    is_rician: bool = False

    @property
    def is_identity(self) -> bool:
        return len(self.levels) == 1 and self.gain == 0

    def variance_at(self, values: Array) -> Array:
        beyond = self.gain * np.maximum(values - self.levels[-1], 0)
        is_line = len(self.levels) == 1
        within = self.variances[0] if is_line else np.interp(values, self.levels, self.variances)
        return np.asarray(within + beyond)

    def resized(self, variance: float) -> "Stabiliser":
        """The same shape of curve, with this mean variance."""
        sigma = math.sqrt(variance)
        if variance == 0 or self.sigma == 0:
            return Stabiliser(levels=np.zeros(1), variances=np.array([variance]), sigma=sigma)
        factor = float(variance) / self.sigma**2
        levels = self.levels * math.sqrt(factor) if self.is_rician else self.levels
        return attrs.evolve(
            self,
            levels=levels,
            variances=self.variances * factor,
            gain=self.gain * factor,
            sigma=sigma,
        )

    def moments(self, clean: Array) -> tuple[Array, Array]:
        """The mean and variance of the noisy values. Magnitudes and clipping bias the mean."""
        mean = clean
        if self.sigma and self.limits != UNCLIPPED:
            mean = clean + np.interp(clean, *self._biases)
        return mean, self.variance_at(mean)

    def forward(self, values: Array) -> Array:
        """The integral of sigma over the standard deviation: Anscombe's transform, for a line."""
        if self.is_identity:
            return values
        deviations, at_levels = self._knots
        piece = _piece(self.levels, values)
        deviation = np.sqrt(self.variance_at(values) + _ANSCOMBE_SHIFT * self.gain**2)
        within = 2 * (values - self.levels[piece]) / (deviation + deviations[piece])
        return np.asarray(self.levels[0] + self.sigma * (at_levels[piece] + within))

    def backward(self, stabilised: Array) -> tuple[Array, Array]:
        """The algebraic inverse of `forward`, and its slope."""
        if self.is_identity:
            return stabilised, np.ones(1)
        deviations, at_levels = self._knots
        position = (stabilised - self.levels[0]) / self.sigma
        piece = _piece(at_levels, position)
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
        if self.is_rician:  # the slope is infinite at zero, so take that of a chord
            step = 2 * np.sqrt(variance) + 1e-6 * self.sigma
            low, high = (np.maximum(self.inverse(mean + side)[0], 0) for side in (-step, step))
            slopes = _CHORD_SHARE * np.maximum(high - low, step) / (2 * step)
        return np.clip(values, *self.limits), variance * slopes**2

    def inverse(self, mean: Array) -> tuple[Array, Array]:
        """The clean values that have this mean once noisy, clipped and stabilised; and slopes."""
        values, slope = self.backward(mean)
        biased, corrections, stretches = self._table
        both = np.interp(values, biased, corrections + 1j * stretches)  # one search serves both
        return values + both.real, slope * both.imag

    def _local_bias(self, values: Array, noisy: Array) -> Array:
        """The noisy picture's local mean less the result's, weighted towards dark pixels.

        The table assumes Poisson counts. Real detectors, photomultipliers above all, differ from
        those where there are few photons, but the mean of their values is unbiased all the same.
        """
        from scipy import ndimage

        # In units of the gain, so that float32 serves.
        nearby = blur(((values - self.levels[0]) / self.gain).astype(np.float32), 0.8)
        dark = np.float32(self.variances[0] / self.gain**2)
        brightest = dark + ndimage.maximum_filter(nearby, 5).clip(0)
        weights = 1 / (1 + (brightest / _DIM_PHOTONS) ** 2)
        if self.limits != UNCLIPPED:
            low, high = (np.array(self.limits) - self.levels[0]) / self.gain
            reach = 2.5 * np.sqrt(dark + nearby.clip(0))
            weights *= (nearby - reach > low) & (nearby + reach < high)
        lacking = weights * ((noisy - values) / self.gain).astype(np.float32)
        lacking, weights = blur(np.stack([lacking, weights]), _BIAS_WIDTH)
        return np.asarray(self.gain * (lacking / (weights + _BIAS_FADE)).astype(float))

    @cached_property
    def _biases(self) -> tuple[Array, Array]:
        """Some clean values, and by how much the noisy ones exceed them on average."""
        clean = self._grid()
        return clean, self._expected(clean, np.asarray) - clean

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
        expected = self._expected(clean, self.forward)
        biased = self.backward(expected)[0]
        rising = np.diff(np.maximum.accumulate(biased), prepend=-np.inf) > 0
        clean, biased = clean[rising], biased[rising]
        return biased, clean - biased, np.gradient(clean, biased) if len(clean) > 1 else np.ones(1)

    def _expected(self, clean: Array, function: Callable[[Array], Array]) -> Array:
        """The mean of what `function` makes of each clean value under the noise."""

        def stabilised(noisy: Array) -> Array:
            return function(np.clip(noisy, *self.limits))

        if self.is_rician:
            real = clean[:, None, None] + self.sigma * _NODES[::2, None]
            values = stabilised(np.hypot(real, self.sigma * _FEW_NODES))
            return np.asarray(values @ _gaussian(_FEW_NODES) @ _gaussian(_NODES[::2]))
        deviations = np.sqrt(self.variance_at(clean))[:, None]
        expected = stabilised(clean[:, None] + deviations * _NODES) @ _gaussian(_NODES)
        if self.gain > 0:
            photons = (clean - self.levels[0]) / self.gain
            few = (photons >= 0) & (photons < _GAUSSIAN_COUNT)
            counts, rates = np.arange(2 * _GAUSSIAN_COUNT), np.maximum(photons[few, None], 1e-30)
            log_factorials = np.cumsum(np.log(np.maximum(counts, 1)))
            read = math.sqrt(self.variances[0]) * _NODES
            by_count = stabilised(self.levels[0] + self.gain * counts[:, None] + read)
            chances = np.exp(counts * np.log(rates) - rates - log_factorials)
            expected[few] = chances @ by_count @ _gaussian(_NODES)
        return np.asarray(expected)

    def _grid(self) -> Array:
        """Clean values, closest together wherever the map bends."""
        spread = np.linspace(0, 1, _TABLE_SIZE)
        reach = 8 * math.sqrt(self.variances.max())
        parts: list[Sequence[float] | Array] = []
        if self.gain > 0:
            photons = np.concatenate([[0], np.geomspace(1e-2, 1e6, _TABLE_SIZE)])
            parts.append(self.levels[0] + self.gain * photons)
        elif self.is_rician:
            parts.append(self.sigma * np.geomspace(8, 1e4, _TABLE_SIZE // 10))
        elif not self.is_identity:
            parts.append(self.levels[0] - reach + (np.ptp(self.levels) + 2 * reach) * spread)
        for limit, inwards in zip(self.limits, (1, -1), strict=True):
            if math.isfinite(limit):
                deviation = math.sqrt(self.variance_at(np.array(limit)) + self.gain**2)
                parts.append(limit + inwards * 12 * deviation * spread)
        lowest = max(self.limits[0], self.levels[0]) if self.gain > 0 else self.limits[0]
        return np.unique(
            np.clip(np.concatenate(parts), min(lowest, self.limits[1]), self.limits[1])
        )


def _piece(knots: Array, values: Array) -> Array | int:
    """The stretch of a piecewise function that each value is in."""
    return np.maximum(np.searchsorted(knots, values) - 1, 0) if len(knots) > 1 else 0


def _gaussian(nodes: Array) -> Array:
    weights = np.exp(-(nodes**2) / 2)
    return np.asarray(weights / weights.sum())


def rician_moments(amplitudes: Array) -> tuple[Array, Array]:
    """The mean and variance of the magnitude, under noise of deviation 1 in each part."""
    nodes, weights = _NODES[::2], _gaussian(_NODES[::2])
    means = np.hypot(amplitudes[:, None, None] + nodes[:, None], nodes) @ weights @ weights
    return means, 2 + amplitudes**2 - means**2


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
    beside = beside[beside > lowest]
    # Counts of a few photons pile up at zero as well, but in steps as large as their noise.
    continuous = len(beside) > 0 and following - lowest < 0.3 * (beside.mean() - lowest)
    return float(lowest) if continuous and piled > 1.5 * (above == following).sum() else -math.inf
