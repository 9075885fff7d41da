"""One level's Gaussian states seen through one noise: their evidence and their Wiener filters."""

from functools import cached_property

import attrs
import numpy as np

from hdphmt_core import Array, Emission, NoisyEmission, WienerEmission, aligned_copy, product
from hdphmt_plugins.features.dct import (
    AREA,
    COEFFICIENT_SIGNS,
    DCT,
    DCT32,
    HIGH,
    LOW,
    N_SYMMETRIES,
    PAIR_BOUNDS,
    PAIRS,
    PARITY,
    PIXEL_ORDER,
    SYMMETRY_MATRICES,
    transform_matrices,
)
from hdphmt_plugins.restore.patch_tree.kernels import (
    flipped_quadratics,
    invert_covariances,
    mix_filters,
    mix_tables,
)
from hdphmt_plugins.restore.patch_tree.prior import PatchPrior
from hdphmt_plugins.restore.vector_code import LANES

# A state less probable than this filters each coefficient on its own, which is nearly free.
FULL_FILTER_PROBABILITY = 0.02
# Added to every variance, in squared grey levels of 255, so that no noise at all is still solvable.
MIN_VARIANCE = 1e-6

_DIAGONAL = np.arange(AREA)


@attrs.frozen(eq=False)
class Restored:
    """For the pixels of n patches, (n, 64): what to add to the noisy value, how much that counts
    where patches overlap, and the posterior variance."""

    changes: Array
    weights: Array
    variances: Array


class Covariances:
    """Of B families, (B, D, D). If they `are_kept` for many noises, their eigenvectors pay."""

    def __init__(self, matrices: Array, are_kept: bool) -> None:
        self.matrices, self.are_kept = matrices.astype(float, order="C"), are_kept

    @cached_property
    def _spectra(self) -> tuple[Array, Array, Array]:
        variances, axes = np.linalg.eigh(self.matrices)
        return np.maximum(variances, 0), axes.astype(np.float32), aligned_copy(axes.mT)

    def inverted(self, noise: Array) -> tuple[Array, Array]:
        """The inverses and the log determinants, with the covariance `noise` (D, D) added."""
        if not (self.are_kept and is_white(noise)):
            return invert_covariances(self.matrices + noise)
        variances, axes, rows = self._spectra
        totals = variances + noise[0, 0]
        return (axes / totals[:, None].astype(np.float32)) @ rows, np.log(totals).sum(axis=1)


class LevelStates:
    """What one level's filters need that does not depend on the noise."""

    def __init__(
        self, emission: WienerEmission, prior: PatchPrior, level: int, *, are_kept: bool
    ) -> None:
        for_evidence, for_estimates = map(
            emission.state_covariances, prior.family_parameters(level)
        )
        self.low = Covariances(for_evidence[:, LOW[:, None] - 1, LOW - 1], are_kept)
        self.high = for_evidence[:, HIGH - 1, HIGH - 1]
        self.whole = Covariances(for_estimates, are_kept)
        self.temperature = prior.temperatures[level]
        self.variance_scales = variance_scales(prior.log_variance_scales[level])


