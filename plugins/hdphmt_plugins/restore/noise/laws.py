"""Laws by which the noise follows brightness, as stabilisers, and how well each fits."""

import math
from collections.abc import Callable
from functools import cache

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.blocks import DCT, RADIUS, SIDE
from hdphmt_plugins.restore.noise.levels import MIN_GROUP, Levels, brightness_groups
from hdphmt_plugins.restore.noise.regression import penalty
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser, rician_moments
from hdphmt_plugins.restore.noise.statistics import BlockStatistics, once

# Values pile up at zero photons by themselves. Only a pile above this many is clipping.
_PHOTONS_AT_CLIPPING = 2.0

# Under a half, since leaving noise is the lesser fault.
CLEAN_SCORE = 1 / 3
# A camera's JPEG of a busy scene looks much like a finished picture, and loses little if it is one.
_CLEAN_SCORES = {"separate": CLEAN_SCORE, "photograph": 0.9}

Law = Callable[[BlockStatistics], list[Stabiliser]]


def costs(statistics: BlockStatistics) -> dict[str, float]:
    """Each law's misfit in nats, for a channel."""
    found = [one.costs for one in statistics.levels]
    return dict(zip(("constant", "line", "curve"), np.mean(found, axis=0).tolist(), strict=True))


def simplest_law(statistics: BlockStatistics) -> str:
    if not statistics.is_large_enough or statistics.has_points:
        return "constant"
    return min(costs(statistics).items(), key=lambda law: law[1] + penalty(law[0]))[0]


def constant(statistics: BlockStatistics) -> list[Stabiliser]:
    return [
        Stabiliser(levels=np.zeros(1), variances=np.ones(1), sigma=1.0, limits=limits)
        for limits in statistics.limits
    ]


@once
def linear(statistics: BlockStatistics) -> list[Stabiliser]:
    if not statistics.is_large_enough:
        return [
            line(statistics, c, 0, 0, variance)
            for c, variance in enumerate(statistics.white_variances())
        ]
    stabilisers = []
    for channel, levels in enumerate(statistics.levels):
        gain, variance = levels.line
        if statistics.has_points and levels.places[0] > 0:  # so all the noise is taken for photons
            gain = min(gain, variance / levels.places[0])
        photons = variance * _photon_share(statistics.of_planes, channel, gain / variance)
        start = levels.places[0] - photons / gain if gain > 0 else 0.0
        stabilisers.append(line(statistics, channel, gain, start, variance - photons))
    return stabilisers


def line(
    statistics: BlockStatistics, channel: int, gain: float, offset: float, read: float
) -> Stabiliser:
    """A variance of `read` up to `offset`, which rises by `gain` from there."""
    low, high = statistics.limits[channel]
    if gain > 0 and low - offset + read / gain < _PHOTONS_AT_CLIPPING * gain:
        low = -math.inf
    levels, variances = np.array([[offset if gain > 0 else 0.0], [read]])
    found = Stabiliser(
        levels=levels, variances=variances, sigma=1.0, gain=float(gain), limits=(low, high)
    )
    return _with_mean_sigma(statistics, channel, found)


@once
def curved(statistics: BlockStatistics) -> list[Stabiliser]:
    if not statistics.is_large_enough:
        return constant(statistics)
    return [
        _curved(statistics, channel, levels) for channel, levels in enumerate(statistics.levels)
    ]


@once
def luma_curve(statistics: BlockStatistics) -> list[Stabiliser]:
    return [_curved(statistics.opponent, 0, statistics.luma_levels)]


def colour_kind(statistics: BlockStatistics, may_be_clean: bool = False) -> str | None:
    """One of `COLOUR_KINDS`, if there are three channels and they all vary."""
    if statistics.channels != 3 or not statistics.is_large_enough:
        return None
    if not statistics.blocks.coefficients.any(axis=(1, 2)).all():
        return None
    scores = statistics.photograph(*luma_curve(statistics)).scores
    kind = max(_CLEAN_SCORES, key=scores.__getitem__)
    return "none" if may_be_clean and scores["none"] > _CLEAN_SCORES[kind] else kind


def _curved(statistics: BlockStatistics, channel: int, levels: Levels) -> Stabiliser:
    # No limits: a camera's curve already falls where it clips.
    curve = Stabiliser(levels=levels.places, variances=levels.curve[0], sigma=1.0)
    return _with_mean_sigma(statistics, channel, curve)


