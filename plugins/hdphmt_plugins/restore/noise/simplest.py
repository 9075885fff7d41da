"""The built-in model that says what an account of the noise does."""

import attrs

from hdphmt_plugins.restore.noise.camera import CameraNoise
from hdphmt_plugins.restore.noise.estimation.selection import Account
from hdphmt_plugins.restore.noise.gaussian import CorrelatedNoise, WhiteNoise
from hdphmt_plugins.restore.noise.measured import MeasuredNoise
from hdphmt_plugins.restore.noise.signal_dependent import (
    CorrelatedPoissonGaussianNoise,
    PoissonGaussianNoise,
)


def simplest_model(account: Account) -> MeasuredNoise:
    """Complete, and without the account's field."""
    return attrs.evolve(_of_kind(account), is_textured=account.is_textured)


def _of_kind(account: Account) -> MeasuredNoise:
    survey = account.survey
    if account.law == "curve":
        return CameraNoise().of_channels(survey, account.is_white)
    if account.law == "line":
        photons = PoissonGaussianNoise if account.is_white else CorrelatedPoissonGaussianNoise
        return photons().measured(survey)
    if account.is_white:
        return WhiteNoise().measured(survey)
    return CorrelatedNoise().of_channels(survey)
