"""Photon noise, whose variance rises along a line of brightness."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeAlias

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InputError, fitted
from hdphmt_plugins.restore.noise.estimation.laws import line, linear
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.measured import (
    MeasuredNoise,
    checked_spectrum,
    covariance_of,
    listed,
    variances_of,
    white,
)
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser

PerChannel: TypeAlias = Any  # None, one number, or a tuple with a number for each channel


def _per_channel(value: Any) -> PerChannel:
    if value is None:
        return None
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iuf" or numbers.ndim > 1 or not np.isfinite(numbers).all():
        raise ConfigError(
            f"gain, offset and read_sigma take a number, or one for each channel; not {value!r}."
        )
    return float(numbers.item()) if numbers.size == 1 else tuple(map(float, numbers))


def _not_negative(_: Any, field: "attrs.Attribute[Any]", value: PerChannel) -> None:
    if value is not None and np.min(value) < 0:
        raise ConfigError(f"{field.name} must be at least 0, not {value!r}.")


@attrs.frozen(kw_only=True, eq=False)
class PoissonGaussianNoise(MeasuredNoise):
    """Photon and read noise, of variance gain * (brightness - offset) + read_sigma ** 2.

    Without a gain the line is estimated. With one, `offset` and `read_sigma` default to 0.

    Parameters
    ----------
    gain, offset, read_sigma : float or sequence, optional
        One number, or one for each channel.

    Other Parameters
    ----------------
    sigma, stabilisers, covariance, veil, is_textured : optional
        Set by estimation.

    References
    ----------
    Makitalo and Foi, "Optimal Inversion of the Generalized Anscombe Transformation for Poisson-
    Gaussian Noise", 2013.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).poisson(25, (96, 96))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise=PoissonGaussianNoise(gain=1)).noise
    >>> round(found.sigma)
    5
    """

    name: ClassVar[str] = "poisson-gaussian"
    law: ClassVar[str] = "line"
    gain: PerChannel = attrs.field(default=None, converter=_per_channel, validator=_not_negative)
    offset: PerChannel = attrs.field(default=None, converter=_per_channel)
    read_sigma: PerChannel = attrs.field(
        default=None, converter=_per_channel, validator=_not_negative
    )

    def measured(self, survey: Survey) -> Self:
        stabilisers = linear(survey) if self.gain is None else self._given(survey)
        return self._holding(stabilisers, *self._stabilised_covariance(survey, stabilisers))

    def summary(self) -> str:
        law = {"gain": self.gain, "offset": self.offset, "read sigma": self.read_sigma}
        return ", ".join([super().summary(), *(f"{k} {listed(v)}" for k, v in law.items())])

    def _stabilised_covariance(
        self, survey: Survey, stabilisers: Sequence[Stabiliser]
    ) -> tuple[Array, Array | None]:
        if self.gain is None and survey.is_large_enough:
            return white(survey.spectrum(stabilisers).white_variances), None
        return white(np.array([one.sigma**2 for one in stabilisers])), None

    def _given(self, survey: Survey) -> list[Stabiliser]:
        settings = (
            _each(getattr(self, key), key, survey.channels)
            for key in ("gain", "offset", "read_sigma")
        )
        return [
            line(survey, channel, gain, offset, read_sigma**2)
            for channel, (gain, offset, read_sigma) in enumerate(zip(*settings, strict=True))
        ]

    def _holding(
        self, stabilisers: Sequence[Stabiliser], covariance: Array, veil: Array | None = None
    ) -> Self:
        model = super()._holding(stabilisers, covariance, veil)
        gains = np.array([one.gain for one in model.stabilisers])
        if self.gain is not None and np.allclose(gains, self.gain, atol=0):
            return attrs.evolve(model, offset=self.offset or 0.0, read_sigma=self.read_sigma or 0.0)
        # Many pairs of offset and read noise give one line, so one that is given is kept.
        starts = np.array([(one.levels[0], one.variances[0]) for one in model.stabilisers]).T
        if self.offset is None and self.read_sigma is not None:
            read = _each(self.read_sigma, "read_sigma", len(gains)) ** 2
            offsets = starts[0] + (read - starts[1]) / np.where(gains > 0, gains, np.inf)
        elif self.offset is None:
            offsets = starts[0]
        else:
            zeros = starts[0] - starts[1] / np.where(gains > 0, gains, np.inf)
            given = _each(self.offset, "offset", len(gains))
            offsets = np.maximum(given, np.where(gains > 0, zeros, -np.inf))
        read_sigmas = np.sqrt(np.maximum(gains * (offsets - starts[0]) + starts[1], 0))
        return attrs.evolve(model, gain=gains, offset=offsets, read_sigma=read_sigmas)


@attrs.frozen(kw_only=True, eq=False)
class CorrelatedPoissonGaussianNoise(PoissonGaussianNoise):
    """Photon and read noise that was then filtered. Only the shape of `spectrum` counts.

    Parameters
    ----------
    gain, offset, read_sigma : float or sequence, optional
        One number, or one for each channel.
    spectrum : array_like, optional
        The power at the frequencies of `numpy.fft.fft2`. By default it is estimated.

    Other Parameters
    ----------------
    sigma, stabilisers, covariance, veil, is_textured : optional
        Set by estimation.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).poisson(25, (96, 48)).repeat(2, axis=1)
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise=CorrelatedPoissonGaussianNoise()).noise
    >>> found.correlation > 0.15
    True
    """

    name: ClassVar[str] = "correlated-poisson-gaussian"
    spectrum: Array | None = fitted(converter=checked_spectrum)

    def _stabilised_covariance(
        self, survey: Survey, stabilisers: Sequence[Stabiliser]
    ) -> tuple[Array, Array | None]:
        covariance, veil = covariance_of(survey, stabilisers, self.spectrum)
        if self.gain is not None:
            wanted = np.array([one.sigma**2 for one in stabilisers])
        elif self.spectrum is not None:
            wanted = variances_of(covariance_of(survey, stabilisers)[0])
        else:
            return covariance, veil
        variances = variances_of(covariance)
        factors = np.sqrt(wanted / np.where(variances > 0, variances, np.inf))
        return covariance * np.outer(factors, factors)[..., None, None], veil


def _each(value: PerChannel, name: str, channels: int) -> Array:
    if np.size(value) not in (1, channels):
        raise InputError(
            f"{name} has {np.size(value)} values for a picture of {channels} channels."
        )
    return np.broadcast_to(value or 0.0, channels)
