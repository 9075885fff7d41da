"""Student's t with a mean, as a Gaussian whose precision varies from row to row."""

from collections.abc import Callable
from typing import ClassVar, Self

import attrs
import numpy as np
from scipy.special import gammaln

from hdphmt_core import (
    Array,
    ConfigError,
    ConjugateEmission,
    IncompleteEmission,
    InputError,
    Parameters,
    Rng,
    fitted,
    within,
)
from hdphmt_plugins.emissions.gaussian import Gaussian


@attrs.frozen(kw_only=True, eq=False)
class HeavyTailed(ConjugateEmission, IncompleteEmission):
    """A Gaussian whose `covariance` is divided by the last column, a gamma precision of mean 1.

    With that column missing, the others are Student's t with `tail_index` degrees of freedom. A
    sampler draws it as it does any gap, and the family is then conjugate.
    """

    name: ClassVar[str] = "scale-mixture"

    tail_index: float = attrs.field(default=4.0, validator=within(2, 1000))
    gaussian: Gaussian = fitted()

    def bind(self, values: Array) -> Self:
        if values.shape[1] < 2 or (values[:, -1] <= 0).any():
            raise InputError(
                "the emission 'scale-mixture' takes values, and then a precision or NaN."
            )
        return attrs.evolve(self, gaussian=Gaussian().bind(values[:, :-1]))

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        return self.gaussian.initial_parameters(values[:, :-1], n_states, rng)

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        measure, tail = self._measurer(parameters), self.tail_index

        def evaluate(values: Array) -> Array:
            peak, squares, sizes = measure(values[:, :-1])
            shape, precision = (tail + sizes) / 2, values[:, -1:]
            table = peak + gammaln(shape) - shape * np.log((tail + squares) / 2)
            rows = ~np.isnan(precision[:, 0])
            own = precision[rows]
            table[rows] = (
                peak[rows] + (shape[rows] - 1) * np.log(own) - own * (tail + squares[rows]) / 2
            )
            return np.asarray(table + self._log_constant)

        return evaluate

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        mean = parameters["mean"][states]
        precision = rng.chisquare(self.tail_index, (len(states), 1)) / self.tail_index
        deviations = self.gaussian.simulate(parameters, states, rng) - mean
        return np.hstack([mean + deviations / np.sqrt(precision), precision])

    def impute(self, parameters: Parameters, values: Array, states: Array, rng: Rng) -> Array:
        own, mean = values[:, :-1], parameters["mean"][states]
        _, squares, sizes = self._measurer(parameters)(own)
        rates = self.tail_index + np.take_along_axis(squares, states[:, None], 1)
        is_wanted = np.isnan(values[:, -1:]) & (sizes > 0)
        precision = np.where(
            is_wanted, rng.chisquare(self.tail_index + sizes) / rates, values[:, -1:]
        )
        if np.isnan(own).any():
            scaled = self.gaussian.impute(
                parameters, mean + (own - mean) * np.sqrt(precision), states, rng
            )
            own = np.where(np.isnan(own), mean + (scaled - mean) / np.sqrt(precision), own)
        return np.hstack([own, precision])

    def statistics(self, values: Array, weights: Array) -> Array:
        """The Gaussian's under the precisions; then the count, and the precisions' own terms."""
        has_values = ~np.isnan(values[:, :-1]).all(axis=1, keepdims=True)
        precision, has_precision = np.nan_to_num(values[:, -1:], nan=1), ~np.isnan(values[:, -1:])
        if (has_values & ~has_precision).any():
            raise ConfigError("this sampler cannot fill in the precisions. Use 'blocked'.")
        shape = (self.tail_index + (values.shape[1] - 1) * has_values) / 2
        terms = (
            (shape - 1) * np.log(precision) - precision * self.tail_index / 2 + self._log_constant
        )
        sums = self.gaussian.statistics(values[:, :-1], weights * precision)
        return np.hstack([sums, weights.T @ np.hstack([has_values, terms * has_precision])])

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        return self.gaussian.sample_posterior(statistics[:, :-2], rng, statistics[:, -2])

    def mean_parameters(self, statistics: Array) -> Parameters:
        return self.gaussian.mean_parameters(statistics[:, :-2], statistics[:, -2])

    def log_marginal(self, statistics: Array) -> Array:
        return np.asarray(
            self.gaussian.log_marginal(statistics[:, :-2], statistics[:, -2]) + statistics[:, -1]
        )

    @property
    def _log_constant(self) -> float:
        return float(
            self.tail_index / 2 * np.log(self.tail_index / 2) - gammaln(self.tail_index / 2)
        )

    def _measurer(self, parameters: Parameters) -> Callable[[Array], tuple[Array, Array, Array]]:
        """From values to the Gaussian's log peak and squared distance, (n, K), and each row's
        number of entries, (n, 1). They follow from its density at two widths, whatever the gaps."""
        wider = {**parameters, "covariance": 2 * parameters["covariance"]}
        narrow, wide = self.gaussian.evidence(parameters), self.gaussian.evidence(wider)

        def measure(values: Array) -> tuple[Array, Array, Array]:
            table, sizes = narrow(values), (~np.isnan(values)).sum(axis=1, keepdims=True)
            squares = np.maximum(4 * (wide(values) - table) + 2 * np.log(2) * sizes, 0)
            return table + squares / 2, squares, sizes

        return measure
