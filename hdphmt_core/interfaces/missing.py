"""The optional capability of an emission whose values may lack some of their columns."""

from abc import abstractmethod

from hdphmt_core.arrays import Array, Parameters, Rng
from hdphmt_core.interfaces.emission import Emission


class IncompleteEmission(Emission):
    """A family whose `bind` and `log_likelihood` take NaN as a missing entry, and integrate it out.

    Its other methods are given rows that are either complete or wholly NaN, and skip the latter.
    """

    @abstractmethod
    def impute(self, parameters: Parameters, values: Array, states: Array, rng: Rng) -> Array:
        """`values` with each partly observed row's gaps drawn, given the rest and its state.

        A family whose other methods can skip single entries may leave them as they are.
        """
