"""All that lies around a denoiser's stages: the noise, missing pixels, tiles and stacks."""

from collections.abc import Callable, Iterator
from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, NoiseModel, PluginError, parallel_map, progress
from hdphmt_plugins.tasks.contrast import contrast_range
from hdphmt_plugins.tasks.denoise import Denoise
from hdphmt_plugins.tasks.holes import filled, holes_in
from hdphmt_plugins.tasks.oversampling import with_half_size
from hdphmt_plugins.tasks.tiles import crop_boxes, tiles_of

# The noise and the contrast are measured on this many values at most, from this many planes.
_MEASURED_VALUES = 3 * 2**19
_MEASURED_PLANES = 8
_MOST_PLANES_TRIED = 64
# Planes up to this size take one thread each. Larger ones go in turn, which bounds the memory.
_SMALL_PLANE_VALUES = 2**19


@attrs.frozen(eq=False)
class Stack:
    """`count` planes of one `shape` (C, H, W), which `read(index)` gives in any real type."""

    read: Callable[[int], Array]
    count: int
    shape: tuple[int, int, int]


@attrs.frozen(eq=False)
class RestoredPlane:
    """`mean` and `std` are (C, H, W); `error` is the posterior variance, averaged over data."""

    mean: Array
    std: Array | None
    error: float


@attrs.frozen(eq=False, kw_only=True)
class Restorer:
    """A task, and what it measured once in a picture or stack for all its planes and tiles."""

    task: Denoise
    noise: NoiseModel
    data_range: float
    is_grey: bool  # stored as equal channels, whose noise is one and the same
    seed: int

    @classmethod
    def measuring(
        cls, task: Denoise, stack: Stack, noise: NoiseModel, data_range: float | None, seed: int
    ) -> Self:
        crops = _crops_of(stack)
        is_grey = crops.shape[1] > 1 and _has_equal_channels(crops.swapaxes(0, 1))
        if is_grey:
            crops = crops[:, :1]
        noise = noise.estimate(crops)
        if noise.sigma is None:
            raise PluginError(f"the noise model {noise.name!r} left sigma unset in `estimate`.")
        if data_range is None:
            data_range = _contrast(crops, noise)
        return cls(task=task, noise=noise, data_range=data_range, is_grey=is_grey, seed=seed)

    def restore(self, plane: Array, *, with_std: bool) -> RestoredPlane:
        if self.is_grey and len(plane) > 1:
            return self._restore_grey(plane, with_std)
        dtype = float_type(plane.dtype)
        holes = holes_in(plane)
        mean = np.zeros(plane.shape, dtype)
        variance = np.zeros(plane.shape, dtype) if with_std else None
        unit = self.noise.sigma or 1.0  # keeps variances within float32 in any units
        total = 0.0
        tiles = tiles_of(plane.shape[1], plane.shape[2], self.task.tile_side(len(plane)))
        for rows, columns in progress(tiles, "tiles") if len(tiles) > 1 else tiles:
            box = np.s_[:, rows.pixels, columns.pixels]
            tile_mean, tile_variance = self._restore_tile(plane[box].astype(np.float64), holes[box])
            weights = np.outer(rows.weights, columns.weights)
            mean[box] += tile_mean * weights
            tile_variance = tile_variance * weights * ~holes[box]
            total += tile_variance.sum()
            if variance is not None:
                variance[box] += tile_variance / unit**2
        np.copyto(mean, plane, where=holes)
        if variance is not None:
            np.sqrt(variance, out=variance)
            variance *= unit
            variance[~np.isfinite(mean)] = np.nan
        return RestoredPlane(
            mean, variance, total / max(holes.size - int(np.count_nonzero(holes)), 1)
        )

    def _restore_tile(self, pixels: Array, holes: Array) -> tuple[Array, Array]:
        pixels = filled(pixels, holes)
        autocovariance = self.noise.autocovariance(len(pixels))
        # Channels without noise, or without anything else, stay exactly as they are.
        noisy = np.einsum("aayx->ayx", autocovariance).any(axis=(1, 2))
        noisy &= np.ptp(pixels, axis=(1, 2)) > 0
        if not noisy.any() or self.data_range == 0:
            return pixels, np.zeros_like(pixels)
        stabilised = self.noise.stabilise(pixels)
        inputs = stabilised[noisy], autocovariance[noisy][:, noisy]
        found = self._run_stages(*inputs)
        # Plain white noise gets the preset's stages and nothing else, as in the literature.
        if stabilised is not pixels or autocovariance.shape[2:] != (1, 1):
            found = with_half_size(found, *inputs, self._run_stages)
        mean, variance = stabilised.copy(), np.zeros_like(pixels)
        mean[noisy], variance[noisy] = found.mean, np.maximum(found.variance, 0)
        mean, variance = self.noise.undo(mean, variance, pixels)
        mean[~noisy] = pixels[~noisy]
        return mean, variance

    def _run_stages(self, pixels: Array, autocovariance: Array) -> Estimate:
        # Every tile gets the same random numbers, so that neighbours agree where they overlap.
        rng = np.random.default_rng(self.seed)
        return self.task.run_stages(pixels, autocovariance, self.data_range, rng)

    def _restore_grey(self, plane: Array, with_std: bool) -> RestoredPlane:
        if _has_equal_channels(plane):
            channels = [self.restore(plane[:1], with_std=with_std)] * len(plane)
        else:  # colour outside the measured crops, such as a scale bar
            channels = [self.restore(channel[None], with_std=with_std) for channel in plane]
        deviations = [channel.std for channel in channels if channel.std is not None]
        return RestoredPlane(
            np.concatenate([channel.mean for channel in channels]),
            np.concatenate(deviations) if deviations else None,
            float(np.mean([channel.error for channel in channels])),
        )


