"""How the noise's variance depends on position: a Gaussian process over the frame."""

import math

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.estimation.floor import Floors
from hdphmt_plugins.restore.noise.estimation.levels import (
    MIN_GROUP,
    pooled_levels,
    squared_exponential,
)

_MAX_CELLS = 64
_MIN_CELLS = 9
_GRID = 33  # the field is kept at this many rows and columns, from edge to edge
# The covariances tried: lengths as shares of the frame, and deviations of the log variance.
_PRIORS = ((0.5, 1.0), (0.22, 0.8))


@attrs.frozen(eq=False)
class Field:
    """The noise's `log_variances` on a grid, and the nats that they `gain` over a constant."""

    log_variances: Array
    gain: float = 0.0
    spread: float = 0.0  # their standard deviation where there is data


def fit_field(floors: list[Floors], places: Array) -> Field:
    """`places` (blocks, 2) are the rows and columns of the blocks, from 0 to 1."""
    cells = _cells(places)
    if cells.max() + 1 < _MIN_CELLS:
        return Field(np.zeros((_GRID, _GRID)))
    levels = pooled_levels(floors, cells, places)
    fits = []
    for length, size in _PRIORS:
        covariance = size**2 * squared_exponential(levels.places, levels.places, length)
        _, weights, cost = levels.smooth(covariance)
        fits.append((cost, length, size**2 * weights))
    cost, length, weights = min(fits, key=lambda fit: fit[0])
    grid = np.indices((_GRID, _GRID)).reshape(2, -1).T / (_GRID - 1)
    field = (squared_exponential(grid, levels.places, length) @ weights).reshape(_GRID, _GRID)
    seen = at_places(field, places)
    gain = levels.misfit(levels.constant()) - cost
    return Field(field - np.log(np.exp(seen).mean()), gain, float(seen.std()))


def at_places(grid: Array, places: Array) -> Array:
    """The nearest value of `grid` at each of `places` (n, 2)."""
    rows, columns = np.rint(places.clip(0, 1) * (np.array(grid.shape) - 1)).astype(np.intp).T
    return np.asarray(grid[rows, columns])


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


def _cells(places: Array) -> Array:
    """Columns of equal count, each cut into cells of equal count."""
    side = math.isqrt(int(np.clip(len(places) // (2 * MIN_GROUP), 1, _MAX_CELLS)))
    columns = _ranks(places[:, 1]) * side // len(places)
    return np.asarray(_ranks(2 * columns + places[:, 0]) * side**2 // len(places))


def _ranks(values: Array) -> Array:
    ranks = np.empty(len(values), np.intp)
    ranks[np.argsort(values, kind="stable")] = np.arange(len(values))
    return ranks
