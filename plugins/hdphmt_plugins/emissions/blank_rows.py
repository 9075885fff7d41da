"""Lets any emission meet rows that are wholly missing: they are equally likely in every state."""

from typing import Any

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConjugateEmission,
    Emission,
    IncompleteEmission,
    InputError,
    Parameters,
    Rng,
    require,
)


def present(values: Array) -> Array:
    """Whether each row has any entry, (n,)."""
    return np.asarray(~np.isnan(values).all(axis=1))


def tolerating_gaps(emission: Emission, values: Array) -> Emission:
    """`emission`, or a stand-in for it that takes these `values`, in which NaN is missing."""
    missing = np.isnan(values)
    if not missing.any():
        return emission
    if isinstance(emission, IncompleteEmission) or missing[present(values)].any():
        return require(emission, IncompleteEmission, "a row that lacks only some of its columns")
    kind = _ConjugateSkipper if isinstance(emission, ConjugateEmission) else _Skipper
    return kind(inner=emission)


def bound_to(emission: Emission, values: Array) -> Emission:
    """`emission.bind`, on the rows that are present."""
    if not present(values).any():
        raise InputError("every value is missing.")
    tolerating_gaps(emission, values)
    return emission.bind(values[present(values)])


@attrs.frozen(kw_only=True, eq=False)
class _Skipper(Emission):
    inner: Any

    @property
    def name(self) -> str:  # type: ignore[override]
        return str(self.inner.name)

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        rows = present(values)
        table = np.zeros((len(values), len(next(iter(parameters.values())))))
        if rows.any():
            table[rows] = self.inner.log_likelihood(parameters, values[rows])
        return table

    def sample_parameters(
        self, values: Array, states: Array, n_states: int, rng: Rng, current: Parameters | None
    ) -> Any:
        rows = present(values)
        return self.inner.sample_parameters(values[rows], states[rows], n_states, rng, current)

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Any:
        return self.inner.simulate(parameters, states, rng)

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Any:
        return self.inner.initial_parameters(values[present(values)], n_states, rng)


@attrs.frozen(kw_only=True, eq=False)
class _ConjugateSkipper(_Skipper, ConjugateEmission):
    def statistics(self, values: Array, weights: Array) -> Any:
        rows = present(values)
        return self.inner.statistics(values[rows], weights[rows])

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Any:
        rows = present(values)
        return self.inner.hard_statistics(values[rows], states[rows], n_states)

    def sample_posterior(self, statistics: Array, rng: Rng) -> Any:
        return self.inner.sample_posterior(statistics, rng)

    def mean_parameters(self, statistics: Array) -> Any:
        return self.inner.mean_parameters(statistics)

    def log_marginal(self, statistics: Array) -> Any:
        return self.inner.log_marginal(statistics)
