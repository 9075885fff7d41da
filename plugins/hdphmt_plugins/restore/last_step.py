"""The last step: give back what is significant in the removed part, and say where it is unsure.

A posterior mean shrinks whatever is faint, brief or rare, and people measure such things. Under
the right model the removed part is noise, so whatever stands out in it was signal. Only the data's
own values come back; no shape is assumed and drawn in.
"""

from itertools import product

import numpy as np
from scipy.special import ndtr

from hdphmt_core import Array, Estimate, NoisyBlock, parallel_map
from hdphmt_plugins.restore.blocks import spans
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.components import channel_variances, zero_lag
from hdphmt_plugins.restore.holes import places_of

_MIN_SIDE = 16
# Events are sought with Gaussian filters of these widths, in a residual that is clipped so that
# no single tall pulse can make one.
_NARROW, _WIDE, _CLIP = 1.3, 2.8, 3.0
# An event counts above this z-score. Under the wide filter, which is close to Gaussian whatever
# the noise, it also counts above the lowest of these at which this false discovery rate holds.
_CERTAIN, _THRESHOLDS, _FALSE_DISCOVERY = 5.5, np.arange(3, 5.5, 0.1), 0.25
_FADE = 0.6  # of a z-score, below the threshold
_SMOOTHING = 1.0  # pixels, of the residual that comes back
_HINTED = (1.6, 2.8)  # between these z-scores the variance comes to include the whole event
# Time courses are those of cells this wide, with this share of the noise's variance at least.
_CELL, _MIN_COURSE = 16, 0.2
_CLEAR_COURSE, _MAX_SHRINKAGE = 0.8, 0.15
_COURSE_FADE = 0.15  # of the residual's excess power along one, over which it comes back
# A spot stands some deviations above all of a ring around it, and is its pixels above this share
# of its height. The least height serves on level ground and in what moves; texture needs more.
_RING_RADIUS, _CORE = 7, 0.25
_MIN_HEIGHT, _CERTAIN_HEIGHT, _RING_RANGES = 1.2, 4.0, 6.0


