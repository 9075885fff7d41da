"""The one way through the denoiser, for an array, a file and an experiment alike.

`Restoration.restore_window`, and `_restore_tile` under it, show it from top to bottom.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, NoiseModel, Operator, parallel_map, progress
from hdphmt_plugins.restore.blocks import Place, Span, Window, tiles, windows
from hdphmt_plugins.restore.holes import holes_in
from hdphmt_plugins.restore.last_step import last_step
from hdphmt_plugins.restore.measure import Measurement, measure
from hdphmt_plugins.restore.noise.automatic import AutomaticNoise
from hdphmt_plugins.restore.sampling import has_equal_channels
from hdphmt_plugins.restore.stabilised import Stabilised
from hdphmt_plugins.restore.stack import Stack, float_type, with_nan
from hdphmt_plugins.restore.task import Denoise

# Windows up to this size take one thread each. Larger ones go in turn, which bounds the memory.
_SMALL_WINDOW_VALUES = 2**19
# One plane has steps that take one thread, so a second tile fills those gaps.
_TILES_AT_ONCE = 2


@attrs.frozen(eq=False)
class RestoredPlane:
    """`mean` and `std` are (C, H, W)."""

    mean: Array
    std: Array | None

    def towards(self, other: "RestoredPlane", share: float) -> "RestoredPlane":
        """A cross-fade that leaves equal values, holes among them, exactly as they are."""

        def faded(first: Array, second: Array) -> Array:
            with np.errstate(invalid="ignore"):
                return np.where(first == second, first, first + share * (second - first))

        std = None if self.std is None or other.std is None else faded(self.std, other.std)
        return RestoredPlane(faded(self.mean, other.mean), std)


@attrs.frozen(eq=False)
class _Part:
    """A tile of the `source` channels, whose result goes to the `target` ones."""

    source: slice
    target: slice
    rows: Span
    columns: Span

    @property
    def box(self) -> tuple[Any, ...]:
        return np.s_[..., self.source, self.rows.extent, self.columns.extent]


@attrs.frozen(eq=False, kw_only=True)
class Restoration:
    """A measured stack, ready to be denoised. `axes` are those along which neighbours count."""

    task: Denoise
    stack: Stack
    measured: Measurement
    axes: list[int]
    seed: int
    operator: Operator | None = None

    @classmethod
    def plan(
        cls,
        task: Denoise,
        stack: Stack,
        *,
        noise: NoiseModel,
        data_range: float | None,
        neighbours: bool,
        seed: int,
        hot_pixels: bool = False,
    ) -> Self:
        """Measure a stack that has no C axis."""
        axes = stack.related_axes if neighbours and task.uses_neighbours else []
        if not isinstance(noise, AutomaticNoise):  # a model that is named overrules a map
            stack = attrs.evolve(stack, deviation=None)
        measured = measure(stack, noise, data_range, hot_pixels)
        return cls(task=task, stack=stack, measured=measured, axes=axes, seed=seed)

    @property
    def notes(self) -> list[str]:
        """What the user is told was found and used."""
        noise, stack = self.measured.noise, self.stack
        if not noise.sigma:
            return ["no noise, so left as it is"]
        summary = "noise as in its map" if stack.deviation else noise.summary()
        if stack.count == 1:
            return [summary]
        names = {"T": "T", "Z": "Z", "I": "an unnamed axis"}
        used = [f"{names[stack.axes[axis]]} ({stack.shape[axis]} planes)" for axis in self.axes]
        how = f"using neighbours along {' and '.join(used)}" if used else "plane by plane"
        return [summary, how]

    @property
    def result_sides(self) -> tuple[int, ...]:
        return self.stack.plane_shape[1:]

    def planes(self, *, with_std: bool) -> Iterator[tuple[int, RestoredPlane]]:
        """Each plane with its number, window by window, holding only a few windows at a time."""
        every = list(self.windows())

        def restore(
            loaded: tuple[Window, Array, Array | None, Array | None],
        ) -> list[RestoredPlane]:
            return self.restore_window(*loaded, with_std=with_std)

        loaded = ((window, *self.read_window(window)) for window in every)
        is_small = every[0].numbers.size * math.prod(self.stack.plane_shape) <= _SMALL_WINDOW_VALUES
        results = parallel_map(restore, loaded) if is_small else map(restore, loaded)
        finished = _cross_faded(every, results)
        count = self.stack.count
        return iter(progress(finished, "planes", count) if count > 1 else finished)

    def gather(self, *, with_std: bool) -> list[Array]:
        """The whole mean and, if wanted, the whole deviation: (..., C, H, W)."""
        stack = self.stack
        outputs: list[Array] = []
        for number, plane in self.planes(with_std=with_std):
            parts = [plane.mean] if plane.std is None else [plane.mean, plane.std]
            if stack.count == 1:  # a large picture is not copied
                return [part.reshape(stack.shape + part.shape) for part in parts]
            outputs = outputs or [np.empty((stack.count, *p.shape), p.dtype) for p in parts]
            for output, part in zip(outputs, parts, strict=True):
                output[number] = part
        return [output.reshape(stack.shape + output.shape[1:]) for output in outputs]

    def windows(self) -> Iterator[Window]:
        return windows(self.stack, self.axes)

    def read_window(self, window: Window) -> tuple[Array, Array | None, Array | None]:
        """Its pixels (T, Z, C, H, W) as they are stored, and its mask and deviations, if any."""
        stack, numbers = self.stack, window.numbers.ravel().tolist()

        def stacked(read: Callable[[int], Array]) -> Array:
            planes = [np.broadcast_to(read(number), stack.plane_shape) for number in numbers]
            whole = np.stack(planes) if planes[1:] else planes[0]  # a large picture is not copied
            return whole.reshape(window.numbers.shape + stack.plane_shape)

        mask, deviations = (stacked(one) if one else None for one in (stack.mask, stack.deviation))
        return stacked(stack.read), mask, deviations

    def restore_window(
        self,
        window: Window,
        pixels: Array,
        mask: Array | None,
        deviations: Array | None,
        *,
        with_std: bool,
    ) -> list[RestoredPlane]:
        """A picture's whole way, from what `read_window` gave to the planes that are written.

        It reads nothing itself, so any thread or worker can run it.
        """
        data = with_nan(pixels, mask)
        holes, kept = self._holes(data)
        parts = self._parts(data)  # overlapping tiles

        def restore(part: _Part) -> Estimate:
            place = Place(window.numbers, part.rows.extent, part.columns.extent, deviations)
            return self._restore_tile(data[part.box], holes[part.box], place)

        at_once = _TILES_AT_ONCE if window.numbers.size == 1 else 1
        found = parallel_map(restore, parts, at_once=at_once)
        mean, std = self._joined(parts, found, data, with_std)
        kept = _resampled(kept, self.result_sides)  # what is no data comes back as it was
        np.copyto(mean, _resampled(pixels, self.result_sides), where=kept)
        if std is not None:
            std[kept] = np.where(np.isfinite(_resampled(data, self.result_sides)[kept]), 0, np.nan)
        return [
            RestoredPlane(mean[plane], None if std is None else std[plane])
            for plane in np.ndindex(data.shape[:2])
        ]

    def _restore_tile(self, data: Array, holes: Array, place: Place) -> Estimate:
        task, measured = self.task, self.measured  # the noise and the contrast, found by `plan`
        tile = np.where(holes, np.float64("nan"), data)
        stabilised = Stabilised(tile, measured.noise, place, measured.defects)
        block = stabilised.block
        if not (block.pixels.size and measured.data_range):  # no noise, or nothing else
            return Estimate(np.nan_to_num(tile), np.zeros(tile.shape))
        found = task.restore(block, measured.data_range, self.seed)  # the prior, the groups
        measured.check.add(block, found)
        if task.last_step:
            found = last_step(block, found)
        return stabilised.undo(found)

    def _parts(self, data: Array) -> list[_Part]:
        """A grey picture's equal channels are done once, except where a scale bar differs."""
        parts = []
        for rows, columns in self._tiles(data.shape):
            whole = _Part(slice(None), slice(None), rows, columns)
            if not self.measured.is_grey:
                parts.append(whole)
            elif has_equal_channels(np.moveaxis(data[whole.box], 2, 0)):
                parts.append(attrs.evolve(whole, source=slice(1)))
            else:
                each = (slice(c, c + 1) for c in range(data.shape[2]))
                parts += [_Part(one, one, rows, columns) for one in each]
        return parts

    def _joined(
        self, parts: list[_Part], found: Iterable[Estimate], data: Array, with_std: bool
    ) -> tuple[Array, Array | None]:
        """The parts' means and deviations, faded into each other."""
        sides = self.result_sides
        mean = np.zeros(data.shape[:3] + sides, float_type(data.dtype))
        variance = np.zeros_like(mean) if with_std else None
        # Keeps variances within float32 in any units.
        unit = self.measured.noise.sigma or self.measured.data_range or 1.0
        found = progress(found, "tiles", len(parts)) if parts[1:] else found
        for part, tile in zip(parts, found, strict=True):
            weights = np.outer(part.rows.weights, part.columns.weights)
            height, width = (weights := _resampled(weights, tile.mean.shape[3:])).shape
            top = part.rows.extent.start * sides[0] // data.shape[3]
            left = part.columns.extent.start * sides[1] // data.shape[4]
            box = np.s_[..., part.target, top : top + height, left : left + width]
            mean[box] += tile.mean * weights
            if variance is not None:
                variance[box] += tile.variance * (weights / unit**2)
        if variance is not None:
            np.sqrt(variance, out=variance)
            variance *= unit
        return mean, variance

    def _tiles(self, shape: tuple[int, ...]) -> list[tuple[Span, Span]]:
        return tiles(shape, self.task.tile)

    def _holes(self, data: Array) -> tuple[Array, Array]:
        """The pixels that are not data, and those that come back as they are."""
        holes = np.empty(data.shape, bool)
        for plane in np.ndindex(data.shape[:2]):
            holes[plane] = holes_in(data[plane])
        return holes, holes


def _resampled(planes: Array, sides: tuple[int, ...]) -> Array:
    """The nearest value for each pixel of a result, which an operator may make larger."""
    if planes.shape[-2:] == sides:
        return planes
    rows, columns = (np.arange(n) * m // n for n, m in zip(sides, planes.shape[-2:], strict=True))
    return planes[..., rows[:, None], columns]


def _cross_faded(
    every: list[Window], results: Iterator[list[RestoredPlane]]
) -> Iterator[tuple[int, RestoredPlane]]:
    waiting: dict[int, RestoredPlane] = {}
    for window in every:
        for number, weight, plane in zip(
            window.numbers.ravel().tolist(),
            window.weights.ravel().tolist(),
            next(results),
            strict=True,
        ):
            if number in waiting:
                yield number, waiting.pop(number).towards(plane, weight)
            elif weight == 1:
                yield number, plane
            elif weight > 0:
                waiting[number] = plane
