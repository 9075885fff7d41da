"""One round of self-similarity: each group of similar patches shares a Gaussian of its own."""

import attrs
import numpy as np

from hdphmt_core import Array, parallel_map
from hdphmt_plugins.patches.basis import pixel_covariance
from hdphmt_plugins.patches.group_kernels import GROUP, SEARCH_ROWS, filter_groups, match_patches
from hdphmt_plugins.patches.rows import LANES

# Rows of reference patches in one piece of work, in pixels.
BAND_ROWS = 48
# Noise is taken to have at least this share of its variance in every direction of a patch.
LEAST_NOISE_SHARE = 0.02
# A patch's pixels count by a Gaussian of their distance from its centre, this many sides wide.
WINDOW_WIDTH = 0.45


@attrs.frozen
class Round:
    """Patches of `side` pixels are matched to one every `stride` pixels.

    Matching sees the pilot plus `match_leak` of the residual, and the covariance `leak` of it, so
    that detail which the pilot lost can come back. The noise is taken as `caution` times its size.
    Where the pilot's variance is `doubt` of the noise's, a group's mean is half the noisy patches'.
    Where it is under `least_doubt`, no group is formed.
    """

    side: int = 8
    stride: int = 6
    match_leak: float = 0.25
    leak: float = 0.03
    caution: float = 1.2
    doubt: float = 0.15
    least_doubt: float = 0.0


def refine(
    noisy: Array, pilot: Array, doubt: Array, autocovariances: Array, plan: Round, phase: int
) -> Array:
    """Improve `pilot` (C, H, W), whose variance is `doubt` (H, W), from `noisy`.

    All are in units of the noise, whose `autocovariances` are (C, h, w). Sides are at least 32.
    """
    side, (channels, height, width) = plan.side, noisy.shape
    guide = pilot + np.float32(plan.match_leak) * (noisy - pilot)
    energies = _box_sums(np.einsum("cyx,cyx->yx", guide, guide), side)
    guide = np.pad(guide, [(0, 0), (0, 0), (0, LANES)])
    precisions = _precisions(autocovariances, side)
    taper = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / (WINDOW_WIDTH * side)) ** 2)
    window = np.outer(taper, taper).astype(np.float32)
    tops, lefts = (
        np.unique(np.r_[0, np.arange(phase % plan.stride, last, plan.stride), last])
        for last in (height - side, width - side)
    )

    def work(rows: Array) -> tuple[slice, Array]:
        references = np.stack([np.repeat(rows, len(lefts)), np.tile(lefts, len(rows))], axis=1)
        doubts = doubt[*(references + side // 2).T]
        references, doubts = (
            references[doubts >= plan.least_doubt],
            doubts[doubts >= plan.least_doubt],
        )
        top = max(0, min(rows[0] - SEARCH_ROWS // 2, len(energies) - SEARCH_ROWS))
        band = slice(top, max(rows[-1] + SEARCH_ROWS // 2, SEARCH_ROWS) + side)
        members = match_patches(guide, energies, references, side) - (top, 0)
        gains = doubts**2 / (doubts**2 + np.float32(plan.doubt**2))
        parts = (np.ascontiguousarray(planes[:, band]) for planes in (noisy, pilot))
        ridge = GROUP * plan.caution
        return band, filter_groups(*parts, members, window, precisions, gains, plan.leak, ridge)

    # The pilot has a small weight everywhere, so it stands where no group reaches.
    sums = np.float32(1e-3) * np.concatenate([pilot, np.ones_like(pilot[:1])])
    pieces = np.array_split(tops, -(-height // BAND_ROWS))
    for band, part in parallel_map(work, pieces):
        sums[:, band] += part
    refined: Array = sums[:channels] / sums[channels]
    return refined


def _box_sums(plane: Array, side: int) -> Array:
    for _axis in range(2):
        length = len(plane) - side + 1
        plane = sum((plane[i : i + length] for i in range(1, side)), plane[:length]).T
    return np.ascontiguousarray(plane)


def _precisions(autocovariances: Array, side: int) -> Array:
    """Of the noise in a patch, padded to (C, 64, 64); or none at all if it is white."""
    if autocovariances[0].size == 1:
        return np.empty((0, LANES, LANES), np.float32)
    precisions = np.zeros((len(autocovariances), LANES, LANES), np.float32)
    for precision, autocovariance in zip(precisions, autocovariances, strict=True):
        variances, axes = np.linalg.eigh(pixel_covariance(autocovariance, side))
        precision[: side**2, : side**2] = (axes / np.maximum(variances, LEAST_NOISE_SHARE)) @ axes.T
    return precisions
