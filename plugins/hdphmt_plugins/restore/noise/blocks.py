"""8x8 blocks in the DCT domain, and their energy from the flattest to the busiest.

Noise is the same in every block and texture is not, so these floors are what the regressions read.
Blocks are ranked by half of their coefficients, and by their neighbours, and measured by the other
half: picking them by the measured ones would pick low noise too.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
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
_FINEST_REACH = 3  # pixels
_MAX_LOST = 0.5  # of a block's pixels, to holes or to clipping


@attrs.frozen(eq=False)
class Blocks:
    """The blocks of some crops that hold data."""

    coefficients: Array  # (channels, blocks, 64); as if nothing were clipped or missing
    means: Array  # (channels, blocks)
    finest: Array  # (channels, blocks): the energy at the highest frequency, or NaN beside holes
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
        coefficients = self.coefficients / np.sqrt(variances)[..., None]
        return attrs.evolve(self, coefficients=coefficients, finest=self.finest / variances)


def cut_blocks(crops: Array, brightness: Array, clipped: Array) -> Blocks:
    """Cut (crops, channels, height, width) into blocks. NaN marks a pixel that is not data.

    The crops may be differences of frames, so their `brightness` is given apart. `clipped` is the
    share of each pixel that was.
    """
    channels = crops.shape[1]
    if min(crops.shape[2:]) < SIDE:
        none = np.zeros((channels, 0, SIDE * SIDE))
        places = np.zeros((0, 3), np.intp), np.zeros((4, 0), np.intp)
        return Blocks(none, none[..., 0], none[..., 0], *places)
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
    if clipped.any():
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
    if brightness is not crops:
        means = average(_windows(brightness, stride)[:, usable], axis=(-2, -1))
    finest = _finest_energies(crops, stride)[:, usable] / variance_kept[:, usable]
    corners = np.argwhere(usable) * (1, stride, stride) + (0, *_first_corner(crops))
    return Blocks(coefficients, means, finest, corners, _neighbours(usable, SIDE // stride))


def halved(crops: Array) -> Array:
    """Sums of 2x2 pixels over 2, which leaves white noise as it is."""
    height, width = (side // 2 * 2 for side in crops.shape[-2:])
    rows = crops[..., 0:height:2, :width] + crops[..., 1:height:2, :width]
    return np.asarray((rows[..., 0::2] + rows[..., 1::2]) / 2)


def _finest_energies(crops: Array, stride: int) -> Array:
    """Each block's mean square under a narrow filter at the highest frequency of both axes."""
    reach = min(_FINEST_REACH, (min(crops.shape[2:]) - 1) // 2)
    detail = np.diff(np.diff(crops, 2 * reach, axis=2), 2 * reach, axis=3)
    squares = np.pad(detail**2, [(0, 0), (0, 0), (reach, reach), (reach, reach)], "symmetric")
    gain = math.comb(4 * reach, 2 * reach) ** 2
    return np.asarray(_windows(squares, stride).mean(axis=(-2, -1)) / gain)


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


# (7, 64), from the lowest frequencies; the block's mean is in none.
RINGS = np.array(
    [(low <= RADIUS) & (high > RADIUS) for low, high in pairwise((1, 1.5, 2.5, 3.7, 5, 6.5, 8, 10))]
)
RING_SIZES = RINGS.sum(axis=1)
# Under stationary noise, coefficients of unlike parity are uncorrelated.
HALVES = np.array([parity == (ROWS + COLUMNS) % 2 for parity in (0, 1)])
_SUMS = (HALVES[:, None] & RINGS).reshape(-1, len(RADIUS)).T.astype(float)
# Pictures show most at low frequencies, so those count most in a block's rank.
_RANK_WEIGHTS = RING_SIZES / (RINGS @ RADIUS)
NEGLIGIBLE = 1e-9  # of the mean energy: keeps logarithms finite in pictures without noise


class Floors:
    """One channel's blocks, ranked."""

    def __init__(self, blocks: Blocks, channel: int) -> None:
        self.energies, self.finest = blocks.coefficients[channel] ** 2, blocks.finest[channel]
        self._sums = (self.energies @ _SUMS).reshape(len(blocks), len(HALVES), len(RINGS))
        self.tiny = NEGLIGIBLE * self._sums.mean() + np.finfo(float).tiny ** 0.5
        sample = self._sums[:: 1 + len(blocks) // 1000].sum(axis=1)
        typical = np.median(sample, axis=0) / RING_SIZES + self.tiny
        by_half = (self._sums @ (_RANK_WEIGHTS / typical)).T
        activity, others = by_half.sum(axis=0), by_half[::-1]
        around = activity[blocks.neighbours]
        ranks = [
            own + np.where(blocks.neighbours < 0, 2 * own, around).mean(axis=0) for own in others
        ]
        self._orders = np.argsort(ranks, axis=1)

    def tiers(self, shares: Sequence[float], groups: Array | None = None) -> Array:
        """(2, blocks): for each half, how many of `shares` a block's rank in its group is past."""
        count = self._orders.shape[1]
        groups = np.zeros(count, np.int16) if groups is None else groups.astype(np.int16)
        sizes = np.bincount(groups)
        places = np.arange(count) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        in_order = np.searchsorted(shares, places / np.repeat(sizes, sizes), side="right")
        tiers = np.empty(self._orders.shape, np.intp)
        for half, order in enumerate(self._orders):
            tiers[half, order[np.argsort(groups[order], kind="stable")]] = in_order
        return tiers

    def rings(self, labels: Array, count: int) -> Array:
        """(count, 7): a coefficient's mean energy in the blocks of each of `labels` (2, blocks).

        A label that no block has takes the energies of the one before.
        """
        sizes = np.bincount(labels[0], minlength=count)
        sums = sum(
            np.stack([np.bincount(own, ring, count) for ring in self._sums[:, half].T], axis=1)
            for half, own in enumerate(labels)
        )
        means = sums / np.outer(np.maximum(sizes, 1), RING_SIZES) + self.tiny
        return np.asarray(means[np.maximum.accumulate(np.where(sizes, np.arange(count), 0))])

    def coefficients(self, chosen: Array) -> Array:
        """(64,): the mean energies of the blocks that are `chosen` (2, blocks)."""
        means = (chosen @ self.energies) / chosen.sum(axis=1, keepdims=True)
        return np.asarray((means * HALVES).sum(axis=0) + self.tiny)


def floors_of(blocks: Blocks, channel: int) -> Floors:
    """Ranked only once."""
    if channel not in blocks.ranked:
        blocks.ranked[channel] = Floors(blocks, channel)
    found: Floors = blocks.ranked[channel]
    return found


def merged(rings: Array, starts: Sequence[int]) -> Array:
    """Mean energies (..., 7) in wider bands, which begin at the rings `starts`."""
    sums = np.add.reduceat(rings * RING_SIZES, starts, axis=-1)
    return np.asarray(sums / np.add.reduceat(RING_SIZES, starts))
