"""Checks of an emission, chosen by its capabilities. Each yields its name once it has passed."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hdphmt.testing.agreement import check_agreement
from hdphmt.testing.geweke import SMALL_FOREST, geweke_test
from hdphmt.testing.tools import (
    Fault,
    expect,
    expect_close,
    expect_reference,
    expect_repeatable,
    expect_shape,
    reloaded,
    seeded,
)
from hdphmt_core import (
    Array,
    CompiledPredictive,
    ConjugateEmission,
    DifferentiableEmission,
    Emission,
    IncompleteEmission,
    NoisyEmission,
    Parameters,
    PluginError,
    Sampler,
    build,
)

N_STATES = 3
N_VALUES = 40
N_SIMULATED = 20_000
# Enough to catch a gross fault in a second or two; the checks before it find the fine ones.
GEWEKE_STEPS = 8


def check_emission(unbound: Emission, example: Array | None) -> Iterator[str]:
    example = _example_for(unbound) if example is None else example
    emission, parameters, values = _trial(unbound, example)
    _check_methods(emission, parameters, values)
    yield "shapes and seeds"
    expect_reference("log_likelihood", lambda: emission.log_likelihood(parameters, values))
    yield "compiled equals NumPy"
    stored, its_parameters = reloaded(emission, "bind"), reloaded(parameters, "sample_parameters")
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
        _check_predictive(emission, values)
        yield "the predictive equals the ratio of marginals"
    if isinstance(emission, DifferentiableEmission):
        _check_gradient(emission, parameters)
        yield "the gradient is standardised"
    sampler = build(Sampler, {"name": "blocked", "max_states": 4, "alpha": 2, "gamma": 4})

    def geweke(method: str, **options: Any) -> None:
        try:
            geweke_test(sampler, unbound, example, steps=GEWEKE_STEPS, **options)
        except PluginError as error:
            raise Fault(f"`{method}` does not keep the posterior: {error}") from None

    geweke("sample_parameters")
    yield "Geweke"
    if isinstance(emission, IncompleteEmission):
        _check_gaps(emission, parameters, values)
        geweke("impute", missing=seeded().random((len(SMALL_FOREST), values.shape[1])) < 0.4)
        yield "missing values"
    if isinstance(emission, NoisyEmission):
        noise = np.diag(values.var(axis=0))
        _check_noisy(emission, parameters, noise)
        geweke("sample_clean_statistics", noise=np.stack([noise, noise / 4]))
        yield "noisy values"


def _example_for(emission: Emission) -> Array:
    """Small counts suit most families. Once it is bound, an emission simulates its own values."""
    counts, fractions = 1.0 + seeded().integers(5, size=(200, 3)), seeded().random((200, 3))
    kinds = counts, (counts > 2).astype(float), fractions
    examples = [kind[:, :width] for kind in kinds for width in (2, 1, 3)]
    failures = []
    for example in examples:
        try:
            _trial(emission, example)
        except Exception as error:  # perhaps only the wrong kind of values
            failures.append(error)
        else:
            return example
    # The refusal of the values themselves says less than whatever failed on values that suited.
    telling = min(failures, key=lambda e: (not isinstance(e, Fault), isinstance(e, ValueError)))
    if isinstance(telling, ValueError | IndexError | AssertionError) or "NaN" in str(telling):
        telling.add_note("If it needs values of another kind, give some: check(emission, values).")
    raise telling


def _trial(unbound: Emission, example: Array) -> tuple[Emission, Parameters, Array]:
    """The bound emission, parameters fitted to a little of the example, and values from them."""
    emission = unbound.bind(example)
    expect(isinstance(emission, type(unbound)), "bind", "must return a copy of the emission.")
    few, states = example[: 2 * N_STATES], np.arange(N_VALUES) % N_STATES
    parameters = expect_repeatable(
        "sample_parameters",
        lambda: emission.sample_parameters(few, states[: len(few)], N_STATES, seeded(), None),
    )
    conjugate = isinstance(emission, ConjugateEmission)
    _expect_parameters(parameters, "sample_posterior" if conjugate else "sample_parameters")
    values = expect_repeatable("simulate", lambda: emission.simulate(parameters, states, seeded()))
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
    given = values.copy()
    table = emission.log_likelihood(parameters, given)
    expect(np.array_equal(given, values), "log_likelihood", "changes the values it is given.")
    expect(table.max() < np.inf, "log_likelihood", "gave infinity.")
    alone = emission.log_likelihood(parameters, values[:1])
    expect_close(alone, table[:1], "log_likelihood", "of a value depends on the other values")
    evidence = np.asarray(emission.evidence(parameters)(values))
    expect_close(evidence, table, "evidence", "differs from `log_likelihood`")
    prior = emission.sample_parameters(values[:0], np.empty(0, int), N_STATES, seeded(), None)
    _expect_parameters(prior, "sample_parameters")
    start = emission.initial_parameters(values, N_STATES, seeded())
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


def _check_predictive(emission: CompiledPredictive, values: Array) -> None:
    before = emission.hard_statistics(values[1:], np.arange(N_VALUES - 1) % 2, N_STATES)
    after = before + emission.statistics(values[:1], np.ones((1, N_STATES)))
    update, log_predictive = emission.predictive_kernels()
    value = values[0].astype(float)

    def predicted(statistics: Array, sign: float = 0) -> Array:
        rows, out = np.array(emission.predictive_rows(statistics), order="C"), np.empty(N_STATES)
        for row in rows if sign else ():
            update(row, value, sign)
        log_predictive(rows, value, out)
        return out

    ratio, method = (
        emission.log_marginal(after) - emission.log_marginal(before),
        "predictive_kernels",
    )
    expect_close(predicted(before), ratio, method, "does not predict the ratio of marginals")
    expect_close(predicted(before, 1.0), predicted(after), method, "adds a value wrongly")
    expect_close(predicted(after, -1.0), ratio, method, "removes a value wrongly")
    expect_reference(method, lambda: predicted(before, 1.0))


def _check_gradient(emission: DifferentiableEmission, parameters: Parameters) -> None:
    states = np.zeros(N_SIMULATED, int)
    values = emission.simulate(parameters, states, seeded())
    each = emission.hard_statistics(values, np.arange(N_SIMULATED) // 10, N_SIMULATED // 10)
    first = {name: array[states[: len(each)]] for name, array in parameters.items()}
    gradients = emission.gradient(first, each) / np.sqrt(10)
    expect_close(1 + gradients.mean(0), 1 + 0 * gradients[0], "gradient", "is not centred", 0.15)
    expect_close(gradients.var(0), 1 + 0 * gradients[0], "gradient", "has the wrong variance", 0.3)


def _check_gaps(emission: IncompleteEmission, parameters: Parameters, values: Array) -> None:
    gapped, states = values.astype(float), np.zeros(N_VALUES, int)
    gapped[0], gapped[1:, 0] = np.nan, np.nan
    table = emission.log_likelihood(parameters, gapped)
    expect_shape(table, (N_VALUES, N_STATES), "log_likelihood")
    expect_close(1 + table[0], np.ones(N_STATES), "log_likelihood", "of nothing, plus 1, must be 1")
    expect_reference("log_likelihood", lambda: emission.log_likelihood(parameters, gapped))
    filled = emission.impute(parameters, gapped, states, seeded())
    expect_close(filled[1:, 1:], values[1:, 1:], "impute", "changes entries that are observed")


def _check_noisy(emission: NoisyEmission, parameters: Parameters, noise: Array) -> None:
    """Against clean values, weighted by how well each explains one noisy value."""
    clean = emission.simulate(parameters, np.zeros(10 * N_SIMULATED, int), seeded())
    noisy, variances = clean.mean(axis=0, keepdims=True) + clean.std(axis=0), np.diag(noise)
    exponents = -((noisy - clean) ** 2 / variances + np.log(2 * np.pi * variances)).sum(axis=1) / 2
    weights = np.exp(exponents)
    density = np.exp(emission.noisy_evidence(parameters, noise)(noisy)[0, 0])
    expect_close(density / weights.mean(), 1, "noisy_evidence", "is out by a factor", 0.05)
    mean = np.average(clean, 0, weights)
    variance = np.average((clean - mean) ** 2, 0, weights)
    found = emission.clean_moments(parameters, noise)(noisy, np.eye(1, N_STATES))
    errors = (found[0][0] - mean) / np.sqrt(variance)
    expect(np.abs(errors).max() < 0.05, "clean_moments", "gives the wrong mean.")
    expect_close(found[1][0], variance, "clean_moments", "gives the wrong variance", 0.05)
