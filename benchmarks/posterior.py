"""Whether the posterior can be trusted: python benchmarks/posterior.py DATA [PART...]"""

import time
import warnings
from itertools import product
from pathlib import Path

import attrs
import numpy as np
import pandas as pd
from parts import run_parts
from scipy import stats

import hdphmt
import hdphmt_core as core
from hdphmt_plugins.emissions.gaussian import Gaussian

N_ROWS, N_STATES, N_SETS, N_MIXED = 400, 32, 200, 30
PARENTS = {
    "chains": np.where(np.arange(N_ROWS) % 100, np.arange(N_ROWS) - 1, -1),
    "trees": np.maximum((np.arange(N_ROWS) - 4) // 2, -1),
}


@attrs.frozen(kw_only=True, eq=False)
class FixedPrior(Gaussian):
    """The default prior is scaled to the data, so no data can be drawn from it."""

    scale: float = 3.0
    degrees_of_freedom: float = 6.0

    def bind(self, values: core.Array) -> "FixedPrior":
        units = {"centre": np.zeros(2), "unit": np.ones(2), "correlation": np.eye(2)}
        return attrs.evolve(self, mean_strength=0.01, **units)


def from_the_prior(parents: core.Array, rng: core.Rng) -> tuple[core.Array, core.Array, core.Array]:
    """Values, states and transitions, under the default sampler's prior and `FixedPrior`."""
    sampler = hdphmt.HDPHMT()._unfitted_task()._sampler()
    alpha, gamma, stickiness = sampler.sample_hyperparameters(rng)
    prior = alpha * core.sample_dirichlet(np.full(N_STATES, gamma / N_STATES), rng)
    root, child = (
        core.sample_dirichlet(rows, rng) for rows in (prior, prior + stickiness * np.eye(N_STATES))
    )
    states = core.simulate_states(
        core.Forest(parents, 0 * parents), core.Transitions(root[None], child[None]), rng
    )
    roots = np.linalg.cholesky(stats.invwishart(6, 3 * np.eye(2)).rvs(N_STATES, rng))
    means = 10 * roots @ rng.standard_normal((N_STATES, 2, 1))
    return (
        (means[states] + roots[states] @ rng.standard_normal((N_ROWS, 2, 1)))[..., 0],
        states,
        child,
    )


def calibration(_: Path) -> None:
    """Under the prior that made the data."""
    _coverage(FixedPrior())


def default_calibration(_: Path) -> None:
    """The same data, with no option."""
    _coverage(None)


def _coverage(emission: Gaussian | None) -> None:
    """How often 90% intervals hold the truth. A reported state is its rows' commonest true one."""
    for shape, parents in PARENTS.items():
        held = {"dwell times": [], "transitions": [], "number of states": []}
        for seed in range(N_SETS // 2):
            values, truth, child = from_the_prior(
                parents, np.random.default_rng([seed, len(shape)])
            )
            model = hdphmt.HDPHMT(emission, random_state=seed).fit(values, parents=parents)
            states = model.predict(values, parents=parents)
            true = [
                np.bincount(truth[states == state]).argmax() for state in range(model.n_states_)
            ]
            matrix, moves, dwell = (
                child[np.ix_(true, true)],
                model.transitions(),
                model.dwell_times(),
            )
            # Probabilities are floored, so those that are all but 0 or 1 count as equal.
            held["transitions"] += list(
                (moves.low - 1e-9 <= matrix.ravel()) & (matrix.ravel() <= moves.high + 1e-9)
            )
            stay = 1 - 1 / dwell
            held["dwell times"] += list(
                (stay.low - 1e-9 <= matrix.diagonal()) & (matrix.diagonal() <= stay.high + 1e-9)
            )
            shares = model.n_states_posterior_.cumsum()
            held["number of states"].append(
                (shares >= 0.05).idxmax() <= len(set(truth)) <= (shares >= 0.95).idxmax()
            )
        print(
            shape,
            {name: f"{np.mean(each):.1%} of {len(each)}" for name, each in held.items()},
            flush=True,
        )


def agreement(_: Path) -> None:
    """Four chains, each from its own search, on data from the prior."""
    for shape, parents in PARENTS.items():
        found = []
        for seed in range(N_MIXED // 2):
            values = from_the_prior(parents, np.random.default_rng([seed, len(shape)]))[0]
            model = hdphmt.HDPHMT(n_chains=4, random_state=seed).fit(values, parents=parents)
            r_hat = np.nanmax([each["r_hat"] for each in model.diagnostics_.values()])
            found.append((r_hat < 1.1, model.trace_["alpha"].shape[1]))
        print(
            shape,
            "every R-hat under 1.1 in {:.0%}, after {:.0f} sweeps on average".format(
                *np.mean(found, axis=0)
            ),
            flush=True,
        )


def autoregression(data: Path) -> None:
    """Nats for each row of a held-out recording of mocap6, given its first row."""
    recordings = [
        own.iloc[:, 2:-1].to_numpy(float)
        for _, own in pd.read_csv(data / "sequences" / "mocap6.csv").groupby("seq_id")
    ]
    totals = np.zeros(3)
    for at, test in enumerate(recordings):
        train = recordings[:at] + recordings[at + 1 :]
        before, after = (
            np.vstack([own[rows] for own in train]) for rows in (slice(-1), slice(1, None))
        )
        before = np.c_[np.ones(len(before)), before]
        slopes = np.linalg.lstsq(before, after)[0]
        noise = stats.multivariate_normal(cov=np.cov((after - before @ slopes).T))
        totals[0] += noise.logpdf(test[1:] - slopes[0] - test[:-1] @ slopes[1:]).sum()
        for column, emission in enumerate(("autoregressive", "gaussian"), 1):
            model = hdphmt.HDPHMT(emission).fit(np.vstack(train), lengths=list(map(len, train)))
            totals[column] += model.score(test) - model.score(test[:1])
    print(
        "one VAR(1) {:.1f}, autoregressive {:.1f}, gaussian {:.1f}".format(
            *totals / sum(len(own) - 1 for own in recordings)
        )
    )


def engine(_: Path) -> None:
    """`hdphmt.inference` against hmmlearn on chains of 20,000 steps, and its CPU time."""
    from hmmlearn.hmm import GaussianHMM

    rng = np.random.default_rng(0)
    for n_states, is_left_to_right in (8, False), (64, False), (8, True):
        peer, child = GaussianHMM(n_states), rng.random((n_states, n_states))
        child = np.triu(child) + 2000 * np.eye(n_states) if is_left_to_right else child
        peer.startprob_, peer.transmat_ = (
            child[0] / child[0].sum(),
            child / child.sum(axis=1, keepdims=True),
        )
        peer.means_, peer.covars_ = rng.normal(0, 2, (n_states, 1)), np.ones((n_states, 1))
        values, seconds = peer.sample(20_000, 0)[0], []
        problem = (
            np.arange(20_000) - 1,
            peer.startprob_,
            peer.transmat_,
            stats.norm.logpdf(values, peer.means_.T),
        )
        for _ in range(9):
            started, found = time.process_time(), hdphmt.inference.marginals(*problem)
            seconds.append(time.process_time() - started)
        print(
            f"{n_states} states, left to right {is_left_to_right}: {1000 * min(seconds):.1f} ms; "
            "marginals differ by "
            f"{np.abs(found - peer.predict_proba(values)).max():.0e}, the log-likelihood by "
            f"{abs(hdphmt.inference.log_likelihood(*problem) - peer.score(values)):.0e}, "
            "the path in "
            f"{np.sum(hdphmt.inference.most_likely(*problem) != peer.predict(values))} steps"
        )


def dynamax(_: Path) -> None:
    """The CPU time of dynamax's compiled smoother on the same sizes, in both precisions."""
    import jax
    from dynamax.hidden_markov_model import hmm_smoother

    rng = np.random.default_rng(0)
    for is_double, n_states in product((True, False), (8, 64)):
        jax.config.update("jax_enable_x64", is_double)
        rows, seconds = rng.dirichlet(np.ones(n_states), n_states), []
        problem = list(map(jax.numpy.asarray, (rows[0], rows, rng.normal(size=(20_000, n_states)))))
        for _ in range(9):
            started = time.process_time()
            hmm_smoother(*problem).smoothed_probs.block_until_ready()
            seconds.append(time.process_time() - started)
        print(f"{n_states} states, {problem[0].dtype}: {1000 * min(seconds):.1f} ms")


if __name__ == "__main__":
    with warnings.catch_warnings(action="ignore"), hdphmt.runtime(n_jobs=1):
        run_parts([calibration, default_calibration, agreement, autoregression, engine, dynamax])
