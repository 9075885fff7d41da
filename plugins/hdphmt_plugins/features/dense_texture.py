"""Dense texture: what SIFT discards, namely a patch's contrast, ridges and brightness."""

from collections.abc import Iterator
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.features.descriptors import CELL, DescriptorPyramid, gather_patches, pool_cells
from hdphmt_plugins.features.pictures import resize

CELLS_ACROSS = 3
# Added before the logarithm: about the energy that rounding to 8 bits leaves in a flat region.
ENERGY_FLOOR = 0.3
# The change of brightness that weighs as much as a factor of e in one energy.
BRIGHTNESS_UNIT = 40.0
# Down-right, down, down-left and right.
STEPS = ((1, 1), (1, 0), (1, -1), (0, 1))
# A flip swaps the two diagonals' maps.
MIRRORED_MAPS = (0, 7, 8, 9, 4, 5, 6, 1, 2, 3, 10, 11, 12)


@attrs.frozen(kw_only=True, eq=False)
class DenseTexture(DescriptorPyramid):
    """3 x 3 cells, each with its mean brightness and, along four directions, the log of its mean
    slope, valley and ridge: an undecimated wavelet's energies. Each level halves the picture."""

    name: ClassVar[str] = "dense-texture"

    def descriptors(self, picture: Array) -> Iterator[Array]:
        for level in range(self.levels):
            if level:
                picture = resize(picture, len(picture) // 2)
            cells, members = pool_cells(_maps(picture), self.grid >> level, CELL, CELLS_ACROSS)
            cells[:, 0] /= BRIGHTNESS_UNIT
            cells[:, 1:] = np.log(cells[:, 1:] + ENERGY_FLOOR)
            yield gather_patches(cells, members)

    def mirror_order(self) -> Array:
        entries = np.arange(CELLS_ACROSS**2 * len(MIRRORED_MAPS))
        return entries.reshape(CELLS_ACROSS, CELLS_ACROSS, -1)[:, ::-1, MIRRORED_MAPS].ravel()


def _maps(picture: Array) -> Array:
    """The picture, then slope, valley and ridge for each of STEPS: (13, side, side)."""
    side, padded = len(picture), np.pad(picture, 1, "reflect")
    maps = np.empty((1 + 3 * len(STEPS), side, side), np.float32)
    maps[0] = picture
    by_step = maps[1:].reshape(len(STEPS), 3, side, side)
    for (down, right), (slope, valley, ridge) in zip(STEPS, by_step, strict=True):
        ahead = padded[1 + down :, 1 + right :][:side, :side] - picture
        behind = padded[1 - down :, 1 - right :][:side, :side] - picture
        bend = ahead + behind
        np.add(np.abs(ahead, out=ahead), np.abs(behind, out=behind), out=slope)
        slope /= 2
        np.maximum(bend, 0, out=valley)
        np.subtract(valley, bend, out=ridge)
    return maps
