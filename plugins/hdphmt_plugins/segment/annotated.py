"""Lets any emission meet what else is known of the rows: censoring, labels and a weight."""

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    CensoredEmission,
    ConfigError,
    ConjugateEmission,
    Emission,
    IncompleteEmission,
    InputError,
    Observed,
    Parameters,
    Rng,
    require,
)
from hdphmt_plugins.emissions.blank_rows import tolerating_gaps
from hdphmt_plugins.segment.rows import Rows

# The evidence of a long sequence is worked out this many rows at a time, to bound its memory.
CHUNK_ROWS = 2**16


def packed(
    emission: Emission, rows: Rows, weight: float = 1.0, groups: Array | None = None
) -> tuple[Emission, Observed]:
    """An emission and its data for the engine, which knows only of values.

    The likelihood is raised to the power `weight`. A censored entry is NaN, so that a sampler asks
    for it to be imputed, and its bound is in a further column. The last column is the known state,
    which with `groups` is any state k whose `groups[k]` it is.
    """
    inner, columns = tolerating_gaps(emission, rows.values), [rows.values]
    is_bare = rows.censored is None and rows.known is None and weight == 1
    if is_bare and len(rows) <= CHUNK_ROWS:
        return inner, Observed(rows.forest, rows.values)
    censoring = None
    if rows.censored is not None:
        censoring = require(emission, CensoredEmission, "a censored value")
        columns = [np.where(rows.censored == flag, rows.values, np.nan) for flag in (False, True)]
        inner = tolerating_gaps(emission, columns[0])
    if rows.known is not None:
        columns.append(rows.known[:, None])
    kind = _ConjugateAnnotated if isinstance(emission, ConjugateEmission) else _Annotated
    stand_in = kind(
        inner=inner,
        width=rows.values.shape[1],
        censoring=censoring,
        is_labelled=rows.known is not None,
        weight=weight,
        groups=groups,
    )
    return stand_in, Observed(rows.forest, np.hstack(columns) if columns[1:] else columns[0])


@attrs.frozen(kw_only=True, eq=False)
class _Annotated(IncompleteEmission):
    inner: Any
    width: int
    censoring: CensoredEmission | None
    is_labelled: bool
    weight: float
    groups: Array | None

    @property
    def name(self) -> str:  # type: ignore[override]
        return str(self.inner.name)

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        plain = self.inner.evidence(parameters)

        def evaluate(values: Array) -> Array:
            table = np.array(plain(values[:, : self.width]), float)
            if self.censoring:
                rows, bounded, censored = self._censored(values)
                table[rows] = self.censoring.censored_log_likelihood(parameters, bounded, censored)
            if self.weight != 1:
                table *= self.weight
            if self.is_labelled:
                rows, states = np.flatnonzero(values[:, -1] >= 0), np.arange(table.shape[1])
                states = states if self.groups is None else self.groups
                if values[:, -1].max() > states.max():
                    raise InputError(
                        f"known names the state {values[:, -1].max():.0f}, but the model's are "
                        f"0 to {states.max()}."
                    )
                table[rows] = np.where(values[rows, -1:] == states, table[rows], -np.inf)
            return table

        def in_chunks(values: Array) -> Array:
            if len(values) <= CHUNK_ROWS:
                return evaluate(values)
            table = np.empty((len(values), len(next(iter(parameters.values())))))
            for start in range(0, len(values), CHUNK_ROWS):
                table[start : start + CHUNK_ROWS] = evaluate(values[start : start + CHUNK_ROWS])
            return table

        return in_chunks

    def impute(self, parameters: Parameters, values: Array, states: Array, rng: Rng) -> Array:
        filled, own = values.copy(), slice(self.width)
        if self.censoring:
            rows, bounded, censored = self._censored(values)
            drawn = self.censoring.uncensor(parameters, bounded, censored, states[rows], rng)
            filled[rows, own], filled[:, self.width : 2 * self.width] = drawn, np.nan
        if isinstance(self.inner, IncompleteEmission):
            filled[:, own] = self.inner.impute(parameters, filled[:, own], states, rng)
        return filled

    def sample_parameters(
        self, values: Array, states: Array, n_states: int, rng: Rng, current: Parameters | None
    ) -> Any:
        return self.inner.sample_parameters(self._imputed(values), states, n_states, rng, current)

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Any:
        return self.inner.simulate(parameters, states, rng)

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Any:
        own = values[:, : self.width].copy()
        if self.censoring:
            rows, bounded, _ = self._censored(values)
            own[rows] = bounded
        return self.inner.initial_parameters(own, n_states, rng)

    def _censored(self, values: Array) -> tuple[Array, Array, Array]:
        """The rows with a bound, their values with the bounds in place, and where those are."""
        bounds = values[:, self.width : 2 * self.width]
        rows = np.flatnonzero(~np.isnan(bounds).all(axis=1))
        censored = ~np.isnan(bounds[rows])
        return rows, np.where(censored, bounds[rows], values[rows, : self.width]), censored

    def _imputed(self, values: Array) -> Array:
        if self.censoring and len(self._censored(values)[0]):
            raise ConfigError("this sampler cannot fill in censored values. Use 'blocked'.")
        return values[:, : self.width]


@attrs.frozen(kw_only=True, eq=False)
class _ConjugateAnnotated(_Annotated, ConjugateEmission):
    def statistics(self, values: Array, weights: Array) -> Any:
        return self.weight * self.inner.statistics(self._imputed(values), weights)

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Any:
        return self.weight * self.inner.hard_statistics(self._imputed(values), states, n_states)

    def sample_posterior(self, statistics: Array, rng: Rng) -> Any:
        return self.inner.sample_posterior(statistics, rng)

    def mean_parameters(self, statistics: Array) -> Any:
        return self.inner.mean_parameters(statistics)

    def log_marginal(self, statistics: Array) -> Any:
        return self.inner.log_marginal(statistics)
