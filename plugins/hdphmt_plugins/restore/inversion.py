"""The driver's way for a stack that went through an operator, as a blur or a mask."""

from collections.abc import Iterator
from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, InputError, Operator, PluginError
from hdphmt_plugins.restore.blocks import Place, Span, Window, tiles, volumes
from hdphmt_plugins.restore.driver import Restoration
from hdphmt_plugins.restore.holes import outliers_in
from hdphmt_plugins.restore.stabilised import weighted
from hdphmt_plugins.restore.stack import Stack


@attrs.frozen(eq=False, kw_only=True)
class Inversion(Restoration):
    """`sides` are the result's height and width, and `depth_axis` is a 3-D operator's Z."""

    operator: Operator
    sides: tuple[int, int]
    depth_axis: int | None

    @classmethod
    def of(cls, plain: Restoration, operator: Operator) -> Self:
        stack = plain.stack
        return cls(
            task=plain.task,
            stack=stack,
            # What is said when no noise is found, that nothing was done, does not hold here.
            measured=attrs.evolve(plain.measured, asked=None),
            axes=plain.axes,
            seed=plain.seed,
            operator=operator,
            sides=_result_sides(operator, data_shape(stack, operator)),
            depth_axis=_depth_axis(stack, operator),
        )

    @property
    def notes(self) -> list[str]:
        found = super().notes if self.measured.noise.sigma else ["no noise"]
        if self.depth_axis is not None:
            found = [found[0], f"as a volume of {self.stack.shape[self.depth_axis]} planes"]
        return [self.operator.summary(), *found]

    @property
    def result_sides(self) -> tuple[int, ...]:
        return self.sides

    def windows(self) -> Iterator[Window]:
        if self.depth_axis is None:
            return super().windows()
        reach = self.operator.reach or (self.stack.count,)
        return volumes(self.stack, self.depth_axis, reach[0])

    def _tiles(self, shape: tuple[int, ...]) -> list[tuple[Span, Span]]:
        if self.operator.reach is None:
            return tiles(shape, max(shape))
        reach = self.operator.reach[-2:]
        if self.task.tile is None and max(shape[3:]) <= 8 * max(reach):
            return tiles(shape, max(shape))  # tiles would be mostly overlap
        scale = self.sides[0] // shape[3]  # a tile takes the room of its result
        return tiles((shape[0] * scale**2, *shape[1:]), self.task.tile, reach)

    def _holes(self, data: Array) -> tuple[Array, Array]:
        holes, _ = super()._holes(data)
        absent = ~np.isfinite(data)
        if self.operator.missing is not None:
            is_exact = not self.measured.noise.sigma and self._only_masks(data.shape)
            return absent, (~absent if is_exact else holes & ~absent)
        if self.operator.reach is None:  # the data's pixels are not the result's
            return absent, np.zeros_like(absent)
        if not self.measured.noise.sigma:  # then a flat region is as likely data as padding
            return absent, absent
        # A hot pixel was not blurred, and undoing a blur would make it ring.
        outliers = np.zeros_like(holes)
        for plane in np.ndindex(data.shape[:2]):
            for rows, columns in tiles((1, 1, *data.shape[2:]), None):
                box = (*plane, slice(None), rows.extent, columns.extent)
                outliers[box] |= outliers_in(np.where(holes[box], np.nan, data[box]))
        return holes | outliers, holes if self.measured.hot_pixels else holes | outliers

    def _only_masks(self, shape: tuple[int, ...]) -> bool:
        if self.operator.reach != (0, 0) or self.sides != shape[3:]:
            return False
        rows, columns = (slice(0, min(side, 64)) for side in shape[3:])
        probe = np.random.default_rng(0).random((rows.stop, columns.stop))
        seen = self.operator.for_tile(rows, columns).forward(probe)
        return bool(((seen == probe) | (seen == 0)).all())

    def _restore_block(self, pixels: Array, holes: Array, place: Place) -> Estimate:
        operator = self.operator
        if operator.reach is not None:
            operator = operator.for_tile(place.rows, place.columns)
        block = weighted(pixels, holes, self.measured.noise, place, operator)
        # A flat picture has no contrast to scale by, and any scale gives the same for it.
        data_range = self.measured.data_range or float(np.abs(block.pixels).max()) or 1.0
        empty = holes.all(axis=(3, 4) if operator.ndim == 2 else (1, 3, 4), keepdims=True)
        if empty.any() and operator.missing is not None:
            raise InputError(
                f"there is nothing to fill in from: rows {place.rows.start} to {place.rows.stop} "
                f"and columns {place.columns.start} to {place.columns.stop} of a plane hold no "
                "data. The mask must be True, or not 0, only where data is missing."
            )
        return self.task.restore(block, data_range, self.seed)


def data_shape(stack: Stack, operator: Operator) -> tuple[int, ...]:
    """Of what the operator acts on. Refuses a stack that it cannot have given."""
    axis = _depth_axis(stack, operator)
    shape = (*([] if axis is None else [stack.shape[axis]]), *stack.plane_shape[1:])
    operator.check(shape)
    return shape


def _depth_axis(stack: Stack, operator: Operator) -> int | None:
    if operator.ndim == 2:
        return None
    axis = stack.axes.find("Z") if "Z" in stack.axes else stack.axes.rfind("I")
    if axis < 0:
        raise InputError(
            f"{operator.summary()}: it has 3 dimensions, and the picture has no Z axis. Give one "
            'of 2 dimensions, or name a volume\'s axes, as in axes="ZYX" (--axes ZYX).'
        )
    return axis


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
