"""Fusion of scales: a coarse level's estimate corrects the low frequencies of a finer one."""

from collections.abc import Sequence

import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.features.patch_grid import halve
from hdphmt_plugins.restore.blur import blur

# Standard deviations, in the coarser level's pixels, of the blurs that `PatchPrior.fusion` weights.
FUSION_WIDTHS = (0.6, 1.3, 3.0)


def fuse(estimates: Sequence[Array], fusion: Array) -> list[Array]:
    """Each level's estimate, finest first, corrected by all coarser ones."""
    fused = list(estimates)
    for level in reversed(range(len(fusion))):
        correction = _band_limit(fused[level + 1] - halve(estimates[level]), fusion[level])
        height, width = estimates[level].shape
        fused[level] = estimates[level] + _smooth(_repeat(correction)[:height, :width])
    return fused


def fusion_gradients(
    estimates: Sequence[Array], fusion: Array, grad_result: Array
) -> tuple[list[Array], Array]:
    """From the gradient of the finest fused level, those of the estimates and of `fusion`.

    Every level but the coarsest must have even sides.
    """
    fused, grad_estimates, grad_fusion = fuse(estimates, fusion), [], np.zeros(fusion.shape)
    for level, weights in enumerate(fusion):
        grad_correction = 4 * halve(_smooth(grad_result))
        difference = fused[level + 1] - halve(estimates[level])
        grad_fusion[level] = [np.vdot(blur(difference, w), grad_correction) for w in FUSION_WIDTHS]
        grad_difference = _band_limit(grad_correction, weights)
        grad_estimates.append(grad_result - _repeat(grad_difference) / 4)
        grad_result = grad_difference
    return [*grad_estimates, grad_result], grad_fusion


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
