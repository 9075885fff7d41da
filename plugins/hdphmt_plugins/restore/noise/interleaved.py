"""Stacks whose planes come from several detectors in turn."""

from typing import Any, ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, NoiseModel, NoiseSample
from hdphmt_plugins.restore.noise.wrapped import noise_model


def _detectors(value: Any) -> tuple[NoiseModel, ...]:
    if not isinstance(value, list | tuple) or not value:
        raise ConfigError(f"detectors must be a list of noise models, not {value!r}.")
    return tuple(map(noise_model, value))


@attrs.frozen(kw_only=True, eq=False)
class InterleavedNoise(NoiseModel):
    """A noise model for each of several detectors, which take the planes of a stack in turn.

    Parameters
    ----------
    detectors : sequence of NoiseModel or str
        Each is estimated from its own planes. By default there are two, and both are chosen.

    Other Parameters
    ----------------
    sigma : optional
        Set by estimation.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, [[[5]], [[20]]] * 2, (4, 64, 64))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="interleaved").noise
    >>> [round(one.sigma / 5) for one in found.detectors]
    [1, 4]
    """

    name: ClassVar[str] = "interleaved"
    detectors: tuple[NoiseModel, ...] = attrs.field(
        factory=lambda: ("auto", "auto"), converter=_detectors
    )

    def estimate(self, crops: Array) -> NoiseModel:
        return self.estimate_from_sample(NoiseSample.of_planes(crops))

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        found = [
            detector.estimate_from_sample(_every(sample, first, len(self.detectors)))
            for first, detector in enumerate(self.detectors[: sample.shape[0]])
        ]
        sigma = float(np.sqrt(np.mean([(one.sigma or 0.0) ** 2 for one in found])))
        return attrs.evolve(self, detectors=found, sigma=sigma)

    def for_tile(self, plane: int, rows: slice, columns: slice) -> NoiseModel:
        turn, detector = divmod(plane, len(self.detectors))
        return self.detectors[detector].for_tile(turn, rows, columns)

    def autocovariance(self, channels: int) -> Array:
        return self.detectors[0].autocovariance(channels)

    @property
    def channel_sigmas(self) -> tuple[float, ...]:
        """The root mean square of the noise in each channel."""
        each: list[Any] = [getattr(one, "channel_sigmas", (one.sigma,)) for one in self.detectors]
        return tuple(np.sqrt(np.mean(np.square(np.broadcast_arrays(*each)), axis=0)).tolist())

    @property
    def correlation(self) -> float:
        """Between the noise of neighbouring pixels, averaged over the detectors."""
        return float(np.mean([getattr(one, "correlation", 0.0) for one in self.detectors]))

    def summary(self) -> str:
        return "planes in turn of " + "; and of ".join(one.summary() for one in self.detectors)


def _every(sample: NoiseSample, first: int, step: int) -> NoiseSample:
    """The sample of one detector's planes, numbered among themselves."""
    numbers = range(first, sample.shape[0], step)
    own = sample.origins[:, 0] % step == first
    part = attrs.evolve(sample, crops=sample.crops[own], origins=sample.origins[own])
    if not own.any():
        part = sample.read_plane(first)
    return NoiseSample(
        crops=part.crops,
        origins=part.origins // (step, 1, 1),
        shape=(len(numbers), *sample.shape[1:]),
        read_plane=lambda turn: sample.read_plane(numbers[turn]),
    )
