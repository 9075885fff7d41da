"""The pass that denoises neighbouring planes together."""

from itertools import product
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Estimate,
    Inner,
    NoisyBlock,
    Rng,
    StackPass,
    TreeModel,
    parallel_map,
    within,
)
from hdphmt_plugins.restore.components import related_channels
from hdphmt_plugins.restore.filling import filled
from hdphmt_plugins.restore.neighbours import alignment, blend
from hdphmt_plugins.restore.neighbours.alignment import related_sets
from hdphmt_plugins.restore.neighbours.blend import estimates
from hdphmt_plugins.restore.neighbours.pilot import RelatedPlanes, as_one_picture

_MIN_SIDE = 4


@attrs.frozen(kw_only=True, eq=False)
class Neighbours(StackPass):
    """Uses the planes beside each one, in depth and time, as far as they are alike.

    A pilot comes from the stages, in a transform along the stack. Groups of similar patches from
    several planes then refine it, in `rounds`.
    """

    name: ClassVar[str] = "neighbours"

    rounds: int = attrs.field(default=3, validator=within(1, 8))

    def run(self, model: TreeModel, block: NoisyBlock, inner: Inner, rng: Rng) -> Estimate:
        shape = block.pixels.shape
        if shape[:2] == (1, 1) or min(shape[3:]) < _MIN_SIDE or not block.autocovariance.any():
            return block.map_planes(inner)
        sets = _related_planes(block)
        if all(len(times) * len(depths) == 1 for times, depths in sets):
            return block.map_planes(inner)
        mean, variance = np.empty(shape), np.empty(shape)
        for times, depths in sets:
            alike = _taken(block.pixels, times, depths)
            if block.holes is not None:
                alike = filled(alike, _taken(block.holes, times, depths), (0, 1, 3, 4))
            planes = attrs.evolve(block, pixels=alike, holes=None)
            if len(times) * len(depths) == 1:
                found = inner(planes)
                mean[times, depths], variance[times, depths] = found.mean, found.variance
                continue
            for channels in related_channels(as_one_picture(planes)):
                pixels = alike if len(channels) == shape[2] else alike[:, :, channels]
                lags = block.autocovariance[np.ix_(channels, channels)]
                part = attrs.evolve(planes, pixels=pixels, autocovariance=lags)
                found = self._denoise(part, inner)
                place = np.ix_(times, depths, channels)
                mean[place], variance[place] = found.mean, found.variance
        return Estimate(mean, variance)

    def _denoise(self, block: NoisyBlock, inner: Inner) -> Estimate:
        """Planes that are all related, in channels that are."""
        if len(block.pixels) == 1:  # drift is followed along the first axis
            found = self._denoise(attrs.evolve(block, pixels=block.pixels.swapaxes(0, 1)), inner)
            return Estimate(found.mean.swapaxes(0, 1), found.variance.swapaxes(0, 1))
        related = RelatedPlanes.from_block(block, inner)
        rounds = estimates(related, self.rounds)
        power = blend.residual_power(rounds)

        def finish(place: tuple[int, ...]) -> Estimate:
            mean, variance = blend.blended(rounds.plane(place), power, self.rounds)
            return related.to_channels(place, mean, variance, rounds.unit)

        places = list(np.ndindex(block.pixels.shape[:2]))
        means, variances = np.empty((2, *block.pixels.shape), np.float32)
        for place, one in zip(places, parallel_map(finish, places), strict=True):
            means[place], variances[place] = one.mean, one.variance
        return Estimate(means, variances)


def _related_planes(block: NoisyBlock) -> list[tuple[Array, Array]]:
    """Each set of alike planes, as its numbers along T and along Z."""
    n_times, n_depths, *plane_shape = block.pixels.shape
    lags = np.einsum("aayx->ayx", block.autocovariance)
    variances = np.maximum(lags.max(axis=(1, 2), keepdims=True), 1e-4 * lags.max())
    planes = (block.pixels / np.sqrt(variances)).astype(np.float32).reshape(-1, *plane_shape)
    spectrum = alignment.noise_spectrum(lags / variances, block.pixels.shape[-2:])
    shown = alignment.structure(planes, spectrum)
    shown = shown.reshape(n_times, n_depths, *shown.shape[1:])
    along = (
        related_sets(lines.reshape(len(lines), -1, *shown.shape[-2:]))
        for lines in (shown, shown.swapaxes(0, 1))
    )
    return [(times, depths) for times, depths in product(*along)]


def _taken(pixels: Array, *numbers: Array) -> Array:
    """These entries of the leading axes, with no copy if they are all."""
    is_whole = pixels.shape[: len(numbers)] == tuple(len(one) for one in numbers)
    return pixels if is_whole else pixels[np.ix_(*numbers)]
