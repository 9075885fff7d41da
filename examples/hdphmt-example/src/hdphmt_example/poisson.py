from typing import ClassVar, Self

import attrs
import numpy as np
from scipy.special import gammaln, xlogy

from hdphmt_core import Array, ConjugateEmission, InputError, Parameters, Rng, fitted, positive


@attrs.frozen(kw_only=True, eq=False)
class Poisson(ConjugateEmission):
    """Columns of counts. Each state's `rates` (K, D) have gamma priors about the data's means."""

    name: ClassVar[str] = "simple-poisson"
    former_names: ClassVar[tuple[str, ...]] = ("poisson",)  # in model files

    shape: float = attrs.field(default=1.0, validator=positive)
    exposure: Array = fitted()

    def bind(self, values: Array) -> Self:
        if (values < 0).any() or (values != np.floor(values)).any():
            raise InputError("the emission 'simple-poisson' takes counts: whole numbers from 0.")
        return attrs.evolve(self, exposure=self.shape / (values.mean(axis=0) + 1 / len(values)))

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        counts, rates = values[:, None], parameters["rates"]
        return np.asarray(xlogy(counts, rates) - rates - gammaln(counts + 1)).sum(axis=2)

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        return np.asarray(rng.poisson(parameters["rates"][states]))

    def statistics(self, values: Array, weights: Array) -> Array:
        """The number of values, their log factorials, and the sum of each column."""
        factorials = gammaln(values + 1).sum(axis=1)
        return weights.T @ np.column_stack([np.ones(len(values)), factorials, values])

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        shape, exposure = self._posterior(statistics)
        return {"rates": rng.gamma(shape, 1 / exposure)}

    def mean_parameters(self, statistics: Array) -> Parameters:
        shape, exposure = self._posterior(statistics)
        return {"rates": shape / exposure}

    def log_marginal(self, statistics: Array) -> Array:
        shape, exposure = self._posterior(statistics)
        after = gammaln(shape) - shape * np.log(exposure)
        before = gammaln(self.shape) - self.shape * np.log(self.exposure)
        return np.asarray((after - before).sum(axis=1) - statistics[:, 1])

    def _posterior(self, statistics: Array) -> tuple[Array, Array]:
        return self.shape + statistics[:, 2:], self.exposure + statistics[:, :1]
