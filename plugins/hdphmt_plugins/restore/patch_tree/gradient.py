"""The denoising error of a patch prior on one crop with white noise, and its exact gradient."""

import attrs
import numpy as np

from hdphmt_core import Array, TreeModel, WienerEmission, propagator, require
from hdphmt_plugins.features.dct import (
    AREA,
    COEFFICIENT_SIGNS,
    DCT32,
    EVIDENCE_MASK,
    FLIP_SIGNS,
    N_FLIPS,
    N_SYMMETRIES,
    PAIR_BOUNDS,
    PAIRS,
    PIXEL_ORDER,
    transform_matrices,
)
from hdphmt_plugins.features.patch_grid import (
    N_LEVELS,
    dct_coefficients,
    grid,
    place,
    pyramid,
    read_patches,
)
from hdphmt_plugins.restore.patch_tree.estimate import fuse, fusion_gradients
from hdphmt_plugins.restore.patch_tree.filters import (
    FULL_FILTER_PROBABILITY,
    LevelFilters,
    LevelStates,
    Restored,
)
from hdphmt_plugins.restore.patch_tree.kernels import add_patches
from hdphmt_plugins.restore.patch_tree.prior import PatchPrior

# Added to the squared error, as a share of the noise, so that empty crops do not rule the log.
ERROR_FLOOR = 0.03
# The largest change of a log evidence in the step that differentiates belief propagation.
PERTURBATION = 0.3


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
    prior: PatchPrior, model: TreeModel, clean: Array, noisy: Array, sigma: float, shifts: Array
) -> tuple[float, dict[str, Array]]:
    """The log of the squared error, and its gradient by the names of the prior's arrays.

    `root` and `child` are the gradients of the log transitions. The shifted trees must fit one
    batch, and one of the `shifts` must cover the crop.
    """
    planes = pyramid(noisy)
    (placed,) = place(model.topology, [grid(noisy.shape, shift) for shift in shifts.tolist()])
    variances = [sigma**2 / 4**level for level in range(N_LEVELS)]
    emission = require(model.emission, WienerEmission, "tuning")
    filters = [
        LevelFilters(LevelStates(emission, prior, level, are_kept=False), variance * np.eye(AREA))
        for level, variance in enumerate(variances)
    ]
    values = [dct_coefficients(*pair) for pair in zip(planes, placed.corners, strict=True)]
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

    grad_result = (2 * error / total).astype(np.float32)
    grad_estimates, grad_fusion = fusion_gradients(estimates, prior.fusion, grad_result)
    grad_marginals = np.empty_like(evidence)
    grad_covariances, grad_variance_scales = (
        np.empty_like(prior.covariances),
        np.empty_like(prior.log_variance_scales),
    )
    for level, rows in enumerate(placed.rows):
        grad_marginals[rows], grad_covariances[level], grad_variance_scales[level] = (
            _through_filters(levels[level], prior.log_variance_scales[level], grad_estimates[level])
        )

    # Marginals and counts are the first derivatives of the log-likelihood, whose second derivatives
    # are symmetric. So the way back through the tree is the way forward, with perturbed evidence.
    grad_marginals -= (grad_marginals * found.probabilities).sum(axis=1, keepdims=True)
    step = PERTURBATION / max(
        float(np.abs(grad_marginals[found.probabilities > 1e-6]).max()), 1e-20
    )
    perturbation = np.clip(step * grad_marginals, -PERTURBATION, PERTURBATION)
    perturbed = engine.marginals(placed.schedule, evidence + perturbation, counts=True)
    grad_evidence = (perturbed.probabilities - found.probabilities) / step
    grad_evidence[np.abs(grad_evidence) < 1e-18] = 0  # denormals would slow the products below
    grad_evidence_covariances = [
        temperature * _through_evidence(level, grad_evidence[rows])
        for temperature, level, rows in zip(prior.temperatures, levels, placed.rows, strict=True)
    ]
    by_node = np.einsum("nk,nk->n", grad_evidence, evidence)
    return float(np.log(total)), {
        "covariances": grad_covariances,
        "evidence_covariances": np.array(grad_evidence_covariances, np.float32),
        "temperatures": np.array([by_node[rows].sum() for rows in placed.rows])
        / prior.temperatures,
        "log_variance_scales": grad_variance_scales,
        "fusion": grad_fusion,
        "root": np.subtract(np.asarray(perturbed.root_counts), np.asarray(found.root_counts))
        / step,
        "child": np.subtract(np.asarray(perturbed.child_counts), np.asarray(found.child_counts))
        / step,
    }


