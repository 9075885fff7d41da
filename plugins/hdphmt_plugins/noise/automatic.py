"""Choosing a noise model from the picture: the simplest one that its flat blocks allow."""

from functools import cache
from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, InputError, NoiseModel
from hdphmt_plugins.noise.gaussian import CorrelatedNoise, WhiteNoise
from hdphmt_plugins.noise.levels import Levels
from hdphmt_plugins.noise.measured import MeasuredNoise
from hdphmt_plugins.noise.signal_dependent import (
    CameraNoise,
    CorrelatedPoissonGaussianNoise,
    PoissonGaussianNoise,
    curved,
    linear,
)
from hdphmt_plugins.noise.spectrum import Spectrum
from hdphmt_plugins.noise.survey import Survey

_BLOCKS_TO_CHOOSE = 150  # about 56 x 56 pixels; fewer cannot tell correlated noise from texture
_FEWEST_PIXELS = 100
_DRAWN_REPEATS = 0.5  # the share of neighbours that are exactly equal
# How much a line, and a curve, must lower the misfit (about a chi-square) of each channel.
_PRICE_OF_LINE = 8.0
_PRICE_OF_CURVE = 30.0
# How much more even they must make the low frequencies of correlated noise; a line only no worse.
_GAIN_OF_LINE, _GAIN_OF_CURVE = 0.92, 1.35
# Noise is even. A floor more uneven than this is largely texture, and is scaled down.
_MOST_UNEVEN_NOISE = 1.6
_DISTRUST_POWER = 6
_LEAST_TRUST = 0.005  # below it the picture counts as free of noise


@attrs.frozen(kw_only=True, eq=False)
class AutomaticNoise(NoiseModel):
    """Whichever built-in model fits the picture."""

    name: ClassVar[str] = "auto"

    def estimate(self, crops: Array) -> NoiseModel:
        survey = Survey(crops)
        is_small = not survey.is_large_enough or len(survey.blocks) < _BLOCKS_TO_CHOOSE
        if _is_drawn(crops, is_small):
            return WhiteNoise(sigma=0.0).measured(survey)
        if is_small:
            return WhiteNoise().measured(survey)
        model, spectrum = _simplest(survey)
        trust = min(1.0, _MOST_UNEVEN_NOISE / spectrum.unevenness) ** _DISTRUST_POWER
        if trust < _LEAST_TRUST:
            return WhiteNoise(sigma=0.0).measured(survey)
        return model.scaled(trust) if trust < 1 else model

    def autocovariance(self, channels: int) -> Array:
        raise InputError("The automatic noise model has not been estimated from a picture yet.")


def _is_drawn(crops: Array, is_small: bool) -> bool:
    """Whether this is a two-tone picture or an icon, whose finest detail is not noise."""
    values = crops[~np.isnan(crops)]
    if (
        len(values) < _FEWEST_PIXELS * crops.shape[1]
        or np.isin(values, [values.min(), values.max()]).all()
    ):
        return True
    if not is_small:
        return False
    # Without the darkest value, which photon counts repeat too.
    lit = np.where(crops > values.min(), crops, np.nan)
    steps = (np.diff(lit, axis=axis) for axis in (2, 3))
    return any((step == 0).sum() > _DRAWN_REPEATS * (~np.isnan(step)).sum() for step in steps)


def _simplest(survey: Survey) -> tuple[MeasuredNoise, Spectrum]:
    flat, line, curve = np.mean([_costs(levels) for levels in survey.levels], axis=0)
    plain = cache(survey.spectrum)

    def is_confirmed(levelled: Spectrum, least_gain: float) -> bool:
        """Under strongly correlated noise the high frequencies can be texture, whose dependence
        on brightness the noise does not share. Levelling then does the low ones no good."""
        if levelled.is_white or levelled.is_photograph:
            return True
        return plain().coarse_unevenness > least_gain * levelled.coarse_unevenness

    if curve < min(flat, line):
        spectrum = survey.spectrum(curved(survey))
        if is_confirmed(spectrum, _GAIN_OF_CURVE):
            return CameraNoise().measured(survey, spectrum), spectrum
    if line < flat:
        spectrum = survey.spectrum(linear(survey))
        photons = PoissonGaussianNoise if spectrum.is_white else CorrelatedPoissonGaussianNoise
        if is_confirmed(spectrum, _GAIN_OF_LINE):
            return photons().measured(survey, spectrum), spectrum
    if plain().is_white:
        return WhiteNoise().measured(survey), plain()
    return CorrelatedNoise().measured(survey, plain()), plain()


def _costs(levels: Levels) -> tuple[float, float, float]:
    gain, darkest = levels.line()
    return (
        levels.misfit(levels.constant()),
        levels.misfit(darkest + gain * (levels.means - levels.means[0])) + _PRICE_OF_LINE,
        levels.misfit(levels.curve()) + _PRICE_OF_CURVE,
    )
