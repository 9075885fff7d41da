"""The patch tree's posterior, averaged over shifted grids of trees and fused across scales."""

from collections.abc import Sequence

import attrs
import numpy as np

from hdphmt_core import Array, Topology, parallel_map, propagator
from hdphmt_plugins.patches.basis import SIDE
from hdphmt_plugins.patches.filters import LevelFilters
from hdphmt_plugins.patches.fusion import fuse
from hdphmt_plugins.patches.prior import PatchPrior
from hdphmt_plugins.patches.pyramid import (
    N_LEVELS,
    Placement,
    bands,
    coefficients,
    grid,
    noise_covariances,
    place,
    pyramid,
    spread_shifts,
)
from hdphmt_plugins.patches.tree_kernels import add_patches

# A component hears this share of the other components' log evidence about a patch's state, and
# at most this many nats of it, since an edge in one need not be in the others.
SHARED_EVIDENCE = 0.4
MOST_SHARED_NATS = 4.0
# Components are denoised this many at a time, which bounds the memory that the filters take.
COMPONENTS_AT_ONCE = 4


@attrs.frozen(eq=False)
class TreeEstimate:
    """The `mean`, the patches' mean posterior `variance`, and the variance of the overlapping
    patches' estimates, `spread`: all (C, H, W)."""

    mean: Array
    variance: Array
    spread: Array


def estimate(
    prior: PatchPrior, topology: Topology, planes: Array, autocovariances: Array, n_shifts: int
) -> TreeEstimate:
    """Denoise components (C, H, W), each with noise of its own 2-D autocovariance."""
    sets = np.array_split(np.arange(len(planes)), -(-len(planes) // COMPONENTS_AT_ONCE))
    results = [
        result
        for chosen in sets
        for result in _estimate_together(
            prior, topology, planes[chosen], autocovariances[chosen], n_shifts
        )
    ]
    height, width = planes.shape[1:]
    return TreeEstimate(
        *(np.array(part)[:, :height, :width] for part in zip(*results, strict=True))
    )


def _estimate_together(
    prior: PatchPrior, topology: Topology, planes: Array, autocovariances: Array, n_shifts: int
) -> list[tuple[Array, Array, Array]]:
    pyramids = [pyramid(plane) for plane in planes]
    noises = [entry for each in autocovariances for entry in enumerate(noise_covariances(each))]
    prepared = list(parallel_map(lambda entry: LevelFilters(prior, *entry), noises))
    filters = [prepared[start : start + N_LEVELS] for start in range(0, len(prepared), N_LEVELS)]
    engine = propagator(prior.transitions)

    def restore(placed: Placement) -> list[tuple[int, int, int, Array]]:
        """For each component and level: their numbers, a band's first row, and its sums."""
        values = [list(map(coefficients, levels, placed.corners)) for levels in pyramids]
        shape = len(planes), len(placed.schedule.nodes), prior.transitions.n_states
        evidence = np.empty(shape, np.float32)
        for component, level in np.ndindex(len(planes), N_LEVELS):
            own = filters[component][level].evidence(values[component][level])
            evidence[component, placed.rows[level]] = own
        pieces = []
        for component, table in enumerate(_share(evidence)):
            marginals = engine.marginals(placed.schedule, table).probabilities
            for level, (rows, corners) in enumerate(zip(placed.rows, placed.corners, strict=True)):
                found = filters[component][level].restore(values[component][level], marginals[rows])
                top, bottom = corners[:, 0].min(), corners[:, 0].max() + SIDE
                band = np.zeros((bottom - top, pyramids[0][level].shape[1], 4), np.float32)
                add_patches(band, corners - (top, 0), found.changes, found.weights, found.variances)
                pieces.append((component, level, top, band))
        return pieces

    placements = (
        placed
        for shift in spread_shifts(n_shifts).tolist()
        for band in bands(grid(pyramids[0][0].shape, shift))
        for placed in place(topology, [band])
    )
    sums = [[np.zeros((*plane.shape, 4), np.float32) for plane in levels] for levels in pyramids]
    for pieces in parallel_map(restore, placements):
        for component, level, top, band in pieces:
            sums[component][level][top : top + len(band)] += band
    return list(
        parallel_map(lambda pair: _combine(*pair, prior.fusion), zip(pyramids, sums, strict=True))
    )


def _share(evidence: Array) -> Array:
    """Let components' log evidence (C, n, K) inform each other's states."""
    if len(evidence) == 1:
        return evidence
    evidence -= evidence.max(axis=2, keepdims=True)
    told = np.maximum(SHARED_EVIDENCE * evidence, -MOST_SHARED_NATS)
    evidence += told.sum(axis=0)
    evidence -= told
    return evidence


def _combine(
    planes: Sequence[Array], sums: Sequence[Array], fusion: Array
) -> tuple[Array, Array, Array]:
    changes = [level[..., 1] / level[..., 0] for level in sums]
    mean = fuse([plane + change for plane, change in zip(planes, changes, strict=True)], fusion)[0]
    weight, _, squares, variances = np.moveaxis(sums[0], 2, 0)
    return mean, variances / weight, np.maximum(squares / weight - changes[0] ** 2, 0)
