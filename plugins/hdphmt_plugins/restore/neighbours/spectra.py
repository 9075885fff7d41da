"""Planes in the DCT domain, where the picture's power can be set against the noise's."""

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.blur import dct, inverse_dct

# Rings of frequency are a half octave wide, and the first holds this many coefficients or so.
_FIRST_RING_SIZE = 12
# A ring's power counts as signal past this many standard errors of the noise's.
_RING_SIGNIFICANCE = 2.0
# No frequency's noise is taken to be under this share of the mean.
_MIN_NOISE_SHARE = 0.02


def noise_spectrum(lags: Array, shape: tuple[int, ...]) -> Array:
    """The variance (C, H, W) of each DCT coefficient, under noise of autocovariance (C, h, w)."""
    down, across = (
        np.cos(np.pi * np.outer(np.arange(size) / size, np.arange(reach) - reach // 2))
        for size, reach in zip(shape, lags.shape[1:], strict=True)
    )
    return np.asarray(np.maximum(down @ lags @ across.T, _MIN_NOISE_SHARE).astype(np.float32))


def signal_to_noise(whitened: Array) -> Array:
    """The ratio at each frequency (C, H, W), pooled over rings and over planes (n, C, H, W)."""
    height, width = whitened.shape[-2:]
    below = np.add.outer(
        np.arange(height) ** 2 * width / height, np.arange(width) ** 2 * height / width
    )
    rings = np.log2(np.maximum(2 * below / _FIRST_RING_SIZE, 1)).astype(np.intp).ravel()
    sizes = np.maximum(np.bincount(rings), 1)
    powers = np.einsum("ncyx,ncyx->cyx", whitened, whitened) / len(whitened)
    excess = np.stack([np.bincount(rings, power.ravel()) / sizes - 1 for power in powers])
    excess -= _RING_SIGNIFICANCE * np.sqrt(2 / (sizes * len(whitened)))
    return np.maximum(excess, 0).astype(np.float32)[:, rings].reshape(powers.shape)


def structure(planes: Array, spectrum: Array) -> Array:
    """What planes (n, C, H, W) are compared by: (n, C, H / 2, W / 2), with noise of variance 1.

    The picture is whitened where it is above the noise, and cut where it is not, so that its fine
    detail counts as much as its shading.
    """
    height, width = planes.shape[-2] // 2, planes.shape[-1] // 2
    whitened = np.stack([dct(plane)[:, :height, :width] for plane in planes])
    whitened /= np.sqrt(spectrum[:, :height, :width])
    whitened[..., 0, 0] = 0
    ratio = signal_to_noise(whitened) + np.float32(1e-3)
    weights = np.sqrt(ratio) / (1 + ratio)
    return inverse_dct(whitened * (weights / np.sqrt(np.mean(weights**2))))
