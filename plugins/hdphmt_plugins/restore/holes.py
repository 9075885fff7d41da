"""Pixels that are not data: NaN, infinities, and masks of one exact value."""

import numpy as np

from hdphmt_core import Array

# A mask is connected, of one value, at least 3 pixels thick and this large.
MIN_MASK = 256
# Photon counts have wide runs of zeros too, but then zeros are common around the run, or it is
# specked with other values. Of such a run, only squares too large for chance are a mask.
_MAX_ALIKE_AROUND = 0.4
_MAX_SPECKS = 0.005
_CERTAIN_SIDE = 32


def holes_in(plane: Array) -> Array:
    """Which of the pixels (C, H, W) are missing, or masked in every channel."""
    masked = np.broadcast_to(_masked(plane), plane.shape)
    return masked | ~np.isfinite(plane) if plane.dtype.kind == "f" else masked


def _masked(plane: Array) -> Array:
    height, width = plane.shape[1:]
    across, down = np.ones((height, width - 1), bool), np.ones((height - 1, width), bool)
    for channel in plane:
        across &= channel[:, 1:] == channel[:, :-1]
        down &= channel[1:] == channel[:-1]
    mask = np.zeros((height, width), bool)
    if min(height, width) < 3:
        return mask
    rows = across[:, 1:] & across[:, :-1]
    centres = rows[:-2] & rows[1:-1] & rows[2:] & down[1:, 1:-1] & down[:-1, 1:-1]
    if np.count_nonzero(centres) < MIN_MASK // 3:
        return mask

    from scipy import ndimage

    # Centres of 3x3 squares of one value: two that touch have the same value.
    labels, _ = ndimage.label(np.pad(centres, 1))
    sizes = np.bincount(labels[labels > 0])
    for number, box in enumerate(ndimage.find_objects(labels), start=1):
        if sizes[number] >= MIN_MASK // 3:
            near = tuple(
                slice(max(side.start - _CERTAIN_SIDE, 0), side.stop + _CERTAIN_SIDE) for side in box
            )
            mask[near] |= _grown(labels[near] == number, plane[:, near[0], near[1]])
    return mask


def _grown(centres: Array, pixels: Array) -> Array:
    """The mask around these centres, or nothing if they are no mask."""
    from scipy import ndimage

    row, column = np.unravel_index(centres.argmax(), centres.shape)
    alike = (pixels == pixels[:, row, column, None, None]).all(axis=0)
    region = ndimage.maximum_filter(centres, 3)
    around = ndimage.maximum_filter(centres, 9) & ~ndimage.maximum_filter(centres, 5)
    alike_around = alike[around].mean() if around.any() else 0.0
    specks = ndimage.minimum_filter(ndimage.maximum_filter(centres, 7), 5) & ~alike
    if alike_around > _MAX_ALIKE_AROUND or specks.sum() > _MAX_SPECKS * region.sum():
        squares = ndimage.minimum_filter(region, _CERTAIN_SIDE + 1)
        region = ndimage.maximum_filter(squares, _CERTAIN_SIDE + 1)
    elif alike_around < _MAX_ALIKE_AROUND / 2:
        # Thin corners belong to the mask too, unless its value is common in the data.
        pieces, _ = ndimage.label(alike)
        region = pieces == pieces[row, column]
    return np.asarray(region & (np.count_nonzero(region) >= MIN_MASK))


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
# A defect stands out by this many deviations of the noise, and by its neighbours' range.
DEFECT_SIGMAS = 3.5


def outliers_in(pixels: Array) -> Array:
    """Which of `pixels` (C, H, W), with NaN for holes, are far from all that is around them."""
    found = np.zeros(pixels.shape, bool)
    for plane, marks in zip(pixels, found, strict=True):
        if min(plane.shape) >= 3:
            marks |= _far(plane)
            plane = np.where(marks, np.nan, plane) if marks.any() else plane
            marks |= _lone(plane, None) | _lone(-plane, None)
    return found


def defects_in(stabilised: Array, least: Array) -> Array:
    """Hot and dead pixels of (C, H, W), down to those that stand out by `least` (C,)."""
    found = np.zeros(stabilised.shape, bool)
    for plane, marks, excess in zip(stabilised, found, least, strict=True):
        if min(plane.shape) >= 3 and excess > 0:
            for signed in (plane, -plane):
                marks |= _lone(signed, excess)
    return found


def _lone(plane: Array, min_excess: float | None) -> Array:
    """Pixels far above all their neighbours but one, since two may touch.

    With no `min_excess`, far is judged by the plane's own local peaks.
    """
    found, ranges = np.zeros(plane.shape, bool), _LONE_RANGES if min_excess is None else 1.0
    if min_excess is None:
        step = 1 + plane.size // (4 * _SAMPLE_VALUES)
        above, own, below = (plane[at : len(plane) - 2 + at : step] for at in range(3))
        upright = np.fmax(above, below)
        beside = np.fmax(upright, own)
        peaks = own[:, 1:-1] - np.fmax(np.fmax(beside[:, :-2], beside[:, 2:]), upright[:, 1:-1])
        if not len(peaks := peaks[peaks > 0]):
            return found
        min_excess = _LONE_QUARTILES * float(
            np.interp(0.75, np.linspace(0, 1, len(peaks)), np.sort(peaks))
        )
    # It is far above one of those beside it, and few other pixels are.
    steps = plane[:, 1:] - plane[:, :-1]
    found[:, 1:] = steps > min_excess
    found[:, :-1] |= steps < -min_excess
    down, along = places_of(found)
    if not len(down):
        return found
    rows, columns = (
        side - 1 - np.abs(side - 1 - np.abs(at[:, None] + offsets - 1))
        for at, offsets, side in zip((down, along), _NEIGHBOURS, plane.shape, strict=True)
    )
    around = plane[rows, columns]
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
    sample = np.sort(sample[~np.isnan(sample)])  # several times as fast as `np.quantile`
    found = np.zeros(plane.shape, bool)
    if not len(sample):
        return found
    low, middle, high = sample[[round(n / 4 * (len(sample) - 1)) for n in (1, 2, 3)]] / 2
    if low == high:
        return found
    with np.errstate(over="ignore"):
        reach = 2 * min(one for one in (high - middle, middle - low) if one > 0)
        # Halves, so that the largest floats do not overflow.
        ends = np.array([np.fmin.reduce(plane, None), np.fmax.reduce(plane, None)]) / 2
        some = np.abs(np.append(sample / 2, ends) - middle)
        some = np.sort(np.append(some[some > reach], reach))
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


def places_of(mask: Array) -> Array:
    """The rows and columns (2, n). `np.nonzero` gives the same, but is far slower in 2-D."""
    return np.array(np.divmod(np.flatnonzero(mask), mask.shape[1]))
