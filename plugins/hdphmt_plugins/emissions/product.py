"""Emissions that give each group of columns to a family of its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    CensoredEmission,
    ConditionalEmission,
    ConfigError,
    ConjugateEmission,
    ContinuousEmission,
    Emission,
    Forest,
    IncompleteEmission,
    InputError,
    Observed,
    Parameters,
    Rng,
    bind,
    fitted,
    require,
)
from hdphmt_plugins.emissions.gaussian import Gaussian


def _tuple(parts: Iterable[Emission]) -> tuple[Emission, ...]:
    return tuple(parts)


@attrs.frozen(kw_only=True, eq=False)
class GeneralProduct(IncompleteEmission, CensoredEmission):
    """Families that are independent given the state. Each of `parts` has its list of `columns`; by
    default one column each in turn, and the last part all that remain.

    A parameter is named for its part, as in "gamma.shape", or "gamma-2.shape" for a second one.
    """

    name: ClassVar[str] = "general-product"

    parts: tuple[Emission, ...] = attrs.field(default=(Gaussian(), Gaussian()), converter=_tuple)
    columns: tuple[tuple[int, ...], ...] = ()

    def __attrs_post_init__(self) -> None:
        for part in self.parts:
            if isinstance(part, ConditionalEmission):
                raise ConfigError(f"{part.name!r} must be the emission of all the columns.")

    def bind(self, values: Array) -> Self:
        width, last = values.shape[1], len(self.parts) - 1
        columns = self.columns or (*((at,) for at in range(last)), tuple(range(last, width)))
        taken = sorted(at for own in columns for at in own)
        if len(columns) != len(self.parts) or not all(columns) or taken != list(range(width)):
            raise InputError(f"the {len(self.parts)} parts must share out the {width} columns.")
        pairs = zip(self.parts, columns, strict=True)
        bag = Forest(np.full(len(values), -1), np.zeros(len(values), int))
        parts = tuple(bind(part, Observed(bag, values[:, own])) for part, own in pairs)
        return attrs.evolve(self, parts=parts, columns=columns)

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        prepared = [(at, part.evidence(own)) for part, at, own in self._each(parameters)]
        n_states = len(next(iter(parameters.values())))

        def evaluate(values: Array) -> Array:
            table = np.zeros((len(values), n_states))
            for at, evidence in prepared:
                if (rows := _present(own := values[:, at])).all():
                    table += np.asarray(evidence(own))
                elif rows.any():
                    table[rows] += np.asarray(evidence(own[rows]))
            return table

        return evaluate

    def sample_parameters(
        self, values: Array, states: Array, n_states: int, rng: Rng, current: Parameters | None
    ) -> Parameters:
        return self._joined(
            part.sample_parameters(*_seen(values[:, at], states), n_states, rng, own or None)
            for part, at, own in self._each(current or {})
        )

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        return self._joined(
            part.initial_parameters(*_seen(values[:, at]), n_states, rng)
            for part, at, _ in self._each({})
        )

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        values = np.empty((len(states), sum(map(len, self.columns))))
        for part, at, own in self._each(parameters):
            values[:, at] = part.simulate(own, states, rng)
        return values

    def impute(self, parameters: Parameters, values: Array, states: Array, rng: Rng) -> Array:
        filled = values.astype(float)
        for part, at, own in self._each(parameters):
            if isinstance(part, IncompleteEmission):
                filled[:, at] = part.impute(own, values[:, at], states, rng)
        return filled

    def censored_log_likelihood(
        self, parameters: Parameters, values: Array, censored: Array
    ) -> Array:
        table = self.log_likelihood(parameters, np.where(self._bounded(censored), np.nan, values))
        for part, at, own in self._each(parameters):
            if (rows := censored[:, at].any(axis=1)).any():
                given = values[rows][:, at], censored[rows][:, at]
                table[rows] += _censoring(part).censored_log_likelihood(own, *given)
        return table

    def uncensor(
        self, parameters: Parameters, values: Array, censored: Array, states: Array, rng: Rng
    ) -> Array:
        filled = values.astype(float)
        for part, at, own in self._each(parameters):
            if censored[:, at].any():
                given = values[:, at], censored[:, at]
                filled[:, at] = _censoring(part).uncensor(own, *given, states, rng)
        return filled

    def _bounded(self, censored: Array) -> Array:
        """Whether each entry's part has a censored entry in that row, (n, D)."""
        flags = np.empty_like(censored)
        for at in map(list, self.columns):
            flags[:, at] = censored[:, at].any(axis=1, keepdims=True)
        return flags

    def _prefixes(self) -> Iterator[str]:
        seen = Counter[str]()
        for part in self.parts:
            seen[part.name] += 1
            yield f"{part.name}-{seen[part.name]}." if seen[part.name] > 1 else f"{part.name}."

    def _each(self, parameters: Parameters) -> Iterator[tuple[Any, list[int], Parameters]]:
        """Each part, with its columns and its parameters."""
        for part, at, prefix in zip(self.parts, self.columns, self._prefixes(), strict=True):
            own = {k.removeprefix(prefix): v for k, v in parameters.items() if k.startswith(prefix)}
            yield part, list(at), own

    def _joined(self, each: Iterator[Parameters]) -> Parameters:
        pairs = zip(self._prefixes(), each, strict=True)
        return {prefix + name: array for prefix, own in pairs for name, array in own.items()}


