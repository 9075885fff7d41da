"""Emission families: what a state says about a node's value.

Throughout, `values` is (n, D), `states` is (n,) integers and `statistics` is (K, S).
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self

import numpy as np

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.interfaces.part import Part
from hdphmt_core.interfaces.propagator import Evidence


class Emission(Part):
    """How a state gives values: the paper's F, with the prior of its parameters."""

    kind: ClassVar[str] = "emission"

    def bind(self, values: Array) -> Self:
        """Return a copy whose prior has the dimension and scale of `values`."""
        return self

    @abstractmethod
    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        """log p(value | state), (n, K)."""

    @abstractmethod
    def sample_parameters(
        self, values: Array, states: Array, n_states: int, rng: Rng, current: Parameters | None
    ) -> Parameters:
        """Take a step from `current` that leaves the parameters' posterior invariant.

        With no values and no `current`, draw from the prior.
        """

    @abstractmethod
    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        """Draw a value for each of `states`, (n, D)."""

    def evidence(self, parameters: Parameters) -> Callable[[Array], Evidence]:
        """`log_likelihood` as a function of values. Override it to prepare once for all batches."""
        return partial(self.log_likelihood, parameters)

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        """Where a chain starts: by default, each state is fitted to one random value."""
        chosen = values[rng.integers(len(values), size=n_states)]
        return self.sample_parameters(chosen, np.arange(n_states), n_states, rng, None)


class ConjugateEmission(Emission):
    """A family whose posterior depends on the values through statistics that add."""

    @abstractmethod
    def statistics(self, values: Array, weights: Array) -> Array:
        """Sum the values' statistics into states by `weights` (n, K)."""

    @abstractmethod
    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        """Draw each state's parameters. Statistics of zero give the prior."""

    @abstractmethod
    def mean_parameters(self, statistics: Array) -> Parameters:
        """Each state's posterior mean."""

    @abstractmethod
    def log_marginal(self, statistics: Array) -> Array:
        """log p(a state's values) with its parameters integrated out, (K,)."""

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        """`statistics` when each value is in one state."""
        return self.statistics(values, (states[:, None] == np.arange(n_states)).astype(float))

    def sample_parameters(
        self, values: Array, states: Array, n_states: int, rng: Rng, current: Parameters | None
    ) -> Parameters:
        return self.sample_posterior(self.hard_statistics(values, states, n_states), rng)


class NoisyEmission(ConjugateEmission):
    """A family that can be seen through additive Gaussian noise of covariance `noise` (D, D)."""

    @abstractmethod
    def noisy_evidence(self, parameters: Parameters, noise: Array) -> Callable[[Array], Array]:
        """A function from noisy values to log p(noisy value | state), (n, K) (journal eq. 53)."""

    @abstractmethod
    def sample_clean_statistics(
        self, parameters: Parameters, noisy_statistics: Array, noise: Array, rng: Rng
    ) -> Array:
        """Draw the statistics of the clean values, given those of the noisy ones (eq. 54)."""

    @abstractmethod
    def clean_moments(
        self, parameters: Parameters, noise: Array
    ) -> Callable[[Array, Array], tuple[Array, Array]]:
        """A function from noisy values and their marginals (n, K) to the clean values' posterior
        mean (eq. 64) and the variance of each coordinate, both (n, D)."""
