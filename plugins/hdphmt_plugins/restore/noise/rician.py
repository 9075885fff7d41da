"""Rician noise: that of the magnitude of a complex picture, as in MRI."""

from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, InputError, within
from hdphmt_plugins.restore.noise.estimation.autocovariance import MIN_CORRELATION
from hdphmt_plugins.restore.noise.estimation.magnitude import background_sigma, rician, rician_law
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.measured import MeasuredNoise, covariance_of, variances_of, white

_MAX_NEGATIVE = 0.05  # the share of values; resampling leaves a few


@attrs.frozen(kw_only=True, eq=False)
class RicianNoise(MeasuredNoise):
    """The noise of a magnitude image, which makes dark regions look brighter than they are.

    The result estimates the amplitude without noise, so an empty background comes out near 0.

    Parameters
    ----------
    sigma : float, optional
        The standard deviation of white noise in the real part, and in the imaginary part. By
        default it is estimated, with its correlation if the picture has an empty background.

    Other Parameters
    ----------------
    stabilisers, covariance, veil, is_textured : optional
        Set by estimation.

    References
    ----------
    Foi, "Noise estimation and removal in MR imaging: the variance-stabilization approach", 2011.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.hypot(*np.random.default_rng(0).normal([[[20]], [[0]]], 10, (2, 96, 96)))
    >>> clean = hdphmt.denoise(noisy, 10, noise="rician", preset="fast")
    >>> round(noisy.mean()), round(clean.mean())
    (23, 20)
    """

    name: ClassVar[str] = "rician"
    law: ClassVar[str] = "rician"
    sigma: float | None = attrs.field(default=None, validator=within(0))

    def measured(self, survey: Survey) -> Self:
        if np.mean(survey.crops < 0) > _MAX_NEGATIVE:
            raise InputError(
                "Rician noise is that of magnitudes, and this picture has many negative values."
            )
        if self.sigma is not None:
            return self._of_covariance(white(np.full(survey.channels, float(self.sigma) ** 2)))
        stabilisers = rician_law(survey)
        variances = np.array([one.sigma**2 for one in stabilisers])
        if variances.all() and all(background_sigma(survey, c) for c in range(survey.channels)):
            covariance, veil = covariance_of(survey, stabilisers)
            factors = np.sqrt(variances / variances_of(covariance))
            model = self._of_covariance(
                covariance * np.outer(factors, factors)[..., None, None], veil
            )
            if model.correlation > MIN_CORRELATION:
                return model
        return self._of_covariance(white(variances))

    def scaled(self, factor: float) -> Self:
        return self._of_covariance(factor * self._estimated(), self.veil)

    def _of_covariance(self, covariance: Array, veil: Array | None = None) -> Self:
        sigmas = np.sqrt(variances_of(covariance)).tolist()
        return self._holding([rician(sigma) for sigma in sigmas], covariance, veil)