@attrs.frozen(kw_only=True, eq=False)
class Product(GeneralProduct, ContinuousEmission):
    """The product of conjugate families, whose statistics lie side by side between `bounds`."""

    name: ClassVar[str] = "product"

    bounds: Array = fitted()

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        for part in self.parts:
            if not isinstance(part, ConjugateEmission):
                raise ConfigError(f"{part.name!r} is not conjugate. Use 'general-product'.")

    def bind(self, values: Array) -> Self:
        return super().bind(values).measured()

    def measured(self) -> Self:
        """With the `bounds` that its parts need."""
        none = (
            part.statistics(np.empty((0, len(at))), np.empty((0, 1)))
            for part, at, _ in self._each({})
        )
        return attrs.evolve(self, bounds=np.cumsum([0, *(each.shape[1] for each in none)]))

    def statistics(self, values: Array, weights: Array) -> Array:
        each = self._each({})
        return np.hstack([part.statistics(*_seen(values[:, at], weights)) for part, at, _ in each])

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        each = ((part, _seen(values[:, at], states)) for part, at, _ in self._each({}))
        return np.hstack([part.hard_statistics(*rows, n_states) for part, rows in each])

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        return self._joined(
            part.sample_posterior(own, rng) for part, own in self.by_part(statistics)
        )

    def mean_parameters(self, statistics: Array) -> Parameters:
        return self._joined(part.mean_parameters(own) for part, own in self.by_part(statistics))

    def log_marginal(self, statistics: Array) -> Array:
        return np.asarray(sum(part.log_marginal(own) for part, own in self.by_part(statistics)))

    def continuous_columns(self) -> Array:
        each = (
            (part, at) for part, at, _ in self._each({}) if isinstance(part, ContinuousEmission)
        )
        return np.array([at[own] for part, at in each for own in part.continuous_columns()], int)

    def by_part(self, statistics: Array) -> Iterator[tuple[Any, Array]]:
        return zip(self.parts, np.hsplit(statistics, self.bounds[1:-1]), strict=True)


def families_of(emission: Emission, width: int) -> Iterator[tuple[Emission, tuple[int, ...]]]:
    """Each family within a bound emission of `width` columns, with the columns that it takes."""
    if isinstance(emission, GeneralProduct):
        return zip(emission.parts, emission.columns, strict=True)
    return iter([(emission, tuple(range(width)))])


def _present(values: Array) -> Array:
    return np.asarray(~np.isnan(values).all(axis=1))


def _seen(values: Array, *others: Array) -> list[Array]:
    """A part's values, and other arrays, without the rows in which it has no entry."""
    rows = _present(values)
    return [array[rows] for array in (values, *others)]


def _censoring(part: Emission) -> CensoredEmission:
    return require(part, CensoredEmission, "a censored value")
