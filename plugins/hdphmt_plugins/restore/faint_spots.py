"""Spots near the noise, by a matched filter and the local false discovery rate (Efron 2004).

Noise makes as many dark peaks as bright ones, and so does a photograph's texture. Where bright
peaks of some height outnumber both the dark ones and those that Gaussian noise would give (Rice's
formula), the excess is real.
"""

from functools import lru_cache
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Estimate,
    Inner,
    NoisyBlock,
    Pass,
    Rng,
    TreeModel,
    fitted,
    parallel_map,
)
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.masks import places_of

_WIDTHS = (1.3, 2.6)  # of the Gaussian spots that are looked for, in pixels
_SURROUND = 4.0  # widths: the filter takes away a Gaussian this much wider
_RING = 3.5  # widths from a spot to its background
_MAX_ROUGHNESS = 0.2  # of the background, over the spot's height
_MAX_RESIDUAL = 2.5  # deviations: a photomultiplier's one tall pulse is no spot
_MIN_NEEDED = 0.5  # deviations: what the spots lack on average
_MIN_Z = 2.0
_HALF_WIDTH = 1.645  # of the 90% interval
_WINDOW = 0.5  # peaks are counted within this of each one's z
_CAUTION = 3.0  # deviations of the count of false peaks, that the excess must pass
_ANGLES = np.arange(12) * np.pi / 6


@attrs.frozen(kw_only=True, eq=False)
class FaintSpots(Pass):
    """Gives faint spots their light back as far as they are likely to be real.

    Their variance grows by how unsure that is.
    """

    name: ClassVar[str] = "faint-spots"

    widths: tuple[float, ...] = fitted(_WIDTHS)

    def draft(self) -> Self:
        return attrs.evolve(self, widths=())

    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        found = inner(block)
        if not self.widths:
            return found
        mean, variance = (np.array(one, float, order="C") for one in (found.mean, found.variance))
        for index in np.ndindex(mean.shape[:3]):
            if (lags := block.autocovariance[index[2], index[2]]).any():
                _restore(mean[index], variance[index], block.pixels[index], lags, self.widths)
        return Estimate(mean, variance)


def _restore(
    mean: Array, variance: Array, noisy: Array, lags: Array, widths: tuple[float, ...]
) -> None:
    """Change `mean` and `variance` (H, W) in place. The noise has autocovariance `lags`."""
    limit, before = _MAX_RESIDUAL * float(np.sqrt(lags.max())), (mean - mean[0, 0]).astype("f4")
    removed = (noisy - mean).astype(np.float32).clip(-limit, limit)
    squares = removed[::2, ::2] ** 2
    skewness = np.mean(squares * removed[::2, ::2]) / (squares.mean() ** 1.5 or 1)

    def candidates(width: float) -> tuple[float, list[Array], Array, Array, Array]:
        matched = _spot_and_filter(width)[1]
        error, density = _under_noise(width, lags.shape, lags.astype(float).tobytes())
        heights = _heights(before + removed, width)
        *places, sizes = _isolated_peaks(heights, before, _MIN_Z * error, width)
        z = _unskewed(sizes / error, skewness * (matched**3).sum() / (matched**2).sum() ** 1.5)
        return error, places, z, *_chances(z, density * noisy.size)

    widths = tuple(width for width in widths if min(noisy.shape) > 4 * _SURROUND * width + 2)
    for width, found in zip(widths, list(parallel_map(candidates, widths)), strict=True):
        error, places, z, chances, is_significant = found
        if not is_significant.any():
            continue
        spot = _spot_and_filter(width)[0]
        lost = _heights((noisy - mean).astype(np.float32).clip(-limit, limit), width)[*places]
        # Spots that the stages kept, as a photograph's highlights, lack nothing but noise.
        excess = lost - error * _selection_bias(z)
        needed = np.average(excess, weights=chances * is_significant) / error
        if needed < _MIN_NEEDED:
            continue
        given = min(needed, 1) * is_significant * chances * np.maximum(excess, 0)
        # Some spots lie among the lowest peaks too, so every peak's interval must hold one.
        deviations = error + (np.maximum(lost, 0) - given) / _HALF_WIDTH
        rows, columns, given, deviations = (
            one[z > _MIN_Z, None, None] for one in (*places, given, deviations)
        )
        down, across = np.indices(spot.shape) - len(spot) // 2
        at = _reflected(rows + down, len(noisy)) * noisy.shape[1]
        at = (at + _reflected(columns + across, noisy.shape[1])).ravel()
        np.add.at(mean.reshape(-1), at, (given * spot).ravel())
        np.maximum.at(variance.reshape(-1), at, ((deviations * spot) ** 2).ravel())


