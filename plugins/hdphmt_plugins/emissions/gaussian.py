"""The Gaussian with a mean, for measurements in any units."""

from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache, partial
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
from hdphmt_plugins.emissions.gaussian_prior import (
    MEAN_STRENGTH,
    narrowed,
    standard_units,
    within_states,
)
from hdphmt_plugins.emissions.quadratic import log_density, outer_sums
from hdphmt_plugins.emissions.student import student_rows

# A state has D^2 / 2 statistics, and a sweep costs as many operations for each node and state.
MAX_COLUMNS = 500
# Rows that lack the same columns share one marginal density, if there are this many.
MIN_PATTERN_ROWS = 24
KEPT_PATTERNS = 256
# From this many columns, a state's own covariance may cost more than its mean gains. So the prior
# may add so many rows for each column that have the variances which the states share.
MIN_POOLED_COLUMNS, POOLED_ROWS = 6, (4.0, 30.0)
# From this many columns, whitening for each state is quicker than the rows' quadratic features.
WHITENED_COLUMNS = 16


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
    pooling: float = fitted(0.0)

    def check_width(self, n_columns: int) -> None:
        if n_columns > MAX_COLUMNS:
            raise InputError(
                f"the emission 'gaussian' takes at most {MAX_COLUMNS} columns, not {n_columns}."
            )

    def bind(self, values: Array) -> Self:
        self.check_width(dimension := values.shape[1])
        if self.degrees_of_freedom is not None and self.degrees_of_freedom <= dimension + 1:
            raise ConfigError(
                f"degrees_of_freedom must be above {dimension + 1} for vectors of {dimension}."
            )
        centre, unit, correlation = standard_units(values.astype(float, copy=False))
        unscaled: dict[str, Any] = {"spread": None, "mean_strength": MEAN_STRENGTH, "pooling": 0.0}
        return attrs.evolve(self, centre=centre, unit=unit, correlation=correlation, **unscaled)

    def continuous_columns(self) -> Array:
        return np.arange(len(self.unit))

    def scaled_to(self, statistics: Array, sizes: Array | None = None) -> Self:
        """A copy whose prior suits states with these `statistics`, which stay valid (empirical
        Bayes)."""
        if self.scale is not None:
            return self
        within = within_states(wishart.unpack(statistics))
        if within is None:
            return attrs.evolve(self, spread=None, mean_strength=MEAN_STRENGTH, pooling=0.0)
        spread, strength = narrowed(self.correlation, within)
        own = attrs.evolve(self, spread=spread, mean_strength=strength, pooling=0.0)
        if len(within) < MIN_POOLED_COLUMNS or self.degrees_of_freedom:
            return own
        # Without the correlations, or the prior would have fitted them to these rows for nothing.
        strength = min(1, 1 / np.mean(1 / np.diag(within)))
        shared = attrs.evolve(self, spread=np.diag(np.diag(within)), mean_strength=strength)
        options = (attrs.evolve(shared, pooling=rows * len(within)) for rows in POOLED_ROWS)
        return max(own, *options, key=lambda one: one.log_marginal(statistics, sizes).sum())

    def typical(self) -> Parameters:
        """One state with the mean and the covariance of the data."""
        return self._in_units(np.zeros((1, len(self.unit))), self.correlation[None])

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        """Random values as means. The states start wide and shrink onto the clusters: narrow ones
        would tile a cluster, and no two tiles make a Gaussian that a merge would accept."""
        chosen = np.nan_to_num(self.lifted(values[rng.integers(len(values), size=n_states)]))
        return self._in_units(chosen[:, 1:], np.tile(self.correlation, (n_states, 1, 1)))

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        mean, covariance = self._standardised(parameters)
        log_unit = np.log(self.unit)

        @lru_cache(KEPT_PATTERNS)
        def density(gaps: tuple[int, ...]) -> Callable[[Array], Array]:
            if not gaps:
                return _log_density(mean, covariance, log_unit.sum())
            seen = np.delete(np.arange(len(log_unit)), gaps)
            among = covariance[:, seen][:, :, seen]
            return _log_density(mean[:, seen], among, log_unit[seen].sum())

        def evaluate(values: Array) -> Array:
            lifted = self.lifted(values)
            missing = np.isnan(lifted[:, 1:])
            if not missing.any():
                return density(())(lifted)
            table, rest = np.empty((len(values), len(mean))), np.ones(len(values), bool)
            for rows in _common_patterns(missing):
                gaps, rest[rows] = np.flatnonzero(missing[rows[0]]), False
                seen = np.delete(lifted.take(rows, axis=0), gaps + 1, axis=1)
                table[rows] = density(tuple(gaps))(np.ascontiguousarray(seen))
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
        return wishart.weighted_scatter(self._complete(values), weights)

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        return outer_sums(self._complete(values), states.astype(np.int32), n_states)

    # In these three, `sizes` (K,) are the numbers of rows, if the statistics weigh rows unequally.
    def sample_posterior(
        self, statistics: Array, rng: Rng, sizes: Array | None = None
    ) -> Parameters:
        strength, mean, degrees, scatter = self._posterior(statistics, sizes)
        root = wishart.sample_inverse_wishart_root(degrees, scatter, rng)
        error = root @ rng.standard_normal((*mean.shape, 1))
        return self._in_units(mean + error[..., 0] / np.sqrt(strength)[:, None], root @ root.mT)

    def mean_parameters(self, statistics: Array, sizes: Array | None = None) -> Parameters:
        _, mean, degrees, scatter = self._posterior(statistics, sizes)
        return self._in_units(mean, scatter / (degrees - mean.shape[1] - 1)[:, None, None])

    def log_marginal(self, statistics: Array, sizes: Array | None = None) -> Array:
        per_value = np.log(np.sqrt(2 * np.pi) * self.unit).sum()
        own = self._log_integral(statistics, sizes) - self._prior_log_integral
        return np.asarray(own - (statistics[:, 0] if sizes is None else sizes) * per_value)

    def predictive_rows(self, statistics: Array) -> Array:
        strength, mean, degrees, scatter = self._posterior(statistics)
        mean, scatter = self._in_units(mean, scatter).values()
        return np.column_stack([strength, mean, student_rows(degrees, scatter)])

    def predictive_kernels(self) -> tuple[Update, LogPredictive]:
        kernels = gaussian_kernels
        return kernels.shifted_student_update, kernels.shifted_student_log_predictive

    def _posterior(
        self, statistics: Array, sizes: Array | None = None
    ) -> tuple[Array, Array, Array, Array]:
        """The mean's strength and centre, and the covariance's degrees of freedom and scatter."""
        dimension = len(self.unit)
        strength = statistics[:, 0] + self.mean_strength
        mean = statistics[:, 1 : dimension + 1] / strength[:, None]
        spread = self.correlation if self.spread is None else self.spread
        prior = spread * ((self.scale or max(1, 2 * dimension - 2)) + self.pooling)
        scatter = gaussian_kernels.centred_scatter(
            np.ascontiguousarray(statistics, float), mean, prior
        )
        degrees = (self.degrees_of_freedom or 2.0 * dimension + 2) + self.pooling
        return strength, mean, degrees + (statistics[:, 0] if sizes is None else sizes), scatter

    def _log_integral(self, statistics: Array, sizes: Array | None = None) -> Array:
        strength, mean, degrees, scatter = self._posterior(statistics, sizes)
        return np.asarray(
            wishart.log_normaliser(degrees, scatter) - mean.shape[1] * np.log(strength) / 2
        )

    @cached_property
    def _prior_log_integral(self) -> Array:
        return self._log_integral(np.zeros((1, (len(self.unit) + 1) * (len(self.unit) + 2) // 2)))

    def _one_column(self, parameters: Parameters) -> tuple[Array, Array]:
        if len(self.unit) > 1:
            raise InputError(
                "a Gaussian over several columns cannot take censored values. Give `censored` "
                "when fitting too, so that each such column has a family of its own."
            )
        return parameters["mean"][:, 0], np.sqrt(parameters["covariance"][:, 0, 0])

    def lifted(self, values: Array) -> Array:
        """(1, x) in standard units, (n, D + 1)."""
        return gaussian_kernels.lift(np.ascontiguousarray(values, float), self.centre, self.unit)

    def _complete(self, values: Array) -> Array:
        """`lifted`, with zeros for the rows that are wholly missing."""
        lifted = self.lifted(values)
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


def _log_density(mean: Array, covariance: Array, log_unit: float) -> Callable[[Array], Array]:
    """A function from lifted values (n, D + 1) to their log densities (n, K)."""
    inverses, size = wishart.invert_lower(np.linalg.cholesky(covariance)), mean.shape[1] + 1
    whiteners = np.concatenate([-inverses @ mean[..., None], inverses], axis=2)
    constant = np.log(inverses.diagonal(0, 1, 2) / np.sqrt(2 * np.pi)).sum(axis=1) - log_unit
    if size <= WHITENED_COLUMNS:
        weights = -wishart.pack(whiteners.mT @ whiteners * (1 - np.eye(size) / 2))
        return partial(log_density, np.column_stack([constant, weights]).T.copy())
    return lambda lifted: constant - gaussian_kernels.squared_lengths(lifted, whiteners) / 2


def _common_patterns(missing: Array) -> Iterator[Array]:
    """The rows of each pattern of gaps that is worth a density of its own."""
    keys = np.packbits(np.ascontiguousarray(missing), axis=1)
    order = np.lexsort(keys.T)
    changes = np.flatnonzero(np.diff(keys[order], axis=0).any(axis=1)) + 1
    bounds = np.r_[0, changes, len(order)]
    for at in np.flatnonzero(np.diff(bounds) >= MIN_PATTERN_ROWS):
        yield order[bounds[at] : bounds[at + 1]]
