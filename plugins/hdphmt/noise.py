"""The built-in noise models, to pass as `noise=`. What is left out is estimated."""

from hdphmt_plugins.restore.noise.models import (
    CameraNoise,
    CorrelatedNoise,
    CorrelatedPoissonGaussianNoise,
    PoissonGaussianNoise,
    RicianNoise,
    VaryingNoise,
    WhiteNoise,
)
from hdphmt_plugins.restore.noise.steps import InterleavedNoise, MosaicNoise, StripedNoise

__all__ = [
    "CameraNoise",
    "CorrelatedNoise",
    "CorrelatedPoissonGaussianNoise",
    "InterleavedNoise",
    "MosaicNoise",
    "PoissonGaussianNoise",
    "RicianNoise",
    "StripedNoise",
    "VaryingNoise",
    "WhiteNoise",
]
