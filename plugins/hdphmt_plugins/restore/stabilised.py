"""From a tile's pixels to a block without holes whose noise has one size, and back."""

from collections.abc import Sequence

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, NoiseModel, NoisyBlock
from hdphmt_plugins.restore.blocks import Place
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.components import channel_variances
from hdphmt_plugins.restore.filling import filled
from hdphmt_plugins.restore.holes import defects_in, outliers_in
from hdphmt_plugins.restore.noise.models import RecordedNoise

# In deviations of the stabilised noise. A photomultiplier's tallest pulses stay under this.
_MIN_OUTLIER = 10.0
_MAX_EXCESS = 1e4  # deviations; keeps the largest floats out of the stabiliser
_SHADING_WIDTH = 5.0  # pixels


@attrs.frozen(eq=False)
class _Plane:
    """One tile (C, H, W) under its own `noise`. `pixels` has its `holes` and `outliers` filled."""

    noise: NoiseModel
    pixels: Array
    holes: Array
    outliers: Array
    stabilised: Array

    @classmethod
    def of(cls, data: Array, noise: NoiseModel, defects: float | None) -> "_Plane":
        """`data` has NaN for holes."""

        def without(outliers: Array) -> "_Plane":
            pixels = filled(data, holes | outliers)
            return cls(noise, pixels, holes, outliers, noise.stabilise(pixels))

        holes = np.isnan(data)
        plane = without(outliers_in(data))
        if plane.stabilised.shape != data.shape or not noise.sigma:
            return plane
        outliers, sigmas = plane.outliers, np.sqrt(channel_variances(plane.lags))
        if defects:
            outliers = outliers | defects_in(plane.stabilised, defects * sigmas)
        elif outliers.any():  # those that the noise may have made are data after all
            reach = _MAX_EXCESS * noise.sigma
            raw = np.where(
                holes, plane.pixels, data.clip(plane.pixels - reach, plane.pixels + reach)
            )
            excess = np.abs(noise.stabilise(raw) - plane.stabilised)
            outliers = outliers & (excess >= _MIN_OUTLIER * sigmas[:, None, None])
        return plane if np.array_equal(outliers, plane.outliers) else without(outliers)

    @property
    def lags(self) -> Array:
        return self.noise.autocovariance(len(self.stabilised))


class Stabilised:
    """Takes `data` (T, Z, C, H, W), with NaN for holes. `block` has the channels that are noisy.

    Outliers are denoised as holes, and come back as they were. With `defects` they are replaced,
    and so is every lone pixel that stands out by that many deviations.
    """

    def __init__(self, data: Array, noise: NoiseModel, place: Place, defects: float | None) -> None:
        self._data, self._keeps_outliers = data, not defects
        self._planes = planes = [
            _Plane.of(data[index], local_noise(noise, place, index, data[index]), defects)
            for index in np.ndindex(data.shape[:2])
        ]
        values, each = np.stack([one.stabilised for one in planes]), [one.lags for one in planes]
        lags, variances = mean_autocovariance(each), np.array(list(map(channel_variances, each)))
        # Channels without noise, and those without anything else, stay exactly as they are.
        self._is_noisy = (variances > 0) & (np.ptp(values, axis=(2, 3)) > 0)
        self._channels = chosen = self._is_noisy.any(axis=0)
        # Planes from different detectors are scaled to one noise, and keep their own brightness.
        shares = np.divide(channel_variances(lags), variances, variances + 1, where=variances > 0)
        self._scales, self._shifts = np.sqrt(shares)[..., None, None], np.zeros(len(planes))
        if (self._scales != 1).any():
            values *= self._scales
            self._shifts = [one.pixels.mean() for one in planes] - values.mean(axis=(1, 2, 3))
            values += self._shifts[:, None, None, None]
        missing = np.isnan(data)[:, :, chosen] if values.shape[1:] == data.shape[2:] else None
        self.block = NoisyBlock(
            values.reshape(data.shape[:2] + values.shape[1:])[:, :, chosen],
            lags[chosen][:, chosen],
            is_stabilised=not all(map(np.array_equal, values, (one.pixels for one in planes))),
            holes=missing,
        )

    def undo(self, found: Estimate) -> Estimate:
        """All channels in the picture's own units, from the block's estimate."""
        means, variances = np.empty((2, *self._data.shape))
        for number, index in enumerate(np.ndindex(means.shape[:2])):
            plane, scales = self._planes[number], self._scales[number, self._channels]
            mean, variance = plane.stabilised.copy(), np.zeros_like(plane.stabilised)
            mean[self._channels] = (found.mean[index] - self._shifts[number]) / scales
            variance[self._channels] = np.maximum(found.variance[index], 0) / scales**2
            means[index], variances[index] = plane.noise.undo(mean, variance, plane.pixels)
            is_noisy = self._is_noisy[number]
            quiet = ~is_noisy if len(is_noisy) == len(plane.pixels) else ~is_noisy.any()
            means[index][quiet], variances[index][quiet] = plane.pixels[quiet], 0
            if self._keeps_outliers:
                means[index][plane.outliers] = self._data[index][plane.outliers]
                variances[index][plane.outliers] = (plane.noise.sigma or 0.0) ** 2
        return Estimate(means, variances)


def local_noise(noise: NoiseModel, place: Place, index: tuple[int, ...], data: Array) -> NoiseModel:
    """The model of a block's plane, `data` (C, H, W), under the stack's map if it has one."""
    local = noise.for_tile(int(place.numbers[index]), place.rows, place.columns)
    if place.deviations is None or not isinstance(local, RecordedNoise) or not local.sigma:
        return local
    field = place.deviations[index][:, place.rows, place.columns] / local.sigma
    # Only what the map scales shows its steps, so the picture's shading is left out of that.
    holes = ~np.isfinite(data)
    centres = blur(filled(data, holes | outliers_in(np.where(holes, np.nan, data))), _SHADING_WIDTH)
    field = np.where(np.isfinite(field) & (field > 0), field, 1.0)
    record = attrs.evolve(local.estimated, field=field, frame=(), centres=centres)
    return attrs.evolve(local, record=record)


def mean_autocovariance(each: Sequence[Array]) -> Array:
    """Of several (C, C, h, w), which may differ in their longest lag."""
    if all(np.array_equal(lags, each[0]) for lags in each[1:]):
        return each[0]
    sides = np.max([lags.shape for lags in each], axis=0)
    padded = [np.pad(lags, [(n, n) for n in (sides - lags.shape) // 2]) for lags in each]
    return np.asarray(np.mean(padded, axis=0))
