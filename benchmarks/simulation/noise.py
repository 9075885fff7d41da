"""Simulated noise for the real-noise benchmarks. Pictures are floats from 0 to 255."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage, optimize

Floats = NDArray[np.float64]
Rng = np.random.Generator

_TO_SRGB = np.array([[1.7, -0.55, -0.15], [-0.2, 1.55, -0.35], [0.05, -0.55, 1.5]])
_WHITE_BALANCE = np.array([2.0, 1.0, 1.7])
TO_YCC = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])


def log_uniform(rng: Rng, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def correlating_kernel(correlation: float, shape: str = "gaussian") -> Floats:
    """A filter of unit energy that gives white noise this correlation between neighbours."""
    offsets = np.arange(-6, 7)

    def taps(width: float) -> Floats:
        if shape == "gaussian":
            line = np.exp(-(offsets**2) / (2 * width**2))
        else:
            line = np.exp(-(offsets + 6) / width)
        return np.asarray(line / np.linalg.norm(line))

    width = optimize.brentq(lambda w: taps(w)[1:] @ taps(w)[:-1] - correlation, 0.1, 5)
    return np.outer(taps(width), taps(width))


def filtered(noise: Floats, kernel: Floats) -> Floats:
    return np.asarray(ndimage.convolve(noise, kernel, mode="wrap", axes=(0, 1)))


def camera_pair(
    scene: Floats, rng: np.random.Generator, *, photons: float, smoothing: float, quality: int
) -> tuple[Floats, Floats]:
    """One JPEG from a simulated camera, and the mean of 24 others of the same RGB scene.

    `photons` is the count at white; `smoothing`, from 0 to 1, is the camera's noise reduction.
    """
    linear = (scene / 255) ** 2.2 @ np.linalg.inv(_TO_SRGB).T / _WHITE_BALANCE
    shots = (_shot(np.maximum(linear, 0), rng, photons, smoothing, quality) for _ in range(25))
    return next(shots), np.asarray(sum(shots)) / 24


def _shot(
    linear: Floats, rng: np.random.Generator, photons: float, smoothing: float, quality: int
) -> Floats:
    rows, columns = np.indices(linear.shape[:2])
    sites = (rows % 2 + columns % 2)[..., None] == np.arange(3)
    raw = rng.poisson((linear * sites).sum(-1) * photons) + rng.normal(0, 1.5, rows.shape)
    rgb = demosaiced(raw / photons, sites) * _WHITE_BALANCE @ _TO_SRGB.T
    rgb = np.clip(rgb, 0, 1)
    rgb = np.where(rgb < 0.01, rgb * 0.01 ** (1 / 2.2 - 1), rgb ** (1 / 2.2))
    ycc = 255 * rgb @ TO_YCC.T
    ycc[..., 1:] = ndimage.gaussian_filter(ycc[..., 1:], 0.5 + 2.5 * smoothing, axes=(0, 1))
    # Cameras smooth flat areas and spare edges, and then sharpen.
    base = ndimage.gaussian_filter(ycc[..., 0], 1.2)
    detail = ycc[..., 0] - base
    activity = ndimage.gaussian_filter(detail**2, 1.5)
    luma = base + detail * (1 - smoothing / (1 + activity * photons / 30000))
    ycc[..., 0] = luma + 0.5 * (luma - ndimage.gaussian_filter(luma, 1))
    pixels = np.clip(ycc @ np.linalg.inv(TO_YCC).T, 0, 255).round().astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=quality, subsampling="4:2:2")
    return np.asarray(Image.open(file), dtype=np.float64)


def demosaiced(raw: Floats, sites: NDArray[np.bool_]) -> Floats:
    """Bilinear green; red and blue from their interpolated differences from it."""
    cross = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
    tent = np.outer([1, 2, 1], [1, 2, 1]) / 4
    green = ndimage.convolve(raw * sites[..., 1], cross, mode="mirror")
    red, blue = (
        green + ndimage.convolve((raw - green) * sites[..., channel], tent, mode="mirror")
        for channel in (0, 2)
    )
    return np.stack([red, green, blue], axis=-1)
