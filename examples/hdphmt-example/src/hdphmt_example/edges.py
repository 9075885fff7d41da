from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, FeatureTransform, within


@attrs.frozen(kw_only=True, eq=False)
class EdgeCounts(FeatureTransform):
    """How many strong edges of each orientation lie in each cell of ever finer grids."""

    name: ClassVar[str] = "edge-counts"

    levels: int = attrs.field(default=3, validator=within(1, 6))
    orientations: int = attrs.field(default=4, validator=within(1, 32))

    def forward(self, image: Array) -> list[Array]:
        down, across = np.gradient(image.astype(float))
        strength = np.hypot(down, across)
        rows, columns = np.nonzero(strength > 2 * strength.mean())
        turns = np.arctan2(down, across)[rows, columns] / np.pi
        bins = np.rint(turns * self.orientations).astype(int) % self.orientations
        pyramid = []
        for side in 2 ** np.arange(2, 2 + self.levels):
            counts = np.zeros((side, side, self.orientations))
            np.add.at(
                counts, (rows * side // len(image), columns * side // image.shape[1], bins), 1
            )
            pyramid.append(counts)
        return pyramid
