"""Everything that the noise models measure in a picture, each worked out when first asked for."""

from collections.abc import Sequence
from functools import cached_property

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.noise.blocks import Blocks, blocks_of, halved
from hdphmt_plugins.noise.floor import floor_of, white_variance
from hdphmt_plugins.noise.levels import Levels, levels_of
from hdphmt_plugins.noise.separation import SCALES
from hdphmt_plugins.noise.spectrum import Spectrum, spectrum_of
from hdphmt_plugins.noise.stabiliser import Stabiliser, clipping_limits

_ENOUGH_BLOCKS = 30  # about 28 x 28 pixels
_FEW_PHOTONS = 1.0  # a pixel; below it, noise is too far from Gaussian for blocks to be ranked
_EXTREME = 0.03  # of the range, at either end
_DARKEST_VARIANCE = 1e-3  # of the mean
_MEDIAN_OF_ABSOLUTE_GAUSSIAN = 0.6745


class Survey:
    def __init__(self, crops: Array) -> None:
        self.crops = crops
        self.channels = crops.shape[1]

    @cached_property
    def limits(self) -> list[tuple[float, float]]:
        return [clipping_limits(channel) for channel in self.crops.swapaxes(0, 1)]

    @cached_property
    def blocks(self) -> Blocks:
        low, high = np.array(self.limits).T[..., None, None]
        return blocks_of(self.crops, (self.crops <= low) | (self.crops >= high))

    @property
    def is_large_enough(self) -> bool:
        """Whether anything but one white level can be measured."""
        return len(self.blocks) >= _ENOUGH_BLOCKS and bool(self.blocks.coefficients.any())

    @cached_property
    def levels(self) -> list[Levels]:
        return [levels_of(self.blocks, channel) for channel in range(self.channels)]

    @cached_property
    def white_variances(self) -> Array:
        if not self.is_large_enough:
            return np.array([_variance_by_differences(c) for c in self.crops.swapaxes(0, 1)])
        floors = (floor_of(self.blocks, channel**2) for channel in self.blocks.coefficients)
        return np.array([white_variance(floor) for floor in floors])

    def spectrum(self, stabilisers: Sequence[Stabiliser] = ()) -> Spectrum:
        """Of the noise as it is, or as these stabilisers leave it."""
        pyramid, crops = [self.blocks], self.crops
        for _ in range(SCALES - 1):
            crops = halved(crops)
            pyramid.append(blocks_of(crops))
        pyramid = [
            self._telling(blocks, stabilisers, 2**scale) for scale, blocks in enumerate(pyramid)
        ]
        return spectrum_of(pyramid)

    def _telling(
        self, blocks: Blocks, stabilisers: Sequence[Stabiliser], brightening: int
    ) -> Blocks:
        """The blocks, each scaled by its stabiliser's slope, less those where noise is atypical:
        near black or white, where cameras flatten it, and where there are very few photons."""
        means = blocks.means / brightening
        low, high = self._range[..., None]
        position = (means - low) / np.where(high > low, high - low, np.inf)
        extreme = (position > 1 - _EXTREME) | ((position < _EXTREME) & (high > low))
        slopes = np.ones_like(means)
        for channel, one in enumerate(stabilisers):
            variances = one.variance_at(means[channel])
            if one.sigma > 0:
                slopes[channel] = np.maximum(variances / one.sigma**2, _DARKEST_VARIANCE) ** -0.5
            if one.gain > 0 and len(blocks):
                fewest = min(_FEW_PHOTONS * one.gain**2, float(np.quantile(variances, 0.6)))
                extreme[channel] = (position[channel] > 1 - _EXTREME) | (variances < fewest)
        scaled = attrs.evolve(blocks, coefficients=blocks.coefficients * slopes[..., None])
        kept = ~extreme.any(axis=0)
        return scaled.only(kept) if kept.sum() >= max(_ENOUGH_BLOCKS, 0.3 * len(kept)) else scaled

    @cached_property
    def _range(self) -> Array:
        """(2, C): each channel's ends, but for stray pixels."""
        values = np.moveaxis(self.crops, 1, 0).reshape(self.channels, -1)
        return np.asarray(np.nanquantile(values, [0.001, 0.999], axis=1))

    def mean_variance(self, channel: int, stabiliser: Stabiliser) -> float:
        values = self.crops[:, channel].ravel()
        values = self.blocks.means[channel] if len(self.blocks) else values[~np.isnan(values)]
        return float(stabiliser.variance_at(values).mean()) if len(values) else 0.0


def _variance_by_differences(crops: Array) -> float:
    """For pictures too small or too thin for blocks: the median second difference."""
    gain = 1
    for axis in (1, 2):
        if crops.shape[axis] >= 3:
            crops, gain = np.diff(crops, 2, axis=axis), gain * 6
    sizes = np.abs(crops[~np.isnan(crops)])
    if gain == 1 or not len(sizes):
        return 0.0
    return float((np.median(sizes) / _MEDIAN_OF_ABSOLUTE_GAUSSIAN) ** 2 / gain)
