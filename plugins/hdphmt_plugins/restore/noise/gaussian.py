"""Gaussian noise that does not depend on brightness."""

from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, fitted, within
from hdphmt_plugins.restore.noise.estimation.laws import colour_kind, constant
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.measured import (
    MeasuredNoise,
    checked_spectrum,
    covariance_of,
    variances_of,
    white,
)

# Channels whose estimated variances agree this closely share one, which is more precise.
_SAME_VARIANCE = 1.25


@attrs.frozen(kw_only=True, eq=False)
class WhiteNoise(MeasuredNoise):
    """Independent Gaussian noise of one size everywhere.

    Parameters
    ----------
    sigma : float, optional
        The standard deviation. By default it is estimated, for each channel.

    Other Parameters
    ----------------
    stabilisers, covariance, veil, is_textured : optional
        Set by estimation.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, 10, (96, 96))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="white").noise
    >>> round(found.sigma)
    10
    """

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

    Parameters
    ----------
    sigma : float, optional
        The standard deviation. By default it is the root of the spectrum's mean.
    spectrum : array_like, optional
        The power at the frequencies of `numpy.fft.fft2`. By default it is estimated.

    Other Parameters
    ----------------
    stabilisers, covariance, veil, is_textured : optional
        Set by estimation.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, 10, (96, 48)).repeat(2, axis=1)
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="correlated").noise
    >>> found.correlation > 0.15
    True
    """

    name: ClassVar[str] = "correlated"
    sigma: float | None = attrs.field(default=None, validator=within(0))
    spectrum: Array | None = fitted(converter=checked_spectrum)

    def measured(self, survey: Survey) -> Self:
        if self.spectrum is None and colour_kind(survey) == "photograph":
            return self._sized(survey, *survey.photograph().correlated())
        return self.of_channels(survey)

    def of_channels(self, survey: Survey) -> Self:
        """As `measured`, for channels that are no photograph's colours."""
        return self._sized(survey, *covariance_of(survey, (), self.spectrum))

    def _sized(self, survey: Survey, covariance: Array, veil: Array | None) -> Self:
        if self.sigma is not None:
            if not covariance.any():
                covariance = white(np.ones(survey.channels))
            covariance = covariance * self.sigma**2 / variances_of(covariance).mean()
        return self._holding(constant(survey), covariance, veil)
