"""The Gaussian with a mean, for measurements in any units."""

import warnings
from collections.abc import Callable
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    CompiledPredictive,
    ConfigError,
    IncompleteEmission,
    InputError,
    LogPredictive,
    Parameters,
    Rng,
    Update,
    fitted,
    positive,
)
from hdphmt_plugins.emissions import gaussian_kernels, wishart
from hdphmt_plugins.emissions.quadratic import outer_sums, quadratic_form
from hdphmt_plugins.emissions.student import student_rows

# The prior's mean is worth this many values: a state may lie dozens of its own widths away.
MEAN_STRENGTH = 0.001
# The prior is scaled without each column's extremes, or one wild value would blur every state.
CLIPPED_SHARE = 0.005
# The share of the correlations that is dropped, so that a repeated column leaves the prior proper.
SHRINKAGE = 0.05
# Past this, a value's square overflows or drowns the others in a sum.
MOST_DEVIATIONS = 1e6
# A state has D^2 / 2 statistics, and a sweep costs as many operations for each node and state.
MOST_COLUMNS = 500
# Entries of the covariance matrices, one for each row, that `impute` holds at once.
IMPUTED_ENTRIES = 2**20


@attrs.frozen(kw_only=True, eq=False)
class Gaussian(CompiledPredictive, IncompleteEmission):
    """Gaussians whose `mean` (K, D) and `covariance` (K, D, D) are normal-inverse-Wishart.

    The prior has `degrees_of_freedom` (by default 2 D + 2), and the scatter matrix `scale` times
    the data's covariance. A larger scale gives fewer, wider states. The default, 2 D - 2 but at
    least 1, grows with D, as do the ways in which a state can fit an accident. NaN is missing.
    """

    name: ClassVar[str] = "gaussian"

    scale: float | None = attrs.field(default=None, validator=positive)
    degrees_of_freedom: float | None = attrs.field(default=None, validator=positive)
    centre: Array = fitted()
    unit: Array = fitted()
    correlation: Array = fitted()

    def bind(self, values: Array) -> Self:
        dimension = values.shape[1]
        if dimension > MOST_COLUMNS:
            raise InputError(
                f"the emission 'gaussian' takes at most {MOST_COLUMNS} columns, not {dimension}."
            )
        if self.degrees_of_freedom is not None and self.degrees_of_freedom <= dimension + 1:
            raise ConfigError(
                f"degrees_of_freedom must be above {dimension + 1} for vectors of {dimension}."
            )
        for column in np.flatnonzero(np.isnan(values).all(axis=0)):
            raise InputError(f"column {column} has no values. Leave it out.")
        values = values.astype(float)
        low, high = np.nanquantile(values, [CLIPPED_SHARE, 1 - CLIPPED_SHARE], axis=0)
        clipped = np.where(low < high, values.clip(low, high), values)
        centre, span = np.nanmean(clipped, axis=0), np.nanmax(clipped, 0) - np.nanmin(clipped, 0)
        constant = span == 0
        if constant.any() and not constant.all():
            warnings.warn(
                f"column {constant.argmax()} is constant, which biases the model towards few "
                "states. Leave it out.",
                stacklevel=2,
            )
        span[constant] = 1
        unit = np.where(constant, 1, span * np.nanstd((clipped - centre) / span, axis=0))
        standard = np.nan_to_num((clipped - centre) / unit)
        correlation = (1 - SHRINKAGE) * standard.T @ standard / len(values)
        np.fill_diagonal(correlation, 1)
        bound = attrs.evolve(self, centre=centre, unit=unit, correlation=correlation)
        farthest = np.nanmax(np.abs(values - centre), axis=0) / unit
        for column in np.flatnonzero(~(farthest < MOST_DEVIATIONS)):
            raise InputError(
                f"column {column} has a value over {MOST_DEVIATIONS:,.0f} standard deviations "
                "from the rest. If it stands for a missing value, mark it as missing."
            )
        return bound

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        """Random values as means. The states start wide and shrink onto the clusters: narrow ones
        would tile a cluster, and no two tiles make a Gaussian that a merge would accept."""
        chosen = np.nan_to_num(self._lifted(values[rng.integers(len(values), size=n_states)]))
        return self._in_units(chosen[:, 1:], np.tile(self.correlation, (n_states, 1, 1)))

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        mean, covariance = self._standardised(parameters)
        precision, log_unit = np.linalg.inv(covariance), np.log(self.unit)
        # The log density is a quadratic form in the lifted value (1, x).
        form = np.zeros((len(mean), len(log_unit) + 1, len(log_unit) + 1))
        form[:, 1:, 1:] = precision
        form[:, 0, 1:] = -np.einsum("kij,kj->ki", precision, mean)
        form[:, 0, 0] = -(form[:, 0, 1:] * mean).sum(axis=1)
        constant = -np.linalg.slogdet(2 * np.pi * covariance)[1] / 2 - log_unit.sum()
        weights = -wishart.pack(form * (1 - np.eye(form.shape[-1]) / 2))
        coefficients = np.ascontiguousarray(np.vstack([constant, weights.T]))

        def evaluate(values: Array) -> Array:
            lifted = self._lifted(values)
            missing = np.isnan(lifted)
            if not missing.any():
                return quadratic_form(lifted, coefficients)
            lifted[missing], rows = 0, missing.any(axis=1)
            table, observed = quadratic_form(lifted, coefficients), ~missing[rows, 1:]
            table[rows] = gaussian_kernels.observed_log_density(
                lifted[rows, 1:], observed, mean, covariance
            )
            table[rows] -= (observed @ log_unit)[:, None]
            return table

        return evaluate

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        roots = np.linalg.cholesky(parameters["covariance"])
        deviations = rng.standard_normal((len(states), roots.shape[-1]))
        for state in np.unique(states):
            deviations[states == state] @= roots[state].T
        values: Array = parameters["mean"][states] + deviations
        return values

    def impute(self, parameters: Parameters, values: Array, states: Array, rng: Rng) -> Array:
        """Draw whole rows, and correct them by regression on their errors where observed."""
        missing, filled = np.isnan(values), values.astype(float)
        partial = np.flatnonzero(missing.any(axis=1) & ~missing.all(axis=1))
        covariance, dimension = self._standardised(parameters)[1], values.shape[1]
        for rows in np.array_split(partial, 1 + len(partial) * dimension**2 // IMPUTED_ENTRIES):
            drawn, seen = self.simulate(parameters, states[rows], rng), ~missing[rows]
            own = covariance[states[rows]]
            among_seen = np.where(seen[:, :, None] & seen[:, None, :], own, np.eye(dimension))
            errors = np.where(seen, values[rows] - drawn, 0) / self.unit
            drawn += (own @ np.linalg.solve(among_seen, errors[..., None]))[..., 0] * self.unit
            filled[rows] = np.where(seen, values[rows], drawn)
        return filled

    def statistics(self, values: Array, weights: Array) -> Array:
        """The packed scatter of (1, x) in standard units: a count, a sum and a sum of squares."""
        lifted = self._complete(values)
        return wishart.pack(np.stack([lifted.T @ (lifted * w[:, None]) for w in weights.T]))

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        return wishart.pack(outer_sums(self._complete(values), states.astype(np.int32), n_states))

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        strength, mean, degrees, scatter = self._posterior(statistics)
        covariance = wishart.sample_inverse_wishart(degrees, scatter, rng)
        error = wishart.square_root(covariance) @ rng.standard_normal((*mean.shape, 1))
        return self._in_units(mean + error[..., 0] / np.sqrt(strength)[:, None], covariance)

    def mean_parameters(self, statistics: Array) -> Parameters:
        _, mean, degrees, scatter = self._posterior(statistics)
        return self._in_units(mean, scatter / (degrees - mean.shape[1] - 1)[:, None, None])

    def log_marginal(self, statistics: Array) -> Array:
        with_prior = np.concatenate([statistics, np.zeros((1, statistics.shape[1]))])
        strength, mean, degrees, scatter = self._posterior(with_prior)
        integrals = wishart.log_normaliser(degrees, scatter) - mean.shape[1] * np.log(strength) / 2
        per_value = np.log(np.sqrt(2 * np.pi) * self.unit).sum()
        marginal: Array = integrals[:-1] - integrals[-1] - statistics[:, 0] * per_value
        return marginal

    def predictive_rows(self, statistics: Array) -> Array:
        strength, mean, degrees, scatter = self._posterior(statistics)
        mean, scatter = self._in_units(mean, scatter).values()
        return np.column_stack([strength, mean, student_rows(degrees, scatter)])

    def predictive_kernels(self) -> tuple[Update, LogPredictive]:
        kernels = gaussian_kernels
        return kernels.shifted_student_update, kernels.shifted_student_log_predictive

    def _posterior(self, statistics: Array) -> tuple[Array, Array, Array, Array]:
        """The mean's strength and centre, and the covariance's degrees of freedom and scatter."""
        sums, dimension = wishart.unpack(statistics), len(self.unit)
        strength = sums[:, 0, 0] + MEAN_STRENGTH
        mean = sums[:, 0, 1:] / strength[:, None]
        degrees = self.degrees_of_freedom or 2.0 * dimension + 2
        prior = self.correlation * (self.scale or max(1, 2 * dimension - 2))
        scatter = prior + sums[:, 1:, 1:] - mean[:, :, None] * sums[:, :1, 1:]
        return strength, mean, degrees + sums[:, 0, 0], scatter

    def _lifted(self, values: Array) -> Array:
        """(1, x) in standard units, (n, D + 1)."""
        lifted = np.ones((len(values), len(self.unit) + 1))
        lifted[:, 1:] = (values - self.centre) / self.unit
        return lifted

    def _complete(self, values: Array) -> Array:
        """`_lifted`, with zeros for the rows that are wholly missing."""
        lifted = self._lifted(values)
        if np.isnan(lifted).any():
            lifted[np.isnan(values).all(axis=1)] = 0
            if np.isnan(lifted).any():
                raise ConfigError(
                    "some rows lack only some of their columns, which this sampler cannot fill "
                    "in. Use the sampler 'blocked'."
                )
        return lifted

    def _in_units(self, mean: Array, covariance: Array) -> Parameters:
        squares = self.unit[:, None] * self.unit
        return {"mean": self.centre + mean * self.unit, "covariance": covariance * squares}

    def _standardised(self, parameters: Parameters) -> tuple[Array, Array]:
        squares = self.unit[:, None] * self.unit
        return (parameters["mean"] - self.centre) / self.unit, parameters["covariance"] / squares
