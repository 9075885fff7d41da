"""Noise models: what corrupted a picture."""

from abc import abstractmethod
from typing import ClassVar

import attrs

from hdphmt_core.arrays import Array
from hdphmt_core.parts import Part, fitted


@attrs.frozen(kw_only=True, eq=False)
class NoiseModel(Part):
    """Noise that is Gaussian and stationary once `stabilise` has been applied.

    `sigma` is its root mean square over the picture, in the picture's units. `estimate` sets it.
    """

    kind: ClassVar[str] = "noise"
    sigma: float | None = fitted()

    @abstractmethod
    def estimate(self, crops: Array) -> "NoiseModel":
        """A model with all that this one leaves open measured; a complete one returns itself.

        `crops` (n, C, h, w) are float64 parts of one picture or stack, NaN where there is no data.
        """

    @abstractmethod
    def autocovariance(self, channels: int) -> Array:
        """Of the stabilised noise, (C, C, h, w), with odd sides and zero lag at the centre."""

    def stabilise(self, pixels: Array) -> Array:
        """Map each value of (C, H, W) so that the noise no longer depends on it."""
        return pixels

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        """The clean picture's mean and variance, from those of the denoised stabilised one.

        `noisy` is what was given to `stabilise`. All are (C, H, W).
        """
        return mean, variance

    def summary(self) -> str:
        """One line for the user."""
        return f"{self.name} noise, sigma {self.sigma:.3g}"
