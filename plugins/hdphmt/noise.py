"""The built-in noise models, to pass as `noise=`. What is left out is estimated."""

from hdphmt_plugins.noise.gaussian import CorrelatedNoise, WhiteNoise
from hdphmt_plugins.noise.signal_dependent import (
    CameraNoise,
    CorrelatedPoissonGaussianNoise,
    PoissonGaussianNoise,
)

__all__ = [
    "CameraNoise",
    "CorrelatedNoise",
    "CorrelatedPoissonGaussianNoise",
    "PoissonGaussianNoise",
    "WhiteNoise",
]
