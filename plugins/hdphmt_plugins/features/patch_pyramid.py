"""The patch tree's features: the DCT coefficients of 8x8 patches at three scales."""

from typing import ClassVar

import attrs

from hdphmt_core import Array, FeatureTransform
from hdphmt_plugins.features.dct import AREA
from hdphmt_plugins.features.patch_grid import dct_coefficients, grid, patch_corners, pyramid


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
