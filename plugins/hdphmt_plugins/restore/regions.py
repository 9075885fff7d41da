"""Each labelled region's true mean, with its standard error.

The denoised picture is shrunk, and its pixels' errors go together, so the figures come from the
noisy data. The picture only says how the noise behaves there.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from hdphmt_core import Array, InputError, NoiseModel
from hdphmt_plugins.restore.blocks import Place
from hdphmt_plugins.restore.components import channel_variances, zero_lag
from hdphmt_plugins.restore.noise.models import RecordedNoise
from hdphmt_plugins.restore.noise.steps import StripedNoise
from hdphmt_plugins.restore.stabilised import local_noise
from hdphmt_plugins.restore.stack import Stack, depth_axis

# Near zero, magnitudes and clipped values hardly follow the truth. This keeps the steps finite.
_MIN_SLOPE = 0.25
_NEWTON_STEPS = 2


class Regions:
    """Gathers a stack's planes one at a time. `read_labels(number)` broadcasts to a plane.

    With `in_depth`, a region runs through the planes of the Z axis, or else of the unnamed one.
    """

    def __init__(
        self, stack: Stack, noise: NoiseModel, read_labels: Callable[[int], Array], in_depth: bool
    ) -> None:
        self._stack, self._noise, self._read_labels = stack, noise, read_labels
        depth = depth_axis(stack.axes)
        self._axes = [axis for axis in range(len(stack.axes)) if not (in_depth and axis == depth)]
        self._rows: list[Array] = []
        self._layout: _Layout | None = None

    def add(self, number: int, clean: Array) -> None:
        """Measure one plane, whose denoised values (C, H, W) are `clean`."""
        stack = self._stack
        data = stack.data(number).astype(float)
        labels = np.broadcast_to(self._read_labels(number), data.shape)
        if self._layout is None or not np.array_equal(labels, self._layout.labels):
            self._layout = _Layout(labels)
        layout, known = self._layout, np.isfinite(data) & np.isfinite(clean)
        deviations = None
        if stack.deviation is not None:
            deviations = np.broadcast_to(stack.deviation(number), (1, 1, *data.shape))
        rows, columns = (slice(0, side) for side in data.shape[1:])
        place = Place(np.array([[number]]), rows, columns, deviations)
        level = np.where(known, clean, 0.0)
        noise = local_noise(self._noise, place, (0, 0), level)
        base = noise.base if isinstance(noise, StripedNoise) else noise
        counts = layout.sums(known)
        for _ in range(_NEWTON_STEPS):  # with the identity as the mean, this is the plain average
            expected, variances, slopes = _moments(base, level)
            slope = np.maximum(layout.sums(known * slopes), _MIN_SLOPE * np.maximum(counts, 1))
            level = level + (layout.sums(np.where(known, data - expected, 0)) / slope)[layout.cells]
        variance = layout.sums(known * variances) * layout.redundancy(base)
        if isinstance(noise, StripedNoise):
            for axis, sigma in ((1, noise.row_sigma), (2, noise.column_sigma)):
                variance += (sigma or 0) ** 2 * layout.squared_lines(known, axis)
        index = np.unravel_index(number, stack.shape) if stack.shape else ()
        at = [np.full(len(counts), index[axis]) for axis in self._axes]
        sums = counts, layout.sums(known * level), variance * (counts / slope) ** 2
        self._rows.append(np.column_stack([*at, *layout.keys, *sums])[layout.keys[1] != 0])

    def table(self) -> Any:
        """A data frame: label, mean, std, and a column for each other axis."""
        import pandas as pd

        stack = self._stack
        letters = [stack.axes[axis] for axis in self._axes]
        names = [one if letters.count(one) == 1 else f"{one}{at}" for at, one in enumerate(letters)]
        keys, columns = [*names, "channel", "label"], ["count", "sum", "variance"]
        rows = pd.DataFrame(np.concatenate(self._rows), columns=keys + columns)
        if stack.is_complex:  # the imaginary parts follow the real ones, and double the count
            part, rows["channel"] = divmod(rows["channel"], stack.plane_shape[0] // 2)
            rows["sum"], rows["count"] = rows["sum"] * 1j**part, rows["count"] / 2
        sums = rows.astype(dict.fromkeys(keys, int)).groupby(keys).sum()
        counts = sums["count"].where(sums["count"] > 0)
        table = pd.DataFrame(
            {"mean": sums["sum"] / counts, "std": sums["variance"] ** 0.5 / counts}
        )
        table = table.reset_index().rename(columns={"channel": "S" if "C" in names else "C"})
        has_channels = stack.plane_shape[0] > 1 + stack.is_complex
        return table[["label", "mean", "std", *table.columns[: len(names) + has_channels]]]


class _Layout:
    """A plane's `labels` (C, H, W). `cells` numbers the pairs of channel and label in `keys`."""

    def __init__(self, labels: Array) -> None:
        if labels.dtype.kind not in "buif" or (labels != np.round(labels)).any():
            raise InputError("labels must be whole numbers, with 0 for no region.")
        names, numbers = np.unique(labels, return_inverse=True)
        paired = numbers.reshape(labels.shape) + len(names) * np.arange(len(labels))[:, None, None]
        present, cells = np.unique(paired, return_inverse=True)
        self.labels, self.cells = labels.copy(), cells.reshape(labels.shape)
        self.keys = present // len(names), names[present % len(names)]
        self._redundancies: dict[bytes, Array] = {}

    def sums(self, values: Array) -> Array:
        return np.bincount(self.cells.ravel(), np.broadcast_to(values, self.cells.shape).ravel())

    def squared_lines(self, known: Array, axis: int) -> Array:
        """Each region's sum, over rows or over columns, of the square of its pixels in one."""
        length: int = self.cells.shape[axis]
        lines = self.cells * length + np.indices(self.cells.shape, sparse=True)[axis]
        present, counts = np.unique(lines[known], return_counts=True)
        return np.bincount(present // length, counts**2.0, len(self.keys[0]))

    def redundancy(self, noise: NoiseModel) -> Array:
        """By how much the noise's correlation raises the variance of each region's sum."""
        from scipy import ndimage, signal

        lags = noise.autocovariance(len(self.cells))
        if isinstance(noise, RecordedNoise):  # without the margin that the stages are given
            lags = noise.estimated.covariance
        if lags.tobytes() not in self._redundancies:
            factors = self._redundancies[lags.tobytes()] = np.ones(len(self.keys[0]))
            boxes = ndimage.find_objects(self.cells + 1) if lags[0, 0].size > 1 else ()
            for cell, box in enumerate(boxes):
                channel = self.keys[0][cell] % len(lags)
                own, inside = lags[channel, channel], 1.0 * (self.cells[box][0] == cell)
                if self.keys[1][cell] and own.any():
                    total = np.vdot(inside, signal.fftconvolve(inside, own, "same"))
                    factors[cell] = total / (inside.sum() * zero_lag(own))
        return self._redundancies[lags.tobytes()]


def _moments(noise: NoiseModel, clean: Array) -> tuple[Array, Array, Array]:
    """The noisy values' mean and variance, and the slope of that mean."""
    if isinstance(noise, RecordedNoise):
        step = (noise.sigma or 1.0) / 10
        (mean, variance), (higher, _) = (noise.estimated.moments(clean + at) for at in (0, step))
        return mean, variance, (higher - mean) / step
    stabilised = noise.stabilise(clean)
    variances = channel_variances(noise.autocovariance(len(stabilised)))[:, None, None]
    return clean, noise.undo(stabilised, variances + 0 * stabilised, clean)[1], np.ones(1)
