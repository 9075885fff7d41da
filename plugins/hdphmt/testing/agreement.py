"""Monte Carlo identities among an emission's methods, and which method their failures point to.

No identity involves one method alone. The culprit is in every one that fails, and in as few as
possible of those that hold.
"""

from collections.abc import Callable

import numpy as np
from scipy.special import logsumexp, softmax

from hdphmt.testing.tools import MOST_ERRORS, TOLERANCE, Fault, seeded
from hdphmt_core import Array, ConjugateEmission, Emission, Parameters

N_DRAWS = 10_000
# The posteriors are those of this many values: a few, where the prior matters, and more.
SAMPLE_SIZES = (4, 30)
# An importance estimate from fewer effective draws has no trustworthy error.
FEWEST_EFFECTIVE = 300
# The density is integrated over the box that holds the middle of each column, up to this dimension.
MOST_INTEGRATED_COLUMNS = 2
# A posterior of N_DRAWS values loses far less than this, in nats a value, against the truth.
MOST_LOSS = 0.1
# States that take steps side by side, each on two values of its own.
N_STEPPING = 1000

Identity = Callable[..., str | None]


def check_agreement(emission: Emission, parameters: Parameters, values: Array) -> None:
    outcomes: list[tuple[str | None, tuple[str, ...]]] = [
        (_simulation_follows_likelihood(emission, parameters), ("simulate", "log_likelihood")),
        (_likelihood_is_normalised(emission, parameters), ("log_likelihood", "simulate")),
    ]
    if isinstance(emission, ConjugateEmission):
        own = emission.simulate(parameters, np.zeros(max(SAMPLE_SIZES) + 3, int), seeded(1))
        posterior = ("statistics", "sample_posterior", "log_likelihood")
        identities: list[tuple[Identity, tuple[str, ...]]] = [
            (_predictive_is_the_ratio, ("log_marginal", *posterior)),
            (_posterior_follows_bayes, posterior),
            (_mean_is_that_of_the_draws, ("mean_parameters", "sample_posterior")),
        ]
        for identity, methods in identities:
            found = (identity(emission, own[:size], own[-3:]) for size in SAMPLE_SIZES)
            outcomes.append((next(filter(None, found), None), methods))
        outcomes.append((_many_values_are_fitted(emission, parameters), posterior))
    else:
        methods = ("sample_parameters", "simulate", "log_likelihood")
        outcomes.append((_steps_keep_the_prior(emission, values), methods))
    failed = [(complaint, methods) for complaint, methods in outcomes if complaint]
    if failed:
        culprit = max(
            (method for _, methods in failed for method in methods),
            key=lambda method: (
                sum(method in methods for _, methods in failed),
                -sum(method in methods for _, methods in outcomes),
            ),
        )
        complaints = "; ".join(complaint for complaint, _ in failed)
        raise Fault(f"`{culprit}` disagrees with the other methods: {complaints}.")


def _differs(one: Array, other: Array) -> bool:
    """Whether the means of two independent sets of draws (n, ...) differ in any entry."""
    error = np.sqrt(one.var(axis=0) / len(one) + other.var(axis=0) / len(other))
    gap = np.abs(one.mean(axis=0) - other.mean(axis=0))
    return bool((gap > MOST_ERRORS * error + TOLERANCE * (np.abs(one.mean(axis=0)) + 1e-3)).any())


def _simulation_follows_likelihood(emission: Emission, parameters: Parameters) -> str | None:
    """State j's values are taken for k's as often as k's for j's, however the odds are bounded."""
    n_states = len(next(iter(parameters.values())))
    tables = [
        emission.log_likelihood(parameters, emission.simulate(parameters, states, seeded(seed)))
        for seed, states in enumerate(np.repeat(np.arange(n_states)[:, None], N_DRAWS, axis=1))
    ]
    if not all(np.isfinite(table[:, state]).all() for state, table in enumerate(tables)):
        return "a simulated value is impossible under its own state"
    for one, other in zip(*np.triu_indices(n_states, 1), strict=True):
        shares = [softmax(tables[state][:, [one, other]], axis=1) for state in (one, other)]
        if _differs(shares[0][:, 1], shares[1][:, 0]):
            return "simulated values are not spread as their likelihood says"
    return None


def _likelihood_is_normalised(emission: Emission, parameters: Parameters) -> str | None:
    """The likelihood of a region adds up to the share of the simulated values in it."""
    values = emission.simulate(parameters, np.zeros(N_DRAWS, int), seeded())
    distinct, counts = np.unique(values, axis=0, return_counts=True)
    if (values == np.floor(values)).all():
        points, inside = distinct[[counts.argmax()]], counts.max() / N_DRAWS
        if counts.max() < FEWEST_EFFECTIVE:
            return None
        masses = np.exp(emission.log_likelihood(parameters, points)[:, 0])
    elif counts.max() == 1 and values.shape[1] <= MOST_INTEGRATED_COLUMNS:
        low, high = np.quantile(values, [0.25, 0.75], axis=0)
        inside = ((low < values) & (values < high)).all(axis=1).mean()
        points = seeded().uniform(low, high, values.shape)
        masses = np.exp(emission.log_likelihood(parameters, points)[:, 0]) * np.prod(high - low)
    else:
        return None
    error = np.sqrt(inside * (1 - inside) / N_DRAWS + masses.var() / len(masses))
    if abs(masses.mean() - inside) <= MOST_ERRORS * error + 1 / N_DRAWS:
        return None
    return f"values with a frequency of {inside:.3g} have a probability of {masses.mean():.3g}"


