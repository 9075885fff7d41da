"""Families for counts, for flags and for words."""

from typing import ClassVar, Self

import attrs
import numpy as np
from scipy.special import betaln, gammainc, gammaln, xlogy

from hdphmt_core import Array, InputError, Parameters, Rng, fitted, sample_dirichlet
from hdphmt_plugins.emissions.column_family import Averages, CensoredColumnFamily, ColumnFamily

TINY = np.finfo(float).tiny
# Jeffreys' prior for a probability, and the shape of his prior for a rate.
PRIOR_COUNT = 0.5
MAX_CATEGORIES = 1000


@attrs.frozen(kw_only=True, eq=False)
class Poisson(CensoredColumnFamily):
    """Counts whose `rate` (K, D) has a gamma prior with the column's mean."""

    name: ClassVar[str] = "poisson"
    n_features: ClassVar[int] = 3
    support: ClassVar[str] = "whole numbers from 0"

    prior_rate: Array = fitted()

    def supports(self, values: Array) -> Array:
        return np.asarray((values >= 0) & (values == np.floor(values)))

    def bind(self, values: Array) -> Self:
        sizes, totals, _ = self._by_feature(self.statistics(values, np.ones((len(values), 1))))
        return attrs.evolve(self, prior_rate=PRIOR_COUNT * (sizes[0] + 1) / (totals[0] + 1))

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        return rng.poisson(parameters["rate"][states]).astype(float)

    def _features(self, values: Array) -> list[Array]:
        return [np.ones_like(values), values, gammaln(values + 1)]

    def _coefficients(self, parameters: Parameters) -> list[Array]:
        rate = parameters["rate"]
        return [-rate, np.log(rate), -np.ones_like(rate)]

    def _sample(self, sums: Array, rng: Rng) -> Parameters:
        rate = rng.standard_gamma(sums[1] + PRIOR_COUNT) / (sums[0] + self.prior_rate)
        return {"rate": np.maximum(rate, TINY)}

    def _mean(self, sums: Array) -> Parameters:
        return {"rate": (sums[1] + PRIOR_COUNT) / (sums[0] + self.prior_rate)}

    def _log_marginals(self, sums: Array) -> Array:
        shape = sums[1] + PRIOR_COUNT
        prior = PRIOR_COUNT * np.log(self.prior_rate) - gammaln(PRIOR_COUNT)
        posterior = shape * np.log(sums[0] + self.prior_rate) - gammaln(shape)
        return np.asarray(prior - posterior - sums[2])

    def _log_survival(self, parameters: Parameters, bounds: Array) -> Array:
        rate, least = parameters["rate"], np.ceil(bounds)
        tail = np.where(least > 0, gammainc(np.maximum(least, 1), rate), 1)
        first_term = xlogy(least, rate) - rate - gammaln(least + 1)
        return np.where(tail > TINY, np.log(np.maximum(tail, TINY)), first_term)

    def _sample_beyond(self, parameters: Parameters, bounds: Array, rng: Rng) -> Array:
        """By bisection on the tail's probability."""
        target = self._log_survival(parameters, bounds) - rng.standard_exponential(len(bounds))
        low = np.ceil(bounds)
        high = low + np.ceil(3 * parameters["rate"]) + 100
        while (high - low > 1).any():
            middle = (low + high) // 2
            reached = self._log_survival(parameters, middle) >= target
            low, high = np.where(reached, middle, low), np.where(reached, high, middle)
        return np.asarray(low)


