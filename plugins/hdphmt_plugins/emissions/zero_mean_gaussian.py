"""The papers' emission for wavelet coefficients (journal 2.3, C.3 and D.1)."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    CompiledPredictive,
    ConfigError,
    Evidence,
    InputError,
    Linear,
    LogPredictive,
    Parameters,
    Rng,
    Update,
    WienerEmission,
    fitted,
    positive,
)
from hdphmt_plugins.emissions import student, wishart
from hdphmt_plugins.emissions.directions import spread_covariances
from hdphmt_plugins.emissions.quadratic import (
    as_floats,
    density_coefficients,
    log_density,
    outer_sums,
    quadratic_features,
)

# Without a `scale`, the prior expects this share of the data's mean square: small, since most
# coefficients are far below the mean square and the prior should not widen their states.
DEFAULT_SCALE_SHARE = 0.01


@attrs.frozen(kw_only=True, eq=False)
class ZeroMeanGaussian(WienerEmission, CompiledPredictive):
    """Zero-mean Gaussians whose `covariance` (K, D, D) has an inverse-Wishart prior.

    The prior has `degrees_of_freedom` (by default D + 2), and the scatter matrix `scale` times the
    identity (by default from the data). Statistics are a count, then a packed scatter matrix.
    """

    name: ClassVar[str] = "zero-mean-gaussian"

    degrees_of_freedom: float | None = attrs.field(default=None, validator=positive)
    scale: float | None = attrs.field(default=None, validator=positive)
    prior_statistics: Array = fitted()

    def bind(self, values: Array) -> Self:
        dimension = values.shape[1]
        if not np.isfinite(values).all():
            raise InputError(
                "the emission 'zero-mean-gaussian' takes no missing or infinite values."
            )
        degrees = self.degrees_of_freedom or dimension + 2.0
        if degrees <= dimension + 1:
            raise ConfigError(
                f"degrees_of_freedom must be above {dimension + 1} for vectors of {dimension}."
            )
        scale = (
            self.scale or DEFAULT_SCALE_SHARE * float(np.mean(np.square(values, dtype=float))) or 1
        )
        prior = np.concatenate([[degrees], wishart.pack(scale * np.eye(dimension))])
        return attrs.evolve(self, prior_statistics=prior)

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        least = self.prior_statistics[1] / self.prior_statistics[0]
        return {"covariance": spread_covariances(values, n_states, least, rng)}

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return np.asarray(self.evidence(parameters)(values))

    def evidence(self, parameters: Parameters) -> Callable[[Array], Evidence]:
        coefficients = density_coefficients(parameters["covariance"])
        if len(coefficients) >= coefficients.shape[1]:
            return partial(log_density, coefficients)

        def unmultiplied(values: Array) -> Linear:  # the features take less memory than the table
            features = quadratic_features(as_floats(values))
            return Linear(features, coefficients.astype(features.dtype, copy=False))

        return unmultiplied

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        roots = np.linalg.cholesky(parameters["covariance"])
        values = rng.standard_normal((len(states), roots.shape[-1]))
        for state in np.unique(states):
            values[states == state] @= roots[state].T
        return values

    def statistics(self, values: Array, weights: Array) -> Array:
        rows, columns = wishart.upper_triangle(values.shape[1])
        values = values.astype(float)
        return np.column_stack(
            [weights.sum(axis=0), weights.T @ (values[:, rows] * values[:, columns])]
        )

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        scatter = outer_sums(as_floats(values), states.astype(np.int32, copy=False), n_states)
        return np.column_stack([np.bincount(states, minlength=n_states), scatter])

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        root = wishart.sample_inverse_wishart_root(*self._posterior(statistics), rng)
        return {"covariance": root @ root.mT}

    def mean_parameters(self, statistics: Array) -> Parameters:
        degrees, scatter = self._posterior(statistics)
        return {"covariance": scatter / (degrees - scatter.shape[-1] - 1)[:, None, None]}

    def log_marginal(self, statistics: Array) -> Array:
        degrees, scatter = self._posterior(statistics)
        prior = wishart.log_normaliser(*self._posterior(0 * statistics[:1]))
        base = statistics[:, 0] * scatter.shape[-1] / 2 * np.log(2 * np.pi)
        marginal: Array = wishart.log_normaliser(degrees, scatter) - prior - base
        return marginal

    def predictive_rows(self, statistics: Array) -> Array:
        return student.student_rows(*self._posterior(statistics))

    def predictive_kernels(self) -> tuple[Update, LogPredictive]:
        return student.student_update, student.student_log_predictive

    def state_covariances(self, parameters: Parameters) -> Array:
        return parameters["covariance"]

    def noisy_evidence(self, parameters: Parameters, noise: Array) -> Callable[[Array], Array]:
        return partial(log_density, density_coefficients(parameters["covariance"] + noise))

    def sample_clean_statistics(
        self, parameters: Parameters, noisy_statistics: Array, noise: Array, rng: Rng
    ) -> Array:
        """With noisy scatter R R', gain A and posterior covariance B B', the clean scatter is
        (A R + B Z)(A R + B Z)' + B W B', for standard normal Z and W ~ Wishart(n - D)."""
        clean, used = np.zeros(noisy_statistics.shape), np.flatnonzero(noisy_statistics[:, 0])
        count, dimension = noisy_statistics[used, 0], len(noise)
        gain, covariance = _wiener(parameters["covariance"][used], noise)
        spread = wishart.square_root(covariance)
        noisy_root = wishart.square_root(wishart.unpack(noisy_statistics[used, 1:]))
        spanned = gain @ noisy_root + spread @ rng.standard_normal(gain.shape)
        spanned *= np.arange(dimension) < count[:, None, None]  # fewer vectors than dimensions
        rest = spread @ wishart.sample_wishart_root(count - dimension, dimension, rng)
        clean[used] = np.column_stack([count, wishart.pack(spanned @ spanned.mT + rest @ rest.mT)])
        return clean

    def clean_moments(
        self, parameters: Parameters, noise: Array
    ) -> Callable[[Array, Array], tuple[Array, Array]]:
        gain, covariance = _wiener(parameters["covariance"], noise)
        n_states, dimension = gain.shape[:2]
        filters = gain.transpose(2, 1, 0).reshape(dimension, -1)
        within_state = np.diagonal(covariance, axis1=1, axis2=2)

        def moments(values: Array, marginals: Array) -> tuple[Array, Array]:
            means = (values @ filters.astype(marginals.dtype)).reshape(-1, dimension, n_states)
            mean = np.einsum("ndk,nk->nd", means, marginals)
            means -= mean[:, :, None]
            between_states = np.einsum("ndk,nk->nd", np.square(means, out=means), marginals)
            return mean, marginals @ within_state.astype(marginals.dtype) + between_states

        return moments

    def _posterior(self, statistics: Array) -> tuple[Array, Array]:
        total = statistics + self.prior_statistics
        return total[:, 0], wishart.unpack(total[:, 1:])


def _wiener(signal: Array, noise: Array) -> tuple[Array, Array]:
    """The gain and the posterior covariance of eq. 54, without inverting the noise."""
    gain = np.linalg.solve(signal + noise, signal).mT
    return gain, gain @ noise
