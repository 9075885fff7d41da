"""The fallback that learns any emission from noisy values, and denoises with it.

Each state is approximated by a mixture of a few Gaussians, fitted by EM to values that the emission
simulates. Mixtures have closed forms under noise, with which journal Algorithm 5 draws the clean
values.
"""

from collections.abc import Callable
from typing import Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    Dataset,
    Emission,
    Fit,
    Observed,
    Parameters,
    Problem,
    Rng,
    Sampler,
    run_chains,
)
from hdphmt_plugins.emissions.directions import spread_covariances
from hdphmt_plugins.emissions.wishart import pack, unpack

# Components start as shells about a state's centre, which end at these quantiles of the radius.
SHELLS = (0.3, 0.7, 0.94)
EM_STEPS = 6
# A component's variances grow by this share of its state's, so that none collapses on a point.
RIDGE = 1e-4

# Values simulated from each state, for each of their columns, to fit its mixture within a chain.
DRAWS_PER_COLUMN = 128
# A state's parameters are drawn from at most this many of its nodes.
NODES_PER_STATE = 1000
# A sweep alternates clean values and parameters this often, with this many steps of the latter.
CLEAN_ROUNDS, STEPS = 2, 3
# A state starts as the emission's fit, by this many steps, to this many Gaussian values.
START_STEPS, START_VALUES = 30, 200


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
        powers = _powers(values)
        for step in range(EM_STEPS):
            sums = shares @ powers
            counts = sums[..., :1] + np.finfo(float).eps
            means = sums[..., 1 : 1 + dimension] / counts
            squares = unpack(sums[..., 1 + dimension :] / counts)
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
        quadratic = -pack(precisions * (1 - np.eye(total.shape[-1]) / 2))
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


@attrs.frozen(kw_only=True, eq=False)
class ThroughNoise(Emission):
    """`clean` plus Gaussian noise. A value's last column is its group: an index into `noise`."""

    clean: Emission
    noise: Array

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.clean.name

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        if type(self.clean).initial_parameters is not Emission.initial_parameters:
            return self.clean.initial_parameters(values[:, :-1], n_states, rng)
        # One noisy value would make every state as wide as the noise.
        least = float(np.finfo(np.float32).eps)
        roots = np.linalg.cholesky(spread_covariances(values[:, :-1], n_states, least, rng))
        white = rng.standard_normal((n_states, START_VALUES, roots.shape[-1]))
        made, states = np.concatenate(white @ roots.mT), np.arange(n_states).repeat(START_VALUES)
        parameters = self.clean.sample_parameters(made, states, n_states, rng, None)
        for _ in range(START_STEPS):
            parameters = self.clean.sample_parameters(made, states, n_states, rng, parameters)
        return parameters

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        mixtures = self._mixtures(parameters, np.random.default_rng(0))
        by_group = list(map(mixtures.noisy_evidence, self.noise))

        def evidence(values: Array) -> Array:
            table = np.empty((len(values), len(mixtures.weights)), np.float32)
            for group in np.unique(values[:, -1]):
                rows = np.flatnonzero(values[:, -1] == group)
                table[rows] = by_group[int(group)](values[rows, :-1])
            return table

        return evidence

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def sample_parameters(
        self, values: Array, states: Array, n_states: int, rng: Rng, current: Parameters | None
    ) -> Parameters:
        if current is None:
            return self.clean.sample_parameters(values[:, :-1], states, n_states, rng, None)
        kept = rng.random(len(states)) * np.bincount(states)[states] < NODES_PER_STATE
        noisy, groups, states = values[kept, :-1], values[kept, -1].astype(int), states[kept]
        for _ in range(CLEAN_ROUNDS):
            mixtures = self._mixtures(current, rng)
            clean = mixtures.sample_clean(noisy, states, groups, self.noise, rng)
            for _ in range(STEPS):
                current = self.clean.sample_parameters(clean, states, n_states, rng, current)
        return current

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        """Values of the first group."""
        clean = self.clean.simulate(parameters, states, rng)
        noisy = clean + rng.multivariate_normal(np.zeros(clean.shape[1]), self.noise[0], len(clean))
        return np.column_stack([noisy, np.zeros(len(clean))])

    def _mixtures(self, parameters: Parameters, rng: Rng) -> StateMixtures:
        return StateMixtures.fit(self.clean, parameters, DRAWS_PER_COLUMN * len(self.noise[0]), rng)


def sample_through_noise(sampler: Sampler, emission: Emission, data: Dataset, rng: Rng) -> Fit:
    """Draws of a bound emission that is no `NoisyEmission`, given noisy `data`."""
    assert data.noise is not None
    tagged = Dataset(
        Observed(o.forest, np.column_stack([o.values, o.group])) for o in data.observed
    )
    problem = Problem(tagged, ThroughNoise(clean=emission, noise=data.noise))
    return run_chains(sampler, problem, rng)
