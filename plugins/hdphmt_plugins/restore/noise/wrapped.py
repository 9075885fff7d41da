"""What the noise models that add something to another one share."""

from abc import abstractmethod
from typing import Any

import attrs

from hdphmt_core import Array, NoiseModel, NoiseSample, resolve


def noise_model(value: Any) -> NoiseModel:
    model: NoiseModel = resolve(NoiseModel, value)
    return model


@attrs.frozen(kw_only=True, eq=False)
class WrappedNoise(NoiseModel):
    """It behaves as `base` does, but for what a subclass changes."""

    base: NoiseModel = attrs.field(factory=lambda: noise_model("auto"), converter=noise_model)

    @abstractmethod
    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel: ...

    def estimate(self, crops: Array) -> NoiseModel:
        return self.estimate_from_sample(NoiseSample.of_planes(crops))

    def for_tile(self, plane: int, rows: slice, columns: slice) -> NoiseModel:
        return attrs.evolve(self, base=self.base.for_tile(plane, rows, columns))

    def autocovariance(self, channels: int) -> Array:
        return self.base.autocovariance(channels)

    def doubt(self) -> str | None:
        return self.base.doubt()

    @property
    def channel_sigmas(self) -> tuple[float, ...]:
        """The root mean square of the noise in each channel."""
        factor = (self.sigma or 0.0) / (self.base.sigma or 1.0)
        own = getattr(self.base, "channel_sigmas", (self.base.sigma or 0.0,))
        return tuple(factor * sigma for sigma in own)

    @property
    def correlation(self) -> float:
        """Between the noise of neighbouring pixels, in `base`."""
        return float(getattr(self.base, "correlation", 0.0))
