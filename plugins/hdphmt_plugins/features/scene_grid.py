"""What the scene features share: one picture size and contrast, and pooling on a regular grid."""

from functools import lru_cache

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.features.pictures import CONTRAST


def resize(picture: Array, side: int) -> Array:
    """Stretch a float32 picture to a square, with no aliasing."""
    from PIL import Image

    return np.asarray(Image.fromarray(picture).resize((side, side), Image.Resampling.BICUBIC))


def standard_picture(image: Array, side: int) -> Array:
    """A float32 square of mean 0 and standard deviation CONTRAST, or zeros if `image` is flat."""
    low, high = float(image.min()), float(image.max())
    if low == high:
        return np.zeros((side, side), np.float32)
    # The range is taken out first, since float32 cannot hold every offset and scale.
    unit = np.subtract(image, low, dtype=np.float64) / (high - low)
    square = resize(unit.astype(np.float32), side)
    spread = max(square.std(), np.finfo(np.float32).eps)
    standard: Array = (square - square.mean()) * np.float32(CONTRAST / spread)
    return standard


@lru_cache(maxsize=16)
def fixed_noise(shape: tuple[int, ...]) -> Array:
    """Unit white noise that depends only on its shape, to dither a level with."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@lru_cache(maxsize=64)
def _cell_layout(side: int, grid: int, cell: float, across: int) -> tuple[Array, Array]:
    """Triangular weights (cells, side) of the distinct cells along an axis, and which of their
    squares make up each patch, (grid, grid, across ** 2)."""
    patch_centres = (np.arange(grid) + 0.5) * side / grid
    centres = patch_centres[:, None] + (np.arange(across) - (across - 1) / 2) * cell
    distinct, which = np.unique(centres.round(6), return_inverse=True)
    weights = np.maximum(0, 1 - abs(np.arange(side) + 0.5 - distinct[:, None]) / cell) / cell
    which = which.reshape(grid, across)
    members = which[:, None, :, None] * len(distinct) + which[None, :, None, :]
    return weights.astype(np.float32), members.reshape(grid, grid, -1)


def pool_cells(maps: Array, grid: int, cell: float, across: int) -> tuple[Array, Array]:
    """Average `maps` (C, side, side) over cells `cell` px wide, for patches of `across` cells.

    Returns the cells (M, C) and their `members` (grid, grid, across ** 2). Patches share cells, so
    what is done to each cell is cheaper done before `gather_patches`.
    """
    weights, members = _cell_layout(maps.shape[1], grid, cell, across)
    pooled = weights @ maps @ weights.T
    return np.ascontiguousarray(pooled.reshape(len(maps), -1).T), members


def gather_patches(cells: Array, members: Array) -> Array:
    """Each patch's cells side by side, (grid, grid, across ** 2 * C)."""
    patches: Array = cells.take(members, axis=0).reshape(*members.shape[:2], -1)
    return patches