class LevelFilters:
    """`noise` (64, 64) is the covariance of the noise in a patch's DCT coefficients."""

    def __init__(self, states: LevelStates, noise: Array) -> None:
        noise = noise + MIN_VARIANCE * np.eye(AREA)
        self._prepare_evidence(states, noise)
        self._prepare_filters(states, noise)

    def evidence(self, values: Array) -> Array:
        """The tempered log p(noisy DCT coefficients (n, 64) | state), (n, K), up to a constant."""
        return flipped_quadratics(values, PAIRS, PAIR_BOUNDS, self._weights, self._offsets)

    def restore(self, values: Array, marginals: Array, threshold: float = 0.0) -> Restored:
        """Mix the Wiener filters of the states that are over `threshold` (journal eq. 64)."""
        changes = mix_filters(
            values, marginals, self.cross_gains, COEFFICIENT_SIGNS, FULL_FILTER_PROBABILITY
        )
        if threshold:
            mixed = mix_tables(marginals, self.tables.reshape(-1, 3, AREA), threshold)
        else:
            mixed = (marginals @ self.tables).reshape(-1, 3, AREA).swapaxes(0, 1)
        gains, scaled_variances, variances = mixed
        changes += gains * values
        return Restored(
            product(changes, DCT32), 1 / scaled_variances, np.ascontiguousarray(variances)
        )

    def _prepare_evidence(self, states: LevelStates, noise: Array) -> None:
        # The four flips share one product, so evidence takes the noise as its mean over them.
        noise = noise * (PARITY[:, None] == PARITY)
        weights, log_determinants = [], []
        for symmetry in range(2):
            seen = transform_matrices(noise, symmetry, undo=True)
            if symmetry == 0 or not _same(seen, noise):
                self.evidence_precisions, log_determinant = _kept_precisions(states, seen)
            rows, columns = (PIXEL_ORDER[symmetry][part] for part in PAIRS.T)
            weights.append(self.evidence_precisions[:, rows, columns])
            log_determinants.append(log_determinant)
        repeats = np.where(PAIRS[:, 0] == PAIRS[:, 1], 1, 2)
        offsets = np.concatenate(log_determinants)
        scale = -states.temperature / 2
        forms = scale * repeats * np.concatenate(weights)
        self._weights = aligned_copy(np.pad(forms, [(0, -len(forms) % LANES), (0, 0)]).T)
        self._offsets = (scale * (offsets - offsets.min())).astype(np.float32)

    def _prepare_filters(self, states: LevelStates, noise: Array) -> None:
        """A state's change to the noisy DCT coefficients y is -y (covariance + noise)^-1 noise."""
        solved: list[tuple[Array, Array, Array]] = []
        by_symmetry = []
        for symmetry in range(N_SYMMETRIES):
            seen = transform_matrices(noise, symmetry, undo=True)
            known = next((entry for entry in solved if _same(entry[0], seen)), None)
            if known is None:
                solved.append(known := (seen, *_wiener(states.whole, seen)))
            by_symmetry.append(known)
        # Noise looks the same upside down, and most noise does in a mirror: one or two sets serve.
        n_sets = 1 if by_symmetry[2] is by_symmetry[0] else 2
        gains = np.array([transform_matrices(by_symmetry[s][1], s % 2) for s in range(2 * n_sets)])
        self.family_gains = solved[0][1]
        self.cross_gains = aligned_copy(gains.reshape(n_sets, -1, AREA, AREA))
        diagonals = self.cross_gains[..., _DIAGONAL, _DIAGONAL][[0, -1, -1, 0]]
        self.cross_gains[..., _DIAGONAL, _DIAGONAL] = 0
        variances = np.concatenate([v[:, PIXEL_ORDER[s]] for s, (*_, v) in enumerate(by_symmetry)])
        tables = [diagonals.reshape(-1, AREA), variances * states.variance_scales, variances]
        self.tables = aligned_copy(np.hstack(tables))


def variance_scales(log_variance_scales: Array) -> Array:
    """The factors (K, 64) on a pixel's variance in each state, from the families' logs (B, 64)."""
    factors: Array = np.exp(log_variance_scales)[:, PIXEL_ORDER].swapaxes(0, 1).reshape(-1, AREA)
    return factors


def is_wiener(emission: Emission) -> bool:
    """Whether its covariances say all: no subclass overrides the methods that they stand for."""
    for family in type(emission).__mro__:
        if "state_covariances" in vars(family):
            return isinstance(emission, WienerEmission)
        if vars(family).keys() & {"noisy_evidence", "clean_moments"}:
            break
    return False


def is_white(noise: Array) -> bool:
    return _same(noise, noise[0, 0] * np.eye(len(noise)))


