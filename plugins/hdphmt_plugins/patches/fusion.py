"""Fusion of scales: a coarse level's estimate corrects the low frequencies of a finer one."""

from collections.abc import Sequence

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.patches.pyramid import halve

# Standard deviations, in the coarser level's pixels, of the blurs that `PatchPrior.fusion` weights.
FUSION_WIDTHS = (0.6, 1.3, 3.0)


def blur(planes: Array, width: float) -> Array:
    """A Gaussian blur of the last two axes with mirrored borders, which is its own adjoint."""
    from scipy.ndimage import gaussian_filter

    blurred: Array = gaussian_filter(planes, width, truncate=3.0, axes=(-2, -1))
    return blurred


def fuse(estimates: Sequence[Array], fusion: Array) -> list[Array]:
    """Each level's estimate, finest first, corrected by all coarser ones."""
    fused = list(estimates)
    for level in reversed(range(len(fusion))):
        correction = _band_limit(fused[level + 1] - halve(estimates[level]), fusion[level])
        height, width = estimates[level].shape
        fused[level] = estimates[level] + _smooth(_repeat(correction)[:height, :width])
    return fused


def fusion_gradients(
    estimates: Sequence[Array], fusion: Array, of_result: Array
) -> tuple[list[Array], Array]:
    """From the gradient of the finest fused level, those of the estimates and of `fusion`.

    Every level but the coarsest must have even sides.
    """
    fused, of_estimates, of_fusion = fuse(estimates, fusion), [], np.zeros(fusion.shape)
    for level, weights in enumerate(fusion):
        of_correction = 4 * halve(_smooth(of_result))
        difference = fused[level + 1] - halve(estimates[level])
        of_fusion[level] = [np.vdot(blur(difference, w), of_correction) for w in FUSION_WIDTHS]
        of_difference = _band_limit(of_correction, weights)
        of_estimates.append(of_result - _repeat(of_difference) / 4)
        of_result = of_difference
    return [*of_estimates, of_result], of_fusion


def _band_limit(plane: Array, weights: Array) -> Array:
    terms = zip(weights.tolist(), FUSION_WIDTHS, strict=True)
    return sum((weight * blur(plane, width) for weight, width in terms), np.zeros_like(plane))


def _repeat(plane: Array) -> Array:
    return plane.repeat(2, axis=0).repeat(2, axis=1)


def _smooth(plane: Array) -> Array:
    """A 1-2-1 filter on both axes, which makes `_repeat` a bilinear interpolation."""
    padded = np.pad(plane, 1, "edge")
    rows = padded[:-2] + 2 * padded[1:-1] + padded[2:]
    smoothed: Array = (rows[:, :-2] + 2 * rows[:, 1:-1] + rows[:, 2:]) / 16
    return smoothed
