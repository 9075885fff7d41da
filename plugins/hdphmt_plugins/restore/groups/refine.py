"""One round of self-similarity, as in NL-Bayes (Lebrun, Buades and Morel 2013).

Each group of similar patches shares a Gaussian of its own. A picture is a stack of one plane.
"""

import math
from collections.abc import Iterator

import attrs
import numpy as np

from hdphmt_core import Array, parallel_map
from hdphmt_plugins.features.dct import pixel_covariance
from hdphmt_plugins.restore.groups.kernels import GROUP, filter_groups
from hdphmt_plugins.restore.groups.matching import SPARE, match_patches
from hdphmt_plugins.restore.vector_code import LANES

_BAND_ROWS = 48  # of a picture, in one piece of work
_PICTURE_WINDOW = 56, 64  # the rows and columns of corners in which a picture is searched
_MATCHED_COMPONENTS = 4  # the strongest ones
# Noise is taken to have at least this share of its variance in every direction of a patch.
_MIN_NOISE_SHARE = 0.02
# At this pilot variance a group's mean is halfway between its pilot's and its noisy patches'.
_HALF_GAIN_VARIANCE = 0.15


@attrs.frozen(kw_only=True)
class Round:
    """Patches of `depth` planes by `side` pixels are matched to one every `stride` pixels."""

    side: int
    stride: int
    depth: int = 1
    # A stack is searched among about so many patches, within so many planes.
    candidates: int = 0
    reach: int = 0
    # Patches are compared in the pilot plus a share of the residual, and their covariance is fitted
    # with another, so that detail which the pilot lost can come back.
    match_leak: float = 0.25
    leak: float
    inflation: float = 1.25  # of the noise's variance, since matching makes some of it look alike
    window_width: float = 0.45  # of the Gaussian that weights a patch's pixels, in sides
    min_variance: float = 0.0  # where the pilot's is lower, it stands