def _wiener(covariances: Covariances, noise: Array) -> tuple[Array, Array]:
    """Gains (B, 64, 64) and pixels' posterior variances (B, 64). A patch's mean is left free."""
    inverses = covariances.inverted(noise[1:, 1:])[0]
    gains = np.zeros((len(inverses), AREA, AREA), inverses.dtype)
    if is_white(noise):
        gains[:, 1:, 1:] = inverses * -float(noise[0, 0])
    else:
        gains[:, 1:] = inverses @ -noise[1:]
    pixels, basis = (matrix.astype(gains.dtype) for matrix in (noise @ DCT, DCT))
    variances = np.einsum("bij,ij->bj", gains @ basis, pixels) + (pixels * basis).sum(axis=0)
    return gains.astype(np.float32, copy=False), np.maximum(variances, MIN_VARIANCE)


def _kept_precisions(states: LevelStates, noise: Array) -> tuple[Array, Array]:
    """Inverses (B, 64, 64) and log determinants, from the entries that evidence keeps."""
    inverses, log_determinants = states.low.inverted(noise[LOW[:, None], LOW])
    high = states.high + noise[HIGH, HIGH]
    precisions = np.zeros((len(high), AREA, AREA), np.float32)
    precisions[:, LOW[:, None], LOW], precisions[:, HIGH, HIGH] = inverses, 1 / high
    return precisions, log_determinants + np.log(high).sum(axis=1)


def _same(first: Array, second: Array) -> bool:
    return bool(np.abs(first - second).max() <= 1e-6 * first.max())


# A patch is not estimated in a symmetry whose states together are less probable than this.
MIN_PROBABILITY = 1e-4

_TURNS = SYMMETRY_MATRICES[:, 1:, 1:].astype(float)


class EmissionFilters:
    """As `LevelFilters`. The emission sees each patch, and the noise, turned upright."""

    def __init__(
        self, emission: NoisyEmission, prior: PatchPrior, level: int, noise: Array
    ) -> None:
        noise = noise + MIN_VARIANCE * np.eye(AREA)
        upright = _TURNS.mT @ noise[1:, 1:] @ _TURNS
        for_evidence, for_estimates = prior.family_parameters(level)
        self._evidence = [emission.noisy_evidence(for_evidence, seen) for seen in upright]
        self._moments = [emission.clean_moments(for_estimates, seen) for seen in upright]
        self._temperature = prior.temperatures[level]
        self._variance_scales = variance_scales(prior.log_variance_scales[level])
        self._variance_of_mean = noise[0, 0] / AREA

    def evidence(self, values: Array) -> Array:
        views = zip(self._evidence, values[:, 1:] @ _TURNS, strict=True)
        table = self._temperature * np.hstack([evidence(view) for evidence, view in views])
        return np.asarray(table - table.max(axis=1, keepdims=True), np.float32)

    def restore(self, values: Array, marginals: Array, threshold: float = 0.0) -> Restored:
        detail = values[:, 1:].astype(float)
        changes, variances = np.zeros((2, *detail.shape))
        parts = np.split(marginals.astype(float), N_SYMMETRIES, axis=1)
        for turn, moments, part in zip(_TURNS, self._moments, parts, strict=True):
            if (nodes := np.flatnonzero(part.sum(axis=1) > MIN_PROBABILITY)).size:
                share = part[nodes].sum(axis=1, keepdims=True)
                mean, variance = moments(detail[nodes] @ turn, part[nodes] / share)
                changes[nodes] += share * (mean @ turn.T - detail[nodes])
                variances[nodes] += share * (variance @ np.abs(turn.T))
        variances = variances @ DCT[1:] ** 2 + self._variance_of_mean
        found = changes @ DCT[1:], 1 / (variances * (marginals @ self._variance_scales)), variances
        return Restored(*(part.astype(np.float32) for part in found))