def last_step(block: NoisyBlock, found: Estimate) -> Estimate:
    """The estimate with its spots, time courses and events made unbiased, and its variance."""
    if min(block.pixels.shape[3:]) < _MIN_SIDE:
        return found
    mean, variance = np.array(found.mean, float), np.array(found.variance, float)
    order = (0, 1, 2, 3) if len(mean) > 1 else (1, 0, 2, 3)  # a volume's depth serves as time

    def improve(channel: int) -> None:
        lags = block.autocovariance[channel, channel]
        sigma = float(np.sqrt(zero_lag(lags)))
        noisy, own, spread = (
            a[:, :, channel].transpose(order) for a in (block.pixels, mean, variance)
        )
        residual = np.multiply(noisy - own, 1 / sigma, dtype=np.float32)
        if block.holes is not None:
            residual[block.holes[:, :, channel].transpose(order)] = 0
        before, added = residual.copy(), np.zeros_like(residual)
        scaled = np.multiply(own - own.mean(), 1 / sigma, dtype=np.float32)
        for place in np.ndindex(own.shape[:2]):
            _refit_spots(scaled[place], residual[place], added[place], _CERTAIN_HEIGHT)
        if len(own) > 2:
            scaled -= np.partition(scaled, len(own) // 2, axis=0)[len(own) // 2]  # what is still
            for place in np.ndindex(own.shape[:2]):
                _refit_spots(scaled[place], residual[place], added[place], _MIN_HEIGHT)
            _refit_courses(scaled, residual, added, float(np.sum(lags**2)) / sigma**4)
        _restore_events(residual, added, lags / sigma**2)
        own += sigma * (before - residual).astype(float)
        spread += sigma**2 * added.astype(float)

    list(parallel_map(improve, np.flatnonzero(channel_variances(block.autocovariance)).tolist()))
    return Estimate(mean, variance)


# Each of the three takes what it gives back out of `residual`, and adds to `variance`. All are in
# units of the noise.


def _refit_spots(plane: Array, residual: Array, variance: Array, certain: float) -> None:
    """Fit the height of each isolated bright spot of `plane` (H, W) again, by least squares."""
    down, across = np.indices((2 * _RING_RADIUS + 1,) * 2).reshape(2, -1) - _RING_RADIUS
    distances = np.hypot(down, across)
    inside = distances <= _RING_RADIUS - 1
    ring = ~inside & (distances <= _RING_RADIUS)
    rows, columns = (at[:, None] for at in _peaks(plane))
    if not len(rows):
        return
    windows = plane[rows + down, columns + across]
    heights = np.clip(_RING_RANGES * np.ptp(windows[:, ring], axis=1), _MIN_HEIGHT, certain)
    isolated = windows.max(axis=1) > windows[:, ring].max(axis=1) + heights
    isolated &= windows.argmax(axis=1) == len(down) // 2
    places, windows = (rows[isolated] + down, columns[isolated] + across), windows[isolated]
    shapes = (windows - np.median(windows[:, ring], axis=1, keepdims=True)) * inside
    shapes /= shapes.max(axis=1, keepdims=True)
    # Squared, since the dimming is mostly at the peak.
    shapes = np.where(shapes > _CORE, shapes, 0) ** 2
    shapes /= np.linalg.norm(shapes, axis=1, keepdims=True)
    np.subtract.at(
        residual, places, (residual[places] * shapes).sum(axis=1, keepdims=True) * shapes
    )
    np.add.at(variance, places, shapes**2 / 2)


def _peaks(plane: Array) -> tuple[Array, Array]:
    """Pixels above their four neighbours, and well above four points of the ring."""
    reach, height = _RING_RADIUS, _MIN_HEIGHT
    inner, left = plane[reach:-reach, reach:-reach], plane[reach:-reach, : -2 * reach]
    rows, columns = places_of(inner - height >= left) + reach  # one test leaves few pixels
    for step, margin in ((reach, height), (1, 0.0)):
        for down, across in ((0, step), (step, 0), (-step, 0), (0, -step)):
            kept = plane[rows, columns] - margin >= plane[rows + down, columns + across]
            rows, columns = rows[kept], columns[kept]
    return rows, columns


def _refit_courses(planes: Array, residual: Array, variance: Array, redundancy: float) -> None:
    """Keep the principal time courses of `planes` (T, Z, H, W) whole, as MP-PCA does, wherever
    the residual has more along them than noise has. `redundancy` is 1 for white noise."""
    count, given = len(planes), np.zeros_like(residual)
    for rows, columns in product(*(spans(n, _CELL, 4, fade=4) for n in planes.shape[2:])):
        box = np.s_[..., rows.extent, columns.extent]
        cell = planes[box].reshape(count, -1)
        cell = cell - cell.mean(axis=0)
        products = cell @ cell.T / cell.shape[1]
        if np.trace(products) < _MIN_COURSE:
            continue
        powers, courses = np.linalg.eigh(products)
        courses = courses[:, powers > _MIN_COURSE]
        pictures = courses.T @ residual[box].reshape(count, -1)
        excess = np.mean(pictures**2, axis=1) - 1 - 3 * np.sqrt(2 * redundancy / cell.shape[1])
        gains = np.clip(excess / _COURSE_FADE, 0, 1)[:, None]
        # The estimate's own picture of a clear course is scaled back to the data's size.
        own, powers = courses.T @ cell, powers[powers > _MIN_COURSE, None]
        shrinkage = np.mean(own * pictures, axis=1, keepdims=True) / powers
        is_dimmed = (powers > _CLEAR_COURSE) & (shrinkage > _MAX_SHRINKAGE)
        pictures = gains * pictures + (1 - gains) * is_dimmed * shrinkage * own
        weights = np.outer(rows.weights, columns.weights)
        given[box] += (courses @ pictures).reshape(given[box].shape) * weights
        variance[box] += (courses**2 @ gains**2)[..., None, None] * weights
    residual -= given


def _restore_events(residual: Array, variance: Array, lags: Array) -> None:
    """Give back the smoothed residual (T, Z, H, W) around each significant peak or dip in it."""
    from scipy import ndimage

    narrow = blur(residual.clip(-_CLIP, _CLIP), _NARROW)
    wide = blur(narrow[..., ::2, ::2], np.sqrt(_WIDE**2 - _NARROW**2) / 2)
    noises = [_blurred_deviation(lags, width, residual.shape[2:]) for width in (_NARROW, _WIDE)]
    filters = [(narrow, noises[0], _NARROW, 1), (wide, noises[1][::2, ::2], _WIDE, 1)]
    if len(residual) > 2:
        padded = np.pad(wide, [(1, 1), (0, 0), (0, 0), (0, 0)])
        filters.append(
            ((padded[:-2] + padded[1:-1] + padded[2:]) / 3, filters[1][1] / 3**0.5, _WIDE, 3)
        )
    mask, hinted = np.zeros_like(residual), np.zeros_like(residual)
    for response, noise, width, frames in filters:
        step = 1 if width == _NARROW else 2
        scores = response / noise
        # Against the residual's own spread, which has the noise's as a floor.
        scores /= max(
            float(np.quantile(np.abs(scores.ravel()[:: scores.size // 20000 | 1]), 0.8)) / 1.28,
            0.85,
        )
        area = 4 * np.pi * (width / step) ** 2 * frames
        high, low = (_CERTAIN if step == 1 else _threshold(one, area) for one in (scores, -scores))
        shares = (np.maximum(scores - high, -scores - low) / _FADE + 1).clip(0, 1)
        if shares.any():
            shares = ndimage.maximum_filter(shares, (frames, 1, 3, 3))
            np.maximum(mask, _enlarged(shares, step, mask.shape), out=mask)
        # A Gaussian spot is twice as high as its response.
        doubts = (
            2 * response * ((np.abs(scores) - _HINTED[0]) / (_HINTED[1] - _HINTED[0])).clip(0, 1)
        )
        np.maximum(hinted, _enlarged(doubts**2, step, mask.shape), out=hinted)
    if mask.any():
        mask = blur(mask, 1.0)
        residual -= mask * blur(residual, _SMOOTHING)
        hinted *= (1 - mask) ** 2
        hinted += (mask * _blurred_deviation(lags, _SMOOTHING, residual.shape[2:])) ** 2
    variance += hinted


def _threshold(scores: Array, area: float) -> float:
    """The least z-score above which few are false, by the opposite tail or else a Gaussian one.

    The noise's peaks above z each cover about `area` / z**2 scores.
    """
    tails = np.sort(scores[np.abs(scores) > _THRESHOLDS[0]])
    above = len(tails) - np.searchsorted(tails, _THRESHOLDS)
    false = np.maximum(np.searchsorted(tails, -_THRESHOLDS), scores.size * ndtr(-_THRESHOLDS))
    peak = area / _THRESHOLDS**2
    holds = false + 2 * np.sqrt(false * peak) + peak < _FALSE_DISCOVERY * above
    return float(_THRESHOLDS[holds][0]) if holds.any() else _CERTAIN


def _enlarged(planes: Array, step: int, shape: tuple[int, ...]) -> Array:
    if step == 1:
        return planes
    return planes.repeat(step, -2).repeat(step, -1)[..., : shape[-2], : shape[-1]]


def _blurred_deviation(lags: Array, width: float, shape: tuple[int, ...]) -> Array:
    """Of the noise after a Gaussian blur (H, W). Mirroring raises it at the borders."""

    def overlap(distances: Array) -> Array:
        return np.asarray(np.exp(-((distances / (2 * width)) ** 2)))

    weights = np.outer(*(overlap(np.arange(n) - n // 2) for n in lags.shape))
    variance = max(float(np.sum(lags * weights)), 0.1) / (4 * np.pi * width**2)
    steps = [2.0 * np.arange(n) + 1 for n in shape]
    down, across = (
        np.sqrt(1 + overlap(one) + overlap(one[::-1]), dtype=np.float32) for one in steps
    )
    return np.outer(variance**0.5 * down, across)
