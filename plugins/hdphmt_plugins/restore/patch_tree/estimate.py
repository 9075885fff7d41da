"""The patch tree's posterior, averaged over shifted grids of trees and fused across scales."""

from collections.abc import Sequence
from functools import lru_cache

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    NoisyEmission,
    Propagator,
    Topology,
    Transitions,
    TreeModel,
    WienerEmission,
    parallel_map,
    propagator,
    require,
)
from hdphmt_plugins.features.dct import SIDE
from hdphmt_plugins.features.patch_grid import (
    N_LEVELS,
    Placement,
    dct_coefficients,
    halve,
    noise_covariances,
    placements,
    pyramid,
)
from hdphmt_plugins.restore.blur import blur
from hdphmt_plugins.restore.patch_tree.filters import (
    EmissionFilters,
    LevelFilters,
    LevelStates,
    is_wiener,
)
from hdphmt_plugins.restore.patch_tree.kernels import add_patches, share_evidence
from hdphmt_plugins.restore.patch_tree.prior import PatchPrior

# A component hears this share of the other components' log evidence about a patch's state, and
# at most this many nats of it, since an edge in one need not be in the others.
SHARED_EVIDENCE = 0.4
MAX_SHARED_NATS = 4.0
# Components are denoised this many at a time, which bounds the memory that the filters take.
COMPONENTS_AT_ONCE = 4
# Filters are kept for this many noises, at 5 to 8 MB each: tiles and planes mostly share theirs.
KEPT_NOISES = 8
# An estimate leaves out states under this share of `pruning`, since their errors do not cancel.
ESTIMATE_PRUNING = 0.2

Filters = LevelFilters | EmissionFilters


@attrs.frozen(eq=False)
class TreeEstimate:
    """The `mean`, the patches' mean posterior `variance`, and the variance of the overlapping
    patches' estimates, `spread`: all (C, H, W)."""

    mean: Array
    variance: Array
    spread: Array


def estimate(
    prior: PatchPrior,
    model: TreeModel,
    planes: Array,
    autocovariances: Array,
    n_shifts: int,
    pruning: float = 0.0,
) -> TreeEstimate:
    """Denoise components (C, H, W), each with noise of its own 2-D autocovariance."""
    emission = require(model.emission, NoisyEmission, "a patch tree")
    sets = np.array_split(np.arange(len(planes)), -(-len(planes) // COMPONENTS_AT_ONCE))
    results = []
    for chosen in sets:
        filters = [
            _filters(prior, emission, lags.shape, lags.astype(float).tobytes())
            for lags in autocovariances[chosen]
        ]
        results += _estimate_together(
            prior, model.topology, planes[chosen], filters, n_shifts, pruning
        )
    height, width = planes.shape[1:]
    return TreeEstimate(
        *(np.array(part)[:, :height, :width] for part in zip(*results, strict=True))
    )


def _estimate_together(
    prior: PatchPrior,
    topology: Topology,
    planes: Array,
    filters: Sequence[Sequence[Filters]],
    n_shifts: int,
    pruning: float,
) -> list[tuple[Array, Array, Array]]:
    pyramids = [pyramid(plane) for plane in planes]
    engine = _propagator(prior.transitions, type(propagator(prior.transitions)))
    threshold = min(ESTIMATE_PRUNING * pruning, 0.9 / prior.transitions.n_states)

    def restore(placed: Placement) -> list[tuple[int, int, int, Array]]:
        """For each component and level: their numbers, a band's first row, and its sums."""
        values = [list(map(dct_coefficients, levels, placed.corners)) for levels in pyramids]
        shape = len(planes), len(placed.schedule.nodes), prior.transitions.n_states
        evidence, runs = np.empty(shape, np.float32), [_as_run(rows) for rows in placed.rows]
        for component, level in np.ndindex(len(planes), N_LEVELS):
            own = filters[component][level].evidence(values[component][level])
            evidence[component, runs[level]] = own
        if len(evidence) > 1:
            share_evidence(evidence, SHARED_EVIDENCE, MAX_SHARED_NATS)
        pieces = []
        for component, table in enumerate(evidence):
            marginals = engine.pruned_marginals(placed.schedule, table, pruning)
            for level, (rows, corners) in enumerate(zip(runs, placed.corners, strict=True)):
                seen = values[component][level], marginals[rows]
                found = filters[component][level].restore(*seen, threshold)
                top, bottom = corners[:, 0].min(), corners[:, 0].max() + SIDE
                band = np.zeros((bottom - top, pyramids[0][level].shape[1], 4), np.float32)
                add_patches(band, corners - (top, 0), found.changes, found.weights, found.variances)
                pieces.append((component, level, top, band))
        return pieces

    sums = [[np.zeros((*plane.shape, 4), np.float32) for plane in levels] for levels in pyramids]
    for pieces in parallel_map(restore, placements(topology, pyramids[0][0].shape, n_shifts)):
        for component, level, top, band in pieces:
            sums[component][level][top : top + len(band)] += band
    return list(
        parallel_map(lambda pair: _combine(*pair, prior.fusion), zip(pyramids, sums, strict=True))
    )


def _as_run(rows: Array) -> Array | slice:
    """Sorted rows as a slice if they follow each other, which spares copying them."""
    return slice(rows[0], rows[-1] + 1) if rows[-1] - rows[0] < len(rows) else rows


@lru_cache(KEPT_NOISES)
def _filters(
    prior: PatchPrior, emission: NoisyEmission, shape: tuple[int, int], lags: bytes
) -> list[Filters]:
    """Each level's, for an autocovariance of this shape and these float64 values."""
    noises = noise_covariances(np.frombuffer(lags).reshape(shape))
    if not (isinstance(emission, WienerEmission) and is_wiener(emission)):
        return [EmissionFilters(emission, prior, *entry) for entry in enumerate(noises)]
    levels = zip(_states(prior, emission), noises, strict=True)
    return list(parallel_map(lambda level: LevelFilters(*level), levels))


@lru_cache(2)
def _states(prior: PatchPrior, emission: WienerEmission) -> list[LevelStates]:
    return [LevelStates(emission, prior, level, are_kept=True) for level in range(N_LEVELS)]


@lru_cache(2)
def _propagator(transitions: Transitions, _backend: type) -> Propagator:
    """It holds the transitions as its kernels want them, 4 MB that are slow to lay out."""
    return propagator(transitions)


def _combine(
    planes: Sequence[Array], sums: Sequence[Array], fusion: Array
) -> tuple[Array, Array, Array]:
    changes = [level[..., 1] / level[..., 0] for level in sums]
    mean = fuse([plane + change for plane, change in zip(planes, changes, strict=True)], fusion)[0]
    weight, _, squares, variances = np.moveaxis(sums[0], 2, 0)
    return mean, variances / weight, np.maximum(squares / weight - changes[0] ** 2, 0)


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