def _isolated_peaks(
    heights: Array, mean: Array, least: float, width: float
) -> tuple[Array, Array, Array]:
    """The rows, columns and heights of bright and dark peaks on a plain background."""
    sizes = np.abs(heights)
    inner = sizes[1:-1, 1:-1]
    found = (inner > least) & (inner > sizes[:-2, 1:-1]) & (inner >= sizes[2:, 1:-1])
    found &= (inner > sizes[1:-1, :-2]) & (inner >= sizes[1:-1, 2:])
    rows, columns = places_of(found) + 1
    down, across = np.rint(_RING * width * np.array([np.sin(_ANGLES), np.cos(_ANGLES)])).astype(int)
    ring = mean[
        _reflected(rows[:, None] + down, mean.shape[0]),
        _reflected(columns[:, None] + across, mean.shape[1]),
    ]
    # Opposite points are averaged, so that a slope is plain.
    roughness = ring.reshape(len(ring), 2, len(_ANGLES) // 2).mean(axis=1).std(axis=1)
    kept = roughness < _MAX_ROUGHNESS * sizes[rows, columns]
    return rows[kept], columns[kept], heights[rows[kept], columns[kept]]


def _chances(z: Array, density: float) -> tuple[Array, Array]:
    """That each peak is a real bright spot, and whether peaks of its height are in clear excess.

    Noise has `density` * z * exp(-z**2 / 2) peaks above z.
    """
    ordered = np.sort(z)

    def above(levels: Array) -> Array:
        """The numbers of bright peaks, of dark ones, and of those expected of noise."""
        levels = np.maximum(levels, _MIN_Z)
        expected = density * levels * np.exp(-(levels**2) / 2)
        bright = len(z) - np.searchsorted(ordered, levels)
        return np.stack([bright, np.searchsorted(ordered, -levels), expected])

    tail = above(z - _WINDOW)
    near = tail - above(z + _WINDOW)
    false = tail[1:].max(axis=0)
    is_significant = (z > _MIN_Z) & (tail[0] - false > _CAUTION * np.sqrt(false))
    chances = (1 - near[1:].max(axis=0) / np.maximum(near[0], 1)).clip(0)
    return chances, is_significant & (chances > 0)


def _selection_bias(z: Array) -> Array:
    """By how much noise has raised each peak: the fall of the peaks' log density (Tweedie)."""
    counts = np.diff(np.searchsorted(np.sort(z), z + _WINDOW * np.array([[-2], [0], [2]])), axis=0)
    below = np.clip(z - _MIN_Z, 1e-3, 2 * _WINDOW)  # lower peaks were not gathered
    fall = np.log((counts[0] + 1) / below * 2 * _WINDOW / counts[1].clip(1))
    return np.asarray(np.maximum(fall / (below / 2 + _WINDOW), 0))


def _unskewed(z: Array, skewness: float) -> Array:
    """Wilson and Hilferty's cube root, for bright peaks: a few photons make those by chance."""
    if skewness < 1e-3:
        return z
    return np.where(z > 0, 6 / skewness * (np.cbrt(1 + skewness * z / 2) - 1) + skewness / 6, z)


@lru_cache
def _spot_and_filter(width: float) -> tuple[Array, Array]:
    """A spot of height 1, and the filter of sum 0 that gives a spot's height."""
    offsets = np.arange(-round(2 * _SURROUND * width), round(2 * _SURROUND * width) + 1)
    squares = np.add.outer(offsets**2, offsets**2)
    spot, surround = (np.exp(-squares / (2 * w**2)) for w in (width, _SURROUND * width))
    matched = spot / spot.sum() - surround / surround.sum()
    near = np.abs(offsets) <= 3 * width
    return spot[np.ix_(near, near)], matched / (matched * spot).sum()


def _heights(plane: Array, width: float) -> Array:
    """The plane under that filter."""
    gain = 1 / 2 - 1 / (1 + _SURROUND**2)
    return np.asarray((blur(plane, width) - blur(plane, _SURROUND * width)) / gain)


@lru_cache(16)
def _under_noise(width: float, shape: tuple[int, int], lags: bytes) -> tuple[float, float]:
    """The deviation of the filtered noise, and the factor of Rice's formula for one pixel."""
    from scipy import fft

    matched = _spot_and_filter(width)[1]
    grid = [2 * len(matched) + side for side in shape]
    power = np.abs(
        fft.fft2(matched, grid) ** 2 * fft.fft2(np.frombuffer(lags).reshape(shape), grid)
    )
    down, across = (2 * np.pi * fft.fftfreq(side) for side in grid)
    curvature = np.sqrt((power.sum(1) @ down**2) * (power.sum(0) @ across**2)) / power.sum()
    return float(np.sqrt(power.mean())), float(curvature / (2 * np.pi) ** 1.5)


def _reflected(indices: Array, length: int) -> Array:
    return np.asarray(length - 1 - np.abs(length - 1 - np.abs(indices)))
