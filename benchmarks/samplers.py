"""Effective samples per second of the two Gibbs samplers, on one core.

    python benchmarks/samplers.py

Both are judged on one label-free quantity: the data's log-likelihood under each sweep's draw,
which is computed outside the timing.
"""

import time

import numpy as np

from hdphmt import runtime
from hdphmt_core import (
    Dataset,
    Emission,
    Fit,
    Inference,
    Observed,
    Problem,
    Sampler,
    Topology,
    Transitions,
    build,
    resolve,
    simulate_states,
)

SWEEPS, BURN_IN, CHAINS = 1000, 250, 2


def three_states(rng: np.random.Generator) -> Problem:
    """16 quadtrees of 85 nodes, whose states are sticky and overlap."""
    forest = resolve(Topology, "quadtree").build(((4, 4), (8, 8), (16, 16), (32, 32)))
    truth = Transitions(np.full((1, 3), 1 / 3), np.tile(0.1 + 0.7 * np.eye(3), (4, 1, 1)))
    deviations = np.array([1, 3, 9])[simulate_states(forest, truth, rng)]
    values = deviations[:, None] * rng.standard_normal((len(forest), 2))
    emission = resolve(Emission, "zero-mean-gaussian").bind(values)
    return Problem(Dataset([Observed(forest, values)]), emission)


def main() -> None:
    rng = np.random.default_rng(0)
    problem = three_states(rng)
    print("| Sampler | ms a sweep | R-hat | Effective samples | A second |\n|---|---|---|---|---|")
    for name in ("blocked", "collapsed"):
        sampler = build(Sampler, {"name": name, "max_states": 16, "alpha": 3, "gamma": 1})
        trace, seconds = np.empty((CHAINS, SWEEPS)), np.empty((CHAINS, SWEEPS))
        for chain in range(CHAINS):
            state = sampler.init(problem, rng, None)
            for sweep in range(SWEEPS):
                started = time.process_time()
                state = sampler.step(problem, state, rng)[0]
                seconds[chain, sweep] = time.process_time() - started
                inference = Inference(problem.emission, sampler.draw(problem, state, rng))
                trace[chain, sweep] = problem.data.total(inference.log_likelihood)
        found, kept = Fit((), {"fit": trace}, BURN_IN).diagnostics()["fit"], seconds[:, BURN_IN:]
        print(
            f"| {name} | {1000 * kept.mean():.1f} | {found['r_hat']:.2f} | {found['ess']:.0f} "
            f"| {found['ess'] / kept.sum():.0f} |"
        )


if __name__ == "__main__":
    with runtime(n_jobs=1):
        main()
