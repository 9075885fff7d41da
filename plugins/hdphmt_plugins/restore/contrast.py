"""The contrast of a picture, which sets the scale at which priors apply."""

import numpy as np

from hdphmt_core import Array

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
