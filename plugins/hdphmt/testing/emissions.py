"""Checks of an emission, chosen by its capabilities. Each yields its name once it has passed."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt.testing import capabilities
from hdphmt.testing.agreement import check_agreement
from hdphmt.testing.capabilities import N_STATES, N_VALUES
from hdphmt.testing.geweke import SMALL_FOREST, geweke_test
from hdphmt.testing.tools import (
    Fault,
    expect,
    expect_close,
    expect_random,
    expect_reference,
    expect_repeatable,
    expect_shape,
    registered,
    reloaded,
    seeded,
)
from hdphmt_core import (
    Array,
    CensoredEmission,
    CompiledPredictive,
    ConditionalEmission,
    ConjugateEmission,
    ContinuousEmission,
    DifferentiableEmission,
    Emission,
    IncompleteEmission,
    NoisyEmission,
    Parameters,
    PluginError,
    Rng,
    Sampler,
    build,
    fitted,
)

# Enough to catch a gross fault quickly; the checks before it find the fine ones.
GEWEKE: dict[str, Any] = {"chains": 30, "steps": 2}


def check_emission(unbound: Emission, example: Array | None) -> Iterator[str]:
    alone = without_parents(unbound)
    example = example_for(alone) if example is None else example
    emission, parameters, values = trial(alone, example)
    _check_methods(emission, parameters, values)
    yield "shapes and seeds"
    expect_reference("log_likelihood", lambda: emission.log_likelihood(parameters, values))
    yield "compiled equals NumPy"
    with registered(emission):
        stored = reloaded(emission, "bind")
        its_parameters = reloaded(parameters, "sample_parameters")
    expect_close(
        stored.log_likelihood(its_parameters, values),
        emission.log_likelihood(parameters, values),
        "bind",
        "keeps something outside the fields, which a model file loses",
    )
    yield "saves and loads"
    if isinstance(emission, ConjugateEmission):
        _check_statistics(emission, values)
        yield "statistics add up"
    check_agreement(emission, parameters, values)
    yield "the methods describe one distribution"
    if isinstance(emission, CompiledPredictive):
        capabilities.check_predictive(emission, values)
        yield "the predictive equals the ratio of marginals"
    if isinstance(emission, DifferentiableEmission):
        capabilities.check_gradient(emission, parameters)
        yield "the gradient is standardised"
    if isinstance(emission, ContinuousEmission):
        capabilities.check_continuous(emission, values)
        yield "continuous columns"
    if isinstance(unbound, CensoredEmission):
        _check_censoring(unbound, example)
        yield "censored values"
    sampler = build(Sampler, {"name": "blocked", "max_states": 4, "alpha": 2, "gamma": 4})

    def geweke(method: str, **options: Any) -> None:
        try:
            geweke_test(sampler, unbound, example, **GEWEKE | options)
        except PluginError as error:
            raise Fault(f"`{method}` does not keep the posterior: {error}") from None

    geweke("sample_parameters")
    yield "Geweke"
    if isinstance(emission, IncompleteEmission):
        capabilities.check_gaps(emission, parameters, values)
        geweke("impute", missing=seeded().random((len(SMALL_FOREST), values.shape[1])) < 0.4)
        yield "missing values"
    if isinstance(emission, NoisyEmission):
        spread = values.std(axis=0)
        noise = np.outer(spread, spread) * (0.4 + 0.6 * np.eye(len(spread)))
        capabilities.check_noisy(emission, parameters, noise)
        geweke("sample_clean_statistics", noise=np.stack([noise, noise / 4]))
        yield "noisy values"


def without_parents(emission: Emission) -> Emission:
    """A conditional emission as a plain one, in which all values have the same parent."""
    if not isinstance(emission, ConditionalEmission):
        return emission
    plain = _ConjugateSiblings if isinstance(emission, ConjugateEmission) else _Siblings
    return plain(inner=emission)


@attrs.frozen(kw_only=True, eq=False)
class _Siblings(Emission):
    name: ClassVar[str] = "siblings"

    inner: Any
    parent: Array = fitted()

    def bind(self, values: Array) -> Self:
        inner = self.inner.bind(np.hstack([values, np.roll(values, 1, axis=0)]))
        return attrs.evolve(self, inner=inner, parent=values[0].astype(float))

    def log_likelihood(self, parameters: Parameters, values: Array) -> Any:
        return self.inner.log_likelihood(parameters, self._paired(values))

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Any:
        return self.inner.simulate_given(
            parameters, states, np.tile(self.parent, (len(states), 1)), rng
        )

    def sample_parameters(self, values: Array, *arguments: Any) -> Any:
        return self.inner.sample_parameters(self._paired(values), *arguments)

    def _paired(self, values: Array) -> Array:
        return np.hstack([values, np.tile(self.parent, (len(values), 1))])


class _ConjugateSiblings(_Siblings, ConjugateEmission):
    def statistics(self, values: Array, weights: Array) -> Any:
        return self.inner.statistics(self._paired(values), weights)

    def sample_posterior(self, statistics: Array, rng: Rng) -> Any:
        return self.inner.sample_posterior(statistics, rng)

    def mean_parameters(self, statistics: Array) -> Any:
        return self.inner.mean_parameters(statistics)

    def log_marginal(self, statistics: Array) -> Any:
        return self.inner.log_marginal(statistics)


def _check_censoring(unbound: CensoredEmission, example: Array) -> None:
    """On one column if it can, where simulation gives the truth."""
    try:
        emission, parameters, values = trial(unbound, example[:, :1])
    except (ValueError, IndexError):
        emission, parameters, values = trial(unbound, example)
    assert isinstance(emission, CensoredEmission)
    capabilities.check_censoring(emission, parameters, values)


def example_for(emission: Emission) -> Array:
    """Small counts suit most families. Once it is bound, an emission simulates its own values."""
    counts, fractions = 1.0 + seeded().integers(5, size=(200, 3)), seeded().random((200, 3))
    kinds = counts, (counts > 2).astype(float), fractions
    examples = [kind[:, :width] for kind in kinds for width in (2, 1, 3)]
    failures = []
    for example in examples:
        try:
            trial(emission, example)
        except Exception as error:  # perhaps only the wrong kind of values
            failures.append(error)
        else:
            return example
    # The refusal of the values themselves says less than whatever failed on values that suited.
    telling = min(failures, key=lambda e: (not isinstance(e, Fault), isinstance(e, ValueError)))
    if isinstance(telling, ValueError | IndexError | AssertionError) or "NaN" in str(telling):
        telling.add_note("If it needs values of another kind, give some: check(emission, values).")
    raise telling


def trial(unbound: Emission, example: Array) -> tuple[Emission, Parameters, Array]:
    """The bound emission, parameters fitted to a little of the example, and values from them."""
    emission = unbound.bind(example)
    expect(isinstance(emission, type(unbound)), "bind", "must return a copy of the emission.")
    few, states = example[: 2 * N_STATES], np.arange(N_VALUES) % N_STATES
    drawing = "sample_posterior" if isinstance(emission, ConjugateEmission) else "sample_parameters"
    parameters = emission.sample_parameters(few, states[: len(few)], N_STATES, seeded(), None)
    _expect_parameters(parameters, drawing)
    first = partial(emission.sample_parameters, few, states[: len(few)], N_STATES)
    expect_repeatable(drawing, lambda: first(seeded(), None))
    expect_random(drawing, lambda rng: first(rng, first(rng, None)))
    values = expect_random("simulate", lambda rng: emission.simulate(parameters, states, rng))
    expect_shape(values, (N_VALUES, example.shape[1]), "simulate")
    expect_shape(
        emission.log_likelihood(parameters, values), (N_VALUES, N_STATES), "log_likelihood"
    )
    return emission, parameters, values


def _expect_parameters(parameters: Parameters, method: str) -> None:
    expect(isinstance(parameters, dict) and parameters, method, "must give a dict of arrays.")
    for array in parameters.values():
        expect_shape(array, (N_STATES, *np.shape(array)[1:]), method)


def _check_methods(emission: Emission, parameters: Parameters, values: Array) -> None:
    table = expect_repeatable("log_likelihood", lambda: emission.log_likelihood(parameters, values))
    expect(table.max() < np.inf, "log_likelihood", "gave infinity.")
    alone = emission.log_likelihood(parameters, values[:1])
    expect_close(alone, table[:1], "log_likelihood", "of a value depends on the other values")
    turned = {name: array[::-1] for name, array in parameters.items()}
    complaint = "of a state depends on its place among the states"
    expect_close(
        emission.log_likelihood(turned, values)[:, ::-1], table, "log_likelihood", complaint
    )
    evidence = np.asarray(emission.evidence(parameters)(values))
    expect_close(evidence, table, "evidence", "differs from `log_likelihood`")
    prior = emission.sample_parameters(values[:0], np.empty(0, int), N_STATES, seeded(), None)
    _expect_parameters(prior, "sample_parameters")
    start = expect_repeatable(
        "initial_parameters", lambda: emission.initial_parameters(values, N_STATES, seeded())
    )
    _expect_parameters(start, "initial_parameters")


def _check_statistics(emission: ConjugateEmission, values: Array) -> None:
    weights, states = seeded().dirichlet(np.ones(N_STATES), N_VALUES), np.arange(N_VALUES) % 2
    total = emission.statistics(values, weights)
    expect_shape(total, (N_STATES, *np.shape(total)[-1:]), "statistics")
    each = np.concatenate([emission.statistics(value[None], np.ones((1, 1))) for value in values])
    expect_close(total, weights.T @ each, "statistics", "is not the weighted sum over the values")
    hard = emission.hard_statistics(values, states, N_STATES)
    wanted = np.eye(N_STATES)[states].T @ each
    expect_close(hard, wanted, "hard_statistics", "differs from `statistics`")
    expect_reference("hard_statistics", lambda: emission.hard_statistics(values, states, N_STATES))
    marginal = emission.log_marginal(hard)
    expect_shape(marginal, (N_STATES,), "log_marginal")
    expect_close(1 + marginal[-1], 1, "log_marginal", "of no values, plus 1, must be 1")
    _expect_parameters(emission.mean_parameters(hard), "mean_parameters")
