"""Emissions that give each group of columns to a family of its own."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    CensoredEmission,
    ConfigError,
    ConjugateEmission,
    ContinuousEmission,
    Emission,
    IncompleteEmission,
    InputError,
    Parameters,
    Rng,
    fitted,
    require,
)
from hdphmt_plugins.emissions.blank_rows import bound_to, present, tolerating_gaps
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

    def bind(self, values: Array) -> Self:
        width, last = values.shape[1], len(self.parts) - 1
        columns = self.columns or (*((at,) for at in range(last)), tuple(range(last, width)))
        taken = sorted(at for own in columns for at in own)
        if len(columns) != len(self.parts) or not all(columns) or taken != list(range(width)):
            raise InputError(f"the {len(self.parts)} parts must share out the {width} columns.")
        pairs = zip(self.parts, columns, strict=True)
        parts = tuple(bound_to(part, values[:, own]) for part, own in pairs)
        return attrs.evolve(self, parts=parts, columns=columns)

    def log_likelihood(self, parameters: Parameters, values: Array) -> Array:
        return self.evidence(parameters)(values)

    def evidence(self, parameters: Parameters) -> Callable[[Array], Array]:
        prepared = [(at, part.evidence(own)) for part, at, own in self._each(parameters)]
        n_states = len(next(iter(parameters.values())))

        def evaluate(values: Array) -> Array:
            table = np.zeros((len(values), n_states))
            for at, evidence in prepared:
                if (rows := present(own := values[:, at])).all():
                    table += np.asarray(evidence(own))
                elif rows.any():
                    table[rows] += np.asarray(evidence(own[rows]))
            return table

        return evaluate

    def sample_parameters(
        self, values: Array, states: Array, n_states: int, rng: Rng, current: Parameters | None
    ) -> Parameters:
        return self._joined(
            part.sample_parameters(values[:, at], states, n_states, rng, own or None)
            for part, at, own in self._each(current or {}, values)
        )

    def initial_parameters(self, values: Array, n_states: int, rng: Rng) -> Parameters:
        return self._joined(
            part.initial_parameters(values[:, at], n_states, rng)
            for part, at, _ in self._each({}, values)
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
        tables = [
            _censoring(part).censored_log_likelihood(own, values[:, at], censored[:, at])
            if censored[:, at].any()
            else part.log_likelihood(own, values[:, at])
            for part, at, own in self._each(parameters, values)
        ]
        return np.asarray(np.sum(tables, axis=0))

    def uncensor(
        self, parameters: Parameters, values: Array, censored: Array, states: Array, rng: Rng
    ) -> Array:
        filled = values.astype(float)
        for part, at, own in self._each(parameters):
            if censored[:, at].any():
                given = values[:, at], censored[:, at]
                filled[:, at] = _censoring(part).uncensor(own, *given, states, rng)
        return filled

    def positive_columns(self) -> list[int]:
        each = (
            (at, getattr(part, "positive_columns", list[int])()) for part, at, _ in self._each({})
        )
        return [at[column] for at, own in each for column in own]

    def _prefixes(self) -> Iterator[str]:
        seen = Counter[str]()
        for part in self.parts:
            seen[part.name] += 1
            yield f"{part.name}-{seen[part.name]}." if seen[part.name] > 1 else f"{part.name}."

    def _each(
        self, parameters: Parameters, values: Array | None = None
    ) -> Iterator[tuple[Any, list[int], Parameters]]:
        """Each part, able to take the gaps of `values`, with its columns and its parameters."""
        for part, at, prefix in zip(self.parts, self.columns, self._prefixes(), strict=True):
            own = {k.removeprefix(prefix): v for k, v in parameters.items() if k.startswith(prefix)}
            yield part if values is None else tolerating_gaps(part, values[:, at]), list(at), own

    def _joined(self, each: Iterator[Parameters]) -> Parameters:
        pairs = zip(self._prefixes(), each, strict=True)
        return {prefix + name: array for prefix, own in pairs for name, array in own.items()}


@attrs.frozen(kw_only=True, eq=False)
class Product(GeneralProduct, ContinuousEmission):
    """The product of conjugate families, whose statistics lie side by side between `bounds`."""

    name: ClassVar[str] = "product"

    bounds: Array = fitted()

    def __attrs_post_init__(self) -> None:
        for part in self.parts:
            if not isinstance(part, ConjugateEmission):
                raise ConfigError(f"{part.name!r} is not conjugate. Use 'general-product'.")

    def bind(self, values: Array) -> Self:
        return super().bind(values)._measured(values)

    def statistics(self, values: Array, weights: Array) -> Array:
        each = self._each({}, values)
        return np.hstack([part.statistics(values[:, at], weights) for part, at, _ in each])

    def hard_statistics(self, values: Array, states: Array, n_states: int) -> Array:
        each = self._each({}, values)
        return np.hstack([p.hard_statistics(values[:, at], states, n_states) for p, at, _ in each])

    def sample_posterior(self, statistics: Array, rng: Rng) -> Parameters:
        return self._joined(part.sample_posterior(own, rng) for part, own in self._with(statistics))

    def mean_parameters(self, statistics: Array) -> Parameters:
        return self._joined(part.mean_parameters(own) for part, own in self._with(statistics))

    def log_marginal(self, statistics: Array) -> Array:
        return np.asarray(sum(part.log_marginal(own) for part, own in self._with(statistics)))

    def continuous_columns(self) -> Array:
        return np.array([column for _, own in self._continuous() for column in own], int)

    def adapted(self, statistics: Array) -> Self:
        parts = (
            part.adapted(own) if isinstance(part, ContinuousEmission) else part
            for part, own in self._with(statistics)
        )
        return attrs.evolve(self, parts=tuple(parts))

    def extended(self, values: Array) -> Self:
        """The first continuous part takes the further columns."""
        (first, _), *_ = self._continuous()
        parts, columns = list[Any](self.parts), list(self.columns)
        columns[first] += tuple(range(sum(map(len, columns)), values.shape[1]))
        parts[first] = parts[first].extended(values[:, columns[first]])
        return attrs.evolve(self, parts=tuple(parts), columns=tuple(columns))._measured(values)

    def _continuous(self) -> Iterator[tuple[int, Array]]:
        for number, (part, at, _) in enumerate(self._each({})):
            if isinstance(part, ContinuousEmission):
                yield number, np.array(at)[part.continuous_columns()]

    def _measured(self, values: Array) -> Self:
        blank = np.full((1, values.shape[1]), np.nan)
        each = self._each({}, blank)
        sizes = [part.statistics(blank[:, at], np.ones((1, 1))).shape[1] for part, at, _ in each]
        return attrs.evolve(self, bounds=np.cumsum([0, *sizes]))

    def _with(self, statistics: Array) -> Iterator[tuple[Any, Array]]:
        return zip(self.parts, np.hsplit(statistics, self.bounds[1:-1]), strict=True)


def _censoring(part: Any) -> CensoredEmission:
    return require(getattr(part, "inner", part), CensoredEmission, "a censored value")
