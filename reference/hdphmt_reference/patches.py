"""The patch denoiser's kernels, by their definitions."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]

SIDE = 8
GROUP = 32
SPARE = 8, 16


def read_patches(plane: Array, corners: Array) -> Array:
    """The 8x8 patches at `corners`, flattened."""
    patches = [plane[top : top + SIDE, left : left + SIDE] for top, left in corners]
    return np.array(patches, np.float32).reshape(-1, SIDE * SIDE)


def flipped_quadratics(
    values: Array, pairs: Array, bounds: Array, weights: Array, offsets: Array
) -> Array:
    """Quadratic forms of a DCT, with the patch as it is, then flipped across, down and both."""
    down, across = np.divmod(np.arange(SIDE * SIDE), SIDE)
    forms = []
    for flips_down, flips_across in np.ndindex(2, 2):
        flipped = values * (-1.0) ** (flips_down * down + flips_across * across)
        products = flipped[:, pairs[:, 0]] * flipped[:, pairs[:, 1]]
        forms.append(offsets + products @ weights[:, : len(offsets)])
    return np.hstack(forms).astype(np.float32)


def share_evidence(evidence: Array, share: float, limit: float) -> None:
    """Each component hears what the others tell, but not what it tells itself."""
    told = np.maximum(share * (evidence - evidence.max(axis=2, keepdims=True)), -limit)
    evidence += told.sum(axis=0) - told


def mix_filters(
    values: Array, marginals: Array, filters: Array, signs: Array, threshold: float
) -> Array:
    """Each state's filter applied to the values, weighted by its marginal if over `threshold`."""
    weights = np.where(marginals > threshold, marginals, 0).astype(float)
    sets = filters[[0, -1, -1, 0]] * signs[:, None, None] * signs[:, None, :, None]
    mixed = np.zeros(values.shape)
    for weight, matrix in zip(weights.T, np.concatenate(sets), strict=True):
        mixed += weight[:, None] * (values @ matrix)
    return mixed.astype(np.float32)


def mix_tables(marginals: Array, tables: Array, threshold: float) -> Array:
    """The mean of the states' tables, weighted by their marginals where over `threshold`."""
    weights = np.where(marginals > threshold, marginals, 0).astype(float)
    weights /= weights.sum(axis=1, keepdims=True)
    return np.asarray(np.einsum("nk,ktp->tnp", weights, tables).astype(np.float32, order="C"))


def invert_covariances(covariances: Array) -> tuple[Array, Array]:
    """The inverses and the log determinants."""
    return np.linalg.inv(covariances), np.linalg.slogdet(covariances)[1]


def add_patches(
    sums: Array, corners: Array, changes: Array, weights: Array, variances: Array
) -> None:
    """Add each patch's weights, and its weighted changes, squared changes and variances."""
    terms = np.stack([np.ones_like(changes), changes, changes**2, variances], axis=-1)
    for (top, left), patch in zip(corners, weights[..., None] * terms, strict=True):
        sums[top : top + SIDE, left : left + SIDE] += patch.reshape(SIDE, SIDE, 4)


def match_patches(
    guide: Array, biases: Array, references: Array, offsets: Array, n_rows: int, n_columns: int
) -> Array:
    """The flat corners of the patches nearest to each reference, within its windows."""
    sides = np.array(guide.shape[1:]) - biases.shape + 1
    guide = guide[..., : -SPARE[0], : -SPARE[1]]
    patches = sliding_window_view(np.moveaxis(guide, 0, -1).astype(float), sides, (0, 1, 2))
    steps = np.array(list(np.ndindex(1, n_rows, n_columns)))
    members = np.empty((len(references), GROUP), np.int64)
    for group, reference in enumerate(references):
        origins = (reference + offsets).clip(0, patches.shape[:3] - steps[-1] - 1)
        corners = (origins[:, None] + steps).reshape(-1, 3)
        distances = ((patches[*corners.T] - patches[*reference]) ** 2).sum(axis=(1, 2, 3, 4))
        distances[(corners == reference).all(axis=1)] = -1
        nearest = corners[np.argsort(distances, kind="stable")[:GROUP]]
        members[group] = np.ravel_multi_index(tuple(nearest.T), guide.shape[1:])
    return members


def filter_groups(
    noisy: Array,
    pilot: Array,
    members: Array,
    rows: Array,
    window: Array,
    precision: Array,
    mean_gains: Array,
    leak: float,
    ridge: float,
) -> Array:
    """Fit a Gaussian to each group, and add up its members' posterior means (journal eq. 54)."""
    side, area = window.shape[1], window.size
    precision = precision[:area, :area].astype(float) if len(precision) else np.eye(area)
    noise = np.linalg.inv(precision)
    sums = np.zeros((2, *noisy.shape))
    for corners, gain in zip(members, mean_gains, strict=True):
        tops, lefts = np.divmod(corners, noisy.shape[1])
        places = [(y + rows, slice(x, x + side)) for y, x in zip(tops, lefts, strict=True)]
        seen = np.array([noisy[place].ravel() for place in places], float)
        guessed = np.array([pilot[place].ravel() for place in places], float)
        mean = (guessed + gain * (seen - guessed)).mean(axis=0)
        basis = guessed + leak * (seen - guessed)
        basis -= basis.mean(axis=0)
        covariance = basis.T @ basis / ridge
        estimates = mean + (seen - mean) @ np.linalg.solve(covariance + noise, covariance)
        # A group counts for less the more directions it lets through.
        root = np.linalg.cholesky(basis @ precision @ basis.T + ridge * np.eye(GROUP))
        weight = window / (1 + (1 - ridge / np.diag(root) ** 2).sum())
        for place, estimate in zip(places, estimates, strict=True):
            sums[0][place] += weight * estimate.reshape(window.shape)
            sums[1][place] += weight
    return sums.astype(np.float32)
