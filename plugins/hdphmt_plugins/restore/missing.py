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


def filled(pixels: Array, holes: Array) -> Array:
    """(C, H, W) with its holes smoothly continued from the pixels around them."""
    if not holes.any():
        return pixels
    if np.count_nonzero(holes) < holes.size // 64:  # a few outliers need no blur of the whole
        channels, rows, columns = (one[:, None, None] for one in np.nonzero(holes))
        steps = np.arange(-1, 2)
        near = (
            channels,
            np.clip(rows + steps[:, None], 0, holes.shape[1] - 1),
            np.clip(columns + steps, 0, holes.shape[2] - 1),
        )
        weights = np.outer([1, 2, 1], [1, 2, 1]) / 16 * ~holes[near]
        if (totals := weights.sum(axis=(1, 2))).all():
            result = pixels.copy()
            result[holes] = (np.where(holes[near], 0, pixels[near]) * weights).sum((1, 2)) / totals
            return result
    known = np.where(holes, 0, pixels)
    return np.where(holes, _spread(known, (~holes).astype(pixels.dtype)), pixels)


def _spread(sums: Array, weights: Array) -> Array:
    """Weighted local means, over a neighbourhood that widens until it holds some data."""
    sums, weights = _blurred(sums), _blurred(weights)
    if weights.all() or max(sums.shape[1:]) <= 2:
        return np.asarray(sums / np.where(weights > 0, weights, 1))
    wider = _spread(sums[:, ::2, ::2], weights[:, ::2, ::2]).repeat(2, 1).repeat(2, 2)
    wider = _blurred(wider[:, : sums.shape[1], : sums.shape[2]])
    return np.where(weights > 0, sums / np.where(weights > 0, weights, 1), wider)


def _blurred(planes: Array) -> Array:
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), mode="edge")
    rows = padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]
    return np.asarray((rows[..., :-2] + 2 * rows[..., 1:-1] + rows[..., 2:]) / 16)
