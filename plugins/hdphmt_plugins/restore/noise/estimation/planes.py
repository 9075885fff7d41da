"""How the noise's variance changes along a stack: a Gaussian process over the planes."""

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.estimation.floor import Floors
from hdphmt_plugins.restore.noise.estimation.laws import LAWS, simplest_law
from hdphmt_plugins.restore.noise.estimation.levels import (
    MIN_SPREAD,
    Levels,
    pooled_levels,
    squared_exponential,
)
from hdphmt_plugins.restore.noise.estimation.regression import price
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser

_LENGTH = 0.3  # of a drift, as a share of the stack
_MAX_DETECTORS = 4
# Of a plane's log variance against the others'. Texture misleads the readings of one scene alike.
_MAX_ERROR = 0.12
_DEGREES_OF_FREEDOM = 40  # a plane that stands out is noisier, and no stray reading


@attrs.frozen(eq=False)
class Trend:
    """The planes' `log_variances`, if they differ, and the `survey` divided by those.

    If `period` is above 1, the planes come from so many detectors in turn.
    """

    survey: Survey
    log_variances: Array | None = None
    period: int = 1


def plane_trend(survey: Survey) -> Trend:
    """A drift, detectors in turn, or unrelated planes; if one is much likelier than none."""
    count = survey.sample.shape[0]
    if len(np.unique(_plane_of(survey, survey.blocks.corners))) < 2:
        return Trend(survey)
    levels = _read(survey, LAWS[simplest_law(survey)](survey))
    costs = _costs(levels, count)
    if (period := _period(levels, costs)) > 1:
        return Trend(survey, period=period)
    if levels.misfit(levels.constant()) - min(costs.values()) <= price("line"):
        return Trend(survey)
    # The law of brightness has taken some of the planes' part, so both are fitted in turn.
    stabilisers: list[Stabiliser] = []
    for _ in range(2):
        levels = _read(survey, stabilisers)
        levelled = _divided(survey, np.interp(range(count), levels.places, _logs(levels)))
        stabilisers = LAWS[simplest_law(levelled)](levelled)
    levels = _read(survey, stabilisers)
    costs = _costs(levels, count)
    period = min(costs, key=costs.__getitem__)
    if period:
        weights = levels.smooth(_covariance(levels.places, levels.places, count, period))[1]
        parts = np.array_split(np.arange(count), 1 + count // 4096)
        logs = np.concatenate(
            [_covariance(at, levels.places, count, period) @ weights for at in parts]
        )
    else:
        logs = _each_plane(survey, levels, stabilisers)
    if logs.std() < MIN_SPREAD:
        return Trend(survey)
    logs -= np.log(np.exp(logs).mean())
    return Trend(_divided(survey, logs), logs, max(period, 1))


def _period(levels: Levels, costs: dict[int, float]) -> int:
    """The number of detectors that take the planes in turn."""
    period = min(costs, key=costs.__getitem__)
    gain = min(levels.misfit(levels.constant()), costs[1]) - costs[period]
    return period if gain > price("line") and _logs(levels).std() > MIN_SPREAD else 1


def _costs(levels: Levels, count: int) -> dict[int, float]:
    """By period, in nats. 0 stands for planes that are unrelated."""
    periods = [*range(1, max(min(_MAX_DETECTORS, count // 2), 1) + 1), 0]
    at = levels.places
    return {period: levels.smooth(_covariance(at, at, count, period))[2] for period in periods}


def _covariance(first: Array, second: Array, count: int, period: int) -> Array:
    alike = (first[:, None] - second) % (period or count) == 0
    return np.asarray(alike * squared_exponential(first[:, None], second[:, None], _LENGTH * count))


def _read(survey: Survey, stabilisers: list[Stabiliser]) -> Levels:
    """Each sampled plane's noise, over what the stabilisers give it."""
    blocks = survey.blocks.divided(survey.relative_variances(stabilisers, 0))
    numbers, groups = np.unique(_plane_of(survey, blocks.corners), return_inverse=True)
    floors = [Floors(blocks, channel) for channel in range(survey.channels)]
    found = pooled_levels(floors, groups, groups)
    errors = np.minimum(found.errors, _MAX_ERROR)
    return Levels(numbers, found.variances, errors, _DEGREES_OF_FREEDOM)


def _each_plane(survey: Survey, sampled: Levels, stabilisers: list[Stabiliser]) -> Array:
    sample = survey.sample
    variances = np.full(sample.shape[0], sampled.constant()[0])
    variances[sampled.places] = sampled.variances
    for number in np.setdiff1d(range(sample.shape[0]), sample.origins[:, 0]).tolist():
        if len((plane := Survey(sample.read_plane(number))).blocks):
            variances[number] = _read(plane, stabilisers).variances[0]
    return np.asarray(np.log(variances))


def _logs(levels: Levels) -> Array:
    return np.asarray(np.log(levels.variances / levels.variances.mean()))


def _plane_of(survey: Survey, centres: Array) -> Array:
    return np.asarray(survey.sample.origins[centres[:, 0], 0])


def _divided(survey: Survey, log_variances: Array) -> Survey:
    return survey.divided(lambda centres: np.exp(log_variances[_plane_of(survey, centres)]))
