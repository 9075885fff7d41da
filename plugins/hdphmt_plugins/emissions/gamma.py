"""Families for positive values, such as lifetimes and step lengths.

A gamma's shape has no conjugate prior. On a fine grid it can be summed out, so these families have
the exact marginal that the split and merge moves need.
"""

from typing import ClassVar, Self

import attrs
import numpy as np
from scipy.special import gammaincc, gammainccinv, gammaln, log_softmax, softmax, xlogy

from hdphmt_core import Array, Parameters, Rng, fitted
from hdphmt_plugins.emissions.column_family import CensoredColumnFamily, sample_grid
from hdphmt_plugins.emissions.counts import TINY, Bernoulli

# Steps of 6%, under a log-normal prior: a shape of 1 is the exponential, and 400 varies by 5%.
SHAPES = np.geomspace(0.1, 1e5, 240)
LOG_PRIOR = log_softmax(-0.5 * (np.log(SHAPES / 5) / 2) ** 2)
# The prior on 1 / mean is a gamma of this shape, set at a low quantile of the column: it then has
# a long tail towards large means, and hardly moves small ones.
PRIOR_SHAPE = 0.5
PRIOR_QUANTILE = 0.1


@attrs.frozen(kw_only=True, eq=False)
class Gamma(CensoredColumnFamily):
    """Positive values with a `shape` and a `rate`, both (K, D). Their mean is shape / rate."""

    name: ClassVar[str] = "gamma"
    n_features: ClassVar[int] = 3
    support: ClassVar[str] = "values above 0 ('zero-inflated-gamma' also takes 0)"
    has_positive_density: ClassVar[bool] = True

    unit: Array = fitted()

    def supports(self, values: Array) -> Array:
        return values > 0

    def bind(self, values: Array) -> Self:
        positive = (column[column > 0] for column in values.T)
        unit = [np.quantile(own, PRIOR_QUANTILE) if len(own) else 1.0 for own in positive]
        self._feature_table(values)
        return attrs.evolve(self, unit=np.array(unit))

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        values = rng.standard_gamma(parameters["shape"][states]) / parameters["rate"][states]
        return np.asarray(np.maximum(values, TINY))

    def _features(self, values: Array) -> list[Array]:
        return [values > 0, values, np.log(np.where(values > 0, values, 1))]

    def _coefficients(self, parameters: Parameters) -> list[Array]:
        shape, rate = parameters["shape"], parameters["rate"]
        return [shape * np.log(rate) - gammaln(shape), -rate, shape - 1]

    def _posterior(self, sums: Array) -> tuple[Array, Array, Array]:
        """For each of `SHAPES`, (K, D, G): log p(values, shape), and the rate's gamma posterior."""
        size, total, log_total = sums[:3, ..., None]
        prior = PRIOR_SHAPE * self.unit[:, None] / SHAPES
        shape, rate = PRIOR_SHAPE + size * SHAPES, prior + total
        joint = (SHAPES - 1) * log_total - size * gammaln(SHAPES) + LOG_PRIOR
        joint += PRIOR_SHAPE * np.log(prior) - gammaln(PRIOR_SHAPE)
        return joint + gammaln(shape) - shape * np.log(rate), shape, rate

    def _sample(self, sums: Array, rng: Rng) -> Parameters:
        joint, *posterior = self._posterior(sums)
        at = sample_grid(joint, rng)
        shape, rate = (np.take_along_axis(array, at[..., None], -1)[..., 0] for array in posterior)
        return {"shape": SHAPES[at], "rate": rng.standard_gamma(shape) / rate}

    def _mean(self, sums: Array) -> Parameters:
        joint, shape, rate = self._posterior(sums)
        weights = softmax(joint, axis=-1)
        return {"shape": weights @ SHAPES, "rate": (weights * shape / rate).sum(axis=-1)}

    def _log_marginals(self, sums: Array) -> Array:
        return np.asarray(np.logaddexp.reduce(self._posterior(sums)[0], axis=-1))

    def _log_survival(self, parameters: Parameters, bounds: Array) -> Array:
        shape, scaled = parameters["shape"], parameters["rate"] * bounds
        tail = gammaincc(shape, scaled)
        far_tail = xlogy(shape - 1, scaled) - scaled - gammaln(shape)
        return np.asarray(np.where(tail > TINY, np.log(np.maximum(tail, TINY)), far_tail))

    def _sample_beyond(self, parameters: Parameters, bounds: Array, rng: Rng) -> Array:
        shape, rate = parameters["shape"], parameters["rate"]
        excess = rng.standard_exponential(len(bounds))
        tail = gammaincc(shape, rate * bounds) * np.exp(-excess)
        scaled = np.where(tail > TINY, gammainccinv(shape, tail), rate * bounds + excess)
        return np.asarray(np.maximum(scaled / rate, np.maximum(bounds, TINY)))


@attrs.frozen(kw_only=True, eq=False)
class ZeroInflatedGamma(Gamma):
    """Exactly 0 with the probability `zero` (K, D), and otherwise a gamma."""

    name: ClassVar[str] = "zero-inflated-gamma"
    n_features: ClassVar[int] = 4
    support: ClassVar[str] = "values from 0"

    def supports(self, values: Array) -> Array:
        return values >= 0

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        values = super().simulate(parameters, states, rng)
        return np.where(rng.random(values.shape) < parameters["zero"][states], 0, values)

    def _features(self, values: Array) -> list[Array]:
        return [*super()._features(values), values == 0]

    def _coefficients(self, parameters: Parameters) -> list[Array]:
        constant, *others = super()._coefficients(parameters)
        return [constant + np.log1p(-parameters["zero"]), *others, np.log(parameters["zero"])]

    def _sample(self, sums: Array, rng: Rng) -> Parameters:
        zero = Bernoulli()._sample(sums[[3, 0]], rng)["probability"]
        return {**super()._sample(sums, rng), "zero": zero}

    def _mean(self, sums: Array) -> Parameters:
        return {**super()._mean(sums), "zero": Bernoulli()._mean(sums[[3, 0]])["probability"]}

    def _log_marginals(self, sums: Array) -> Array:
        return np.asarray(super()._log_marginals(sums) + Bernoulli()._log_marginals(sums[[3, 0]]))

    def _log_survival(self, parameters: Parameters, bounds: Array) -> Array:
        positive = super()._log_survival(parameters, bounds) + np.log1p(-parameters["zero"])
        return np.where(bounds > 0, positive, 0)

    def _sample_beyond(self, parameters: Parameters, bounds: Array, rng: Rng) -> Array:
        is_zero = (bounds == 0) & (rng.random(len(bounds)) < parameters["zero"])
        return np.where(is_zero, 0, super()._sample_beyond(parameters, bounds, rng))
