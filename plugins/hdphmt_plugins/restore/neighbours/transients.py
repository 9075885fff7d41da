"""Keeping the light of what shows in few planes, such as a flash, a bead or a fast spot.

Shrinkage dims such things, and people measure them. Where a plane stands out from the running
median of its neighbours, far more than other planes do there, its brightness is fitted again by
least squares. That is one number for each event, so little noise comes back with it.
"""

import numpy as np

from hdphmt_core import Array, parallel_map
from hdphmt_plugins.restore.blur import blur

# Of the Gaussian matched filters, in pixels.
_WIDTHS = (1.3, 3.0)
# The refit counts for more and more between these robust z-scores.
_FAINT, _CLEAR = 4.25, 5.25
# On an event's power, over the noise's: it keeps the fit from dividing by nothing.
_RIDGE = 0.02


def restore_transients(noisy: Array, mean: Array, variance: Array, lags: Array) -> None:
    """Change `mean` and `variance` in place. All are (n, C, H, W) in units of the noise."""
    from scipy import ndimage

    count = len(noisy)
    if count < 3:
        return

    def excess(number: int) -> Array:
        first = min(max(number - 2, 0), max(count - 5, 0))
        return np.asarray(noisy[number] - _median(mean[first : first + 5]))

    def responses(number: int) -> Array:
        fine = blur(excess(number), _WIDTHS[0])[:, ::2, ::2]
        return np.stack([fine, blur(fine, np.sqrt(_WIDTHS[1] ** 2 - _WIDTHS[0] ** 2) / 2)])

    scores = np.abs(np.stack(list(parallel_map(responses, range(count)))))
    deviations = np.stack([_blurred_deviation(lags, width, noisy.shape[2:]) for width in _WIDTHS])
    usual = blur(np.partition(scores, count // 2, axis=0)[count // 2], 1.5) / 0.6745
    scores /= np.maximum(deviations[..., ::2, ::2], usual)
    for number, scale in np.argwhere(scores.max(axis=(2, 3, 4)) > _FAINT):
        width = _WIDTHS[scale]
        shares = np.clip((scores[number, scale].max(axis=0) - _FAINT) / (_CLEAR - _FAINT), 0, 1)
        shares = ndimage.maximum_filter(shares, 3).repeat(2, 0).repeat(2, 1)
        shares = blur(shares[: mean.shape[2], : mean.shape[3]], 1.0)
        event = shares * blur(excess(number), 0.7 * width)
        lacking = blur(event * (noisy[number] - mean[number]), 2 * width)
        step = event * np.clip(lacking / (blur(event**2, 2 * width) + _RIDGE), 0, 2)
        mean[number] += step
        variance[number] += (shares * deviations[scale]) ** 2 / 2 + step**2 / 4


def _median(planes: Array) -> Array:
    """Of five planes, by a sorting network; or of fewer."""
    if len(planes) < 5:
        return np.asarray(np.median(planes, axis=0))
    a, b, c, d, e = planes
    low = np.maximum(np.minimum(a, b), np.minimum(c, d))
    high = np.minimum(np.maximum(a, b), np.maximum(c, d))
    return np.asarray(np.clip(e, np.minimum(low, high), np.maximum(low, high)))


def _blurred_deviation(lags: Array, width: float, shape: tuple[int, ...]) -> Array:
    """Of the noise after a Gaussian blur (C, H, W). Mirroring raises it at the borders."""

    def overlap(distances: Array) -> Array:
        return np.asarray(np.exp(-((distances / (2 * width)) ** 2)))

    weights = np.outer(*(overlap(np.arange(n) - n // 2) for n in lags.shape[1:]))
    variances = np.maximum(np.sum(lags * weights, axis=(1, 2)), 0.1) / (4 * np.pi * width**2)
    steps = [2.0 * np.arange(n) + 1 for n in shape]
    borders = np.outer(*(1 + overlap(one) + overlap(one[::-1]) for one in steps))
    return np.asarray(np.sqrt(variances[:, None, None] * borders, dtype=np.float32))
