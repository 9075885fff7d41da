"""Dense colour: the hue and the chroma of ever finer cells, which grey features cannot see."""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, FeatureTransform, within
from hdphmt_plugins.features.pictures import fixed_noise, resize

# Red against green, and yellow against blue. Grey is zero in both.
OPPONENTS = np.array([[1, -1, 0], [1, 1, -2]]) / np.sqrt([[2], [6]])
# A chroma this faint, where the picture's deviation is 55, has a hue that is mostly noise.
FAINT_CHROMA = 2.0
# Keeps a state from closing in on the exact zeros of a grey picture.
DITHER = 0.02


@attrs.frozen(kw_only=True, eq=False)
class DenseColour(FeatureTransform):
    """Cells on a `grid` x `grid` lattice, and on `levels` - 1 more, each with half the lattice.

    A node is its cell's hue, as a point of the unit circle that fades to the centre near grey, and
    the logarithm of its chroma.
    """

    name: ClassVar[str] = "dense-colour"
    sees_colour: ClassVar[bool] = True

    grid: int = attrs.field(default=16, validator=within(1, 512))
    levels: int = attrs.field(default=3, validator=within(1, 8))

    def __attrs_post_init__(self) -> None:
        if self.grid % 2 ** (self.levels - 1):
            raise ConfigError(
                f"for {self.levels} levels, grid must be a multiple of {2 ** (self.levels - 1)}, "
                f"not {self.grid}."
            )

    def ndims(self) -> tuple[int, ...]:
        return (2,)

    def forward(self, image: Array) -> list[Array]:
        planes = np.tensordot(OPPONENTS, image, (1, 2)).astype(np.float32)
        levels = []
        for level in range(self.levels):
            planes = np.array([resize(plane, self.grid >> level) for plane in planes])
            chroma = np.hypot(*planes) + FAINT_CHROMA
            nodes = np.dstack([*(planes / chroma), np.log(chroma)])
            levels.append(nodes + DITHER * fixed_noise(nodes.shape))
        return levels[::-1]
