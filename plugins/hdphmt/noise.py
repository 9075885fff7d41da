"""The built-in noise models, to pass as `noise=`. What is left out is estimated."""

from hdphmt_plugins.restore.noise.camera import CameraNoise
from hdphmt_plugins.restore.noise.gaussian import CorrelatedNoise, WhiteNoise
from hdphmt_plugins.restore.noise.interleaved import InterleavedNoise
from hdphmt_plugins.restore.noise.mosaic import MosaicNoise
from hdphmt_plugins.restore.noise.rician import RicianNoise
from hdphmt_plugins.restore.noise.signal_dependent import (
    CorrelatedPoissonGaussianNoise,
    PoissonGaussianNoise,
)
from hdphmt_plugins.restore.noise.striped import StripedNoise
from hdphmt_plugins.restore.noise.varying import VaryingNoise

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
