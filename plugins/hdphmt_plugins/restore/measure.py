"""What is measured once in a stack, for all its blocks: the noise and the contrast."""

import math
from collections.abc import Callable

import attrs
import numpy as np

from hdphmt_core import Array, NoiseModel, NoiseSample, NoisyBlock, PluginError
from hdphmt_plugins.restore.blocks import Place
from hdphmt_plugins.restore.check import ResidualCheck
from hdphmt_plugins.restore.components import channel_variances
from hdphmt_plugins.restore.filling import filled
from hdphmt_plugins.restore.holes import DEFECT_SIGMAS
from hdphmt_plugins.restore.noise.automatic import AutomaticNoise
from hdphmt_plugins.restore.noise.evidence import has_heavy_tails
from hdphmt_plugins.restore.noise.models import RecordedNoise, WhiteNoise, model_of
from hdphmt_plugins.restore.sampling import grey_if_equal, sample_of, with_repeats
from hdphmt_plugins.restore.stabilised import Stabilised, mean_autocovariance
from hdphmt_plugins.restore.stack import Stack

# Contrast is the span of 4x4 block means, without this share of them at either end.
TAIL = 0.001
# That span is this share of the data range in a usual photograph.
USUAL_SPAN = 0.86
# The span of pure noise between those tails, in deviations of a block's plain mean.
NOISE_SPAN = 6.8
# A range is at least this many deviations of the noise, so that faint spots are still possible.
MIN_SIGMAS = 1.0
# A few very bright objects must not make all else look flat and clean. So a range stops at the
# larger of this many deviations of the noise, and this many spans of the middle 80% of blocks.
MAX_SIGMAS = 40.0
MAX_BULK_SPANS = 8.0
_MIDDLE_SIDE = 160  # of the part in which the noise's tails are measured


@attrs.frozen(eq=False, kw_only=True)
class Measurement:
    noise: NoiseModel
    data_range: float
    is_grey: bool  # stored as equal channels, whose noise is one and the same
    asked: NoiseModel | None = None  # before it was estimated
    hot_pixels: bool = False
    has_spikes: bool = False  # the noise has heavy tails, whose draws are no part of the picture
    check: ResidualCheck = attrs.Factory(ResidualCheck)

    @property
    def defects(self) -> float | None:
        """By how many deviations a lone pixel must stand out to be replaced, if any is."""
        return DEFECT_SIGMAS / 2 if self.has_spikes else DEFECT_SIGMAS if self.hot_pixels else None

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
        if isinstance(asked, AutomaticNoise):
            hint = (
                "what was removed is smoother than independent noise. If what is left is noise "
                "too, give --noise correlated (noise=)"
            )
            return [hint] if self.check.is_smoother and not self.check.is_correlated else []
        advice = "Leave out --sigma and --noise (sigma=, noise=) to have it estimated"
        return [f"{finding}. {advice}"] if (finding := self.check.finding()) else []


def measure(
    stack: Stack, noise: NoiseModel, data_range: float | None, hot_pixels: bool
) -> Measurement:
    """Estimate what `noise` leaves open, and the data range if it is not given."""
    sample = whole = sample_of(stack)
    channel, channels = stack.channel
    if stack.deviation is not None:
        noise = WhiteNoise(sigma=_typical_deviation(stack.deviation, sample))
    elif noise.sigma is None:
        sample = with_repeats(sample, stack)
    elif (
        isinstance(noise, RecordedNoise)
        and noise.record
        and len(noise.record.curves) == channels > 1
    ):
        noise = model_of(noise.record.of_channel(channel))
    if stack.deviation is None:
        sample = grey_if_equal(sample)
    found = noise.estimate_from_sample(sample)
    if found.sigma is None:
        raise PluginError(f"the noise model {found.name!r} left sigma unset in `estimate`.")
    block = _middle_block(sample, found)
    sigmas = np.sqrt(channel_variances(block.autocovariance)).tolist()
    has_spikes = stack.deviation is None and any(map(has_heavy_tails, block.pixels[0, 0], sigmas))
    return Measurement(
        noise=found,
        data_range=data_range or _contrast(sample, found),
        is_grey=sample.crops.shape[1] < whole.crops.shape[1],
        asked=noise,
        hot_pixels=hot_pixels,
        has_spikes=has_spikes,
        check=ResidualCheck(stack.count * math.prod(stack.plane_shape)),
    )


def _middle_block(sample: NoiseSample, noise: NoiseModel) -> NoisyBlock:
    """The middle of the sample, stabilised."""
    number = len(sample.crops) // 2
    plane, top, left = sample.origins[number].tolist()
    down, across = (max(side - _MIDDLE_SIDE, 0) // 32 * 16 for side in sample.crops.shape[2:])
    data = sample.crops[number, :, down : down + _MIDDLE_SIDE, across : across + _MIDDLE_SIDE]
    rows = slice(top + down, top + down + data.shape[1])
    columns = slice(left + across, left + across + data.shape[2])
    place = Place(np.array([[plane]]), rows, columns)
    return Stabilised(data[None, None], noise, place, None).block


def _typical_deviation(read: Callable[[int], Array], sample: NoiseSample) -> float:
    values = np.concatenate(
        [np.ravel(read(n)) for n in np.unique(sample.origins[:, 0])[:8].tolist()]
    )
    values = values[np.isfinite(values) & (values > 0)]
    return float(np.median(values)) if len(values) else 0.0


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
