"""Noise whose size depends on brightness: photon counts, and what cameras make of them."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, Self, TypeAlias

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InputError, fitted
from hdphmt_plugins.noise.measured import (
    MeasuredNoise,
    checked_spectrum,
    constant,
    covariance_of,
    listed,
    variances_of,
    white,
)
from hdphmt_plugins.noise.spectrum import Spectrum
from hdphmt_plugins.noise.stabiliser import Stabiliser
from hdphmt_plugins.noise.survey import Survey

PerChannel: TypeAlias = Any  # None, one number, or a tuple with a number for each channel

# Values pile up at zero photons by themselves. Only a pile above this many is clipping.
_PHOTONS_AT_CLIPPING = 2.0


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
    """

    name: ClassVar[str] = "poisson-gaussian"
    gain: PerChannel = attrs.field(default=None, converter=_per_channel, validator=_not_negative)
    offset: PerChannel = attrs.field(default=None, converter=_per_channel)
    read_sigma: PerChannel = attrs.field(
        default=None, converter=_per_channel, validator=_not_negative
    )

    def measured(self, survey: Survey, found: Spectrum | None = None) -> Self:
        stabilisers = linear(survey) if self.gain is None else self._given(survey)
        return self._holding(stabilisers, *self._stabilised_covariance(survey, stabilisers, found))

    def summary(self) -> str:
        line = {"gain": self.gain, "offset": self.offset, "read sigma": self.read_sigma}
        return ", ".join([super().summary(), *(f"{k} {listed(v)}" for k, v in line.items())])

    def _stabilised_covariance(
        self, survey: Survey, stabilisers: Sequence[Stabiliser], found: Spectrum | None
    ) -> tuple[Array, Array | None]:
        return white(np.array([one.sigma**2 for one in stabilisers])), None

    def _given(self, survey: Survey) -> list[Stabiliser]:
        settings = (
            _each(getattr(self, key), key, survey.channels)
            for key in ("gain", "offset", "read_sigma")
        )
        return [
            _line(survey, channel, gain, offset, read_sigma**2)
            for channel, (gain, offset, read_sigma) in enumerate(zip(*settings, strict=True))
        ]

    def _holding(
        self, stabilisers: Sequence[Stabiliser], covariance: Array, veil: Array | None = None
    ) -> Self:
        model = super()._holding(stabilisers, covariance, veil)
        gains = np.array([one.gain for one in model.stabilisers])
        if self.gain is not None and np.allclose(gains, self.gain, atol=0):
            return attrs.evolve(model, offset=self.offset or 0.0, read_sigma=self.read_sigma or 0.0)
        # One picture shows only the line, which many pairs of offset and read noise give.
        starts = np.array([(one.levels[0], one.variances[0]) for one in model.stabilisers]).T
        if self.offset is None and self.read_sigma is not None:
            read = _each(self.read_sigma, "read_sigma", len(gains)) ** 2
            offsets = starts[0] + read / np.where(gains > 0, gains, np.inf)
        else:
            offsets = np.maximum(
                _each(self.offset, "offset", len(gains)), np.where(gains > 0, starts[0], -np.inf)
            )
        read_sigmas = np.sqrt(gains * (offsets - starts[0]) + starts[1])
        return attrs.evolve(model, gain=gains, offset=offsets, read_sigma=read_sigmas)


@attrs.frozen(kw_only=True, eq=False)
class CorrelatedPoissonGaussianNoise(PoissonGaussianNoise):
    """Photon and read noise that was then filtered. Only the shape of `spectrum` counts."""

    name: ClassVar[str] = "correlated-poisson-gaussian"
    spectrum: Array | None = fitted(converter=checked_spectrum)

    def _stabilised_covariance(
        self, survey: Survey, stabilisers: Sequence[Stabiliser], found: Spectrum | None
    ) -> tuple[Array, Array | None]:
        covariance, veil = covariance_of(survey, stabilisers, self.spectrum, found)
        if self.gain is not None:
            wanted = np.array([one.sigma**2 for one in stabilisers])
        elif self.spectrum is not None:
            wanted = variances_of(covariance_of(survey, stabilisers, None, found)[0])
        else:
            return covariance, veil
        variances = variances_of(covariance)
        factors = np.sqrt(wanted / np.where(variances > 0, variances, np.inf))
        return covariance * np.outer(factors, factors)[..., None, None], veil


@attrs.frozen(kw_only=True, eq=False)
class CameraNoise(MeasuredNoise):
    """Correlated noise whose variance follows any curve of brightness, as after a tone curve."""

    name: ClassVar[str] = "camera"

    def measured(self, survey: Survey, found: Spectrum | None = None) -> Self:
        stabilisers = curved(survey)
        return self._holding(
            stabilisers, *covariance_of(survey, stabilisers, None, found, or_white=True)
        )


def linear(survey: Survey) -> list[Stabiliser]:
    if not survey.is_large_enough:
        return [
            _line(survey, c, 0, 0, variance) for c, variance in enumerate(survey.white_variances)
        ]
    lines = [(levels.means[0], *levels.line()) for levels in survey.levels]
    return [
        _line(survey, c, gain, level, variance) for c, (level, gain, variance) in enumerate(lines)
    ]


def curved(survey: Survey) -> list[Stabiliser]:
    if not survey.is_large_enough:
        return constant(survey)
    # No limits: a camera's curve already falls where it clips.
    curves = [
        Stabiliser(levels=one.means, variances=one.curve(), sigma=1.0) for one in survey.levels
    ]
    return [_with_mean_sigma(survey, channel, curve) for channel, curve in enumerate(curves)]


def _line(survey: Survey, channel: int, gain: float, level: float, variance: float) -> Stabiliser:
    """The line of this slope through one point, from where it meets zero."""
    start = (level - variance / gain, 0.0) if gain > 0 else (0.0, variance)
    levels, variances = np.array(start)[:, None]
    low, high = survey.limits[channel]
    if gain > 0 and low - start[0] < _PHOTONS_AT_CLIPPING * gain:
        low = -math.inf
    line = Stabiliser(
        levels=levels,
        variances=variances,
        sigma=1.0,
        gain=float(gain),
        limits=(low, high),
    )
    return _with_mean_sigma(survey, channel, line)


def _with_mean_sigma(survey: Survey, channel: int, stabiliser: Stabiliser) -> Stabiliser:
    """So that stabilising leaves the picture's contrast about as it is."""
    return attrs.evolve(stabiliser, sigma=math.sqrt(survey.mean_variance(channel, stabiliser)))


def _each(value: PerChannel, name: str, channels: int) -> Array:
    if np.size(value) not in (1, channels):
        raise InputError(
            f"{name} has {np.size(value)} values for a picture of {channels} channels."
        )
    return np.broadcast_to(value or 0.0, channels)
