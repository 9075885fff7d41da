"""The way for a stack that went through an operator, as a blur or a mask."""

from collections.abc import Iterator
from typing import Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Estimate,
    InputError,
    NoiseModel,
    NoisyBlock,
    Operator,
    PluginError,
    parallel_map,
)
from hdphmt_plugins.restore.blocks import Place, Span, Window, tiles, volumes
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.components import channel_variances
from hdphmt_plugins.restore.filling import boxes_around, filled
from hdphmt_plugins.restore.holes import outliers_in
from hdphmt_plugins.restore.pipeline import Restoration
from hdphmt_plugins.restore.stabilised import local_noise, mean_autocovariance
from hdphmt_plugins.restore.stack import Stack, depth_axis

_MIN_OUTLIER = 10.0  # deviations of the noise at that pixel
# A pixel's noise is that of the mean within this many pixels. Its own value would give dark draws
# more weight than bright ones, and so dim the result.
_LEVEL_WIDTH = 1.5
_HOLE_CONTEXT = (2, 2, 64, 16, 16)  # along T, Z, C, Y and X, at least


@attrs.frozen(eq=False, kw_only=True)
class Inversion(Restoration):
    """`sides` are the result's height and width."""

    operator: Operator
    sides: tuple[int, int]

    @classmethod
    def of(cls, plain: Restoration, operator: Operator) -> Self:
        operator, shape = data_shape(plain.stack, operator)
        fields = attrs.asdict(plain, recurse=False)
        fields["operator"] = operator
        # What is said when no noise is found, that nothing was done, does not hold here.
        is_grey = plain.measured.is_grey and operator.for_channel(0) is operator
        fields["measured"] = attrs.evolve(plain.measured, asked=None, is_grey=is_grey)
        return cls(**fields, sides=_result_sides(operator, shape))

    @property
    def notes(self) -> list[str]:
        found = super().notes if self.measured.noise.sigma else ["no noise"]
        if self.operator.ndim == 3:
            found[1:] = [f"as a volume of {self.stack.shape[depth_axis(self.stack.axes)]} planes"]
        return [self.operator.summary(), *found]

    @property
    def result_sides(self) -> tuple[int, ...]:
        return self.sides

    def windows(self) -> Iterator[Window]:
        if self.operator.ndim == 2:
            return super().windows()
        reach = self.operator.reach or (self.stack.count,)
        return volumes(self.stack, depth_axis(self.stack.axes), reach[0])

    def _tiles(self, shape: tuple[int, ...]) -> list[tuple[Span, Span]]:
        if self.operator.reach is None:
            return tiles(shape, max(shape))
        reach = self.operator.reach[-2:]
        if self.task.tile is None and max(shape[3:]) <= 8 * max(reach):
            return tiles(shape, max(shape))  # tiles would be mostly overlap
        scale = self.sides[0] // shape[3]  # a tile takes the room of its result
        return tiles((shape[0] * scale**2, *shape[1:]), self.task.tile, reach)

    def _holes(self, data: Array) -> tuple[Array, Array]:
        absent = ~np.isfinite(data)
        if self._keeps_known:
            return absent, ~absent
        if self.operator.missing is not None:
            return absent, super()._holes(data)[0] & ~absent
        if self.operator.reach is None:  # the data's pixels are not the result's
            return absent, np.zeros_like(absent)
        if not self.measured.noise.sigma:  # then a flat region is as likely data as padding
            return absent, absent
        holes = super()._holes(data)[0]
        for plane in np.ndindex(data.shape[:3]):
            holes[plane] &= ~_glare(data[plane], holes[plane] & ~absent[plane])
        return holes, holes

    @property
    def _keeps_known(self) -> bool:
        """Whether the data have no noise, and the operator does nothing but leave some out."""
        operator, sides = self.operator, self.stack.plane_shape[1:]
        if self.measured.noise.sigma or operator.missing is None or operator.reach != (0, 0):
            return False
        rows, columns = (slice(0, min(side, 64)) for side in sides)
        probe = np.random.default_rng(0).random((rows.stop, columns.stop))
        seen = operator.for_tile(rows, columns).forward(probe) if self.sides == sides else -1
        return bool(np.all((seen == probe) | (seen == 0)))

    def _restore_tile(self, pixels: Array, holes: Array, place: Place) -> Estimate:
        operator, noise = self.operator, self.measured.noise
        if operator.missing is not None and holes.all(axis=(0, 1, 3, 4)).any():
            raise InputError(
                f"there is nothing to fill in from: rows {place.rows.start} to {place.rows.stop} "
                f"and columns {place.columns.start} to {place.columns.stop} hold no data. The "
                "mask must be True, or not 0, only where data is missing."
            )
        if operator.reach is not None:
            operator = operator.for_tile(place.rows, place.columns)
        block = _weighted(pixels, holes, noise, place, operator)
        if self._keeps_known:
            return self._near_holes(block, holes, place)
        if operator.missing is not None or operator.reach is None or not noise.sigma:
            return self._solved(block)
        # A hot pixel was not blurred, and undoing a blur would make it ring.
        outliers = _outliers(block, holes)
        if not outliers.any():
            return self._solved(block)
        found = self._solved(_weighted(pixels, holes | outliers, noise, place, operator))
        if not self.measured.hot_pixels and found.mean.shape == pixels.shape:
            found.mean[outliers], found.variance[outliers] = pixels[outliers], noise.sigma**2
        return found

    def _near_holes(self, block: NoisyBlock, holes: Array, place: Place) -> Estimate:
        def solved(box: tuple[slice, ...]) -> Estimate:
            rows, columns = (
                slice(tile.start + part.start, min(tile.start + part.stop, tile.stop))
                for tile, part in zip((place.rows, place.columns), box[3:], strict=True)
            )
            operator, weights = self.operator.for_tile(rows, columns), 1.0 * ~holes[box]
            return self._solved(
                attrs.evolve(block, pixels=block.pixels[box], weights=weights, operator=operator)
            )

        mean, variance = block.pixels.copy(), np.zeros_like(block.pixels)
        boxes = boxes_around(holes, _HOLE_CONTEXT)
        for box, found in zip(boxes, parallel_map(solved, boxes), strict=True):
            mean[box], variance[box] = found.mean, found.variance
        return Estimate(mean, variance)

    def _solved(self, block: NoisyBlock) -> Estimate:
        # A flat picture has no contrast to scale by, and any scale gives the same for it.
        data_range = self.measured.data_range or float(np.abs(block.pixels).max()) or 1.0
        return self.task.restore(block, data_range, self.seed)


