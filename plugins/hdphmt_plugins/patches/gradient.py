"""The denoising error of a patch prior on one crop with white noise, and its exact gradient."""

import attrs
import numpy as np

from hdphmt_core import Array, Topology, propagator
from hdphmt_plugins.patches.basis import (
    AREA,
    COSINES32,
    FLIP_SIGNS,
    KEPT,
    N_FLIPS,
    N_SYMMETRIES,
    PAIR_BOUNDS,
    PAIRS,
    PIXEL_ORDER,
    turn_matrices,
)
from hdphmt_plugins.patches.filters import FULL_FILTER_PROBABILITY, LevelFilters, Restored
from hdphmt_plugins.patches.fusion import fuse, fusion_gradients
from hdphmt_plugins.patches.prior import PatchPrior
from hdphmt_plugins.patches.pyramid import N_LEVELS, coefficients, grid, place, pyramid
from hdphmt_plugins.patches.tree_kernels import add_patches, read_patches

# Added to the squared error, as a share of the noise, so that empty crops do not rule the log.
ERROR_FLOOR = 0.03
# The largest change of a log evidence in the step that differentiates belief propagation.
NUDGE = 0.3


@attrs.frozen(eq=False)
class _Level:
    filters: LevelFilters
    noise_variance: float
    corners: Array
    values: Array
    marginals: Array
    restored: Restored
    total_weight: Array
    change: Array


def error_gradient(
    prior: PatchPrior, topology: Topology, clean: Array, noisy: Array, sigma: float, shifts: Array
) -> tuple[float, dict[str, Array]]:
    """The log of the squared error, and its gradient by the names of the prior's arrays.

    `root` and `child` are the gradients of the log transitions. The shifted trees must fit one
    batch, and one of the `shifts` must cover the crop.
    """
    planes = pyramid(noisy)
    (placed,) = place(topology, [grid(noisy.shape, shift) for shift in shifts.tolist()])
    variances = [sigma**2 / 4**level for level in range(N_LEVELS)]
    filters = [LevelFilters(prior, level, v * np.eye(AREA)) for level, v in enumerate(variances)]
    values = [coefficients(*pair) for pair in zip(planes, placed.corners, strict=True)]
    evidence = np.empty((len(placed.schedule.nodes), prior.transitions.n_states), np.float32)
    for level, rows in enumerate(placed.rows):
        evidence[rows] = filters[level].evidence(values[level])
    evidence -= evidence.max(axis=1, keepdims=True)
    engine = propagator(prior.transitions)
    found = engine.marginals(placed.schedule, evidence, counts=True)

    levels = []
    for level, (rows, corners) in enumerate(zip(placed.rows, placed.corners, strict=True)):
        marginals = found.probabilities[rows]
        restored = filters[level].restore(values[level], marginals)
        sums = np.zeros((*planes[level].shape, 4), np.float32)
        add_patches(sums, corners, restored.changes, restored.weights, restored.variances)
        weight = np.ascontiguousarray(sums[..., 0])
        seen = filters[level], variances[level], corners, values[level], marginals
        levels.append(_Level(*seen, restored, weight, sums[..., 1] / weight))
    estimates = [plane + level.change for plane, level in zip(planes, levels, strict=True)]
    error = fuse(estimates, prior.fusion)[0] - clean
    total = float((error**2).sum() + ERROR_FLOOR * sigma**2 * error.size)

    of_result = (2 * error / total).astype(np.float32)
    of_estimates, of_fusion = fusion_gradients(estimates, prior.fusion, of_result)
    of_marginals = np.empty_like(evidence)
    of_covariances, of_distrust = (
        np.empty_like(prior.covariances),
        np.empty_like(prior.log_distrust),
    )
    for level, rows in enumerate(placed.rows):
        of_marginals[rows], of_covariances[level], of_distrust[level] = _through_filters(
            levels[level], prior.log_distrust[level], of_estimates[level]
        )

    # Marginals and counts are the first derivatives of the log-likelihood, whose second derivatives
    # are symmetric. So the way back through the tree is the way forward, with nudged evidence.
    of_marginals -= (of_marginals * found.probabilities).sum(axis=1, keepdims=True)
    step = NUDGE / max(float(np.abs(of_marginals[found.probabilities > 1e-6]).max()), 1e-20)
    nudge = np.clip(step * of_marginals, -NUDGE, NUDGE)
    nudged = engine.marginals(placed.schedule, evidence + nudge, counts=True)
    of_evidence = (nudged.probabilities - found.probabilities) / step
    of_evidence[np.abs(of_evidence) < 1e-18] = 0  # denormals would slow the products below
    of_evidence_covariances = [
        temperature * _through_evidence(level, of_evidence[rows])
        for temperature, level, rows in zip(prior.temperatures, levels, placed.rows, strict=True)
    ]
    by_node = np.einsum("nk,nk->n", of_evidence, evidence)
    return float(np.log(total)), {
        "covariances": of_covariances,
        "evidence_covariances": np.array(of_evidence_covariances, np.float32),
        "temperatures": np.array([by_node[rows].sum() for rows in placed.rows])
        / prior.temperatures,
        "log_distrust": of_distrust,
        "fusion": of_fusion,
        "root": np.subtract(np.asarray(nudged.root_counts), np.asarray(found.root_counts)) / step,
        "child": np.subtract(np.asarray(nudged.child_counts), np.asarray(found.child_counts))
        / step,
    }


