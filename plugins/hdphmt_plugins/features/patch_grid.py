"""The patch pyramid: a picture and its two halvings, each cut into 8x8 patches.

Here level 0 is the finest.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    FeatureTransform,
    Forest,
    Schedule,
    Topology,
    aligned_copy,
    compiled,
    product,
)
from hdphmt_plugins.features.dct import AREA, DCT, SIDE, pixel_covariance

N_LEVELS = 3
# The pixels along one side of a tree, which is also the smallest picture that needs no padding.
TREE_SIDE = SIDE << (N_LEVELS - 1)
# Finest patches in one piece of work: its tables of 256 states then stay in cache.
BAND_PATCHES = 1536
_ANALYSIS = aligned_copy(DCT.T)

# The top rows and the left columns of each level's patches.
Grid = list[tuple[Array, Array]]


def pad_to_one_tree(plane: Array) -> Array:
    """Mirror the last two axes out to `TREE_SIDE` where they are shorter."""
    if min(plane.shape[-2:]) < TREE_SIDE:
        missing = [(0, max(0, TREE_SIDE - side)) for side in plane.shape[-2:]]
        plane = np.pad(plane, [(0, 0)] * (plane.ndim - 2) + missing, "symmetric")
    return np.ascontiguousarray(plane)


def halve(plane: Array) -> Array:
    """Means of 2x2 blocks. An odd last row or column stands for two."""
    missing = [(0, side % 2) for side in plane.shape]
    even = np.pad(plane, missing, "edge") if np.any(missing) else plane
    rows = even[::2] + even[1::2]
    halved: Array = (rows[:, ::2] + rows[:, 1::2]) / 4
    return halved


def pyramid(image: Array) -> list[Array]:
    planes = [pad_to_one_tree(image).astype(np.float32)]
    while len(planes) < N_LEVELS:
        planes.append(halve(planes[-1]))
    return planes


def noise_covariances(autocovariance: Array) -> list[Array]:
    """Of a patch's 64 DCT coefficients at each level, under noise of this 2-D autocovariance."""
    covariances = []
    for _ in range(N_LEVELS):
        covariances.append(DCT @ pixel_covariance(autocovariance) @ DCT.T)
        for _axis in range(2):
            # Pad so that zero lag stays among the lags that are kept.
            lags = np.pad(autocovariance, [(2 + (len(autocovariance) // 2 + 1) % 2,) * 2, (0, 0)])
            autocovariance = (lags[:-2:2] + 2 * lags[1:-1:2] + lags[2::2]).T / 4
    return covariances


@compiled
def read_patches(plane: Array, corners: Array) -> Array:
    """The pixels (n, 64) of the patches whose top left pixels are `corners` (n, 2)."""
    patches = np.empty((len(corners), AREA), np.float32)
    for patch in range(len(corners)):
        top, left = corners[patch, 0], corners[patch, 1]
        for row in range(SIDE):
            for column in range(SIDE):
                patches[patch, row * SIDE + column] = plane[top + row, np.uint64(left + column)]
    return patches


def dct_coefficients(plane: Array, corners: Array) -> Array:
    """The DCT coefficients (n, 64) of the patches whose top left pixels are `corners` (n, 2)."""
    return product(read_patches(plane, corners), _ANALYSIS)


@lru_cache
def spread_shifts(count: int) -> Array:
    """Offsets (count, 2) of the grid of trees, far from each other at every level. One is zero."""

    def crowding(shifts: Array) -> float:
        total = 0.0
        for level in range(N_LEVELS):
            gaps = ((shifts[:, None] - shifts) / 2**level + SIDE / 2) % SIDE - SIDE / 2
            total += (1 / (1 + (gaps**2).sum(axis=2))).sum() / 16**level
        return round(total, 6)  # so that ties fall the same way on every machine

    # The best lattice within one patch, then for each shift the best number of whole patches.
    number = np.arange(count)[:, None]
    lattices = [np.rint(number * (1, slope) * SIDE / count) % SIDE for slope in range(1, count + 1)]
    shifts = min(lattices, key=crowding).astype(int)
    moves = SIDE * np.array(list(np.ndindex(TREE_SIDE // SIDE, TREE_SIDE // SIDE)))
    for last in range(1, count):
        trials = [np.vstack([shifts[:last], shifts[last] + move]) for move in moves]
        shifts[: last + 1] = min(trials, key=crowding)
    return shifts


def grid(shape: tuple[int, ...], shift: Sequence[int]) -> Grid:
    """The patches of trees that start `shift` pixels before the picture.

    A patch that would cross the border is moved inside, since mirrored noise looks like structure.
    """

    def starts(level: int, side: int, offset: int) -> Array:
        count = -(-(side + offset) // (SIDE << level))
        last = -(-side // 2**level) - SIDE
        corners: Array = np.clip(SIDE * np.arange(count) - round(offset / 2**level), 0, last)
        return corners

    return [
        (starts(level, shape[0], shift[0]), starts(level, shape[1], shift[1]))
        for level in range(N_LEVELS)
    ]


def bands(whole: Grid) -> Iterator[Grid]:
    """Split a grid into bands of whole trees."""
    n_rows = len(whole[-1][0])
    n_bands = min(n_rows, -(-len(whole[0][0]) * len(whole[0][1]) // BAND_PATCHES))
    for band in range(n_bands):
        first, last = band * n_rows // n_bands, (band + 1) * n_rows // n_bands
        yield [
            (tops[first << depth : last << depth], lefts)
            for depth, (tops, lefts) in zip(reversed(range(N_LEVELS)), whole, strict=True)
        ]


@attrs.frozen(eq=False)
class Placement:
    """A batch of trees on a picture: for each level, its nodes' `rows` (n,) in the schedule and
    their patches' `corners` (n, 2)."""

    schedule: Schedule
    rows: list[Array]
    corners: list[Array]


def place(topology: Topology, grids: Sequence[Grid]) -> Iterator[Placement]:
    """Link the patches of each grid into trees."""
    shapes = tuple(tuple((len(y), len(x)) for y, x in reversed(levels)) for levels in grids)
    corners = np.concatenate(
        [patch_corners(*axes) for levels in grids for axes in reversed(levels)]
    )
    for schedule, rows in _batches(topology, shapes):
        yield Placement(schedule, rows, [corners[schedule.nodes[level]] for level in rows])


@lru_cache(maxsize=8)  # tiles and planes mostly share their shapes
def placements(topology: Topology, shape: tuple[int, ...], n_shifts: int) -> list[Placement]:
    """All shifts' trees in pieces of work: bands of a large picture, or shifts of a small one."""
    grids = [grid(shape, shift) for shift in spread_shifts(n_shifts).tolist()]
    pieces = [band for whole in grids for band in bands(whole)]
    together = max(1, BAND_PATCHES * AREA // math.prod(side + SIDE for side in shape))
    starts = range(0, len(pieces), together)
    return [one for at in starts for one in place(topology, pieces[at : at + together])]


@lru_cache(maxsize=64)
def _batches(
    topology: Topology, shapes: tuple[tuple[tuple[int, int], ...], ...]
) -> list[tuple[Schedule, list[Array]]]:
    joined = Forest.joined([topology.build(levels) for levels in shapes])
    sizes = np.prod(shapes, axis=2).ravel()
    level = np.repeat(np.tile(np.arange(N_LEVELS)[::-1], len(shapes)), sizes)
    return [
        (schedule, [np.flatnonzero(level[schedule.nodes] == n) for n in range(N_LEVELS)])
        for schedule in joined.schedules
    ]


def patch_corners(tops: Array, lefts: Array) -> Array:
    return np.stack([np.repeat(tops, len(lefts)), np.tile(lefts, len(tops))], axis=1)


@attrs.frozen(kw_only=True, eq=False)
class PatchPyramid(FeatureTransform):
    """Three levels of 2x2 means. A node holds an 8x8 patch's DCT, without the mean."""

    name: ClassVar[str] = "patch-pyramid"

    def forward(self, image: Array) -> list[Array]:
        planes = pyramid(image)
        levels = [
            dct_coefficients(plane, patch_corners(*axes))[:, 1:].reshape(*map(len, axes), AREA - 1)
            for plane, axes in zip(planes, grid(planes[0].shape, (0, 0)), strict=True)
        ]
        return levels[::-1]
