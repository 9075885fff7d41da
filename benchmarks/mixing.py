"""Whether chains on pictures forget their start: python benchmarks/mixing.py DATA [CATEGORY...]

The first five pictures of a category, as 6,720 nodes of a small steerable pyramid. One chain starts
from one state, and another from a hundred. Figures are means over the last fifth of the sweeps.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image

import hdphmt
import hdphmt_core as core

FEATURES = {"name": "scene-steerable", "size": 32, "levels": 3, "dither": 1}
SAMPLER = {"max_states": 100, "alpha": 10, "gamma": 10, "split_merge": 8, "sweeps": 1500}
N_SEEDS = 3


def five_pictures(folder: Path) -> core.Problem:
    features = core.build(core.FeatureTransform, FEATURES)
    pictures = (np.asarray(Image.open(f).convert("L"), float) for f in sorted(folder.iterdir())[:5])
    observe = core.resolve(core.Topology, "quadtree").observe
    nodes = core.Observed.joined([observe(features.forward(p)) for p in pictures])
    emission = core.build(core.Emission, {"name": "zero-mean-gaussian", "scale": 1})
    return core.Problem(core.Dataset([nodes]), core.bind(emission, nodes))


def main(data: str, *categories: str) -> None:
    sampler = core.build(core.Sampler, {"name": "blocked", "n_chains": 2, **SAMPLER})
    print("category, seed: states from one and from many; nats a node from one and from many")
    for seed in range(N_SEEDS):
        for category in categories or ("coast", "tallbuilding"):
            problem, rng = (
                five_pictures(Path(data, "scenes", category)),
                np.random.default_rng(seed),
            )
            fit = core.run_chains(sampler, problem, rng, [None, sampler.first_draw(problem, rng)])
            last = {
                key: row[:, -sampler.sweeps // 5 :].mean(axis=1) for key, row in fit.trace.items()
            }
            nats = last["log_likelihood"] / problem.data.n_nodes
            print(f"{category}, {seed}:", last["n_states"].round(1), nats.round(3), flush=True)


if __name__ == "__main__":
    with hdphmt.runtime(n_jobs=1):
        main(*sys.argv[1:])
