"""Laws by which the noise follows brightness, as stabilisers, and how well each fits."""

import math
from collections.abc import Callable
from functools import wraps

import attrs
import numpy as np

from hdphmt_plugins.restore.noise.estimation.blocks import DCT
from hdphmt_plugins.restore.noise.estimation.levels import Levels, brightness_groups
from hdphmt_plugins.restore.noise.estimation.magnitude import rician_law
from hdphmt_plugins.restore.noise.estimation.regression import price
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser

# Values pile up at zero photons by themselves. Only a pile above this many is clipping.
_PHOTONS_AT_CLIPPING = 2.0

# A camera's JPEG of a busy scene looks much like a finished picture, and loses little if it is one.
_CLEAN_PHOTOGRAPH_SCORE = 0.9

Law = Callable[[Survey], list[Stabiliser]]


def _once(law: Law) -> Law:
    """The same stabilisers each time, by which the survey knows the spectra that it has."""

    @wraps(law)
    def kept(survey: Survey) -> list[Stabiliser]:
        if law.__name__ not in survey.laws:
            survey.laws[law.__name__] = law(survey)
        return survey.laws[law.__name__]

    return kept


def costs(survey: Survey) -> dict[str, float]:
    """Each law's misfit in nats, for a channel."""
    found = [one.costs for one in survey.levels]
    return dict(zip(("constant", "line", "curve"), np.mean(found, axis=0).tolist(), strict=True))


def simplest_law(survey: Survey) -> str:
    if not survey.is_large_enough:
        return "constant"
    return min(costs(survey).items(), key=lambda law: law[1] + price(law[0]))[0]


def constant(survey: Survey) -> list[Stabiliser]:
    return [
        Stabiliser(levels=np.zeros(1), variances=np.ones(1), sigma=1.0, limits=limits)
        for limits in survey.limits
    ]


@_once
def linear(survey: Survey) -> list[Stabiliser]:
    if not survey.is_large_enough:
        return [
            line(survey, c, 0, 0, variance) for c, variance in enumerate(survey.white_variances)
        ]
    stabilisers = []
    for channel, levels in enumerate(survey.levels):
        gain, variance = levels.line
        photons = variance * _photon_share(survey, channel, gain / variance)
        start = levels.places[0] - photons / gain if gain > 0 else 0.0
        stabilisers.append(line(survey, channel, gain, start, variance - photons))
    return stabilisers


def line(survey: Survey, channel: int, gain: float, offset: float, read: float) -> Stabiliser:
    """A variance of `read` up to `offset`, which rises by `gain` from there."""
    low, high = survey.limits[channel]
    if gain > 0 and low - offset + read / gain < _PHOTONS_AT_CLIPPING * gain:
        low = -math.inf
    levels, variances = np.array([[offset if gain > 0 else 0.0], [read]])
    found = Stabiliser(
        levels=levels, variances=variances, sigma=1.0, gain=float(gain), limits=(low, high)
    )
    return _with_mean_sigma(survey, channel, found)


@_once
def curved(survey: Survey) -> list[Stabiliser]:
    if not survey.is_large_enough:
        return constant(survey)
    return [_curved(survey, channel, levels) for channel, levels in enumerate(survey.levels)]


@_once
def luma_curve(survey: Survey) -> list[Stabiliser]:
    return [_curved(survey.opponent, 0, survey.luma_levels)]


LAWS: dict[str, Law] = {"constant": constant, "line": linear, "curve": curved, "rician": rician_law}


def colour_kind(survey: Survey, may_be_clean: bool = False) -> str:
    """One of `COLOUR_KINDS`. Only three channels that all vary can be a photograph's."""
    if survey.channels != 3 or not survey.is_large_enough:
        return "separate"
    if not survey.blocks.coefficients.any(axis=(1, 2)).all():
        return "separate"
    scores = survey.photograph(*luma_curve(survey)).scores
    if may_be_clean and scores["none"] > _CLEAN_PHOTOGRAPH_SCORE:
        return "none"
    return max(("separate", "photograph"), key=scores.__getitem__)


def _curved(survey: Survey, channel: int, levels: Levels) -> Stabiliser:
    # No limits: a camera's curve already falls where it clips.
    curve = Stabiliser(levels=levels.places, variances=levels.curve[0], sigma=1.0)
    return _with_mean_sigma(survey, channel, curve)


def _photon_share(survey: Survey, channel: int, relative_gain: float) -> float:
    """The share of the darkest blocks' variance that is photon noise, and not read noise.

    Only photons skew the values: the third cumulant is the gain times their variance.
    """
    if relative_gain <= 0:
        return 0.0
    groups = brightness_groups(survey.blocks.means[channel])
    flatter = (groups == 0) & (survey.floors[channel].tiers([0.5], groups) == 0).any(axis=0)
    pixels = survey.blocks.coefficients[channel, flatter] @ np.kron(DCT, DCT)
    pixels /= (deviation := pixels.std()) or 1
    return float(np.clip(np.mean(pixels**3) / (relative_gain * deviation or 1), 0, 1))


def _with_mean_sigma(survey: Survey, channel: int, stabiliser: Stabiliser) -> Stabiliser:
    """So that stabilising leaves the picture's contrast about as it is."""
    return attrs.evolve(stabiliser, sigma=math.sqrt(survey.mean_variance(channel, stabiliser)))