def refine(
    noisy: Array,
    pilot: Array,
    variance: Array,
    lags: Array,
    plan: Round,
    phase: int,
    shifts: Array | None = None,
) -> Array:
    """Improve `pilot`, which has this `variance`, from `noisy`. All are (C, n, H, W).

    They are in units of the noise, whose autocovariances are `lags` (C, h, w). Components share
    their groups, but not their Gaussians: 32 patches are too few to span them together. `phase`
    moves the grid of references, and the search follows the planes' drift, `shifts` (n, 2).
    """
    channels, count, height, width = noisy.shape
    sides = min(plan.depth, count), plan.side, plan.side
    matched = slice(_MATCHED_COMPONENTS)
    guide = pilot[matched] + np.float32(plan.match_leak) * (noisy[matched] - pilot[matched])
    guide = np.pad(guide, [(0, 0), (0, 0), *((0, spare) for spare in SPARE)])
    biases = _box_sums(np.einsum("czyx,czyx->zyx", guide, guide) * -0.5, sides)
    extent = np.subtract((count, height, width), sides) + 1
    pieces = _bands(extent, plan.stride, phase) if shifts is None else _slabs(extent, sides, phase)
    precisions = [_precision(one, sides) for one in lags]
    # Correlated noise survives better in a group's mean, since its blotches look alike.
    half_gains = [_HALF_GAIN_VARIANCE * float(max(1, c.sum(), (c**2).sum() ** 2)) for c in lags]
    depths, downs, acrosses = (_taper(side, plan.window_width) for side in sides)
    window = np.outer(np.outer(depths, downs), acrosses)
    rows = np.add.outer(height * np.arange(sides[0]), np.arange(plan.side)).ravel()
    noisy, pilot = (
        np.ascontiguousarray(one).reshape(channels, -1, width) for one in (noisy, pilot)
    )

    def work(references: Array) -> tuple[slice, list[Array]]:
        variances = variance[:, *(references + np.array(sides) // 2).T]
        wanted = variances.max(axis=0) >= plan.min_variance
        if not wanted.any():
            return slice(0), []
        offsets, sizes = _windows(references[0, 0], extent, plan, shifts)
        members, found = match_patches(guide, biases, references[wanted], offsets, *sizes), []
        # The planes now count as one picture, one above the other.
        band = slice(members.min() // width, members.max() // width + rows[-1] + 1)
        members -= band.start * width
        for channel, own in enumerate(variances[:, wanted]):
            kept = own >= plan.min_variance
            gains = (own[kept] ** 2 / (own[kept] ** 2 + half_gains[channel] ** 2)).astype("f4")
            model = precisions[channel], gains, plan.leak, GROUP * plan.inflation
            seen, guessed = noisy[channel, band], pilot[channel, band]
            found.append(filter_groups(seen, guessed, members[kept], rows, window, *model))
        return band, found

    # The pilot has a small weight everywhere, so it stands where no group reaches.
    sums = np.full((channels, 2, count * height, width), 1e-3, np.float32)
    sums[:, 0] *= pilot
    for band, found in parallel_map(work, pieces):
        for total, part in zip(sums, found, strict=False):
            total[:, band] += part
    return np.asarray(sums[:, 0] / sums[:, 1]).reshape(channels, count, height, width)


def _bands(extent: Array, stride: int, phase: int) -> Iterator[Array]:
    """A picture's references, in an even number of bands so that two cores end together."""
    tops, lefts = (_grid(length, stride, phase) for length in extent[1:])
    for rows in np.array_split(tops, min(2 * -(-extent[1] // (2 * _BAND_ROWS)), len(tops))):
        yield _references(0, rows, lefts)


def _slabs(extent: Array, sides: tuple[int, ...], phase: int) -> Iterator[Array]:
    """A stack's. Each plane has its own grid, so that no pixel is at a patch's edge in all."""
    depth, side, _ = sides
    for z in _grid(extent[0], depth, 2 * phase + phase // 2).tolist():
        turn = phase + z // depth
        yield _references(
            z, _grid(extent[1], side, 3 * turn), _grid(extent[2], side, 5 * turn // 2)
        )


def _windows(z: int, extent: Array, plan: Round, shifts: Array | None) -> tuple[Array, list[int]]:
    """Where plane `z` is matched: the windows' offsets (P, 3), and their rows and columns."""
    n_planes = min(2 * plan.reach + 1, extent[0])
    side = 2 * int(math.sqrt(plan.candidates / n_planes) / 2) + 1
    sizes = np.minimum(_PICTURE_WINDOW if shifts is None else side, extent[1:])
    planes = min(max(z - n_planes // 2, 0), extent[0] - n_planes) + np.arange(n_planes)
    moves = np.zeros((1, 2)) if shifts is None else np.rint(shifts[planes] - shifts[z])
    return np.column_stack([planes - z, moves - sizes // 2]).astype(np.int64), sizes.tolist()


def _grid(length: int, stride: int, phase: int) -> Array:
    return np.array(sorted({0, *range(phase % stride, length, stride), length - 1}))


def _references(z: int, tops: Array, lefts: Array) -> Array:
    corners = np.full((len(tops), len(lefts), 3), z)
    corners[..., 1], corners[..., 2] = tops[:, None], lefts
    return corners.reshape(-1, 3)


def _taper(side: int, width: float) -> Array:
    distances = (np.arange(side, dtype=np.float32) - (side - 1) / 2) / side
    return np.asarray(np.exp(-0.5 * (distances / width) ** 2))


def _box_sums(values: Array, sides: tuple[int, ...]) -> Array:
    for axis, side in enumerate(sides):
        lines = np.moveaxis(values, axis, 0)
        length = len(lines) - side + 1
        total = lines[:length].copy(order="K")
        for start in range(1, side):
            total += lines[start : start + length]
        values = np.moveaxis(total, 0, axis)
    return np.ascontiguousarray(values)


def _precision(lags: Array, sides: tuple[int, ...]) -> Array:
    """Of the noise in a patch, padded to (64, 64); or empty if the noise is white."""
    if np.count_nonzero(lags) <= 1:
        return np.empty((0, LANES), np.float32)
    variances, axes = np.linalg.eigh(pixel_covariance(lags, sides[1]))
    precision = np.kron(np.eye(sides[0]), (axes / np.maximum(variances, _MIN_NOISE_SHARE)) @ axes.T)
    return np.pad(precision, (0, LANES - len(precision))).astype(np.float32)
