"""The energy of a picture's blocks in rings of frequency, from the flattest blocks to the busiest.

Noise is the same in every block and texture is not, so these floors are what the regressions read.
Blocks are ranked by half of their coefficients, and by their neighbours, and measured by the other
half: picking them by the measured ones would pick low noise too.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.estimation.blocks import COLUMNS, RADIUS, ROWS, Blocks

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
        self.energies = blocks.coefficients[channel] ** 2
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