def _statistics(emission: ConjugateEmission, *values: Array) -> Array:
    joined = np.concatenate(values)
    return emission.statistics(joined, np.ones((len(joined), 1)))


def _draws(emission: ConjugateEmission, statistics: Array, seed: int = 0) -> Parameters:
    return emission.sample_posterior(np.repeat(statistics, N_DRAWS, axis=0), seeded(seed))


def _flat(parameters: Parameters) -> Array:
    return np.hstack(
        [parameters[name].reshape(len(parameters[name]), -1) for name in sorted(parameters)]
    )


def _weights(emission: ConjugateEmission, draws: Parameters, value: Array) -> tuple[Array, float]:
    """The draws' likelihoods of one value (1, D) over their mean, and the log of that mean."""
    logs = emission.log_likelihood(draws, value)[0].astype(float)
    log_mean = float(logsumexp(logs) - np.log(N_DRAWS))
    return np.exp(logs - log_mean), log_mean


def _is_reliable(weights: Array) -> bool:
    return bool(N_DRAWS / np.mean(weights**2) > FEWEST_EFFECTIVE)


def _predictive_is_the_ratio(emission: ConjugateEmission, seen: Array, new: Array) -> str | None:
    before = _statistics(emission, seen)
    draws = _draws(emission, before)
    for value in new[:, None]:
        weights, log_mean = _weights(emission, draws, value)
        after = _statistics(emission, seen, value)
        ratio = (emission.log_marginal(after) - emission.log_marginal(before))[0]
        error = weights.std() / np.sqrt(N_DRAWS)
        if _is_reliable(weights) and not abs(ratio - log_mean) < MOST_ERRORS * error + TOLERANCE:
            return (
                f"a value's log-likelihood averaged over the posterior is {log_mean:.4g}, but the "
                f"ratio of marginals, constants included, gives {ratio:.4g}"
            )
    return None


def _posterior_follows_bayes(emission: ConjugateEmission, seen: Array, new: Array) -> str | None:
    """Draws weighted by a value's likelihood are draws from the posterior that includes it."""
    draws = _draws(emission, _statistics(emission, seen))
    before = _flat(draws)
    for value in new[:, None]:
        weights = _weights(emission, draws, value)[0][:, None]
        after = _flat(_draws(emission, _statistics(emission, seen, value), 1))
        # Bounded, since a posterior of few values may have no variance.
        sides = [np.sign(flat - np.median(before, axis=0)) for flat in (before, after)]
        mean = (weights * sides[0]).mean(axis=0)
        if _is_reliable(weights) and _differs(mean + weights * (sides[0] - mean), sides[1]):
            return "one more value does not move the posterior as Bayes' rule says"
    return None


def _mean_is_that_of_the_draws(emission: ConjugateEmission, seen: Array, _: Array) -> str | None:
    statistics = _statistics(emission, seen)
    if _differs(_flat(_draws(emission, statistics)), _flat(emission.mean_parameters(statistics))):
        return "the posterior mean is not the mean of the posterior's draws"
    return None


def _many_values_are_fitted(emission: ConjugateEmission, parameters: Parameters) -> str | None:
    """Catches a posterior that is too far out for the weighted identities to be trusted."""
    values = emission.simulate(parameters, np.zeros(N_DRAWS, int), seeded())
    drawn = emission.sample_posterior(_statistics(emission, values), seeded())
    true, found = (emission.log_likelihood(p, values)[:, 0].mean() for p in (parameters, drawn))
    return None if found > true - MOST_LOSS else "the posterior of many values does not fit them"


def _steps_keep_the_prior(emission: Emission, values: Array) -> str | None:
    """Geweke's test on the emission alone, which is far keener than with a sampler around it."""
    rng, states = seeded(), np.arange(2 * N_STEPPING) // 2
    parameters = emission.sample_parameters(values[:0], states[:0], N_STEPPING, rng, None)
    before, gains = _flat(parameters), np.zeros(N_STEPPING)
    for _ in range(10):
        values = emission.simulate(parameters, states, rng)
        gains -= _own_likelihoods(emission, parameters, values)
        parameters = emission.sample_parameters(values, states, N_STEPPING, rng, parameters)
        gains += _own_likelihoods(emission, parameters, values)
    after, quartiles = _flat(parameters), np.quantile(before, [0.25, 0.5, 0.75], axis=0)
    if ((np.ptp(before, axis=0) > 0) & (before == after).all(axis=0)).any():
        return "its steps never move some parameter"
    # A draw from the posterior fits the values exactly as well as the one that made them.
    drifts = _differs(before[:, None] > quartiles, after[:, None] > quartiles)
    if drifts or not np.isfinite(gains).all() or _differs(gains, 0 * gains):
        return "its steps do not keep the posterior that `simulate` and `log_likelihood` imply"
    return None


def _own_likelihoods(emission: Emission, parameters: Parameters, values: Array) -> Array:
    """Each state's log-likelihood of its two values, a few states at a time to spare work."""
    own = []
    for states in np.arange(N_STEPPING).reshape(-1, 50):
        few = {name: array[states] for name, array in parameters.items()}
        table = emission.log_likelihood(few, values[2 * states[0] : 2 * states[-1] + 2])
        own.append(np.einsum("kik->k", table.reshape(len(states), 2, -1)))
    return np.concatenate(own)
