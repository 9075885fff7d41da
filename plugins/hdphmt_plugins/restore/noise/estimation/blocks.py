"""8x8 blocks in the DCT domain, where every noise estimate starts."""

from typing import Any

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_core import Array

SIDE = 8
_MAX_OVERLAPPING = 1500  # where more blocks than this fit side by side, overlapping adds little
# Off JPEG's grid, whose own blocks can have all of their noise quantised away.
_START = SIDE // 4
ROWS, COLUMNS = np.divmod(np.arange(SIDE * SIDE), SIDE)
RADIUS = np.hypot(ROWS, COLUMNS)  # of each coefficient, in half cycles a block
DCT = np.cos(np.pi * np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5) / SIDE)
DCT /= np.linalg.norm(DCT, axis=1, keepdims=True)
_DCT_2D = np.kron(DCT, DCT).T

# Clipping a share p of Gaussian noise leaves about (1 - p) ** 1.6 of its variance.
_CLIPPED_VARIANCE_POWER = 1.6
_MAX_LOST = 0.5  # of a block's pixels, to holes or to clipping


@attrs.frozen(eq=False)
class Blocks:
    """The blocks of some crops that hold data."""

    coefficients: Array  # (channels, blocks, 64); as if nothing were clipped or missing
    means: Array  # (channels, blocks)
    corners: Array  # (blocks, 3): crop, top and left
    neighbours: Array  # (4, blocks): the blocks that adjoin each, or -1
    ranked: dict[int, Any] = attrs.field(init=False, factory=dict)  # see `floors_of`

    def __len__(self) -> int:
        return len(self.corners)

    def mixed(self, weights: Array) -> "Blocks":
        """With the channels mixed by the rows of `weights`."""
        coefficients = np.tensordot(weights, self.coefficients, 1)
        return attrs.evolve(self, coefficients=coefficients, means=weights @ self.means)

    def divided(self, variances: Array) -> "Blocks":
        """With each block's energy divided by `variances`, (blocks,) or (channels, blocks)."""
        return attrs.evolve(self, coefficients=self.coefficients / np.sqrt(variances)[..., None])


def cut_blocks(crops: Array, clipped: Array | None = None) -> Blocks:
    """Cut (crops, channels, height, width) into blocks. NaN marks a pixel that is not data."""
    channels = crops.shape[1]
    if min(crops.shape[2:]) < SIDE:
        none = np.zeros((channels, 0, SIDE * SIDE))
        return Blocks(none, none[..., 0], np.zeros((0, 3), np.intp), np.zeros((4, 0), np.intp))
    missing = np.asarray(np.isnan(crops).any(axis=1, keepdims=True))
    stride = SIDE if np.count_nonzero(~missing) > _MAX_OVERLAPPING * SIDE**2 else SIDE // 2
    windows = _windows(crops, stride)
    usable = np.ones(windows.shape[1:4], bool)
    variance_kept = np.ones(windows.shape[:4])
    if missing.any():
        share = _windows(missing, stride).mean(axis=(-2, -1))[0]
        candidates = share[share <= _MAX_LOST]
        # The more complete half: scattered holes may leave no block whole.
        usable = share <= (np.median(candidates) if candidates.size else 0)
        variance_kept *= 1 - share
    if clipped is not None and clipped.any():
        share = _windows(clipped, stride).mean(axis=(-2, -1))
        if (within := usable & (share.max(axis=0) <= _MAX_LOST)).any():
            usable = within
        variance_kept *= (1 - np.minimum(share, _MAX_LOST)) ** _CLIPPED_VARIANCE_POWER

    pixels = windows[:, usable].reshape(channels, -1, SIDE * SIDE)
    average = np.nanmean if missing.any() else np.mean
    # A block of one value shows no noise: it is padding, or drawn, or caught no photon.
    varies = ((pixels > pixels[..., :1]) | (pixels < pixels[..., :1])).any(axis=(0, 2))
    if not varies.all():
        usable[usable], pixels = varies, pixels[:, varies]
    means = average(pixels, axis=-1)
    pixels -= means[..., None]
    coefficients = (np.nan_to_num(pixels, copy=False) if missing.any() else pixels) @ _DCT_2D
    if variance_kept.min() < 1:
        coefficients /= np.sqrt(variance_kept[:, usable, None])
    corners = np.argwhere(usable) * (1, stride, stride) + (0, *_first_corner(crops))
    return Blocks(coefficients, means, corners, _neighbours(usable, SIDE // stride))


def halved(crops: Array) -> Array:
    """Sums of 2x2 pixels over 2, which leaves white noise as it is."""
    height, width = (side // 2 * 2 for side in crops.shape[-2:])
    rows = crops[..., 0:height:2, :width] + crops[..., 1:height:2, :width]
    return np.asarray((rows[..., 0::2] + rows[..., 1::2]) / 2)


def _first_corner(crops: Array) -> list[int]:
    return [min(_START, side - SIDE) for side in crops.shape[2:]]


def _windows(crops: Array, stride: int) -> Array:
    """A view of shape (channels, crops, rows, columns, 8, 8)."""
    top, left = _first_corner(crops)
    windows = sliding_window_view(crops.swapaxes(0, 1), (SIDE, SIDE), axis=(2, 3))
    return windows[:, :, top::stride, left::stride]


def _neighbours(usable: Array, reach: int) -> Array:
    numbers = np.where(usable, np.cumsum(usable).reshape(usable.shape) - 1, -1)
    padded = np.pad(numbers, ((0, 0), (reach, reach), (reach, reach)), constant_values=-1)
    inner, before, after = slice(reach, -reach), slice(None, -2 * reach), slice(2 * reach, None)
    sides = [(before, inner), (after, inner), (inner, before), (inner, after)]
    return np.stack([padded[:, rows, columns][usable] for rows, columns in sides])
