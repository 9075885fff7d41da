"""Emission families: what a state says about a node's value.

Throughout, `values` is (n, D), `states` is (n,) integers and `statistics` is (K, S). A family
declares each further capability by subclassing it.
"""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self, TypeAlias

import numpy as np

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.interfaces.part import Part
from hdphmt_core.interfaces.propagator import Evidence

# update(row (C,), value (D,), sign): put a value into a state's row (+1.0), or take it out (-1.0).
Update: TypeAlias = Callable[[Array, Array, float], None]
# log_predictive(rows (K, C), value (D,), out (K,)): write log p(value | each state's values).
LogPredictive: TypeAlias = Callable[[Array, Array, Array], None]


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


class WienerEmission(NoisyEmission):
    """A noisy family whose evidence and estimates follow from one covariance for each state.

    A stage may then use compiled Wiener filters in place of `noisy_evidence` and `clean_moments`.
    A subclass that overrides either of those, and not `state_covariances`, has its own called.
    """

    @abstractmethod
    def state_covariances(self, parameters: Parameters) -> Array:
        """The covariance of a clean value in each state, (K, D, D)."""


class CompiledPredictive(ConjugateEmission):
    """A family that keeps each state's posterior in a row of float64, which kernels update."""

    @abstractmethod
    def predictive_rows(self, statistics: Array) -> Array:
        """The posteriors, prior included, in whatever form the kernels want: (K, C)."""

    @abstractmethod
    def predictive_kernels(self) -> tuple[Update, LogPredictive]:
        """The two functions, each decorated with `compiled`."""


class IncompleteEmission(Emission):
    """A family whose `bind` and `log_likelihood` take NaN as a missing entry, and integrate it out.

    Its other methods are given rows that are either complete or wholly NaN, and skip the latter.
    """

    @abstractmethod
    def impute(self, parameters: Parameters, values: Array, states: Array, rng: Rng) -> Array:
        """`values` with each partly observed row's gaps drawn, given the rest and its state.

        A family whose other methods can skip single entries may leave them as they are.
        """


class CensoredEmission(Emission):
    """A family whose values may be only lower bounds, such as the age of a cell that still lives.

    In both methods `censored` (n, D) is True where the true value is at least the one given.
    """

    @abstractmethod
    def censored_log_likelihood(
        self, parameters: Parameters, values: Array, censored: Array
    ) -> Array:
        """`log_likelihood`, with the probability of reaching each censored entry, (n, K)."""

    @abstractmethod
    def uncensor(
        self, parameters: Parameters, values: Array, censored: Array, states: Array, rng: Rng
    ) -> Array:
        """`values` with each censored entry drawn, given its bound and its row's state."""


class ContinuousEmission(ConjugateEmission):
    """A family that takes some columns as a level with noise.

    The segmenter then allows for their rounding and their correlation in time. For the latter it
    binds the family to further columns after its own, which must come last in its parameters.
    """

    @abstractmethod
    def continuous_columns(self) -> Array:
        """The positions of those columns, in a family that is bound."""


class ConditionalEmission(Emission):
    """A family in which a node's value depends on its parent's.

    Wherever another family is given values (n, D), this one is given (n, 2 D): each node's own,
    and then its parent's. Those are NaN for a root, and where the parent was not observed.
    """

    @abstractmethod
    def simulate_given(
        self, parameters: Parameters, states: Array, parents: Array, rng: Rng
    ) -> Array:
        """Draw a value (n, D) for each of `states`, given its parent's value (n, D)."""
