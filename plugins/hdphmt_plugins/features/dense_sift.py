"""Dense SIFT (Lowe 2004; journal 2.2): 4 x 4 histograms of 8 gradient directions at every node."""

from collections.abc import Iterator
from typing import ClassVar, Literal

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.features.descriptors import CELL, DescriptorPyramid, gather_patches, pool_cells

DIRECTIONS = 8
CELLS_ACROSS = 4
# Lowe's cap on one bin of a unit descriptor, so that a single strong edge does not dominate.
CLIP = 0.2
# Descriptors of about this raw length or less are mostly noise, and fade towards zero.
FAINT_LENGTH = 1.0
# The same for the sum of a descriptor's bins, which the root normalization divides by.
FAINT_SUM = 6.4


@attrs.frozen(kw_only=True, eq=False)
class DenseSift(DescriptorPyramid):
    """Patches are 16 px wide at the finest level.

    `normalization` is Lowe's "clip", or "root": the square root of the histogram over its sum
    (Arandjelovic and Zisserman 2012), which suits Gaussian emissions better.
    """

    name: ClassVar[str] = "dense-sift"

    normalization: Literal["clip", "root"] = "clip"

    def descriptors(self, picture: Array) -> Iterator[Array]:
        maps = _direction_maps(picture)
        normalise = _clipped if self.normalization == "clip" else _rooted
        for level in range(self.levels):
            yield normalise(*pool_cells(maps, self.grid >> level, CELL << level, CELLS_ACROSS))

    def mirror_order(self) -> Array:
        entries = np.arange(CELLS_ACROSS**2 * DIRECTIONS).reshape(CELLS_ACROSS, CELLS_ACROSS, -1)
        return entries[:, ::-1, DIRECTIONS // 2 - np.arange(DIRECTIONS)].ravel()


def _direction_maps(picture: Array) -> Array:
    """Each pixel's gradient length, shared between its two nearest directions: (8, h, w)."""
    down, across = (slope.ravel() for slope in np.gradient(picture))
    length = np.sqrt(down * down + across * across)
    direction = np.arctan2(down, across) * np.float32(DIRECTIONS / (2 * np.pi))
    below = np.floor(direction)
    upper_share = (direction - below) * length
    maps = np.zeros(DIRECTIONS * picture.size, np.float32)
    # Negative directions index from the end, which is where they belong on the circle.
    slots = below.astype(np.intp) * picture.size + np.arange(picture.size)
    maps[slots] = length - upper_share
    maps[slots + picture.size] = upper_share
    return maps.reshape(DIRECTIONS, *picture.shape)


def _lengths(patches: Array) -> Array:
    lengths: Array = np.sqrt(np.einsum("ijk,ijk->ij", patches, patches))
    return lengths[..., None]


def _clipped(cells: Array, members: Array) -> Array:
    patches = gather_patches(cells, members)
    raw = _lengths(patches)
    np.minimum(patches, CLIP * raw, out=patches)
    patches *= raw / (raw + FAINT_LENGTH) / np.maximum(_lengths(patches), np.finfo(np.float32).tiny)
    return patches


def _rooted(cells: Array, members: Array) -> Array:
    patches = gather_patches(np.sqrt(cells), members)
    patches /= np.sqrt(np.square(_lengths(patches)) + FAINT_SUM)
    return patches