def data_shape(stack: Stack, operator: Operator) -> tuple[Operator, tuple[int, ...]]:
    """The operator of this stack, and the shape that it acts on. Refuses one that does not fit."""
    axis, (channel, count) = depth_axis(stack.axes), stack.channel
    shape = (*([] if axis < 0 else [stack.shape[axis]]), *stack.plane_shape[1:])
    channels = count if count > 1 else stack.plane_shape[0]
    operator = operator.for_recording(shape, channels, stack.metadata)
    if operator.ndim > len(shape):
        raise InputError(
            f"{operator.summary()}: it has 3 dimensions, and the picture has no Z axis. Give one "
            'of 2 dimensions, or name a volume\'s axes, as in axes="ZYX" (--axes ZYX).'
        )
    operator.check(shape := shape[-operator.ndim :])
    return operator.for_channel(channel) if count > 1 else operator, shape


def _weighted(
    pixels: Array, holes: Array, noise: NoiseModel, place: Place, operator: Operator
) -> NoisyBlock:
    """The block for a solver: its values stay linear, and the noise's size becomes weights."""
    values, variances, each = np.empty(pixels.shape), np.empty(pixels.shape), []
    for index in np.ndindex(pixels.shape[:2]):
        values[index] = filled(pixels[index].astype(np.float64), holes[index])
        local = local_noise(noise, place, index, values[index])
        each.append(local.autocovariance(pixels.shape[2]))
        slopes = _slopes(local, values[index])
        variances[index] = channel_variances(each[-1])[:, None, None] / slopes**2
    lags = mean_autocovariance(each)
    typical = channel_variances(lags)[:, None, None]
    weights = np.divide(typical, variances, np.ones_like(values), where=variances > 0)
    return NoisyBlock(values, lags, operator=operator, weights=weights * ~holes)


def _slopes(noise: NoiseModel, plane: Array) -> Array:
    """Of the stabilising transform, which is steep where the noise is small."""
    stabilised = noise.stabilise(plane)
    if stabilised.shape != plane.shape:
        raise InputError(
            f"{noise.name} noise is only for denoising. Denoise first, and restore that result."
        )
    if not noise.sigma or np.array_equal(stabilised, plane):
        return np.ones(1)
    levels, step = blur(plane, _LEVEL_WIDTH), noise.sigma / 100
    return np.asarray(
        np.maximum((noise.stabilise(levels + step) - noise.stabilise(levels)) / step, 1e-3)
    )


def _glare(plane: Array, flat: Array) -> Array:
    """The `flat` pixels at the highest value, if the data rise to it and so are no padding's."""
    if not flat.any():
        return flat
    from scipy import ndimage

    top = flat & (plane == np.nanmax(plane))
    rim, rest = plane[ndimage.binary_dilation(top) & ~top], plane[np.isfinite(plane) & ~top]
    if not (np.isfinite(rim).any() and rest.size):
        return np.zeros_like(flat)
    return np.asarray(top & (2 * np.nanmedian(rim) > np.median(rest) + np.nanmax(plane)))


def _outliers(block: NoisyBlock, holes: Array) -> Array:
    """Pixels far from all around them, and further than the noise at that brightness goes."""
    assert block.weights is not None
    data = np.where(holes, np.nan, block.pixels)
    found = outliers_in(data.reshape(-1, *data.shape[3:])).reshape(data.shape)
    variances = np.einsum("ccyx->cyx", block.autocovariance).max(axis=(1, 2), keepdims=True)
    with np.errstate(over="ignore"):
        excess = np.abs(block.pixels - filled(block.pixels, found)) * np.sqrt(block.weights)
    return np.asarray(found & (excess >= _MIN_OUTLIER * np.sqrt(variances)))


def _result_sides(operator: Operator, shape: tuple[int, ...]) -> tuple[int, int]:
    """Found on a small tile if there are tiles, so that a large picture costs nothing."""
    probed = shape
    if operator.reach is not None:
        probed = tuple(min(n, 2 * r + 16) for n, r in zip(shape, operator.reach, strict=True))
        operator = operator.for_tile(slice(0, probed[-2]), slice(0, probed[-1]))
    scene = operator.adjoint(np.zeros(probed, np.float32))
    if (given := operator.forward(scene).shape) != probed:
        raise PluginError(
            f"the operator {operator.name!r} takes data of shape {probed} to a scene of shape "
            f"{scene.shape}, and that to data of shape {given}. The first and last must agree."
        )
    framed = scene[operator.frame(scene.shape)].shape
    if framed[:-2] != probed[:-2]:
        raise PluginError(f"the operator {operator.name!r} must keep the number of planes.")
    return framed[-2] * shape[-2] // probed[-2], framed[-1] * shape[-1] // probed[-1]