@attrs.frozen(kw_only=True, eq=False)
class Bernoulli(ColumnFamily):
    """Flags whose `probability` (K, D) of being 1 has Jeffreys' prior."""

    name: ClassVar[str] = "bernoulli"
    n_features: ClassVar[int] = 2
    support: ClassVar[str] = "0 or 1"

    def supports(self, values: Array) -> Array:
        return np.asarray((values == 0) | (values == 1))

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        probability = parameters["probability"][states]
        return np.asarray(rng.random(probability.shape) < probability, float)

    def _features(self, values: Array) -> list[Array]:
        return [values, 1 - values]

    def _coefficients(self, parameters: Parameters) -> list[Array]:
        return [np.log(parameters["probability"]), np.log1p(-parameters["probability"])]

    def _sample(self, sums: Array, rng: Rng) -> Parameters:
        probability = rng.beta(sums[0] + PRIOR_COUNT, sums[1] + PRIOR_COUNT)
        return {"probability": np.clip(probability, TINY, np.nextafter(1, 0))}

    def _mean(self, sums: Array) -> Parameters:
        return {"probability": (sums[0] + PRIOR_COUNT) / (sums[0] + sums[1] + 2 * PRIOR_COUNT)}

    def _log_marginals(self, sums: Array) -> Array:
        return np.asarray(betaln(*(sums + PRIOR_COUNT)) - betaln(PRIOR_COUNT, PRIOR_COUNT))


@attrs.frozen(kw_only=True, eq=False)
class Categorical(ColumnFamily):
    """Columns of codes, which may be any numbers. `probabilities` (K, D, V) has Jeffreys' prior
    over each column's `categories` (D, V), which are those bound, sorted and padded with infinity.
    """

    name: ClassVar[str] = "categorical"
    support: ClassVar[str] = "only the values that it was fitted to"

    categories: Array = fitted()

    @property
    def n_features(self) -> int:  # type: ignore[override]
        return int(self.categories.shape[1])

    def supports(self, values: Array) -> Array:
        return np.isfinite(values)

    def bind(self, values: Array) -> Self:
        each = [np.unique(column[~np.isnan(column)]).astype(float) for column in values.T]
        if (most := max(map(len, each))) > MAX_CATEGORIES:
            raise InputError(
                f"the family 'categorical' takes at most {MAX_CATEGORIES} different values in a "
                f"column, not {most}."
            )
        padded = [np.r_[own, np.full(most - len(own), np.inf)] for own in each]
        return attrs.evolve(self, categories=np.array(padded))

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        values = np.empty((len(states), len(self.categories)))
        for state in np.unique(states):
            for column, own in enumerate(parameters["probabilities"][state]):
                members = states == state
                values[members, column] = rng.choice(self.categories[column], members.sum(), p=own)
        return values

    def summarise(self, at: int, values: Array, averages: Averages) -> tuple[Array, Array]:
        """Each state's commonest category and its share."""
        codes = self.categories[at]
        shares = np.array(
            [averages(np.where(np.isnan(values), np.nan, values == c)) for c in codes]
        )
        return np.where(np.isnan(shares[0]), np.nan, codes[shares.argmax(0)]), shares.max(axis=0)

    def _features(self, values: Array) -> list[Array]:
        features = [values == codes for codes in self.categories.T]
        for value in values[~np.any(features, axis=0) & ~np.isnan(values)][:1]:
            raise InputError(f"the family 'categorical' takes {self.support}, not {value:g}.")
        return features

    def _coefficients(self, parameters: Parameters) -> list[Array]:
        return list(np.log(np.maximum(parameters["probabilities"], TINY)).transpose(2, 0, 1))

    def _sample(self, sums: Array, rng: Rng) -> Parameters:
        return self._normalised(sample_dirichlet(self._posterior(sums), rng))

    def _mean(self, sums: Array) -> Parameters:
        return self._normalised(self._posterior(sums))

    def _log_marginals(self, sums: Array) -> Array:
        mass = PRIOR_COUNT * np.isfinite(self.categories).sum(axis=1)
        each = (gammaln(sums + PRIOR_COUNT) - gammaln(PRIOR_COUNT)).sum(axis=0)
        return np.asarray(each + gammaln(mass) - gammaln(mass + sums.sum(axis=0)))

    def _posterior(self, sums: Array) -> Array:
        return np.asarray(sums.transpose(1, 2, 0) + PRIOR_COUNT * np.isfinite(self.categories))

    def _normalised(self, weights: Array) -> Parameters:
        weights = weights * np.isfinite(self.categories)
        return {"probabilities": weights / weights.sum(axis=-1, keepdims=True)}
