"""Gaussian noise that does not depend on brightness."""

from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, fitted, within
from hdphmt_plugins.noise.measured import (
    MeasuredNoise,
    checked_spectrum,
    constant,
    covariance_of,
    variances_of,
    white,
)
from hdphmt_plugins.noise.spectrum import Spectrum
from hdphmt_plugins.noise.survey import Survey

# Channels whose estimated variances agree this closely share one, which is more precise.
_SAME_VARIANCE = 1.25


@attrs.frozen(kw_only=True, eq=False)
class WhiteNoise(MeasuredNoise):
    """Independent Gaussian noise of one size everywhere."""

    name: ClassVar[str] = "white"
    sigma: float | None = attrs.field(default=None, validator=within(0))

    def measured(self, survey: Survey) -> Self:
        if self.sigma is not None:
            given = white(np.full(survey.channels, float(self.sigma) ** 2))
            return attrs.evolve(self._holding(constant(survey), given), sigma=self.sigma)
        variances = survey.white_variances
        if variances.max() <= _SAME_VARIANCE * variances.min():
            variances = np.full_like(variances, variances.mean())
        return self._holding(constant(survey), white(variances))


@attrs.frozen(kw_only=True, eq=False)
class CorrelatedNoise(MeasuredNoise):
    """Gaussian noise that is correlated between pixels and between channels.

    `spectrum` is its power at the frequencies of `numpy.fft.fft2`, with the variance as its mean;
    `sigma` overrides that size.
    """

    name: ClassVar[str] = "correlated"
    sigma: float | None = attrs.field(default=None, validator=within(0))
    spectrum: Array | None = fitted(converter=checked_spectrum)

    def measured(self, survey: Survey, found: Spectrum | None = None) -> Self:
        covariance, veil = covariance_of(survey, (), self.spectrum, found)
        if self.sigma is not None:
            if not covariance.any():
                covariance = white(np.ones(survey.channels))
            covariance = covariance * self.sigma**2 / variances_of(covariance).mean()
        return self._holding(constant(survey), covariance, veil)
