"""The fallback that learns any emission from noisy values, by drawing the clean ones.

It is journal Algorithm 5, with each state stood in for by a mixture of Gaussians.
"""

from collections.abc import Callable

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
from hdphmt_plugins.restore.wavelet_tree.state_mixtures import StateMixtures

# Values simulated from each state, for each of their columns, to fit its mixture within a chain.
DRAWS_PER_COLUMN = 128
# A state's parameters are drawn from at most this many of its nodes.
NODES_PER_STATE = 1000
# A sweep alternates clean values and parameters this often, with this many steps of the latter.
CLEAN_ROUNDS, STEPS = 2, 3
# A state starts as the emission's fit, by this many steps, to this many Gaussian values.
START_STEPS, START_VALUES = 30, 200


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
            clean = self._mixtures(current, rng).sample_clean(
                noisy, states, groups, self.noise, rng
            )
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
