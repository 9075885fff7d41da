"""Measures of a denoised picture, and the noise that benchmarks add."""

import zlib

import numpy as np

from hdphmt_core import Array

PEAK = 255.0


def add_noise(clean: Array, sigma: float, name: str, seed: int = 0) -> Array:
    """Unclipped white noise, which depends on the picture's `name` and `seed` alone."""
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return clean + sigma * rng.standard_normal(clean.shape)


def psnr(clean: Array, estimate: Array, peak: float = PEAK) -> float:
    """In dB, of the estimate clipped to the range from 0 to `peak`."""
    with np.errstate(divide="ignore"):
        return float(10 * np.log10(peak**2 / np.mean((np.clip(estimate, 0, peak) - clean) ** 2)))


def ssim(clean: Array, estimate: Array, peak: float = PEAK) -> float:
    """The mean structural similarity of Wang et al. (2004) over the last two axes: an 11x11
    Gaussian window of width 1.5, wherever it fits."""
    from scipy.ndimage import gaussian_filter

    first, second = clean.astype(float), np.clip(estimate, 0, peak).astype(float)
    margin = min(5, (min(clean.shape[-2:]) - 1) // 2)

    def local_mean(image: Array) -> Array:
        blurred: Array = gaussian_filter(image, 1.5, radius=5, axes=(-2, -1))
        return blurred[..., margin : -margin or None, margin : -margin or None]

    mean_first, mean_second = local_mean(first), local_mean(second)
    products, squares = mean_first * mean_second, mean_first**2 + mean_second**2
    covariance = local_mean(first * second) - products
    variances = local_mean(first**2 + second**2) - squares
    dark, flat = (0.01 * peak) ** 2, (0.03 * peak) ** 2
    luminance = (2 * products + dark) / (squares + dark)
    return float(np.mean(luminance * (2 * covariance + flat) / (variances + flat)))
