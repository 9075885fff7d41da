"""How the noise's variance depends on position and on the plane, as Gaussian processes."""

import math
from collections.abc import Callable

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.blocks import Floors
from hdphmt_plugins.restore.noise.laws import LAWS, simplest_law
from hdphmt_plugins.restore.noise.levels import (
    MIN_GROUP,
    MIN_SPREAD,
    Levels,
    pooled_levels,
    squared_exponential,
)
from hdphmt_plugins.restore.noise.record import at_places
from hdphmt_plugins.restore.noise.regression import penalty
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser
from hdphmt_plugins.restore.noise.statistics import BlockStatistics, once

_MAX_CELLS = 64
_MIN_CELLS = 9
_GRID = 33  # the field is kept at this many rows and columns, from edge to edge
# The covariances tried: lengths as shares of the frame, and deviations of the log variance.
_PRIORS = ((0.5, 1.0), (0.22, 0.8))


@attrs.frozen(eq=False)
class Field:
    """`factors` of the noise's deviation on a grid, and the nats that they `gain` over none."""

    factors: Array
    gain: float = 0.0
    spread: float = 0.0  # the standard deviation of the log variance, where there is data


def fit_field(read: Callable[[Array, Array], Levels], places: Array) -> Field:
    """`read` measures groups of blocks, whose `places` (blocks, 2) run from 0 to 1."""
    cells = _cells(places)
    if cells.max() + 1 < _MIN_CELLS:
        return Field(np.ones((_GRID, _GRID)))
    levels = read(cells, places)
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
    return Field(np.sqrt(np.exp(field) / np.exp(seen).mean()), gain, float(seen.std()))


def _cells(places: Array) -> Array:
    """Columns of equal count, each cut into cells of equal count."""
    side = math.isqrt(int(np.clip(len(places) // (2 * MIN_GROUP), 1, _MAX_CELLS)))
    columns = _ranks(places[:, 1]) * side // len(places)
    return np.asarray(_ranks(2 * columns + places[:, 0]) * side**2 // len(places))


def _ranks(values: Array) -> Array:
    ranks = np.empty(len(values), np.intp)
    ranks[np.argsort(values, kind="stable")] = np.arange(len(values))
    return ranks


_LENGTH = 0.3  # of a drift, as a share of the stack
_MAX_DETECTORS = 4
# Of a plane's log variance against the others'. Texture misleads the readings of one scene alike.
_MAX_ERROR = 0.12
_DEGREES_OF_FREEDOM = 40  # a plane that stands out is noisier, and no stray reading


@attrs.frozen(eq=False)
class Trend:
    """The planes' `factors` of the deviation, if they differ, and `statistics` divided by those.

    If `period` is above 1, the planes come from so many detectors in turn.
    """

    statistics: BlockStatistics
    factors: Array | None = None
    period: int = 1


@once
def plane_trend(statistics: BlockStatistics) -> Trend:
    """A drift, detectors in turn, or unrelated planes; if one is much likelier than none."""
    count = statistics.sample.shape[0]
    if len(np.unique(_plane_of(statistics, statistics.blocks.corners))) < 2:
        return Trend(statistics)
    whole, statistics = statistics, statistics.of_planes
    levels = _read(statistics, LAWS[simplest_law(statistics)](statistics))
    costs = _costs(levels, count)
    if (period := _period(levels, costs)) > 1:
        return Trend(statistics, period=period)
    if levels.misfit(levels.constant()) - min(costs.values()) <= penalty("line"):
        return Trend(whole)
    # The law of brightness has taken some of the planes' part, so both are fitted in turn.
    stabilisers: list[Stabiliser] = []
    for _ in range(2):
        levels = _read(statistics, stabilisers)
        levelled = _divided(statistics, np.interp(range(count), levels.places, _logs(levels)))
        stabilisers = LAWS[simplest_law(levelled)](levelled)
    levels = _read(statistics, stabilisers)
    costs = _costs(levels, count)
    period = min(costs, key=costs.__getitem__)
    if period:
        weights = levels.smooth(_covariance(levels.places, levels.places, count, period))[1]
        parts = np.array_split(np.arange(count), 1 + count // 4096)
        logs = np.concatenate(
            [_covariance(at, levels.places, count, period) @ weights for at in parts]
        )
    else:
        logs = _each_plane(statistics, levels, stabilisers)
    if logs.std() < MIN_SPREAD:
        return Trend(whole)
    logs -= np.log(np.exp(logs).mean())
    # Only under a slow drift is a frame's noise like that of the frame that repeats it.
    return Trend(
        _divided(whole if period == 1 else statistics, logs), np.exp(logs / 2), max(period, 1)
    )


def _period(levels: Levels, costs: dict[int, float]) -> int:
    """The number of detectors that take the planes in turn."""
    period = min(costs, key=costs.__getitem__)
    gain = min(levels.misfit(levels.constant()), costs[1]) - costs[period]
    return period if gain > penalty("line") and _logs(levels).std() > MIN_SPREAD else 1


def _costs(levels: Levels, count: int) -> dict[int, float]:
    """By period, in nats. 0 stands for planes that are unrelated."""
    periods = [*range(1, max(min(_MAX_DETECTORS, count // 2), 1) + 1), 0]
    at = levels.places
    return {period: levels.smooth(_covariance(at, at, count, period))[2] for period in periods}


def _covariance(first: Array, second: Array, count: int, period: int) -> Array:
    alike = (first[:, None] - second) % (period or count) == 0
    return np.asarray(alike * squared_exponential(first[:, None], second[:, None], _LENGTH * count))


def _read(statistics: BlockStatistics, stabilisers: list[Stabiliser]) -> Levels:
    """Each sampled plane's noise, over what the stabilisers give it."""
    blocks = statistics.blocks.divided(statistics.relative_variances(stabilisers, 0))
    numbers, groups = np.unique(_plane_of(statistics, blocks.corners), return_inverse=True)
    floors = [Floors(blocks, channel) for channel in range(statistics.channels)]
    found = pooled_levels(floors, groups, groups)
    errors = np.minimum(found.errors, _MAX_ERROR)
    return Levels(numbers, found.variances, errors, _DEGREES_OF_FREEDOM)


def _each_plane(
    statistics: BlockStatistics, sampled: Levels, stabilisers: list[Stabiliser]
) -> Array:
    sample = statistics.sample
    variances = np.full(sample.shape[0], sampled.constant()[0])
    variances[sampled.places] = sampled.variances
    for number in np.setdiff1d(range(sample.shape[0]), sample.origins[:, 0]).tolist():
        if len((plane := BlockStatistics(sample.read_plane(number))).blocks):
            variances[number] = _read(plane, stabilisers).variances[0]
    return np.asarray(np.log(variances))


def _logs(levels: Levels) -> Array:
    return np.asarray(np.log(levels.variances / levels.variances.mean()))


def _plane_of(statistics: BlockStatistics, centres: Array) -> Array:
    return np.asarray(statistics.sample.origins[centres[:, 0], 0])


def _divided(statistics: BlockStatistics, log_variances: Array) -> BlockStatistics:
    return statistics.divided_by(None, np.exp(log_variances / 2))
