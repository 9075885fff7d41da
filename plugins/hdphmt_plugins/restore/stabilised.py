"""A block as the stages need it, with no holes and noise of one size; and the way back."""

from collections.abc import Sequence

import numpy as np

from hdphmt_core import Array, Estimate, NoiseModel, NoisyBlock
from hdphmt_plugins.restore.blocks import Place
from hdphmt_plugins.restore.check import ResidualCheck
from hdphmt_plugins.restore.missing import filled
from hdphmt_plugins.restore.outliers import defects_in, outliers_in

# In deviations of the stabilised noise. A photomultiplier's tallest pulses stay under this.
_MIN_OUTLIER = 10.0
_MAX_EXCESS = 1e4  # deviations; keeps the largest floats out of the stabiliser


class Stabilised:
    """Takes `pixels` and `holes` (T, Z, C, H, W). `block` holds the channels that have noise.

    Outliers are denoised as holes, and come back as they were unless `hot_pixels` is set.
    """

    def __init__(
        self,
        pixels: Array,
        holes: Array,
        noise: NoiseModel,
        place: Place,
        *,
        hot_pixels: bool = False,
        check: ResidualCheck | None = None,
    ) -> None:
        self._planes = [
            _Plane(
                pixels[index],
                holes[index],
                noise.for_tile(int(place.numbers[index]), place.rows, place.columns),
                hot_pixels,
            )
            for index in np.ndindex(pixels.shape[:2])
        ]
        self._shape, self._check = pixels.shape, check
        lags = mean_autocovariance([plane.lags for plane in self._planes])
        if any(not np.array_equal(plane.lags, self._planes[0].lags) for plane in self._planes):
            for plane in self._planes:
                plane.level(_variances(lags))
        # Channels without noise, and planes without anything else, stay exactly as they are.
        self._channels = chosen = np.any([plane.is_noisy for plane in self._planes], axis=0)
        stabilised = np.stack([plane.stabilised[chosen] for plane in self._planes])
        self.block = NoisyBlock(
            stabilised.reshape(pixels.shape[:2] + stabilised.shape[1:]),
            lags[chosen][:, chosen],
            is_stabilised=any(plane.is_stabilised for plane in self._planes),
            holes=holes[:, :, chosen]
            if self._planes[0].stabilised.shape == pixels.shape[2:]
            else None,
        )

    def undo(self, found: Estimate | None) -> Estimate:
        """All channels in the picture's own units, from the block's estimate if there is one."""
        mean, variance = np.empty(self._shape), np.zeros(self._shape)
        for index, plane in zip(np.ndindex(self._shape[:2]), self._planes, strict=True):
            if found is None:
                mean[index] = plane.pixels
            else:
                own = Estimate(found.mean[index], found.variance[index])
                mean[index], variance[index] = plane.undo(own, self._channels, self._check)
            mean[index][plane.kept] = plane.kept_values
        return Estimate(mean, variance)


class _Plane:
    """One tile (C, H, W) under its own noise model."""

    def __init__(self, pixels: Array, holes: Array, noise: NoiseModel, hot_pixels: bool) -> None:
        self.noise, data = noise, np.where(holes, np.float64("nan"), pixels)
        outliers = outliers_in(data)
        self._fill(data, holes | outliers)
        self.lags = noise.autocovariance(len(self.stabilised))
        if outliers.any() and self.stabilised.shape == data.shape and noise.sigma:
            outliers = self._beyond_noise(data, holes, outliers)
        if hot_pixels:
            defects = defects_in(self.stabilised, np.sqrt(_variances(self.lags)))
            if defects.shape == data.shape and defects.any():
                self._fill(data, self.holes | defects)
        self.kept = outliers & (not hot_pixels)
        self.kept_values = data[self.kept]
        self.is_noisy = (_variances(self.lags) > 0) & (np.ptp(self.stabilised, axis=(1, 2)) > 0)
        self.is_stabilised = not np.array_equal(self.stabilised, self.pixels)
        self._scales = np.ones((len(self.lags), 1, 1))
        self._shifts: Array | None = None

    def _beyond_noise(self, data: Array, holes: Array, outliers: Array) -> Array:
        """Without those that the noise may have made, which become data again."""
        reach = _MAX_EXCESS * (self.noise.sigma or 0.0)
        raw = np.where(
            outliers, np.clip(data, self.pixels - reach, self.pixels + reach), self.pixels
        )
        excess = np.abs(self.noise.stabilise(raw) - self.stabilised)
        is_noise = excess < _MIN_OUTLIER * np.sqrt(_variances(self.lags))[:, None, None]
        if (outliers & is_noise).any():
            outliers = outliers & ~is_noise
            self._fill(data, holes | outliers)
        return outliers

    def _fill(self, data: Array, holes: Array) -> None:
        self.holes, self.pixels = holes, filled(data, holes)
        self.stabilised = self.noise.stabilise(self.pixels)

    def level(self, variances: Array) -> None:
        """Scale the noise to these variances (C,), and keep the plane's own brightness."""
        own = _variances(self.lags)
        self._scales = np.sqrt(np.divide(variances, own, np.ones_like(own), where=own > 0))
        self._scales = self._scales[:, None, None]
        scaled = self.stabilised * self._scales
        self._shifts = self.pixels.mean() - scaled.mean(keepdims=True)
        self.stabilised, self.is_stabilised = scaled + self._shifts, True

    def undo(
        self, found: Estimate, channels: Array, check: ResidualCheck | None
    ) -> tuple[Array, Array]:
        own = np.asarray(found.mean, float), np.maximum(found.variance, 0, dtype=float)
        if channels.all():
            mean, variance = own
        else:
            mean, variance = self.stabilised.copy(), np.zeros_like(self.stabilised)
            mean[channels], variance[channels] = own
        is_pointwise = mean.shape == self.pixels.shape
        if check is not None:
            holes = self.holes if is_pointwise else np.zeros(mean.shape, bool)
            for c in np.flatnonzero(self.is_noisy):
                lags = self.lags[c, c] * self._scales[c] ** 2
                check.add(self.stabilised[c], Estimate(mean[c], variance[c]), holes[c], lags)
        if self._shifts is not None:
            mean, variance = (mean - self._shifts) / self._scales, variance / self._scales**2
        mean, variance = self.noise.undo(mean, variance, self.pixels)
        variance = np.where(self.kept, (self.noise.sigma or 0.0) ** 2, variance)
        if self.is_noisy.all():
            return mean, variance
        untouched = (~self.is_noisy if is_pointwise else ~self.is_noisy.any()[None])[:, None, None]
        return np.where(untouched, self.pixels, mean), np.where(untouched, 0, variance)


def mean_autocovariance(each: Sequence[Array]) -> Array:
    """Of several (C, C, h, w), which may differ in their longest lag."""
    if all(np.array_equal(lags, each[0]) for lags in each[1:]):
        return each[0]
    sides = np.max([lags.shape for lags in each], axis=0)
    padded = [np.pad(lags, [(n, n) for n in (sides - lags.shape) // 2]) for lags in each]
    return np.asarray(np.mean(padded, axis=0))


def _variances(lags: Array) -> Array:
    return np.diag(lags[..., lags.shape[2] // 2, lags.shape[3] // 2])
