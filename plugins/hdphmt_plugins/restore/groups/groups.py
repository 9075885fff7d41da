"""One round of self-similarity: each group of similar patches shares a Gaussian of its own."""

import attrs
import numpy as np

from hdphmt_core import Array, parallel_map
from hdphmt_plugins.features.dct import pixel_covariance
from hdphmt_plugins.restore.group_kernels import GROUP, filter_groups
from hdphmt_plugins.restore.groups.kernels import SEARCH_ROWS, match_patches
from hdphmt_plugins.restore.lanes import LANES

# Rows of reference patches in one piece of work, in pixels.
BAND_ROWS = 48
# Patches are compared in this many of the strongest components.
MATCHED_COMPONENTS = 4
# Noise is taken to have at least this share of its variance in every direction of a patch.
MIN_NOISE_SHARE = 0.02
# A patch's pixels count by a Gaussian of their distance from its centre, this many sides wide.
WINDOW_WIDTH = 0.45
# Patches are compared in the pilot plus this share of the residual.
MATCH_LEAK = 0.25
# The noise is taken as this many times its variance, since matching makes some of it look alike.
NOISE_INFLATION = 1.25
# At this pilot variance a group's mean is halfway between its pilot's and its noisy patches'.
HALF_GAIN_VARIANCE = 0.15


@attrs.frozen
class Round:
    """Patches of `side` pixels are matched to one every `stride` pixels.

    A group's covariance is fitted to the pilot plus `leak` of the residual, so that detail which
    the pilot lost can come back. No group is formed where `pilot_variance` is under `min_variance`.
    """

    side: int
    stride: int
    leak: float
    min_variance: float = 0.0


def refine(
    noisy: Array,
    pilot: Array,
    pilot_variance: Array,
    autocovariances: Array,
    plan: Round,
    phase: int,
) -> Array:
    """Improve `pilot`, of variance `pilot_variance`, from `noisy`: all (C, H, W), at least 32 px.

    All are in units of the noise, whose `autocovariances` are (C, h, w). The components share their
    groups, but each has its own Gaussians: 32 patches are too few to span them together.
    """
    side, (height, width) = plan.side, noisy.shape[1:]
    guide = (pilot + np.float32(MATCH_LEAK) * (noisy - pilot))[:MATCHED_COMPONENTS]
    energies = _box_sums(np.einsum("cyx,cyx->yx", guide, guide), side)
    guide = np.pad(guide, [(0, 0), (0, 0), (0, LANES)])
    precisions = [_precision(autocovariance, side) for autocovariance in autocovariances]
    half_gain_variances = [HALF_GAIN_VARIANCE * _correlation_gain(lags) for lags in autocovariances]
    taper = np.exp(-0.5 * ((np.arange(side) - (side - 1) / 2) / (WINDOW_WIDTH * side)) ** 2)
    window = np.outer(taper, taper).astype(np.float32)
    tops, lefts = (
        np.unique(np.r_[0, np.arange(phase % plan.stride, last, plan.stride), last])
        for last in (height - side, width - side)
    )

    def work(rows: Array) -> tuple[slice, list[Array]]:
        references = np.stack([np.repeat(rows, len(lefts)), np.tile(lefts, len(rows))], axis=1)
        variances = pilot_variance[:, *(references + side // 2).T]
        wanted = variances.max(axis=0) >= plan.min_variance
        top = max(0, min(rows[0] - SEARCH_ROWS // 2, len(energies) - SEARCH_ROWS))
        band = slice(top, max(rows[-1] + SEARCH_ROWS // 2, SEARCH_ROWS) + side)
        members = match_patches(guide, energies, references[wanted], side)
        members[..., 0] -= top
        found = []
        for component, own in enumerate(variances[:, wanted]):
            kept = own >= plan.min_variance
            gains = own[kept] ** 2 / (own[kept] ** 2 + half_gain_variances[component] ** 2)
            model = precisions[component], gains, plan.leak, GROUP * NOISE_INFLATION
            groups, lines = members if kept.all() else members[kept], np.arange(side)
            noisy_band, pilot_band = noisy[component, band], pilot[component, band]
            found.append(filter_groups(noisy_band, pilot_band, groups, lines, window, *model))
        return band, found

    # The pilot has a small weight everywhere, so it stands where no group reaches.
    sums = np.full((len(pilot), 2, height, width), 1e-3, np.float32)
    sums[:, 0] *= pilot
    n_bands = min(
        2 * -(-height // (2 * BAND_ROWS)), len(tops)
    )  # even, so that two cores end together
    for band, found in parallel_map(work, np.array_split(tops, n_bands)):
        for total, part in zip(sums, found, strict=True):
            total[:, band] += part
    refined: Array = sums[:, 0] / sums[:, 1]
    return refined


def _correlation_gain(autocovariance: Array) -> float:
    """One for white noise, and more the better correlated noise survives in a group's mean.

    Its blotches look alike, so matching gathers them. The rule was fitted to blurred noise.
    """
    return float(max(1, autocovariance.sum(), (autocovariance**2).sum() ** 2))


def _box_sums(plane: Array, side: int) -> Array:
    for _axis in range(2):
        length = len(plane) - side + 1
        plane = sum((plane[i : i + length] for i in range(1, side)), plane[:length]).T
    return np.ascontiguousarray(plane)


def _precision(autocovariance: Array, side: int) -> Array:
    """Of the noise in a patch, padded to (64, 64); or empty if the noise is white."""
    if np.count_nonzero(autocovariance) <= 1:
        return np.empty((0, LANES), np.float32)
    variances, axes = np.linalg.eigh(pixel_covariance(autocovariance, side))
    precision = (axes / np.maximum(variances, MIN_NOISE_SHARE)) @ axes.T
    return np.pad(precision, (0, LANES - side**2)).astype(np.float32)
