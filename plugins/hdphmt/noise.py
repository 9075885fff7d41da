"""The built-in noise models, to pass as `noise=`. What is left out is estimated."""

from hdphmt_plugins.noise.camera import CameraNoise
from hdphmt_plugins.noise.gaussian import CorrelatedNoise, WhiteNoise
from hdphmt_plugins.noise.interleaved import InterleavedNoise
from hdphmt_plugins.noise.mosaic import MosaicNoise
from hdphmt_plugins.noise.rician import RicianNoise
from hdphmt_plugins.noise.signal_dependent import (
    CorrelatedPoissonGaussianNoise,
    PoissonGaussianNoise,
)
from hdphmt_plugins.noise.striped import StripedNoise
from hdphmt_plugins.noise.varying import VaryingNoise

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