def restore_planes(
    stack: Stack, restorer_of: Callable[[int], Restorer], *, with_std: bool
) -> Iterator[RestoredPlane]:
    """The restored planes in order, holding only a few at a time."""

    def restore(numbered: tuple[int, Array]) -> RestoredPlane:
        index, plane = numbered
        return restorer_of(index).restore(plane, with_std=with_std)

    planes = ((index, stack.read(index)) for index in range(stack.count))
    small = np.prod(stack.shape) <= _SMALL_PLANE_VALUES
    restored = parallel_map(restore, planes) if small else map(restore, planes)
    return iter(progress(restored, "planes", stack.count) if stack.count > 1 else restored)


def float_type(dtype: np.dtype[np.generic]) -> np.dtype[np.generic]:
    """float32 for types whose every value it holds, and float64 for the rest."""
    return np.dtype(np.float32 if np.can_cast(dtype, np.float32) else np.float64)


def _crops_of(stack: Stack) -> Array:
    """(n, C, h, w) in float64, spread over the planes that hold data, with NaN for holes."""
    channels, height, width = stack.shape
    most_pixels = _MEASURED_VALUES // max(channels, 2)
    wanted = min(
        stack.count, max(_MEASURED_PLANES, most_pixels // (height * width)), _MOST_PLANES_TRIED
    )
    boxes = crop_boxes(height, width, most_pixels // wanted)
    found: list[Array] = []
    for index in _evenly_spread(stack.count, wanted):
        plane = stack.read(index)
        holes = holes_in(plane)
        crops = np.stack(
            [np.where(holes[:, *box], np.float64("nan"), plane[:, *box]) for box in boxes]
        )
        if not np.isnan(crops).all():
            found.append(crops.astype(np.float64, copy=False))
        if len(found) == wanted:
            break
    return np.concatenate(found) if found else np.full((1, channels, 1, 1), np.nan)


def _evenly_spread(count: int, wanted: int) -> list[int]:
    """`wanted` planes from all over the stack, then others to stand in for blank ones."""
    spreads = (np.linspace(0, count - 1, number).round() for number in (wanted, _MOST_PLANES_TRIED))
    return list(dict.fromkeys(int(index) for spread in spreads for index in spread))


def _has_equal_channels(pixels: Array) -> bool:
    return all(np.array_equal(pixels[0], channel, equal_nan=True) for channel in pixels[1:])


def _contrast(crops: Array, noise: NoiseModel) -> float:
    # Crops one above the other, without the rows and columns that hold no data.
    pixels = np.concatenate(list(crops), axis=1)
    holes = np.isnan(pixels)
    if holes.all():
        return 0.0
    kept = np.ix_(range(len(pixels)), ~holes.all(axis=(0, 2)), ~holes.all(axis=(0, 1)))
    stabilised = noise.stabilise(filled(pixels[kept], holes[kept]))
    return contrast_range(stabilised, noise.autocovariance(len(pixels)))