def _photon_share(statistics: BlockStatistics, channel: int, relative_gain: float) -> float:
    """The share of the darkest blocks' variance that is photon noise, and not read noise.

    Only photons skew the values: the third cumulant is the gain times their variance.
    """
    if relative_gain <= 0:
        return 0.0
    groups = brightness_groups(statistics.blocks.means[channel])
    flatter = (groups == 0) & (statistics.floors[channel].tiers([0.5], groups) == 0).any(axis=0)
    pixels = statistics.blocks.coefficients[channel, flatter] @ np.kron(DCT, DCT)
    pixels /= (deviation := pixels.std()) or 1
    return float(np.clip(np.mean(pixels**3) / (relative_gain * deviation or 1), 0, 1))


def _with_mean_sigma(
    statistics: BlockStatistics, channel: int, stabiliser: Stabiliser
) -> Stabiliser:
    """So that stabilising leaves the picture's contrast about as it is."""
    return attrs.evolve(stabiliser, sigma=math.sqrt(statistics.mean_variance(channel, stabiliser)))


# Without signal, magnitudes are Rayleigh: this is their squared mean over their variance.
_RAYLEIGH_RATIO = math.pi / (4 - math.pi)
_MAX_RATIO_ERROR = 0.15  # of its log; correlation alone hides some variance from a block
_FINE_RADIUS = 6  # past which a block's coefficients hold little but noise
_MIN_RISE = 1.6  # of the variance, from the background to bright parts; in theory 2.33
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


def rician_law(statistics: BlockStatistics) -> list[Stabiliser]:
    """From the empty background if there is one, and else from the variance at each brightness."""
    if not statistics.is_large_enough:
        return [rician(math.sqrt(variance)) for variance in statistics.white_variances()]
    return [
        rician(background_sigma(statistics, channel) or _fitted_sigma(levels))
        for channel, levels in enumerate(statistics.levels)
    ]


def rician_levels(statistics: BlockStatistics, groups: Array, places: Array) -> Levels:
    """Sigma squared in each group of blocks, where sigma varies between them.

    A block's ratio of mean to deviation says how much of that it shows (Koay and Basser 2006).
    """
    blocks, (means, variances) = statistics.blocks, _moments()
    fine = (blocks.coefficients[..., RADIUS >= _FINE_RADIUS] ** 2).mean(axis=(0, 2)) + 1e-300
    brightness = blocks.means.mean(axis=0)
    ratios = brightness / np.sqrt(fine)
    around = np.where(blocks.neighbours < 0, ratios, ratios[blocks.neighbours])
    is_empty = np.median(around, axis=0) < (1 + _MAX_RATIO_ERROR) * _RAYLEIGH_RATIO**0.5
    shown = np.interp(ratios, means / np.sqrt(variances), variances)
    squares = np.where(is_empty, (brightness / means[0]) ** 2, fine / shown)
    members = [groups == group for group in range(groups.max() + 1)]
    return Levels(
        np.array([places[one].mean(axis=0) for one in members]),
        np.array([np.median(squares[one]) for one in members]),
        np.full(len(members), _MAX_RATIO_ERROR),
    )


def has_rayleigh_background(statistics: BlockStatistics) -> bool:
    return (
        statistics.channels == 1
        and not (statistics.crops < 0).any()
        and background_sigma(statistics, 0) > 0
    )


def is_rician(statistics: BlockStatistics) -> bool:
    """Whether the background is Rayleigh, and the variance rises from there and levels off."""
    if not has_rayleigh_background(statistics):
        return False
    sigma, (levels,) = background_sigma(statistics, 0), statistics.levels
    misfit = levels.misfit(levels.scaled(rician(sigma).variance_at(levels.places)))
    # Two flat regions fit a line as well. Then only counts, which come in steps, leave a doubt.
    lead = penalty("line") if statistics.step > _COUNT_STEP * sigma else -1.0
    return misfit + penalty("line") < levels.costs[0] and misfit + lead < levels.costs[1]


def background_sigma(statistics: BlockStatistics, channel: int) -> float:
    """Of the blocks that hold Rayleigh noise alone, or 0 if there are too few."""
    blocks = statistics.blocks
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
    # A weak signal has nearly that ratio too, but its variance is not far under the bright parts'.
    sigma, levels = math.sqrt((square + variance) / 2), statistics.levels[channel]
    bright = levels.variances[levels.places > 3 * sigma]
    return 0.0 if len(bright) and np.median(bright) < _MIN_RISE * levels.variances[0] else sigma


def _fitted_sigma(levels: Levels) -> float:
    sigma = math.sqrt(levels.constant()[0])
    for _ in range(4):
        shape = rician(sigma).variance_at(levels.places) / sigma**2
        sigma = math.sqrt(levels.scaled(shape)[0] / shape[0])
    return sigma


@cache
def _moments() -> tuple[Array, Array]:
    return rician_moments(np.array([0, 1, 1.5, 2, 3, 5, 10]))


LAWS: dict[str, Law] = {"constant": constant, "line": linear, "curve": curved}
