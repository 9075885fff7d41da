"""Overlapping 8x8 blocks in the DCT domain, where every noise estimate starts.

Noise is what the flattest blocks still hold. Blocks are always ranked by one set of coefficients
and measured by another: picking them by the measured ones would pick low noise too.
"""

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_core import Array

SIDE = 8
_STRIDE = 4
# Off JPEG's grid, whose own blocks can have all of their noise quantised away.
_START = 2
_ROWS, _COLUMNS = np.divmod(np.arange(SIDE * SIDE), SIDE)
RADIUS = np.hypot(_ROWS, _COLUMNS)  # of each coefficient, in half cycles a block
PARITY = 2 * (_ROWS % 2) + _COLUMNS % 2  # coefficients of unlike parity are uncorrelated
DCT = np.cos(np.pi * np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5) / SIDE)
DCT /= np.linalg.norm(DCT, axis=1, keepdims=True)

# Clipping a share p of Gaussian noise leaves about (1 - p) ** 1.6 of its variance.
_CLIPPED_VARIANCE_POWER = 1.6
_MOST_CLIPPED = 0.35
_MOST_MISSING = 0.6


@attrs.frozen(eq=False)
class Blocks:
    """The usable blocks of some crops."""

    coefficients: Array  # (channels, blocks, 64); as if nothing were clipped or missing
    means: Array  # (channels, blocks)
    neighbours: Array  # (4, blocks): the blocks that adjoin each, or -1

    def __len__(self) -> int:
        return int(self.means.shape[1])

    def only(self, kept: Array) -> "Blocks":
        numbers = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)
        return Blocks(
            self.coefficients[:, kept], self.means[:, kept], numbers[self.neighbours[:, kept]]
        )

    def around(self, activity: Array, otherwise: Array) -> Array:
        """The mean of the neighbours' activity, with `otherwise` for those that are missing."""
        return np.asarray(
            np.where(self.neighbours < 0, otherwise, activity[self.neighbours]).mean(0)
        )


def blocks_of(crops: Array, clipped: Array | None = None) -> Blocks:
    """Cut (crops, channels, height, width) into blocks. NaN marks a pixel that is not data."""
    channels = crops.shape[1]
    if min(crops.shape[2:]) < SIDE:
        none = np.zeros((channels, 0))
        return Blocks(np.zeros((channels, 0, SIDE * SIDE)), none, np.zeros((4, 0), np.intp))
    missing = np.asarray(np.isnan(crops).any(axis=1, keepdims=True))
    missing_share = _windows(missing).mean(axis=(-2, -1))[0]
    # Whole blocks if there are enough of them; scattered holes may leave none.
    candidates = missing_share[missing_share <= _MOST_MISSING]
    usable = missing_share <= (np.quantile(candidates, 0.3) if candidates.size else 0)
    variance_kept = np.broadcast_to(1 - missing_share, (channels, *usable.shape))
    if clipped is not None and clipped.any():
        clipped_share = _windows(clipped).mean(axis=(-2, -1))
        worst = clipped_share.max(axis=0)
        if (usable & (worst <= _MOST_CLIPPED)).sum() > 0.05 * usable.sum():
            usable &= worst <= _MOST_CLIPPED
        variance_kept = variance_kept * (1 - np.minimum(clipped_share, _MOST_CLIPPED)) ** (
            _CLIPPED_VARIANCE_POWER
        )

    pixels = _windows(crops)[:, usable].reshape(channels, -1, SIDE * SIDE)
    means = np.nanmean(pixels, axis=-1) if missing.any() else pixels.mean(axis=-1)
    pixels -= means[..., None]
    coefficients = np.nan_to_num(pixels, copy=False) @ np.kron(DCT, DCT).T
    coefficients /= np.sqrt(variance_kept[:, usable, None])

    reach = SIDE // _STRIDE
    numbers = np.where(usable, np.cumsum(usable).reshape(usable.shape) - 1, -1)
    padded = np.pad(numbers, ((0, 0), (reach, reach), (reach, reach)), constant_values=-1)
    inner, before, after = slice(reach, -reach), slice(None, -2 * reach), slice(2 * reach, None)
    sides = [(before, inner), (after, inner), (inner, before), (inner, after)]
    neighbours = np.stack([padded[:, rows, columns][usable] for rows, columns in sides])
    return Blocks(coefficients, means, neighbours)


def halved(crops: Array) -> Array:
    """Sums of 2x2 pixels over 2, which leaves white noise as it is."""
    *leading, height, width = crops.shape
    even = crops[..., : height // 2 * 2, : width // 2 * 2]
    return np.asarray(even.reshape(*leading, height // 2, 2, width // 2, 2).sum(axis=(-3, -1)) / 2)


def _windows(crops: Array) -> Array:
    """A view of shape (channels, crops, rows, columns, 8, 8)."""
    top, left = (min(_START, side - SIDE) for side in crops.shape[2:])
    windows = sliding_window_view(crops.swapaxes(0, 1), (SIDE, SIDE), axis=(2, 3))
    return windows[:, :, top::_STRIDE, left::_STRIDE]
