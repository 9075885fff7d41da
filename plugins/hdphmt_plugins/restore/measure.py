"""What is measured once in a stack, for all its blocks: the noise and the contrast."""

import math

import attrs
import numpy as np

from hdphmt_core import Array, NoiseModel, NoiseSample, PluginError
from hdphmt_plugins.restore.blocks import Place
from hdphmt_plugins.restore.check import ResidualCheck
from hdphmt_plugins.restore.contrast import contrast_range
from hdphmt_plugins.restore.missing import filled
from hdphmt_plugins.restore.sampling import sample_of
from hdphmt_plugins.restore.stabilised import Stabilised, mean_autocovariance
from hdphmt_plugins.restore.stack import Stack


@attrs.frozen(eq=False, kw_only=True)
class Measurement:
    noise: NoiseModel
    data_range: float
    is_grey: bool  # stored as equal channels, whose noise is one and the same
    asked: NoiseModel | None = None  # before it was estimated
    hot_pixels: bool = False
    check: ResidualCheck = attrs.Factory(ResidualCheck)

    def stabilised(self, pixels: Array, holes: Array, place: Place) -> Stabilised:
        """A block (T, Z, C, H, W) whose result counts in `warnings`."""
        return Stabilised(
            pixels, holes, self.noise, place, hot_pixels=self.hot_pixels, check=self.check
        )

    @property
    def warnings(self) -> list[str]:
        """One line at most, once the blocks have been denoised."""
        asked = self.asked or self.noise
        if not self.noise.sigma:
            if asked.sigma is not None or not self.data_range:
                return []
            return [
                "no noise was found, so nothing was removed. If there is some, give its size "
                "with --sigma (sigma=) or its kind with --noise (noise=)"
            ]
        finding = self.check.finding()
        if finding and asked.name != "auto":
            return [
                f"{finding}. Leave out --sigma and --noise (sigma=, noise=) to have it estimated"
            ]
        if not finding and asked.sigma is None:
            finding = self.noise.doubt()
        if not finding:
            return []
        return [f"{finding}. Look at the result, and if need be give --sigma (sigma=) or --noise"]


def measure(
    stack: Stack, noise: NoiseModel, data_range: float | None, hot_pixels: bool = False
) -> Measurement:
    """Estimate what `noise` leaves open, and the data range if it is not given."""
    sample = sample_of(stack)
    is_grey = stack.plane_shape[0] > 1 and has_equal_channels(sample.crops.swapaxes(0, 1))
    if is_grey:
        sample = _first_channel(sample)
    found = noise.estimate_from_sample(sample)
    if found.sigma is None:
        raise PluginError(f"the noise model {found.name!r} left sigma unset in `estimate`.")
    return Measurement(
        noise=found,
        data_range=_contrast(sample, found) if data_range is None else data_range,
        is_grey=is_grey,
        asked=noise,
        hot_pixels=hot_pixels,
        check=ResidualCheck(stack.count * math.prod(stack.plane_shape)),
    )


def has_equal_channels(pixels: Array) -> bool:
    return all(np.array_equal(pixels[0], channel, equal_nan=True) for channel in pixels[1:])


def _first_channel(sample: NoiseSample) -> NoiseSample:
    return attrs.evolve(
        sample,
        crops=sample.crops[:, :1],
        read_plane=lambda number: _first_channel(sample.read_plane(number)),
    )


def _contrast(sample: NoiseSample, noise: NoiseModel) -> float:
    if np.isnan(sample.crops).all():
        return 0.0
    parts, lags = [], []
    for crop, (plane, top, left) in zip(sample.crops, sample.origins.tolist(), strict=True):
        height, width = crop.shape[1:]
        local = noise.for_tile(plane, slice(top, top + height), slice(left, left + width))
        holes = np.isnan(crop)
        part = local.stabilise(filled(crop, holes))
        parts.append(np.where(holes, np.nan, part) if part.shape == crop.shape else part)
        lags.append(local.autocovariance(len(part)))
    # Crops one above the other, without the rows and columns that hold no data.
    pixels = np.concatenate(parts, axis=1)
    holes = np.isnan(pixels)
    kept = np.ix_(range(len(pixels)), ~holes.all(axis=(0, 2)), ~holes.all(axis=(0, 1)))
    return contrast_range(filled(pixels[kept], holes[kept]), mean_autocovariance(lags))
