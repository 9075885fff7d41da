"""The Gaussian with a mean, for measurements in any units."""

import warnings
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, ClassVar, Self

import attrs
import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from hdphmt_core import (
    Array,
    CensoredEmission,
    CompiledPredictive,
    ConfigError,
    ContinuousEmission,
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
from hdphmt_plugins.emissions.gaussian_prior import MEAN_STRENGTH, narrowed, standard_units
from hdphmt_plugins.emissions.quadratic import outer_sums, quadratic_form
from hdphmt_plugins.emissions.student import student_rows

# With features of a window among the columns, the prior expects a state to have this share of the
# data's covariance.
EXTENDED_SCALE = 0.25
# Such states are wide, so their means lie within a few of their own widths of the centre.
EXTENDED_MEAN_STRENGTH = 0.1
# A state has D^2 / 2 statistics, and a sweep costs as many operations for each node and state.
MAX_COLUMNS = 500
# Rows that lack the same columns share one marginal density, if there are this many.
MIN_PATTERN_ROWS = 24
KEPT_PATTERNS = 256


@attrs.frozen(kw_only=True, eq=False)
class Gaussian(CompiledPredictive, IncompleteEmission, ContinuousEmission, CensoredEmission):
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
    spread: Array | None = fitted()
    mean_strength: float = fitted(MEAN_STRENGTH)

    def bind(self, values: Array) -> Self:
        dimension = values.shape[1]
        if dimension > MAX_COLUMNS:
            raise InputError(
                f"the emission 'gaussian' takes at most {MAX_COLUMNS} columns, not {dimension}."
            )
        if self.degrees_of_freedom is not None and self.degrees_of_freedom <= dimension + 1:
            raise ConfigError(
                f"degrees_of_freedom must be above {dimension + 1} for vectors of {dimension}."
            )
        centre, unit, correlation = standard_units(values.astype(float, copy=False))
        unadapted: dict[str, Any] = {"spread": None, "mean_strength": MEAN_STRENGTH}
        return attrs.evolve(self, centre=centre, unit=unit, correlation=correlation, **unadapted)

    def continuous_columns(self) -> Array:
        return np.arange(len(self.unit))

    def adapted(self, statistics: Array) -> Self:
        if self.scale is not None:
            return self
        spread, strength = narrowed(self.correlation, wishart.unpack(statistics))
        return attrs.evolve(self, spread=spread, mean_strength=strength)

    def extended(self, values: Array) -> Self:
        dimension = values.shape[1]
        degrees = self.degrees_of_freedom and self.degrees_of_freedom + dimension - len(self.unit)
        scale = self.scale or EXTENDED_SCALE * (dimension + 1)
        wider = attrs.evolve(self, scale=scale, degrees_of_freedom=degrees)
        with warnings.catch_warnings(action="ignore"):  # the user's own columns were warned of
            return attrs.evolve(wider.bind(values), mean_strength=EXTENDED_MEAN_STRENGTH)

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        """Random values as means. The states start wide and shrink onto the clusters: narrow ones
        would tile a cluster, and no two tiles make a Gaussian that a merge would accept."""
        chosen = np.nan_to_num(self._lifted(values[rng.integers(len(values), size=n_states)]))
        return self._in_units(chosen[:, 1:], np.tile(self.correlation, (n_states, 1, 1)))

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        mean, covariance = self._standardised(parameters)
        log_unit = np.log(self.unit)

        @lru_cache(KEPT_PATTERNS)
        def coefficients(gaps: tuple[int, ...]) -> Array:
            seen = np.delete(np.arange(len(log_unit)), gaps)
            among = covariance[:, seen][:, :, seen]
            return _log_density_form(mean[:, seen], among, log_unit[seen].sum())

        def evaluate(values: Array) -> Array:
            lifted = self._lifted(values)
            missing = np.isnan(lifted[:, 1:])
            if not missing.any():
                return quadratic_form(lifted, coefficients(()))
            table, rest = np.empty((len(values), len(mean))), np.ones(len(values), bool)
            for rows in _common_patterns(missing):
                gaps, rest[rows] = np.flatnonzero(missing[rows[0]]), False
                seen = np.delete(lifted.take(rows, axis=0), gaps + 1, axis=1)
                table[rows] = quadratic_form(np.ascontiguousarray(seen), coefficients(tuple(gaps)))
            observed = ~missing[rest]
            standard = gaussian_kernels.observed_log_density(
                lifted[rest, 1:], observed, mean, covariance
            )
            table[rest] = standard - (observed @ log_unit)[:, None]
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
        missing, filled = np.isnan(values), values.astype(float)
        n_gaps = missing @ np.ones(values.shape[1])
        rows = np.flatnonzero((n_gaps > 0) & (n_gaps < values.shape[1]))
        mean, covariance = self._standardised(parameters)
        own, gaps = states[rows].astype(np.int64), missing[rows]
        deviations = np.where(gaps, 0, (filled[rows] - self.centre) / self.unit - mean[own])
        normals = rng.standard_normal(np.count_nonzero(gaps))
        precision = np.linalg.inv(covariance)
        drawn = gaussian_kernels.draw_gaps(deviations, gaps, own, precision, normals)
        at, columns = np.nonzero(gaps)
        level = parameters["mean"][own[at], columns]
        filled[rows[at], columns] = level + drawn * self.unit[columns]
        return filled

    def censored_log_likelihood(
        self, parameters: Parameters, values: Array, censored: Array
    ) -> Array:
        mean, deviation = self._one_column(parameters)
        table, rows = self.log_likelihood(parameters, values), censored[:, 0]
        table[rows] = log_ndtr((mean - values[rows]) / deviation)
        return table

    def uncensor(
        self, parameters: Parameters, values: Array, censored: Array, states: Array, rng: Rng
    ) -> Array:
        filled, rows = values.astype(float), censored[:, 0]
        mean, deviation = (array[states[rows]] for array in self._one_column(parameters))
        log_tails = log_ndtr((mean - filled[rows, 0]) / deviation)
        further = log_tails - rng.standard_exponential(len(log_tails))
        filled[rows, 0] = mean - deviation * ndtri_exp(further)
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
        strength = sums[:, 0, 0] + self.mean_strength
        mean = sums[:, 0, 1:] / strength[:, None]
        degrees = self.degrees_of_freedom or 2.0 * dimension + 2
        spread = self.correlation if self.spread is None else self.spread
        prior = spread * (self.scale or max(1, 2 * dimension - 2))
        scatter = prior + sums[:, 1:, 1:] - mean[:, :, None] * sums[:, :1, 1:]
        return strength, mean, degrees + sums[:, 0, 0], scatter

    def _one_column(self, parameters: Parameters) -> tuple[Array, Array]:
        if len(self.unit) > 1:
            raise InputError(
                "a Gaussian over several columns cannot take censored values. Give `censored` "
                "when fitting too, so that each such column has a family of its own."
            )
        return parameters["mean"][:, 0], np.sqrt(parameters["covariance"][:, 0, 0])

    def _lifted(self, values: Array) -> Array:
        """(1, x) in standard units, (n, D + 1)."""
        lifted = np.ones((len(values), len(self.unit) + 1))
        lifted[:, 1:] = (values - self.centre) / self.unit
        return lifted

    def _complete(self, values: Array) -> Array:
        """`_lifted`, with zeros for the rows that are wholly missing."""
        lifted = self._lifted(values)
        if len(blank := np.flatnonzero(np.isnan(lifted[:, 1:] @ np.ones(len(self.unit))))):
            lifted[blank] = 0
            if not np.isnan(values[blank]).all():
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


def _log_density_form(mean: Array, covariance: Array, log_unit: float) -> Array:
    """The log density's coefficients (features, K), as a quadratic form in (1, x)."""
    precision, size = np.linalg.inv(covariance), mean.shape[1] + 1
    form = np.zeros((len(mean), size, size))
    form[:, 1:, 1:] = precision
    form[:, 0, 1:] = -np.einsum("kij,kj->ki", precision, mean)
    form[:, 0, 0] = -(form[:, 0, 1:] * mean).sum(axis=1)
    constant = -np.linalg.slogdet(2 * np.pi * covariance)[1] / 2 - log_unit
    weights = -wishart.pack(form * (1 - np.eye(size) / 2))
    return np.ascontiguousarray(np.vstack([constant, weights.T]))


def _common_patterns(missing: Array) -> Iterator[Array]:
    """The rows of each pattern of gaps that is worth a density of its own."""
    keys = np.packbits(np.ascontiguousarray(missing), axis=1)
    order = np.lexsort(keys.T)
    changes = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
    bounds = np.r_[0, changes, len(order)]
    for at in np.flatnonzero(np.diff(bounds) >= MIN_PATTERN_ROWS):
        yield order[bounds[at] : bounds[at + 1]]
