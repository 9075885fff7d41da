"""Related planes in units of their noise, and the way to and from the preset's stages."""

from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, Inner, NoisyBlock, NoisyPicture
from hdphmt_plugins.restore.components import Components


@attrs.frozen(eq=False)
class Series:
    """`planes` (T, Z, C, H, W) are float32 components whose noise has variance 1 and `lags`.

    `synthesis` (C, C) takes them back to the channels of `source`, less `offset`.
    """

    planes: Array
    lags: Array
    synthesis: Array
    offset: Array
    source: NoisyBlock
    inner: Inner

    @classmethod
    def from_block(cls, block: NoisyBlock, inner: Inner) -> Self:
        shape = block.pixels.shape
        parts = Components.from_picture(as_one_picture(block))
        variances = np.maximum(parts.noise_variances, 1e-4 * parts.noise_variances.max())
        units = np.sqrt(variances)

        def stacked(tall: Array) -> Array:
            return np.moveaxis(tall.reshape(shape[2], *shape[:2], *shape[3:]), 0, 2)

        planes = stacked(parts.planes) / units.astype(np.float32)[:, None, None]
        lags = parts.autocovariances / variances[:, None, None]
        synthesis = np.linalg.inv(parts.analysis) * units
        offset = stacked(parts.offset).astype(np.float32)
        return cls(np.ascontiguousarray(planes), lags, synthesis, offset, block, inner)

    def denoise(
        self, plane: Array, scale: float = 1.0, noise: float = 1.0, draft: bool = False
    ) -> tuple[Array, Array]:
        """The stages' mean and variance for components (C, H, W) with noise of variance `noise`.

        The stages see it divided by `scale`, which should bring it to the contrast of one plane.
        """
        pixels = np.tensordot(self.synthesis / scale, plane, 1)[None, None]
        lags = self.source.autocovariance * (noise / scale**2)
        found = self.inner(
            attrs.evolve(self.source, pixels=pixels, autocovariance=lags), draft=draft
        )
        mean = np.tensordot(np.linalg.inv(self.synthesis) * scale, found.mean[0, 0], 1)
        # The stages give no covariance between channels, so the components share one variance.
        variance = found.variance[0, 0].sum(axis=0) * (scale**2 / np.sum(self.synthesis**2))
        return mean.astype(np.float32), variance.astype(np.float32)[None]

    def to_channels(
        self, place: tuple[int, ...], mean: Array, variance: Array, unit: float
    ) -> Estimate:
        """The estimate of the plane at `place`, from that of its components over `unit`."""
        return Estimate(
            np.tensordot(self.synthesis * unit, mean, 1) + self.offset[place],
            np.tensordot((self.synthesis * unit) ** 2, variance, 1),
        )


def as_one_picture(block: NoisyBlock) -> NoisyPicture:
    """The planes one above the other."""
    channels, _, width = block.pixels.shape[2:]
    tall = np.moveaxis(block.pixels, 2, 0).reshape(channels, -1, width)
    return NoisyPicture(tall, block.autocovariance)
