"""Gaussians with a mean and no correlations: cheap enough for long, whitened descriptors."""

from collections.abc import Callable
from typing import ClassVar, Self

import attrs
import numpy as np
from scipy.special import gammaln

from hdphmt_core import Array, DifferentiableEmission, InputError, Parameters, Rng, fitted, product
from hdphmt_plugins.emissions.quadratic import as_floats, centred_powers, power_sums

# The prior's mean is worth this many values, which lets a state's mean range over all the data.
MEAN_WEIGHT = 0.1
# A variance's inverse-gamma prior has this shape: the least whole one with a finite variance.
VARIANCE_SHAPE = 3.0
# The prior expects a state to hold this share of the data's variance.
VARIANCE_SHARE = 0.5


@attrs.frozen(kw_only=True, eq=False)
class DiagonalGaussian(DifferentiableEmission):
    """`mean` and `variance`, both (K, D), with a normal-inverse-gamma prior scaled from the data.

    Statistics are a count, then the sums of the values less `centre` and of their squares.
    """

    name: ClassVar[str] = "diagonal-gaussian"

    centre: Array = fitted()
    prior_variance: Array = fitted()

    def bind(self, values: Array) -> Self:
        if not np.isfinite(values).all():
            raise InputError(
                "the emission 'diagonal-gaussian' takes no missing or infinite values."
            )
        variance = values.var(axis=0, dtype=float)
        return attrs.evolve(
            self,
            centre=values.mean(axis=0, dtype=float),
            prior_variance=VARIANCE_SHARE * np.where(variance > 0, variance, 1),
        )

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        means = values[rng.integers(len(values), size=n_states)].astype(float)
        return {"mean": means, "variance": np.tile(self.prior_variance, (n_states, 1))}

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        mean, variance = parameters["mean"] - self.centre, parameters["variance"]
        constant = -0.5 * (mean**2 / variance + np.log(2 * np.pi * variance)).sum(axis=1)
        coefficients = np.column_stack([constant, mean / variance, -0.5 / variance]).T
        return lambda values: product(self._powers(values), coefficients)

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        values: Array = rng.normal(
            parameters["mean"][states], parameters["variance"][states] ** 0.5
        )
        return values

    def statistics(self, values: Array, weights: Array) -> Array:
        sums: Array = weights.T @ self._powers(values)
        return sums.astype(float)

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        return power_sums(as_floats(values), self.centre, states.astype(np.int32), n_states)

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        weight, mean, shape, scale = self._posterior(statistics)
        variance = scale / rng.standard_gamma(shape, scale.shape)
        return {"mean": rng.normal(mean, np.sqrt(variance / weight)), "variance": variance}

    def mean_parameters(self, statistics: Array) -> Parameters:
        _, mean, shape, scale = self._posterior(statistics)
        return {"mean": mean, "variance": scale / (shape - 1)}

    def log_marginal(self, statistics: Array) -> Array:
        def log_normaliser(statistics: Array) -> Array:
            weight, _, shape, scale = self._posterior(statistics)
            terms: Array = gammaln(shape) - shape * np.log(scale) - 0.5 * np.log(weight)
            return terms

        base = statistics[:, :1] / 2 * np.log(2 * np.pi)
        terms = log_normaliser(statistics) - log_normaliser(0 * statistics) - base
        marginal: Array = terms.sum(axis=1)
        return marginal

    def gradient(self, parameters: Parameters, statistics: Array) -> Array:
        count, (sums, squares) = statistics[:, :1], np.hsplit(statistics[:, 1:], 2)
        mean, variance = parameters["mean"] - self.centre, parameters["variance"]
        scatter = squares - 2 * mean * sums + count * mean**2
        return np.hstack(
            [(sums - count * mean) / np.sqrt(variance), (scatter / variance - count) / np.sqrt(2)]
        )

    def _powers(self, values: Array) -> Array:
        """One, each centred value, and its square: (n, 1 + 2 D), in float32 if the values are."""
        values = as_floats(values)
        return centred_powers(values, self.centre.astype(values.dtype))

    def _posterior(self, statistics: Array) -> tuple[Array, Array, Array, Array]:
        """The mean's weight (K, 1) and centre (K, D); the variance's shape and scale, likewise."""
        count, (sums, squares) = statistics[:, :1], np.hsplit(statistics[:, 1:], 2)
        weight = count + MEAN_WEIGHT
        scatter = np.maximum(squares - sums**2 / weight, 0)
        scale = (VARIANCE_SHAPE - 1) * self.prior_variance + scatter / 2
        return weight, self.centre + sums / weight, VARIANCE_SHAPE + count / 2, scale
