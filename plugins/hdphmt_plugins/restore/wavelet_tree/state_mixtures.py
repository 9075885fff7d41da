"""Any emission's states as mixtures of a few Gaussians, which have closed forms under noise.

Each mixture is fitted by EM to values that the emission simulates.
"""

from collections.abc import Callable
from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, Emission, Parameters, Rng

# Components start as shells about a state's centre, which end at these quantiles of the radius.
SHELLS = (0.3, 0.7, 0.94)
EM_STEPS = 6
# A component's variances grow by this share of its state's, so that none collapses on a point.
RIDGE = 1e-4


@attrs.frozen(eq=False)
class StateMixtures:
    """`weights` (K, J), `means` (K, J, D) and `covariances` (K, J, D, D)."""

    weights: Array
    means: Array
    covariances: Array

    @classmethod
    def fit(cls, emission: Emission, parameters: Parameters, n_draws: int, rng: Rng) -> Self:
        n_states = len(next(iter(parameters.values())))
        values = emission.simulate(parameters, np.repeat(np.arange(n_states), n_draws), rng)
        values = values.reshape(n_states, n_draws, -1).astype(float)
        dimension, centre = values.shape[2], np.median(values, axis=1, keepdims=True)
        spread = np.abs(values - centre).mean(axis=1, keepdims=True) + np.finfo(np.float32).tiny
        values = (values - centre) / spread
        ranks = np.square(values).sum(axis=2).argsort(axis=1).argsort(axis=1) / n_draws
        shares = np.eye(len(SHELLS) + 1)[np.searchsorted(SHELLS, ranks)].mT
        powers, (rows, columns) = _powers(values), np.triu_indices(dimension)
        for step in range(EM_STEPS):
            sums = shares @ powers
            counts = sums[..., :1] + np.finfo(float).eps
            means = sums[..., 1 : 1 + dimension] / counts
            squares = np.empty((*means.shape, dimension))
            squares[..., rows, columns] = sums[..., 1 + dimension :] / counts
            squares[..., columns, rows] = squares[..., rows, columns]
            covariances = squares - means[..., None] * means[..., None, :]
            covariances += RIDGE * np.eye(dimension)
            found = cls(counts[..., 0] / n_draws, means, covariances)
            if step < EM_STEPS - 1:
                shares = _normalised(found._coefficients(0.0) @ powers.mT)[0]
        scales = spread[..., None] * spread[..., None, :]
        return cls(found.weights, centre + spread * found.means, scales * found.covariances)

    def noisy_evidence(self, noise: Array) -> Callable[[Array], Array]:
        """A function from noisy values to log p(noisy value | state), (n, K)."""
        posterior = self._components(noise)
        return lambda values: posterior(values)[1].T

    def clean_moments(self, noise: Array) -> Callable[[Array, Array], tuple[Array, Array]]:
        """As `NoisyEmission.clean_moments`."""
        posterior, (gains, offsets, covariances) = self._components(noise), self._wiener(noise)
        dimension = len(noise)
        filters = np.concatenate([gains, offsets[..., None]], -1).reshape(-1, dimension + 1)
        within = np.diagonal(covariances, axis1=-2, axis2=-1).reshape(-1, dimension)

        def moments(values: Array, marginals: Array) -> tuple[Array, Array]:
            shares = (posterior(values)[0] * marginals.T[:, None]).reshape(-1, len(values))
            affine = np.vstack([values.T, np.ones(len(values))]).astype(np.float32)
            means = (filters.astype(np.float32) @ affine).reshape(-1, dimension, len(values))
            mean = np.einsum("cdn,cn->dn", means, shares)
            means -= mean
            between = np.einsum("cdn,cn->nd", np.square(means, out=means), shares)
            return mean.T, shares.T @ within + between

        return moments

    def sample_clean(
        self, values: Array, states: Array, groups: Array, noise: Array, rng: Rng
    ) -> Array:
        """Draw the clean values (n, D), given their states and each group's `noise` (G, D, D)."""
        clean = np.empty(values.shape)
        for group in np.unique(groups):
            rows = np.flatnonzero(groups == group)
            own, noisy = states[rows], values[rows].astype(float)
            logs = np.einsum("njf,nf->nj", self._coefficients(noise[group])[own], _powers(noisy))
            chosen = own, (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
            gains, offsets, covariances = self._wiener(noise[group])
            variances, axes = np.linalg.eigh(covariances)
            roots = axes * np.sqrt(np.maximum(variances, 0))[..., None, :]
            clean[rows] = offsets[chosen] + np.einsum("nij,nj->ni", gains[chosen], noisy)
            clean[rows] += np.einsum("nij,nj->ni", roots[chosen], rng.standard_normal(noisy.shape))
        return clean

    def _components(self, noise: Array) -> Callable[[Array], tuple[Array, Array]]:
        """From noisy values to each state's components' shares (K, J, n), and evidence (K, n)."""
        coefficients = self._coefficients(noise).reshape(self.weights.size, -1)

        def posterior(values: Array) -> tuple[Array, Array]:
            logs = (coefficients @ _powers(values.astype(float)).T).astype(np.float32)
            return _normalised(logs.reshape(*self.weights.shape, -1))

        return posterior

    def _coefficients(self, noise: Array | float) -> Array:
        """Each component's weighted log density as a linear function of `_powers`, (K, J, F)."""
        total = self.covariances + noise
        precisions = np.linalg.inv(total)
        linear = np.einsum("kjab,kjb->kja", precisions, self.means)
        squares = np.linalg.slogdet(2 * np.pi * total)[1] + (linear * self.means).sum(axis=-1)
        rows, columns = np.triu_indices(total.shape[-1])
        quadratic = precisions[..., rows, columns] * np.where(rows == columns, -0.5, -1)
        return np.dstack([np.log(self.weights) - squares / 2, linear, quadratic])

    def _wiener(self, noise: Array) -> tuple[Array, Array, Array]:
        """A component's posterior mean is gain @ value + offset. Also its posterior covariance."""
        gains = np.linalg.solve(self.covariances + noise, self.covariances).mT
        return gains, self.means - np.einsum("kjab,kjb->kja", gains, self.means), gains @ noise


def _powers(values: Array) -> Array:
    """One, the values (..., D), and their distinct products."""
    products = [values[..., row, None] * values[..., row:] for row in range(values.shape[-1])]
    return np.concatenate([np.ones_like(values[..., :1]), values, *products], axis=-1)


def _normalised(logs: Array) -> tuple[Array, Array]:
    """The softmax of `logs` (K, J, n) over components, and the log of their sum, (K, n)."""
    top = logs.max(axis=1, keepdims=True)
    shares = np.exp(np.maximum(logs - top, -60))  # clear of float32's denormals, which are slow
    total = shares.sum(axis=1, keepdims=True)
    return shares / total, (top + np.log(total))[:, 0]