def _through_filters(
    level: _Level, log_variance_scales: Array, grad_estimate: Array
) -> tuple[Array, Array, Array]:
    """From the gradient of a level's estimate, those of its marginals, covariances and scales."""
    filters, values, marginals, restored = (
        level.filters,
        level.values,
        level.marginals,
        level.restored,
    )
    grad_pixels = read_patches(grad_estimate / level.total_weight, level.corners) * restored.weights
    disagreement = restored.changes - read_patches(level.change, level.corners)
    grad_changes = grad_pixels @ DCT32.T
    grad_mixed_tables = np.hstack(
        [grad_changes * values, -grad_pixels * restored.weights * disagreement]
    )
    grad_marginals = grad_mixed_tables @ filters.tables[:, : 2 * AREA].T
    grad_diagonals, grad_variance_scales = np.hsplit(marginals.T @ grad_mixed_tables, 2)

    signs = COEFFICIENT_SIGNS[:, None, None]
    cross_gains = (filters.cross_gains * signs * signs.mT).reshape(-1, AREA, AREA)
    grad_gains = np.zeros_like(cross_gains)
    for state, used in enumerate(np.ascontiguousarray((marginals > FULL_FILTER_PROBABILITY).T)):
        nodes = np.flatnonzero(used)
        inputs, grad_outputs = values[nodes], grad_changes[nodes]
        grad_marginals[nodes, state] += np.vecdot(inputs @ cross_gains[state], grad_outputs)
        grad_gains[state] = (inputs * marginals[nodes, state, None]).T @ grad_outputs
    grad_gains[:, np.arange(AREA), np.arange(AREA)] = grad_diagonals

    by_symmetry = grad_variance_scales.reshape(N_SYMMETRIES, -1, AREA)
    grad_family = np.take_along_axis(by_symmetry, PIXEL_ORDER.argsort(axis=1)[:, None], 2).sum(
        axis=0
    )
    grad_variances = level.noise_variance * grad_family * np.exp(log_variance_scales)
    grad_gain = _fold(grad_gains, N_SYMMETRIES) + (DCT32 * grad_variances[:, None]) @ DCT32.T
    gain = filters.family_gains
    grad_covariances = gain @ (grad_gain + grad_gain.mT) @ gain / (2 * level.noise_variance)
    variance_scales = filters.tables[: len(gain), AREA : 2 * AREA]
    return grad_marginals, grad_covariances, grad_family * variance_scales


def _through_evidence(level: _Level, grad_evidence: Array) -> Array:
    """From the gradient of untempered evidence (n, K), that of the evidence's covariances."""
    by_flip = grad_evidence.reshape(len(grad_evidence), N_FLIPS, -1)
    by_parity = np.tensordot(FLIP_SIGNS, by_flip, (0, 1))
    columns = np.ascontiguousarray(level.values.T)
    scatters = np.zeros((by_flip.shape[2], AREA, AREA), np.float32)
    for parity, pairs in enumerate(np.split(PAIRS, PAIR_BOUNDS[1:-1])):
        first, second = pairs.T
        sums = (columns[first] * columns[second]) @ by_parity[parity]
        scatters[:, first, second] = scatters[:, second, first] = sums.T
    precisions = level.filters.evidence_precisions
    totals = grad_evidence.sum(axis=0).reshape(N_SYMMETRIES, -1, 1, 1).sum(axis=0)
    gradient: Array = (
        (precisions @ _fold(scatters, 2) @ precisions - totals * precisions) * EVIDENCE_MASK / 2
    )
    return gradient


def _fold(matrices: Array, n_symmetries: int) -> Array:
    """Turn the states' matrices upright, and add them up by family."""
    parts = enumerate(np.split(matrices, n_symmetries))
    total: Array = np.sum([transform_matrices(part, s, undo=True) for s, part in parts], axis=0)
    return total
