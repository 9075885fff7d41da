"""What the built-in noise models share: a stabiliser for each channel, and an autocovariance."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InputError, NoiseModel, NoiseSample, fitted
from hdphmt_plugins.restore.noise.estimation.autocovariance import REACH
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser

_MAX_LAGS = 32  # kept of a spectrum that is given


@attrs.frozen(kw_only=True, eq=False)
class MeasuredNoise(NoiseModel):
    law: ClassVar[str] = "constant"  # by which the variance follows brightness
    stabilisers: tuple[Stabiliser, ...] = fitted(())
    covariance: Array | None = fitted()
    veil: Array | None = fitted()  # white noise to assume on top, over the channels' sigmas
    is_textured: bool = fitted(False)  # it was measured on a scene with no flat area

    @abstractmethod
    def measured(self, survey: Survey) -> Self:
        """This model, with what it leaves open taken from the survey."""

    def estimate(self, crops: Array) -> NoiseModel:
        if self.covariance is None:
            return self.measured(Survey(NoiseSample.of_planes(crops)))
        if len(self.stabilisers) not in (1, crops.shape[1]):
            raise InputError(
                f"This noise model was measured on {len(self.stabilisers)} channels, "
                f"and the picture has {crops.shape[1]}."
            )
        return self

    def autocovariance(self, channels: int) -> Array:
        covariance = self._estimated().copy()
        if self.veil is not None:
            row, column = np.array(covariance.shape[2:]) // 2
            covariance[..., row, column] += self.veil * np.outer(
                self.channel_sigmas, self.channel_sigmas
            )
        if len(covariance) == channels:
            return covariance
        return np.asarray(np.eye(channels)[..., None, None] * covariance)

    def stabilise(self, pixels: Array) -> Array:
        if all(one.is_identity for one in self.stabilisers):
            return pixels
        return np.stack([self._of(c).forward(channel) for c, channel in enumerate(pixels)])

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        undone = [self._of(c).undo(mean[c], variance[c], noisy[c]) for c in range(len(mean))]
        return np.stack([pair[0] for pair in undone]), np.stack([pair[1] for pair in undone])

    def scaled(self, factor: float) -> Self:
        """This complete model with `factor` times the variance."""
        return self._holding(self.stabilisers, factor * self._estimated(), self.veil)

    @property
    def channel_sigmas(self) -> tuple[float, ...]:
        """The root mean square of the noise in each channel."""
        return tuple(one.sigma for one in self.stabilisers)

    @property
    def correlation(self) -> float:
        """Between the noise of neighbouring pixels, averaged over both directions and channels."""
        own = np.pad(np.trace(self._estimated()), 1)
        row, column = np.array(own.shape) // 2
        beside = (own[row + 1, column] + own[row, column + 1]) / 2
        return float(beside / own[row, column]) if own[row, column] else 0.0

    def doubt(self) -> str | None:
        if self.is_textured:
            return "no flat area was found, so fine texture may have been taken for noise"
        return None

    def summary(self) -> str:
        parts = [super().summary()]
        if len({f"{sigma:.3g}" for sigma in self.channel_sigmas}) > 1:
            parts[0] += f" ({listed(self.channel_sigmas)})"
        if self.correlation:
            parts.append(f"neighbour correlation {self.correlation:.2f}")
        return ", ".join(parts)

    def _estimated(self) -> Array:
        if self.covariance is None:
            raise InputError("This noise model has not been estimated from a picture yet.")
        return self.covariance

    def _of(self, channel: int) -> Stabiliser:
        return self.stabilisers[channel % len(self.stabilisers)]

    def _holding(
        self, stabilisers: Sequence[Stabiliser], covariance: Array, veil: Array | None = None
    ) -> Self:
        """The complete model. The stabilisers give the variance's shape, `covariance` its size."""
        variances = variances_of(covariance)
        sized = tuple(map(resized, stabilisers, variances))
        sigma = math.sqrt(variances.mean())
        return attrs.evolve(self, sigma=sigma, stabilisers=sized, covariance=covariance, veil=veil)


def checked_spectrum(spectrum: Any) -> Array | None:
    if spectrum is None:
        return None
    power = np.asarray(spectrum)
    valid = power.ndim == 2 and power.dtype.kind in "iuf" and np.isfinite(power).all()
    if not (valid and (power >= 0).all() and power.any()):
        raise ConfigError("spectrum must be a 2-D array of powers: finite, real and not negative.")
    return power.astype(np.float64)


def resized(stabiliser: Stabiliser, variance: float) -> Stabiliser:
    if variance == 0 or stabiliser.sigma == 0:
        return Stabiliser(
            levels=np.zeros(1), variances=np.array([variance]), sigma=math.sqrt(variance)
        )
    factor = float(variance) / stabiliser.sigma**2
    return attrs.evolve(
        stabiliser,
        variances=stabiliser.variances * factor,
        gain=stabiliser.gain * factor,
        sigma=math.sqrt(variance),
    )


def covariance_of(
    survey: Survey, stabilisers: Sequence[Stabiliser], given: Array | None = None
) -> tuple[Array, Array | None]:
    """The autocovariance and the white floor: of the spectrum that is given, or else measured."""
    if given is not None:
        return np.eye(survey.channels)[..., None, None] * _from_spectrum(given), None
    if not survey.is_large_enough:
        return white(survey.white_variances), None
    return survey.spectrum(stabilisers).correlated()


def _from_spectrum(power: Array) -> Array:
    lags = np.fft.fftshift(np.fft.ifft2(power).real)
    for axis, side in enumerate(power.shape):
        reach = min((side - 1) // 2, _MAX_LAGS)
        lags = lags.take(np.arange(-reach, reach + 1) + side // 2, axis=axis)
    # Cutting the lags short can make the spectrum negative; white noise makes up for that.
    grid = [4 * REACH + 2 * side for side in lags.shape]
    centre = tuple(side // 2 for side in lags.shape)
    padded = np.pad(lags, [(0, size - side) for size, side in zip(grid, lags.shape, strict=True)])
    lowest = np.fft.fft2(np.roll(padded, np.negative(centre), axis=(0, 1))).real.min()
    lags[centre] -= min(lowest, 0)
    return np.asarray(lags)


def white(variances: Array) -> Array:
    return np.diag(variances)[..., None, None]


def variances_of(covariance: Array) -> Array:
    return np.diag(covariance[..., covariance.shape[2] // 2, covariance.shape[3] // 2])


def listed(values: Any) -> str:
    return " / ".join(f"{value:.3g}" for value in np.atleast_1d(values))
