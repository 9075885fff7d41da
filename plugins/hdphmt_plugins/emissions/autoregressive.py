"""The switching autoregression of Fox, Sudderth, Jordan and Willsky (2011), on chains and trees."""

from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConditionalEmission,
    ContinuousEmission,
    IncompleteEmission,
    InputError,
    Parameters,
    Rng,
    fitted,
    positive,
)
from hdphmt_plugins.emissions import wishart
from hdphmt_plugins.emissions.gaussian import Gaussian

# The prior of an intercept is worth this many rows, and that of the slopes one (unit information).
INTERCEPT_STRENGTH = 0.01


@attrs.frozen(kw_only=True, eq=False)
class Autoregressive(ConditionalEmission, ContinuousEmission, IncompleteEmission):
    """A value is `intercept` (K, D) plus `slope` (K, D, D) times its parent's, with Gaussian noise
    of `covariance` (K, D, D).

    The prior is matrix-normal inverse-Wishart, about the one autoregression that fits all the data.
    It expects the noise to have `scale` times the covariance that this leaves. A root, and a row
    that has a gap or whose parent has one, has the data's overall Gaussian in every state.
    """

    name: ClassVar[str] = "autoregressive"

    scale: float = attrs.field(default=0.5, validator=positive)
    overall: Gaussian = fitted()  # its units are those of the parents
    residual: Gaussian = fitted()  # of what the common autoregression leaves
    common: Array = fitted()  # (1 + D, D)

    def bind(self, values: Array) -> Self:
        own, parents = np.hsplit(values.astype(float), 2)
        overall, linked = Gaussian().bind(own), _are_linked(values)
        if not linked.any():
            raise InputError("the emission 'autoregressive' needs complete rows that have parents.")
        lifted = overall.lifted(parents[linked])
        common = np.linalg.lstsq(lifted, own[linked], rcond=1e-6)[0]
        if linked.sum() <= 2 * lifted.shape[1]:  # so few rows would be fitted exactly
            common = np.vstack([overall.centre, 0 * common[1:]])
        residual = Gaussian().bind(own[linked] - lifted @ common)
        return attrs.evolve(self, overall=overall, residual=residual, common=common)

    def continuous_columns(self) -> Array:
        return self.overall.continuous_columns()

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        (own, parents), linked = np.hsplit(values, 2), _are_linked(values)
        table, units = np.empty((len(values), len(parameters["slope"]))), self.residual.unit
        if not linked.all():
            table[~linked] = self.overall.log_likelihood(self.overall.typical(), own[~linked])
        roots = np.linalg.cholesky(parameters["covariance"] / np.outer(units, units))
        whiteners, centre = np.linalg.inv(roots) / units, self.overall.centre
        logs = np.log(np.sqrt(2 * np.pi) * units * np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1)
        # About the centre, since a far level would lose its digits in the products.
        offsets = parameters["intercept"] + parameters["slope"] @ centre - centre
        rows = np.column_stack([own - centre, parents - centre, np.ones(len(own))])[linked]
        for state, (whitener, slope) in enumerate(zip(whiteners, parameters["slope"], strict=True)):
            white = rows @ (whitener @ np.c_[np.eye(len(slope)), -slope, -offsets[state]]).T
            table[linked, state] = -np.einsum("nd,nd->n", white, white) / 2 - logs[state]
        return table

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        return self.overall.simulate(self.overall.typical(), 0 * states, rng)

    def simulate_given(
        self, parameters: Parameters, states: Array, parents: Array, rng: Rng
    ) -> Array:
        roots = np.linalg.cholesky(parameters["covariance"])[states]
        change = roots @ rng.standard_normal((*parents.shape, 1))
        change += parameters["slope"][states] @ parents[..., None]
        return np.asarray(parameters["intercept"][states] + change[..., 0])

    def impute(self, parameters: Parameters, values: Array, states: Array, rng: Rng) -> Array:
        return values

    def statistics(self, values: Array, weights: Array) -> Array:
        """The packed scatter of (1, parent, residual) in standard units; then the log-likelihood of
        the rows that are not linked."""
        (own, parents), linked = np.hsplit(values, 2), _are_linked(values)
        lifted, alone = self.overall.lifted(parents[linked]), np.zeros(weights.shape[1])
        rows = np.hstack([lifted, self.residual.lifted(own[linked] - lifted @ self.common)[:, 1:]])
        if not linked.all():
            each = self.overall.log_likelihood(self.overall.typical(), own[~linked])
            alone = weights[~linked].T @ each[:, 0]
        return np.column_stack([wishart.weighted_scatter(rows, weights[linked]), alone])

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        precision, mean, degrees, scatter = self._posterior(statistics)
        noise = wishart.sample_inverse_wishart_root(degrees, scatter, rng)
        error = np.linalg.solve(np.linalg.cholesky(precision).mT, rng.standard_normal(mean.shape))
        return self._in_units(mean + error @ noise.mT, noise @ noise.mT)

    def mean_parameters(self, statistics: Array) -> Parameters:
        _, mean, degrees, scatter = self._posterior(statistics)
        return self._in_units(mean, scatter / (degrees - mean.shape[2] - 1)[:, None, None])

    def log_marginal(self, statistics: Array) -> Array:
        precision, mean, degrees, scatter = self._posterior(
            np.vstack([statistics, 0 * statistics[0]])
        )
        integrals = wishart.log_normaliser(degrees, scatter)
        integrals -= mean.shape[2] * wishart.log_determinant(precision) / 2
        per_value = np.log(np.sqrt(2 * np.pi) * self.residual.unit).sum()
        return np.asarray(
            integrals[:-1] - integrals[-1] - statistics[:, 0] * per_value + statistics[:, -1]
        )

    def _posterior(self, statistics: Array) -> tuple[Array, Array, Array, Array]:
        """The coefficients' precision and mean, and the noise's degrees of freedom and scatter."""
        sums, size = wishart.unpack(statistics[:, :-1]), len(self.common)
        precision = sums[:, :size, :size]
        degrees = 2 * size + sums[:, 0, 0]
        precision[:, 0, 0] += INTERCEPT_STRENGTH
        precision[:, 1:, 1:] += self.overall.correlation
        mean = np.linalg.solve(precision, sums[:, :size, size:])
        scatter = sums[:, size:, size:] - sums[:, size:, :size] @ mean
        return precision, mean, degrees, scatter + self.scale * size * self.residual.correlation

    def _in_units(self, coefficients: Array, covariance: Array) -> Parameters:
        unit, whole = self.residual.unit, self.common + coefficients * self.residual.unit
        slope = whole[:, 1:].mT / self.overall.unit
        return {
            "intercept": whole[:, 0] + self.residual.centre - slope @ self.overall.centre,
            "slope": slope,
            "covariance": covariance * np.outer(unit, unit),
        }


def _are_linked(values: Array) -> Array:
    return np.asarray(~np.isnan(values).any(axis=1))