def _through_filters(
    level: _Level, log_distrust: Array, of_estimate: Array
) -> tuple[Array, Array, Array]:
    """From the gradient of a level's estimate, those of its marginals, covariances and distrust."""
    filters, values, marginals, restored = (
        level.filters,
        level.values,
        level.marginals,
        level.restored,
    )
    of_pixels = read_patches(of_estimate / level.total_weight, level.corners) * restored.weights
    disagreement = restored.changes - read_patches(level.change, level.corners)
    of_changes = of_pixels @ COSINES32.T
    of_mixed_tables = np.hstack([of_changes * values, -of_pixels * restored.weights * disagreement])
    of_marginals = of_mixed_tables @ filters.tables[:, : 2 * AREA].T
    of_diagonals, of_distrust = np.hsplit(marginals.T @ of_mixed_tables, 2)

    of_gains = np.zeros_like(filters.cross_gains)
    for state, used in enumerate(np.ascontiguousarray((marginals > FULL_FILTER_PROBABILITY).T)):
        nodes = np.flatnonzero(used)
        inputs, of_outputs = values[nodes], of_changes[nodes]
        of_marginals[nodes, state] += np.vecdot(inputs @ filters.cross_gains[state], of_outputs)
        of_gains[state] = (inputs * marginals[nodes, state, None]).T @ of_outputs
    of_gains[:, np.arange(AREA), np.arange(AREA)] = of_diagonals

    by_symmetry = of_distrust.reshape(N_SYMMETRIES, -1, AREA)
    of_family = np.take_along_axis(by_symmetry, PIXEL_ORDER.argsort(axis=1)[:, None], 2).sum(axis=0)
    of_variances = level.noise_variance * of_family * np.exp(log_distrust)
    of_gain = _fold(of_gains, N_SYMMETRIES) + (COSINES32 * of_variances[:, None]) @ COSINES32.T
    gain = filters.family_gains
    of_covariances = gain @ (of_gain + of_gain.mT) @ gain / (2 * level.noise_variance)
    distrust = filters.tables[: len(gain), AREA : 2 * AREA]
    return of_marginals, of_covariances, of_family * distrust


def _through_evidence(level: _Level, of_evidence: Array) -> Array:
    """From the gradient of untempered evidence (n, K), that of the evidence's covariances."""
    by_flip = of_evidence.reshape(len(of_evidence), N_FLIPS, -1)
    by_parity = np.tensordot(FLIP_SIGNS, by_flip, (0, 1))
    columns = np.ascontiguousarray(level.values.T)
    scatters = np.zeros((by_flip.shape[2], AREA, AREA), np.float32)
    for parity, pairs in enumerate(np.split(PAIRS, PAIR_BOUNDS[1:-1])):
        first, second = pairs.T
        sums = (columns[first] * columns[second]) @ by_parity[parity]
        scatters[:, first, second] = scatters[:, second, first] = sums.T
    precisions = level.filters.evidence_precisions
    totals = of_evidence.sum(axis=0).reshape(N_SYMMETRIES, -1, 1, 1).sum(axis=0)
    gradient: Array = (
        (precisions @ _fold(scatters, 2) @ precisions - totals * precisions) * KEPT / 2
    )
    return gradient


def _fold(matrices: Array, n_symmetries: int) -> Array:
    """Turn the states' matrices upright, and add them up by family."""
    parts = enumerate(np.split(matrices, n_symmetries))
    total: Array = np.sum([turn_matrices(part, s, undo=True) for s, part in parts], axis=0)
    return total
