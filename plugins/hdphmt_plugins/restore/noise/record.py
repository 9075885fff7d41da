"""The noise record: a curve of brightness, a spectrum, and a field over position and plane."""

import math
from collections.abc import Sequence
from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, storable
from hdphmt_plugins.features.pictures import LUMA_WEIGHTS
from hdphmt_plugins.restore.components import channel_variances
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser

# Luma and two colour differences. A camera treats them apart, so their noises are uncorrelated.
OPPONENT = np.array([LUMA_WEIGHTS, [1, 0, -1], [1, -2, 1]]) / np.sqrt([[1], [2], [6]])
# A camera's noise is far from stationary, and its result errs by this much more than predicted.
_CAMERA_VARIANCE = 1.7


@storable("noise-record")
@attrs.frozen(eq=False, kw_only=True)
class NoiseRecord:
    """All that is known of one detector's noise.

    `curves` give each channel's variance by brightness, and stabilise it. A colour photograph has
    one curve for its `luma` instead, since bending each channel would leak the luma's fine noise
    into the colours. `covariance` (C, C, h, w) is the stabilised noise's autocovariance.

    Under a measured spectrum the stages assume `margin` times that, plus a `white_floor` (C, C) in
    units of the channels' deviations.

    The deviation is multiplied by `field`, a grid that is stretched over a `frame` of pixels, and
    by a factor for each of the `planes`. That leaves the stabilised values `centres` in place.
    """

    curves: tuple[Stabiliser, ...]
    covariance: Array
    luma: Stabiliser | None = None
    margin: float = 1.0
    white_floor: Array | None = None
    field: Array | None = None
    planes: Array | None = None
    frame: tuple[int, ...] = ()
    centres: Array | None = None

    @classmethod
    def of(cls, curves: Sequence[Stabiliser], covariance: Array) -> Self:
        """The curves give the variance's shape, and `covariance` its size."""
        sized = map(Stabiliser.resized, curves, channel_variances(covariance))
        return cls(curves=tuple(sized), covariance=covariance)

    def resized(self, variances: Array) -> Self:
        """With these variances (C,), and the same shapes of curve and spectrum."""
        own = channel_variances(self.covariance)
        factors = np.sqrt(variances / np.where(own > 0, own, np.inf))
        covariance = self.covariance * np.outer(factors, factors)[..., None, None]
        found = self.of(self.curves, covariance if own.any() else white(variances))
        return attrs.evolve(self, curves=found.curves, covariance=found.covariance)

    @property
    def channel_sigmas(self) -> tuple[float, ...]:
        return tuple(curve.sigma for curve in self.curves)

    @property
    def sigma(self) -> float:
        return math.sqrt(channel_variances(self.covariance).mean())

    @property
    def correlation(self) -> float:
        """Between neighbouring pixels, averaged over both directions and all channels."""
        own = np.pad(np.trace(self.covariance), 1)
        row, column = np.array(own.shape) // 2
        beside = (own[row + 1, column] + own[row, column + 1]) / 2
        return float(beside / own[row, column]) if own[row, column] else 0.0

    def of_channel(self, channel: int) -> Self:
        own = np.s_[channel : channel + 1]
        return attrs.evolve(
            self,
            curves=self.curves[own],
            covariance=self.covariance[own, own],
            luma=None,
            white_floor=None if self.white_floor is None else self.white_floor[own, own],
            centres=None if self.centres is None else self.centres[own],
        )

    def for_tile(self, plane: int, rows: slice, columns: slice) -> Self:
        if self.field is None and self.planes is None:
            return self
        field = np.ones(1) if self.field is None else on_tile(self.field, self.frame, rows, columns)
        factor = 1.0 if self.planes is None else self.planes[plane]
        return attrs.evolve(self, field=field * factor, planes=None, frame=())

    def autocovariance(self, channels: int) -> Array:
        covariance = self.margin * self.covariance
        if self.white_floor is not None:
            row, column = np.array(covariance.shape[2:]) // 2
            sigmas = self.channel_sigmas
            covariance[..., row, column] += self.white_floor * np.outer(sigmas, sigmas)
        if len(covariance) == channels:
            return covariance
        return np.asarray(np.eye(channels)[..., None, None] * covariance)

    def stabilise(self, pixels: Array) -> Array:
        before, after, centres = self._factors(pixels.shape)
        values = pixels if before is None else pixels / before
        if self.luma is not None:
            luma = np.tensordot(OPPONENT[0], values, 1)
            values = values + (self.luma.forward(luma) - luma)
        elif not all(curve.is_identity for curve in self.curves):
            values = np.stack(list(map(Stabiliser.forward, self._curves(len(values)), values)))
        return values if after is None else np.asarray(centres + (values - centres) / after)

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        before, after, centres = self._factors(mean.shape)
        if after is not None:
            mean, variance = centres + (mean - centres) * after, variance * after**2
        if self.luma is not None:
            stabilised = np.tensordot(OPPONENT[0], mean, 1)
            luma, slopes = self.luma.inverse(stabilised)
            return mean + (luma - stabilised), _CAMERA_VARIANCE * variance * slopes**2
        scaled = noisy if before is None else noisy / before
        undone = map(Stabiliser.undo, self._curves(len(mean)), mean, variance, scaled)
        mean, variance = map(np.stack, zip(*undone, strict=True))
        return (mean, variance) if before is None else (mean * before, variance * before**2)

    def moments(self, clean: Array) -> tuple[Array, Array]:
        """The mean and the variance of the noisy values, given the clean ones (C, H, W)."""
        before, after, _ = self._factors(clean.shape)
        scale = 1.0 if before is None else before
        each = map(Stabiliser.moments, self._curves(len(clean)), clean / scale)
        mean, variance = map(np.stack, zip(*each, strict=True))
        if self.luma is not None:
            luma = np.tensordot(OPPONENT[0], clean, 1)
            variance = variance * self.luma.variance_at(luma) / self.luma.sigma**2
        return mean * scale, variance * (scale if after is None else after) ** 2

    def _curves(self, channels: int) -> tuple[Stabiliser, ...]:
        """A model of one channel serves any number."""
        return self.curves * (channels // len(self.curves))

    def _factors(self, shape: tuple[int, ...]) -> tuple[Array | None, Array | None, Array]:
        """The field as it applies before the curves, or else after them; and the centres.

        In magnitudes it scales the bias as well as the noise, and so comes before.
        """
        whole = (slice(0, side) for side in shape[1:])
        field = self.field
        if field is not None and self.frame:
            field = on_tile(field, shape[1:], *whole)
        centres = np.zeros(1) if self.centres is None else self.centres
        return (field, None, centres) if self.curves[0].is_rician else (None, field, centres)


def white(variances: Array) -> Array:
    """The autocovariance (C, C, 1, 1) of independent noise."""
    return np.diag(variances)[..., None, None]


def on_tile(grid: Array, frame: tuple[int, ...], rows: slice, columns: slice) -> Array:
    """`grid`, stretched linearly from edge to edge of `frame`, at a tile's pixels."""
    if grid.shape == frame:
        return grid[rows, columns]
    for part, side in zip((rows, columns), frame, strict=True):
        at = np.arange(part.start, part.stop) * (len(grid) - 1) / max(side - 1, 1)
        before = at.astype(np.intp)
        after = np.minimum(before + 1, len(grid) - 1)
        grid = (grid[before] + (at - before)[:, None] * (grid[after] - grid[before])).T
    return grid


def at_places(grid: Array, places: Array) -> Array:
    """The nearest value of `grid` at each of `places` (n, 2)."""
    rows, columns = np.rint(places.clip(0, 1) * (np.array(grid.shape) - 1)).astype(np.intp).T
    return np.asarray(grid[rows, columns])
