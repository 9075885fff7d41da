"""Checks of an emission's optional capabilities, each against its own simulated values."""

import numpy as np

from hdphmt.testing.densities import N_DRAWS, mass_complaint, odds_complaint
from hdphmt.testing.tools import (
    MAX_ERRORS,
    differs,
    expect,
    expect_close,
    expect_random,
    expect_reference,
    expect_shape,
    seeded,
)
from hdphmt_core import (
    Array,
    CensoredEmission,
    CompiledPredictive,
    ContinuousEmission,
    DifferentiableEmission,
    IncompleteEmission,
    NoisyEmission,
    Parameters,
    WienerEmission,
)

N_STATES = 3
N_VALUES = 40
N_SIMULATED = 20_000


def check_predictive(emission: CompiledPredictive, values: Array) -> None:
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

    ratio = emission.log_marginal(after) - emission.log_marginal(before)
    method = "predictive_kernels"
    expect_close(predicted(before), ratio, method, "does not predict the ratio of marginals")
    expect_close(predicted(before, 1.0), predicted(after), method, "adds a value wrongly")
    expect_close(predicted(after, -1.0), ratio, method, "removes a value wrongly")
    expect_reference(method, lambda: predicted(before, 1.0))


def check_gradient(emission: DifferentiableEmission, parameters: Parameters) -> None:
    states = np.zeros(N_SIMULATED, int)
    values = emission.simulate(parameters, states, seeded())
    each = emission.hard_statistics(values, np.arange(N_SIMULATED) // 10, N_SIMULATED // 10)
    first = {name: array[states[: len(each)]] for name, array in parameters.items()}
    gradients = emission.gradient(first, each) / np.sqrt(10)
    expect_close(1 + gradients.mean(0), 1 + 0 * gradients[0], "gradient", "is not centred", 0.15)
    expect_close(gradients.var(0), 1 + 0 * gradients[0], "gradient", "has the wrong variance", 0.3)


def check_gaps(emission: IncompleteEmission, parameters: Parameters, values: Array) -> None:
    gapped, states = values.astype(float), np.zeros(N_VALUES, int)
    gapped[0], gapped[1:, 0] = np.nan, np.nan
    table = emission.log_likelihood(parameters, gapped)
    expect_shape(table, (N_VALUES, N_STATES), "log_likelihood")
    expect_close(1 + table[0], np.ones(N_STATES), "log_likelihood", "of nothing, plus 1, must be 1")
    expect_reference("log_likelihood", lambda: emission.log_likelihood(parameters, gapped))
    filled = emission.impute(parameters, gapped, states, seeded())
    expect_close(filled[1:, 1:], values[1:, 1:], "impute", "changes entries that are observed")
    if values.shape[1] == 1:
        return

    def of_the_rest(rest: Array) -> Array:
        return emission.log_likelihood(parameters, np.insert(rest, 0, np.nan, axis=1))

    whole = _simulated(emission, parameters)
    rest = [each[:, 1:].astype(float) for each in whole]
    complaint = odds_complaint(rest, of_the_rest) or mass_complaint(rest, of_the_rest)
    expect(not complaint, "log_likelihood", f"does not integrate a gap out: {complaint}.")
    gapped, states = np.insert(rest[-1], 0, np.nan, axis=1), np.full(N_DRAWS, N_STATES - 1)
    filled = emission.impute(parameters, gapped, states, seeded(9))
    if not np.isnan(filled).any():  # a family whose statistics take gaps need not fill them
        expect(_are_alike(filled, whole[-1]), "impute", "does not draw a gap given the rest.")


def check_censoring(emission: CensoredEmission, parameters: Parameters, values: Array) -> None:
    """With the first column censored at a value that is common in one state."""
    method, last = "censored_log_likelihood", N_STATES - 1
    table = emission.censored_log_likelihood(parameters, values, np.zeros(values.shape, bool))
    exact = emission.log_likelihood(parameters, values)
    expect_close(table, exact, method, "of exact values differs from `log_likelihood`")
    simulated, states = _simulated(emission, parameters), np.full(N_DRAWS, last)
    row = simulated[last][simulated[last][:, 0].argsort()[N_DRAWS * 2 // 3]].astype(float)
    bounds, censored = np.tile(row, (N_DRAWS, 1)), np.tile(np.arange(len(row)) == 0, (N_DRAWS, 1))
    filled = expect_random(
        "uncensor", lambda rng: emission.uncensor(parameters, bounds, censored, states, rng)
    )
    expect_shape(filled, bounds.shape, "uncensor")
    expect_close(filled[:, 1:], bounds[:, 1:], "uncensor", "changes entries that are exact")
    expect(filled[:, 0].min() >= row[0] - 1e-6 * abs(row[0]), "uncensor", "draws below the bound.")
    if len(row) > 1:  # simulation cannot hold the other columns fixed
        return
    reached = np.mean([each[:, 0] >= row[0] for each in simulated], axis=1)
    found = np.exp(emission.censored_log_likelihood(parameters, bounds[:1], censored[:1])[0])
    complaint = f"is {found.round(3)} for a bound that the states reach with {reached.round(3)}."
    expect(np.abs(found - reached).max() < MAX_ERRORS / 2 / np.sqrt(N_DRAWS), method, complaint)
    tail = simulated[last][simulated[last][:, 0] >= row[0]]
    expect(_are_alike(filled, tail), "uncensor", "does not draw from the state's tail.")


def check_continuous(emission: ContinuousEmission, values: Array) -> None:
    width = values.shape[1]
    columns = np.asarray(emission.continuous_columns())
    is_valid = columns.ndim == 1 and set(columns.tolist()) <= set(range(width))
    is_valid &= columns.dtype.kind != "b"
    expect(is_valid, "continuous_columns", f"must give positions below {width}, not {columns}.")


def check_noisy(emission: NoisyEmission, parameters: Parameters, noise: Array) -> None:
    """Against clean values, weighted by how well each explains one noisy value."""
    states = np.arange(10 * N_SIMULATED) % N_STATES
    clean = emission.simulate(parameters, states, seeded())
    noisy = clean[states == 0].mean(axis=0, keepdims=True) + clean[states == 0].std(axis=0)
    squares = ((noisy - clean) @ np.linalg.inv(noise) * (noisy - clean)).sum(axis=1)
    weights = np.exp(-(squares + np.linalg.slogdet(2 * np.pi * noise)[1]) / 2)
    density = np.bincount(states, weights) / np.bincount(states)
    found = np.exp(emission.noisy_evidence(parameters, noise)(noisy)[0])
    expect_close(found, density, "noisy_evidence", "gives the wrong density", 0.05)
    for marginals in np.eye(N_STATES)[0], density / density.sum():
        shares = weights * (marginals / density)[states]
        mean = np.average(clean, 0, shares)
        variance = np.average((clean - mean) ** 2, 0, shares)
        moments = emission.clean_moments(parameters, noise)(noisy, marginals[None])
        errors = (moments[0][0] - mean) / np.sqrt(variance)
        expect(np.abs(errors).max() < 0.05, "clean_moments", "gives the wrong mean.")
        expect_close(moments[1][0], variance, "clean_moments", "gives the wrong variance", 0.07)
    if isinstance(emission, WienerEmission):
        own = (clean[states == state] for state in range(N_STATES))
        for given, rows in zip(emission.state_covariances(parameters), own, strict=True):
            complaint = "is not that of the simulated values"
            expect_close(given, rows.T @ rows / len(rows), "state_covariances", complaint, 0.05)


def _simulated(
    emission: IncompleteEmission | CensoredEmission, parameters: Parameters
) -> list[Array]:
    return [
        emission.simulate(parameters, np.full(N_DRAWS, state), seeded(10 + state))
        for state in range(N_STATES)
    ]


def _are_alike(one: Array, other: Array) -> bool:
    """In the first column's quartiles, and in how those go with the last column's halves."""
    cuts, middle = np.quantile(other[:, 0], [0.25, 0.5, 0.75]), np.median(other[:, -1])
    signs = [
        np.hstack([x[:, :1] > cuts, (x[:, :1] > cuts) == (x[:, -1:] > middle)])
        for x in (one, other)
    ]
    return not differs(*signs)
