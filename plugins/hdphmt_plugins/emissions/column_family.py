"""What the exponential families of single columns share."""

from abc import abstractmethod
from collections.abc import Callable
from typing import ClassVar, Self, TypeAlias

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    CensoredEmission,
    ConjugateEmission,
    IncompleteEmission,
    InputError,
    Parameters,
    Rng,
)

# From a number for each row, or NaN, to each state's mean of them.
Averages: TypeAlias = Callable[[Array], Array]


@attrs.frozen(kw_only=True, eq=False)
class ColumnFamily(ConjugateEmission, IncompleteEmission):
    """Columns that are independent given the state, each with a log density that is linear in
    `n_features` features of its value. Each column counts its own values, so a gap costs nothing.

    The private methods take statistics as (features, K, D).
    """

    n_features: ClassVar[int]
    support: ClassVar[str]
    # Whether it has a density on the values above 0, so that rounded ones must be spread.
    has_positive_density: ClassVar[bool] = False

    @abstractmethod
    def supports(self, values: Array) -> Array:
        """Whether each of `values`, none of them NaN, is possible."""

    @abstractmethod
    def _features(self, values: Array) -> list[Array]:
        """Each (n, D). Where a value is NaN they may be anything."""

    @abstractmethod
    def _coefficients(self, parameters: Parameters) -> list[Array]:
        """Those of the features in the log density, each (K, D)."""

    @abstractmethod
    def _sample(self, sums: Array, rng: Rng) -> Parameters: ...

    @abstractmethod
    def _mean(self, sums: Array) -> Parameters: ...

    @abstractmethod
    def _log_marginals(self, sums: Array) -> Array:
        """(K, D)."""

    def bind(self, values: Array) -> Self:
        self._feature_table(values)
        return self

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        table: Array = self._feature_table(values) @ np.hstack(self._coefficients(parameters)).T
        return table

    def statistics(self, values: Array, weights: Array) -> Array:
        sums: Array = weights.T @ self._feature_table(values)
        return sums

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        features = self._feature_table(values).T
        return np.column_stack([np.bincount(states, f, n_states) for f in features]).astype(float)

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        return self._sample(self._by_feature(statistics), rng)

    def mean_parameters(self, statistics: Array) -> Parameters:
        return self._mean(self._by_feature(statistics))

    def log_marginal(self, statistics: Array) -> Array:
        return np.asarray(self._log_marginals(self._by_feature(statistics)).sum(axis=1))

    def impute(self, parameters: Parameters, values: Array, states: Array, rng: Rng) -> Array:
        return values

    def summarise(self, at: int, values: Array, averages: Averages) -> tuple[Array, Array]:
        """Each state's typical value and spread in the column `at`, which has these `values`."""
        return moments(values, averages)

    def _feature_table(self, values: Array) -> Array:
        values, missing = values.astype(float, copy=False), np.isnan(values)
        for value in values[~missing][~self.supports(values[~missing])][:1]:
            raise InputError(f"the family {self.name!r} takes {self.support}, not {value:g}.")
        return np.hstack([np.where(missing, 0.0, feature) for feature in self._features(values)])

    def _by_feature(self, statistics: Array) -> Array:
        return statistics.reshape(len(statistics), self.n_features, -1).swapaxes(0, 1)


@attrs.frozen(kw_only=True, eq=False)
class CensoredColumnFamily(ColumnFamily, CensoredEmission):
    """Its private methods take parameters that broadcast against the bounds."""

    @abstractmethod
    def _log_survival(self, parameters: Parameters, bounds: Array) -> Array:
        """log p(value >= bound)."""

    @abstractmethod
    def _sample_beyond(self, parameters: Parameters, bounds: Array, rng: Rng) -> Array: ...

    def censored_log_likelihood(
        self, parameters: Parameters, values: Array, censored: Array
    ) -> Array:
        table = self.log_likelihood(parameters, np.where(censored, np.nan, values))
        for column, rows in enumerate(censored.T):
            own = {name: array[:, column] for name, array in parameters.items()}
            table[rows] += self._log_survival(own, values[rows, column, None].clip(0))
        return table

    def uncensor(
        self, parameters: Parameters, values: Array, censored: Array, states: Array, rng: Rng
    ) -> Array:
        filled, (rows, columns) = values.astype(float), np.nonzero(censored)
        own = {name: array[states[rows], columns] for name, array in parameters.items()}
        filled[rows, columns] = self._sample_beyond(own, filled[rows, columns].clip(0), rng)
        return filled


def moments(values: Array, averages: Averages) -> tuple[Array, Array]:
    """Each state's mean and standard deviation."""
    centre = np.nanmedian(values) if not np.isnan(values).all() else 0.0
    mean = averages(values - centre)
    return centre + mean, np.sqrt(np.maximum(averages((values - centre) ** 2) - mean**2, 0))


def sample_grid(log_weights: Array, rng: Rng) -> Array:
    """Positions along the last axis, drawn in proportion to the weights."""
    return np.asarray((log_weights + rng.gumbel(size=log_weights.shape)).argmax(axis=-1))
