"""Optional capabilities of an emission for the columns of a table."""

from abc import abstractmethod
from typing import Self

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.interfaces.emission import ConjugateEmission, Emission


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

    The segmenter can then measure their spread within states and their correlation in time.
    """

    @abstractmethod
    def continuous_columns(self) -> Array:
        """The positions of those columns, in a family that is bound."""

    @abstractmethod
    def adapted(self, statistics: Array) -> Self:
        """A copy whose prior suits states with these `statistics` (K, S), which stay valid."""

    @abstractmethod
    def extended(self, values: Array) -> Self:
        """A copy bound to `values`, which have further continuous columns after its own."""
