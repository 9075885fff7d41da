"""Monte Carlo identities among an emission's methods, and which method their failures point to.

No identity involves one method alone. The culprit is in every one that fails, and in as few as
possible of those that hold.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import logsumexp

from hdphmt.testing.densities import MIN_EFFECTIVE, N_DRAWS, mass_complaint, odds_complaint
from hdphmt.testing.tools import MAX_ERRORS, TOLERANCE, Fault, differs, seeded
from hdphmt_core import Array, ConjugateEmission, Emission, Parameters

# The posteriors are those of this many values: a few, where the prior matters, and more.
SAMPLE_SIZES = (4, 30)
# A posterior of N_DRAWS values loses far less than this, in nats a value, against the truth.
MAX_LOSS = 0.1
# States that take steps side by side, each on two values of its own.
N_STEPPING = 1000

Identity = Callable[..., str | None]


def check_agreement(emission: Emission, parameters: Parameters, values: Array) -> None:
    simulated = [
        emission.simulate(parameters, np.full(N_DRAWS, state), seeded(state))
        for state in range(len(next(iter(parameters.values()))))
    ]
    log_likelihood = partial(emission.log_likelihood, parameters)
    outcomes: list[tuple[str | None, tuple[str, ...]]] = [
        (odds_complaint(simulated, log_likelihood), ("simulate", "log_likelihood")),
        (mass_complaint(simulated, log_likelihood), ("log_likelihood", "simulate")),
    ]
    if isinstance(emission, ConjugateEmission):
        own = emission.simulate(parameters, np.zeros(max(SAMPLE_SIZES) + 3, int), seeded(1))
        posterior = ("statistics", "sample_posterior", "log_likelihood")
        identities: list[tuple[Identity, tuple[str, ...]]] = [
            (_predictive_is_the_ratio, ("log_marginal", *posterior)),
            (_posterior_follows_bayes, posterior),
            (_mean_is_that_of_the_draws, ("mean_parameters", "sample_posterior")),
        ]
        drawn = {size: _draws(emission, _statistics(emission, own[:size])) for size in SAMPLE_SIZES}
        for identity, methods in identities:
            found = (identity(emission, drawn[size], own[:size], own[-3:]) for size in SAMPLE_SIZES)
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
        # Where the same identities involve two methods, nothing can tell which is wrong.
        twins = [m for m in failed[0][1] if all((m in ms) == (culprit in ms) for _, ms in outcomes)]
        others = "".join(f"`{method}` and " for method in twins if method != culprit)
        complaints = "; ".join(complaint for complaint, _ in failed)
        raise Fault(f"`{culprit}` disagrees with {others}the other methods: {complaints}.")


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
    return bool(N_DRAWS / np.mean(weights**2) > MIN_EFFECTIVE)


def _predictive_is_the_ratio(
    emission: ConjugateEmission, draws: Parameters, seen: Array, new: Array
) -> str | None:
    before = _statistics(emission, seen)
    for value in new[:, None]:
        weights, log_mean = _weights(emission, draws, value)
        after = _statistics(emission, seen, value)
        ratio = (emission.log_marginal(after) - emission.log_marginal(before))[0]
        error = weights.std() / np.sqrt(N_DRAWS)
        if _is_reliable(weights) and not abs(ratio - log_mean) < MAX_ERRORS * error + TOLERANCE:
            return (
                f"a value's log-likelihood averaged over the posterior is {log_mean:.4g}, but the "
                f"ratio of marginals, constants included, gives {ratio:.4g}"
            )
    return None


def _posterior_follows_bayes(
    emission: ConjugateEmission, draws: Parameters, seen: Array, new: Array
) -> str | None:
    """Draws weighted by a value's likelihood are draws from the posterior that includes it."""
    before = _flat(draws)
    for value in new[:2, None]:
        weights = _weights(emission, draws, value)[0][:, None]
        after = _flat(_draws(emission, _statistics(emission, seen, value), 1))
        # Bounded, since a posterior of few values may have no variance.
        sides = [np.sign(flat - np.median(before, axis=0)) for flat in (before, after)]
        mean = (weights * sides[0]).mean(axis=0)
        if _is_reliable(weights) and differs(mean + weights * (sides[0] - mean), sides[1]):
            return "one more value does not move the posterior as Bayes' rule says"
    return None


def _mean_is_that_of_the_draws(
    emission: ConjugateEmission, draws: Parameters, seen: Array, _: Array
) -> str | None:
    statistics = _statistics(emission, seen)
    if differs(_flat(draws), _flat(emission.mean_parameters(statistics))):
        return "the posterior mean is not the mean of the posterior's draws"
    return None


def _many_values_are_fitted(emission: ConjugateEmission, parameters: Parameters) -> str | None:
    """Catches a posterior that is too far out for the weighted identities to be trusted."""
    values = emission.simulate(parameters, np.zeros(N_DRAWS, int), seeded())
    drawn = emission.sample_posterior(_statistics(emission, values), seeded())
    true, found = (emission.log_likelihood(p, values)[:, 0].mean() for p in (parameters, drawn))
    return None if found > true - MAX_LOSS else "the posterior of many values does not fit them"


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
    drifts = differs(before[:, None] > quartiles, after[:, None] > quartiles)
    if drifts or not np.isfinite(gains).all() or differs(gains, 0 * gains):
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
