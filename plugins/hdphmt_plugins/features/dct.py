"""The DCT basis of a square patch, and how the square's eight symmetries act in it.

Symmetry 2 * flip + transposed first transposes or not, then flips: bit 0 of `flip` reverses the
columns and bit 1 the rows. With B families of states, state s * B + b is family b under symmetry s.
"""

import numpy as np

from hdphmt_core import Array

SIDE = 8
AREA = SIDE * SIDE
N_FLIPS = 4
N_SYMMETRIES = 8


def apply_symmetry(grid: Array, symmetry: int) -> Array:
    """A 2-D array under one of the symmetries."""
    flip, transposed = divmod(symmetry, 2)
    return (grid.T if transposed else grid)[:: -1 if flip & 2 else 1, :: -1 if flip & 1 else 1]


def _dct_basis() -> Array:
    waves = np.cos(np.pi / SIDE * np.outer(np.arange(SIDE), np.arange(SIDE) + 0.5))
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    return np.kron(waves, waves)


# Rows are orthonormal basis functions; row 0 is the patch's mean.
DCT = _dct_basis()
DCT32 = DCT.astype(np.float32)

# Symmetry s takes a patch to pixels[PIXEL_ORDER[s]], and its DCT to SYMMETRY_MATRICES[s] @ dct.
PIXEL_ORDER = np.array(
    [apply_symmetry(np.arange(AREA).reshape(SIDE, SIDE), s).ravel() for s in range(N_SYMMETRIES)]
)
SYMMETRY_MATRICES = np.rint(DCT @ DCT.T[PIXEL_ORDER]).astype(np.float32)
_SOURCE, _SIGN = np.abs(SYMMETRY_MATRICES).argmax(axis=2), SYMMETRY_MATRICES.sum(axis=2)

_VERTICAL, _HORIZONTAL = np.divmod(np.arange(AREA), SIDE)
# A flip negates the coefficients that are odd along its axes, which these bits mark as in `flip`.
PARITY = _HORIZONTAL % 2 + 2 * (_VERTICAL % 2)
FLIP_SIGNS = np.array([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]], np.float32)
COEFFICIENT_SIGNS = np.ascontiguousarray(FLIP_SIGNS[:, PARITY])

# Evidence keeps the covariances among the 35 lowest frequencies, and the variances of the rest.
# That takes a third of the work of all covariances and costs under 0.01 dB.
_LOW = _VERTICAL + _HORIZONTAL < SIDE
EVIDENCE_MASK = np.outer(_LOW, _LOW) | np.eye(AREA, dtype=bool)
EVIDENCE_MASK[0] = EVIDENCE_MASK[:, 0] = False
LOW, HIGH = np.flatnonzero(_LOW)[1:], np.flatnonzero(~_LOW)

_pairs = np.argwhere(np.triu(EVIDENCE_MASK))
_parities = PARITY[_pairs[:, 0]] ^ PARITY[_pairs[:, 1]]
# The kept pairs of coefficients (F, 2), in four runs by the parity of their product.
PAIRS = _pairs[np.argsort(_parities, kind="stable")]
PAIR_BOUNDS = np.searchsorted(np.sort(_parities), np.arange(N_FLIPS + 1))


def transform_matrices(matrices: Array, symmetry: int, undo: bool = False) -> Array:
    """T M T' for each of (..., 64, 64), where T is the symmetry's matrix, or else its inverse."""
    source, sign = _SOURCE[symmetry], _SIGN[symmetry]
    if undo:
        sign = sign[source]
    if symmetry % 2:
        flat = matrices.reshape(-1, AREA * AREA)
        matrices = flat.take(AREA * source[:, None] + source, axis=1).reshape(matrices.shape)
    result: Array = matrices * np.outer(sign, sign)
    return result


def state_permutation(symmetry: int, n_families: int) -> Array:
    """The state that each state becomes when the picture is turned, (K,)."""
    composed = PIXEL_ORDER[:, PIXEL_ORDER[symmetry]]
    becomes = (composed[:, None] == PIXEL_ORDER).all(axis=2).argmax(axis=1)
    states: Array = (becomes[:, None] * n_families + np.arange(n_families)).ravel()
    return states


def pixel_covariance(autocovariance: Array, side: int = SIDE) -> Array:
    """Of a patch's pixels (side^2, side^2), under noise of this centred 2-D autocovariance."""
    padded = np.pad(autocovariance, side)
    rows, columns = np.divmod(np.arange(side * side), side)
    covariance: Array = padded[
        rows[:, None] - rows + len(padded) // 2, columns[:, None] - columns + padded.shape[1] // 2
    ]
    # A truncated or estimated autocovariance may imply negative variances.
    variances, axes = np.linalg.eigh((covariance + covariance.T) / 2)
    repaired: Array = (axes * np.maximum(variances, 0)) @ axes.T
    return repaired
