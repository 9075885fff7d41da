"""What is measured once in a stack, for all its blocks: the noise and the contrast."""

import math

import attrs
import numpy as np

from hdphmt_core import Array, NoiseModel, NoiseSample, PluginError
from hdphmt_plugins.restore.check import ResidualCheck
from hdphmt_plugins.restore.filling import filled
from hdphmt_plugins.restore.sampling import sample_of
from hdphmt_plugins.restore.stabilised import mean_autocovariance
from hdphmt_plugins.restore.stack import Stack


@attrs.frozen(eq=False, kw_only=True)
class Measurement:
    noise: NoiseModel
    data_range: float
    is_grey: bool  # stored as equal channels, whose noise is one and the same
    asked: NoiseModel | None = None  # before it was estimated
    hot_pixels: bool = False
    check: ResidualCheck = attrs.Factory(ResidualCheck)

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


# Contrast is the span of 4x4 block means, without this share of them at either end.
TAIL = 0.001
# That span is this share of the data range in a usual photograph.
USUAL_SPAN = 0.86
# The span of pure noise between those tails, in deviations of a block's plain mean.
NOISE_SPAN = 6.8
# A range is at least this many deviations of the noise, so that faint spots are still possible.
MIN_SIGMAS = 2.0
# A few very bright objects must not make all else look flat and clean. So a range stops at the
# larger of this many deviations of the noise, and this many spans of the middle 80% of blocks.
MAX_SIGMAS = 40.0
MAX_BULK_SPANS = 8.0


def contrast_range(pixels: Array, autocovariance: Array | None = None) -> float:
    """The data range at which `pixels` (C, H, W) look like a photograph. Zero if constant.

    Noise of `autocovariance` (C, C, h, w) does not count as contrast, and nor do hot pixels.
    """
    spans = np.array([_spans(plane) for plane in pixels])
    if not spans[:, 0].any():
        return float(np.ptp(pixels, axis=(1, 2)).max())
    span, bulk = np.sqrt(np.mean(spans**2, axis=0))
    if autocovariance is None or not autocovariance.any():
        return float(span / USUAL_SPAN)
    lags = np.einsum("ccyx->yx", autocovariance) / len(pixels)
    rows, columns = (np.maximum(4 - np.abs(np.arange(n) - n // 2), 0) / 16 for n in lags.shape)
    sigma = np.sqrt(lags[len(rows) // 2, len(columns) // 2])
    signal = np.sqrt(max(span**2 - NOISE_SPAN**2 * (rows @ lags @ columns), 0)) / USUAL_SPAN
    limit = max(MAX_SIGMAS * sigma, MAX_BULK_SPANS * bulk)
    return float(np.clip(signal, MIN_SIGMAS * sigma, limit))


def _spans(plane: Array) -> tuple[float, float]:
    """Of the block means: between the tails, and between the first and last deciles."""
    if min(plane.shape) >= 8:
        # The middle two of each 2x2 pixels, which an isolated outlier cannot be among.
        first, second, third, fourth = _quarters(plane)
        lows = np.maximum(np.minimum(first, second), np.minimum(third, fourth))
        highs = np.minimum(np.maximum(first, second), np.maximum(third, fourth))
        plane = np.mean(_quarters((lows + highs) / 2), axis=0)
    lowest, low, high, highest = np.quantile(plane, [TAIL, 0.1, 0.9, 1 - TAIL])
    return float(highest - lowest), float(high - low)


def _quarters(plane: Array) -> list[Array]:
    height, width = (side // 2 * 2 for side in plane.shape)
    return [plane[row:height:2, column:width:2] for row, column in np.ndindex(2, 2)]
