"""Groups of similar patches from neighbouring planes, each with a Gaussian of its own.

Cubes follow what continues through the planes, as in BM4D; flat patches follow what moves.
The constants were tuned on stacks that no figure is reported on.
"""

import math

import attrs
import numpy as np

from hdphmt_core import Array, parallel_map
from hdphmt_plugins.features.dct import pixel_covariance
from hdphmt_plugins.restore.group_kernels import GROUP, filter_groups
from hdphmt_plugins.restore.lanes import LANES
from hdphmt_plugins.restore.neighbours.kernels import match_across_planes

MIN_SIDE = 16
# Patches are compared in the pilot plus this share of the residual, in this many components.
_MATCH_LEAK, _MATCHED_COMPONENTS = 0.08, 3
# A group's covariance is fitted to the pilot plus this share of the residual.
_LEAK = 0.015
# The noise is taken as this many times its variance, since matching makes some of it look alike.
_NOISE_INFLATION = 1.4
# At this pilot variance a group's mean is halfway between its pilot's and its noisy patches'.
_HALF_GAIN_VARIANCE = 0.15
# Under this one the pilot stands, and no group is formed.
_MIN_VARIANCE = 0.008
_MIN_NOISE_SHARE = 0.02


@attrs.frozen
class Patches:
    """Of `depth` planes by `side` pixels. Each is matched among about `candidates` others, which
    lie within `reach` planes."""

    depth: int
    side: int
    reach: int
    candidates: int


CUBES = Patches(depth=4, side=4, reach=5, candidates=540)
FLATS = Patches(depth=1, side=8, reach=9, candidates=800)


def refine(
    noisy: Array,
    pilot: Array,
    pilot_variance: Array,
    lags: Array,
    shifts: Array,
    patches: Patches,
    phase: int,
) -> Array:
    """Improve `pilot` from `noisy`, both (n, C, H, W) in units of the noise.

    The search follows the planes' drift, `shifts` (n, 2). `phase` moves the grid of references.
    """
    count, channels, height, width = noisy.shape
    depth, side = min(patches.depth, count), patches.side
    noisy, pilot = (np.ascontiguousarray(one.swapaxes(0, 1)) for one in (noisy, pilot))
    matched = slice(_MATCHED_COMPONENTS)
    guide = pilot[matched] + np.float32(_MATCH_LEAK) * (noisy[matched] - pilot[matched])
    energies = _box_sums(np.einsum("czyx,czyx->zyx", guide, guide), (depth, side, side))
    extent = np.array(energies.shape)
    n_planes = min(2 * patches.reach + 1, len(energies))
    search = np.minimum(2 * int(math.sqrt(patches.candidates / n_planes) / 2) + 1, extent[1:])
    precisions = [_precision(one, depth, side) for one in lags]
    # Correlated noise survives better in a group's mean, since its blotches look alike.
    half_gains = [_HALF_GAIN_VARIANCE * max(1, one.sum(), (one**2).sum() ** 2) for one in lags]
    window = np.outer(np.outer(_taper(depth), _taper(side)), _taper(side))
    rows = np.add.outer(height * np.arange(depth), np.arange(side)).ravel()

    def work(z: int) -> tuple[slice, list[Array]]:
        # Each plane has its own grid, so that no pixel is at the edge of a patch in all of them.
        turn = phase + z // depth
        tops, lefts = _grid(extent[1], side, 3 * turn), _grid(extent[2], side, 5 * turn // 2)
        references = np.stack(np.meshgrid(z, tops, lefts, indexing="ij"), -1).reshape(-1, 3)
        variances = pilot_variance[z + depth // 2, 0][*(references[:, 1:].T + side // 2)]
        wanted = variances >= _MIN_VARIANCE
        references, variances = references[wanted], variances[wanted]
        first = int(np.clip(z - n_planes // 2, 0, extent[0] - n_planes))
        planes = np.arange(first, first + n_planes)
        offsets = np.c_[planes - z, np.rint(shifts[planes] - shifts[z]) - search // 2]
        origins = references[:, None] + offsets.astype(np.int64)
        origins[..., 1:] = np.clip(origins[..., 1:], 0, extent[1:] - search)
        members = match_across_planes(guide, energies, references, origins, *search.tolist())
        # The filter sees the planes of the slab as one picture, one above the other.
        members[..., 1] += (members[..., 0] - first) * height
        corners = np.ascontiguousarray(members[..., 1:])
        slab, found = slice(first, first + n_planes + depth - 1), []
        for channel in range(channels):
            gains = (variances**2 / (variances**2 + half_gains[channel] ** 2)).astype(np.float32)
            seen, guessed = (one[channel, slab].reshape(-1, width) for one in (noisy, pilot))
            model = precisions[channel], gains, _LEAK, GROUP * _NOISE_INFLATION
            found.append(filter_groups(seen, guessed, corners, rows, window, *model))
        return slab, found

    # The pilot has a small weight everywhere, so it stands where no group reaches.
    weights = np.full_like(pilot, 1e-2)
    sums = weights * pilot
    for slab, found in parallel_map(work, _grid(extent[0], depth, 2 * phase + phase // 2).tolist()):
        for channel, part in enumerate(found):
            sums[channel, slab] += part[0].reshape(-1, height, width)
            weights[channel, slab] += part[1].reshape(-1, height, width)
    sums /= weights
    return np.asarray(sums.swapaxes(0, 1))


def _grid(length: int, stride: int, phase: int) -> Array:
    return np.unique(np.r_[0, np.arange(phase % stride, length, stride), length - 1])


def _taper(side: int) -> Array:
    distances = (np.arange(side, dtype=np.float32) - (side - 1) / 2) / side
    return np.asarray(np.exp(-0.5 * (distances / 0.4) ** 2))


def _box_sums(values: Array, sides: tuple[int, int, int]) -> Array:
    for axis, side in enumerate(sides):
        lines = np.moveaxis(values, axis, 0)
        length = len(lines) - side + 1
        total = lines[:length].copy(order="K")
        for start in range(1, side):
            total += lines[start : start + length]
        values = np.moveaxis(total, 0, axis)
    return np.ascontiguousarray(values)


def _precision(lags: Array, depth: int, side: int) -> Array:
    """Of the noise in a patch, padded to (64, 64); or empty if the noise is white."""
    if np.count_nonzero(lags) <= 1:
        return np.empty((0, LANES), np.float32)
    variances, axes = np.linalg.eigh(pixel_covariance(lags, side))
    precision = np.kron(np.eye(depth), (axes / np.maximum(variances, _MIN_NOISE_SHARE)) @ axes.T)
    return np.pad(precision, (0, LANES - len(precision))).astype(np.float32)
