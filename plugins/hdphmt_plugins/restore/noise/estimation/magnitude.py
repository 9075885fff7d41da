"""Recognising and measuring Rician noise."""

import math
from functools import cache

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.estimation.blocks import SIDE
from hdphmt_plugins.restore.noise.estimation.levels import MIN_GROUP, Levels
from hdphmt_plugins.restore.noise.estimation.regression import price
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser, rician_moments

# Without signal, magnitudes are Rayleigh: this is their squared mean over their variance.
_RAYLEIGH_RATIO = math.pi / (4 - math.pi)
_MAX_RATIO_ERROR = 0.15  # of its log; correlation alone hides some variance from a block

_COUNT_STEP = 0.3  # of sigma; Poisson counts with that ratio are 0.34 apart


def rician(sigma: float) -> Stabiliser:
    """For the magnitude of a complex value with noise of `sigma` in each part."""
    means, variances = _moments()
    return Stabiliser(
        levels=sigma * means,
        variances=sigma**2 * variances,
        sigma=sigma,
        limits=(0.0, math.inf),
        is_rician=True,
    )


def rician_law(survey: Survey) -> list[Stabiliser]:
    """From the empty background if there is one, and else from the variance at each brightness."""
    if not survey.is_large_enough:
        return [rician(math.sqrt(variance)) for variance in survey.white_variances]
    return [
        rician(background_sigma(survey, channel) or _fitted_sigma(levels))
        for channel, levels in enumerate(survey.levels)
    ]


def has_rayleigh_background(survey: Survey) -> bool:
    return survey.channels == 1 and not (survey.crops < 0).any() and background_sigma(survey, 0) > 0


def is_rician(survey: Survey) -> bool:
    """Whether the background is Rayleigh, and the variance rises from there and levels off."""
    if not has_rayleigh_background(survey):
        return False
    sigma, (levels,) = background_sigma(survey, 0), survey.levels
    misfit = levels.misfit(levels.scaled(rician(sigma).variance_at(levels.places)))
    # Two flat regions fit a line as well. Then only counts, which come in steps, leave a doubt.
    lead = price("line") if survey.step > _COUNT_STEP * sigma else -1.0
    return misfit + price("line") < levels.costs[0] and misfit + lead < levels.costs[1]


def background_sigma(survey: Survey, channel: int) -> float:
    """Of the blocks that hold Rayleigh noise alone, or 0 if there are too few."""
    blocks = survey.blocks
    squares = blocks.means[channel] ** 2
    variances = (blocks.coefficients[channel] ** 2).sum(axis=1) / (SIDE**2 - 1)
    if len(blocks) < MIN_GROUP or not variances.any():
        return 0.0
    # Chosen by their neighbours' brightness, so that their own noise has no say.
    inner = (blocks.neighbours >= 0).all(axis=0)
    around = np.where(inner, blocks.means[channel, blocks.neighbours].max(axis=0), np.inf)
    darkest = np.partition(around, MIN_GROUP - 1)[MIN_GROUP - 1]
    empty = inner & (around <= (1 + _MAX_RATIO_ERROR) * darkest)
    if np.count_nonzero(empty) < MIN_GROUP or not squares[empty].any():
        return 0.0
    square, variance = squares[empty].mean(), variances[empty].mean()
    if abs(math.log(square / variance / _RAYLEIGH_RATIO)) > _MAX_RATIO_ERROR:
        return 0.0
    return math.sqrt((square + variance) / 2)


def _fitted_sigma(levels: Levels) -> float:
    sigma = math.sqrt(levels.constant()[0])
    for _ in range(4):
        shape = rician(sigma).variance_at(levels.places) / sigma**2
        sigma = math.sqrt(levels.scaled(shape)[0] / shape[0])
    return sigma


@cache
def _moments() -> tuple[Array, Array]:
    return rician_moments(np.array([0, 1, 1.5, 2, 3, 5, 10]))
