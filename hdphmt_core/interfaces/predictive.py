"""The optional capability that lets the collapsed sampler run compiled."""

from abc import abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from hdphmt_core.arrays import Array
from hdphmt_core.interfaces.emission import ConjugateEmission

# update(row (C,), value (D,), sign): put a value into a state's row (+1.0), or take it out (-1.0).
Update: TypeAlias = Callable[[Array, Array, float], None]
# log_predictive(rows (K, C), value (D,), out (K,)): write log p(value | each state's values).
LogPredictive: TypeAlias = Callable[[Array, Array, Array], None]


class CompiledPredictive(ConjugateEmission):
    """A family that keeps each state's posterior in a row of float64, which kernels update."""

    @abstractmethod
    def predictive_rows(self, statistics: Array) -> Array:
        """The posteriors, prior included, in whatever form the kernels want: (K, C)."""

    @abstractmethod
    def predictive_kernels(self) -> tuple[Update, LogPredictive]:
        """The two functions, each decorated with `compiled`."""
