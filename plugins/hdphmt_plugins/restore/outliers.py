"""Pixels that belong neither to the picture nor to its noise: hot, dead, or marks for no data."""

import numpy as np

from hdphmt_core import Array, parallel_map
from hdphmt_plugins.restore.masks import places_of

_NEIGHBOURS = np.delete(np.indices((3, 3)).reshape(2, -1), 4, axis=1)
# A lone pixel stands out by this many upper quartiles of what local peaks do. That is 7.5
# deviations of Gaussian noise, and is as rare among a photomultiplier's pulses.
_LONE_QUARTILES = 8.0
# It also stands out by this many times its neighbours' range, which a blurred point does not.
_LONE_RANGES = 2.0
# Values past a gap of this many spans of all nearer ones are not data; and one value that repeats
# exactly needs only the smaller gap.
_FAR_SPANS, _MARK_SPANS = 1000.0, 2.0
_SAMPLE_VALUES = 2**14
# With `hot_pixels`, in deviations of the noise and in ranges of the neighbours.
_DEFECT_SIGMAS, _DEFECT_RANGES = 3.5, 1.0


def outliers_in(pixels: Array) -> Array:
    """Which of `pixels` (C, H, W), with NaN for holes, are far from all that is around them."""
    found = np.zeros(pixels.shape, bool)
    for plane, marks in zip(pixels, found, strict=True):
        if min(plane.shape) >= 3:
            marks |= _far(plane)
            plane = np.where(marks, np.nan, plane) if marks.any() else plane
            for lone in parallel_map(lambda one: _lone(one, None, _LONE_RANGES), (plane, -plane)):
                marks |= lone
    return found


def defects_in(stabilised: Array, sigmas: Array) -> Array:
    """Hot and dead pixels of (C, H, W), down to those that barely stand out from the noise."""
    found = np.zeros(stabilised.shape, bool)
    for plane, marks, sigma in zip(stabilised, found, sigmas, strict=True):
        if min(plane.shape) >= 3 and sigma > 0:
            for signed in (plane, -plane):
                marks |= _lone(signed, _DEFECT_SIGMAS * sigma, _DEFECT_RANGES)
    return found


def _lone(plane: Array, min_excess: float | None, ranges: float) -> Array:
    """Pixels far above all their neighbours but one, since two may touch."""
    padded = np.pad(plane, 1, mode="reflect")
    across = np.fmax(padded[:, :-2], padded[:, 2:])
    beside, upright = across[1:-1], np.fmax(padded[:-2, 1:-1], padded[2:, 1:-1])
    if min_excess is None:
        rows = slice(None, None, 1 + plane.size // (4 * _SAMPLE_VALUES))
        corners = np.fmax(across[:-2][rows], across[2:][rows])
        peaks = plane[rows] - np.fmax(np.fmax(beside[rows], upright[rows]), corners)
        peaks = peaks[peaks > 0]
        if not len(peaks):
            return np.zeros(plane.shape, bool)
        min_excess = _LONE_QUARTILES * float(np.quantile(peaks, 0.75))
    found: Array = plane - np.fmin(beside, upright) > min_excess
    down, along = places_of(found)
    around = padded[down[:, None] + _NEIGHBOURS[0], along[:, None] + _NEIGHBOURS[1]]
    around = np.sort(around, axis=1)  # holes come last
    known = np.count_nonzero(~np.isnan(around), axis=1)
    second = around[np.arange(len(known)), np.maximum(known - 2, 0)]
    excess = plane[down, along] - second
    # The peak of a round spot has level neighbours too, but those stand above the ones further out.
    places = (
        at[:, None] + 3 * (steps - 1) for at, steps in zip((down, along), _NEIGHBOURS, strict=True)
    )
    outer = plane[*(at.clip(0, side - 1) for at, side in zip(places, plane.shape, strict=True))]
    lowest = np.fmin(around[:, 1], np.sort(outer, axis=1)[:, 3])
    found[down, along] = excess > np.maximum(min_excess, ranges * (second - lowest))
    return found


def _far(plane: Array) -> Array:
    """Values that a wide gap parts from most, whatever shape they make."""
    sample = plane.ravel()[:: plane.size // _SAMPLE_VALUES | 1]
    sample = sample[~np.isnan(sample)]
    found = np.zeros(plane.shape, bool)
    if not len(sample):
        return found
    low, middle, high = np.quantile(sample, [0.25, 0.5, 0.75], method="nearest") / 2
    if low == high:
        return found
    with np.errstate(over="ignore"):
        reach = 2 * min(one for one in (high - middle, middle - low) if one > 0)
        # Halves, so that the largest floats do not overflow.
        ends = np.array([np.fmin.reduce(plane, None), np.fmax.reduce(plane, None)]) / 2
        some = np.sort(np.abs(np.append(sample / 2, ends) - middle)).clip(reach)
        if (some[1:] <= 2 * _MARK_SPANS * some[:-1]).all():  # then more values leave no gap either
            return found
        distances = np.abs(plane / 2 - middle)
        while (beyond := distances > reach).any():
            nearest, farthest = distances[beyond].min(), distances[beyond].max()
            gap = nearest / (2 * reach)
            if gap > _FAR_SPANS or (gap > _MARK_SPANS and nearest == farthest):
                return np.asarray(beyond)
            reach = distances[distances <= 2 * nearest].max()
    return found
