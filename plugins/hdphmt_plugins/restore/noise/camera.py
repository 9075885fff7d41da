"""What a camera makes of photon noise."""

from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, fitted
from hdphmt_plugins.restore.noise.estimation.laws import colour_kind, constant, curved, luma_curve
from hdphmt_plugins.restore.noise.estimation.selection import account_of
from hdphmt_plugins.restore.noise.estimation.spectrum import OPPONENT
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.measured import (
    MeasuredNoise,
    covariance_of,
    resized,
    variances_of,
    white,
)
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser

_LUMA = OPPONENT[0]
# Real cameras' noise is harder to remove than Gaussian noise of its spectrum. So its power is taken
# as this much more than was measured, and the result's variance as this much more than predicted.
_POWER_MARGIN, _VARIANCE_MARGIN = 1.2, 1.7


@attrs.frozen(kw_only=True, eq=False)
class CameraNoise(MeasuredNoise):
    """Correlated noise whose variance follows any curve of brightness, as after a tone curve.

    In a colour photograph the curve is that of `luma`. Bending each channel by itself would leak
    the luma's fine noise into the colours, which have none.

    Other Parameters
    ----------------
    sigma, stabilisers, covariance, veil, is_textured, luma : optional
        Set by estimation.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, 10, (96, 96))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="camera").noise
    >>> round(found.sigma)
    10
    """

    name: ClassVar[str] = "camera"
    law: ClassVar[str] = "curve"
    luma: Stabiliser | None = fitted()

    def measured(self, survey: Survey) -> Self:
        if colour_kind(survey) == "photograph":
            return self.of_photograph(survey)
        if not survey.is_large_enough:
            return self.of_channels(survey, is_white=False)
        account = account_of(survey, self.law)
        model = self.of_channels(survey, account.is_white)
        return attrs.evolve(model, is_textured=account.is_textured)

    def of_photograph(self, survey: Survey) -> Self:
        """As `measured`, for red, green and blue."""
        (curve,) = luma_curve(survey)
        spectrum = survey.photograph(curve)
        covariance, veil = spectrum.correlated()
        covariance = _POWER_MARGIN * covariance
        of_luma = np.einsum("a,b,abyx->yx", _LUMA, _LUMA, covariance)[None, None]
        plain = [attrs.evolve(one, limits=curve.limits) for one in constant(survey)]
        model = self._holding(plain, covariance, veil)
        luma = resized(curve, variances_of(of_luma)[0])
        return attrs.evolve(model, luma=luma, is_textured=spectrum.is_textured)

    def of_channels(self, survey: Survey, is_white: bool) -> Self:
        """As `measured`, with a curve for each channel."""
        curves = curved(survey)
        if is_white:
            return self._holding(curves, white(survey.spectrum(curves).white_variances))
        return self._holding(curves, *covariance_of(survey, curves))

    def stabilise(self, pixels: Array) -> Array:
        if self.luma is None or len(pixels) != len(_LUMA):
            return super().stabilise(pixels)
        luma = np.tensordot(_LUMA, pixels, 1)
        return np.asarray(pixels + (self.luma.forward(luma) - luma))

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        if self.luma is None or len(mean) != len(_LUMA):
            return super().undo(mean, variance, noisy)
        stabilised = np.tensordot(_LUMA, mean, 1)
        luma, slopes = self.luma.inverse(stabilised)
        return mean + (luma - stabilised), _VARIANCE_MARGIN * variance * slopes**2
