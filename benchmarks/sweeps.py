"""CPU time of a blocked sweep at the papers' size, for each picture, on one thread.

    python benchmarks/sweeps.py DATA [OTHER_PYTHON]

Both kinds of feature, 200 states, 20 pictures of coasts, after 10 sweeps. With the interpreter of
another release, the two take turns, so that a busy machine slows both alike.
"""

import subprocess
import sys
import time
from pathlib import Path

import attrs
import numpy as np
from PIL import Image

import hdphmt
import hdphmt_core as core

N_PICTURES, WARM_SWEEPS, TURNS = 20, 10, 5
KINDS = {
    "sift": ({"name": "dense-sift", "words": 1000, "grid": 128}, {"name": "multinomial"}),
    "sp5": ({"name": "scene-steerable", "dither": 1}, {"name": "zero-mean-gaussian", "scale": 1}),
}


def serve(data: Path, kind: str) -> None:
    """For each number of updates on standard input, print a sweep's milliseconds a picture."""
    rng, files = np.random.default_rng(0), sorted((data / "scenes" / "coast").iterdir())
    pictures = [np.asarray(Image.open(file).convert("L"), float) for file in files[:N_PICTURES]]
    features = core.build(core.FeatureTransform, KINDS[kind][0]).fit(pictures, rng)
    topology = core.build(core.Topology, {"name": "quadtree", "root_grid": [8, 4]})
    nodes = core.Dataset(topology.observe(features.forward(picture)) for picture in pictures)
    emission = core.build(core.Emission, KINDS[kind][1]).bind(nodes.some_values(rng))
    settings = {"max_states": 200, "alpha": 10, "gamma": 10, "updates_per_sweep": 4}
    sampler = core.build(core.Sampler, {"name": "blocked", "sweeps": WARM_SWEEPS, **settings})
    problem = core.Problem(nodes, emission)
    tree = core.TreeModel(features=features, topology=topology, emission=emission, sampler=sampler)
    start = core.run_chains(sampler, problem, rng, core.word_start(tree, problem, rng)).draws[-1]
    chains = {}
    for updates in map(int, sys.stdin):
        own = attrs.evolve(sampler, updates_per_sweep=updates)
        if updates not in chains:
            chains[updates] = own.step(problem, own.init(problem, rng, start), rng)[0]
        started = time.process_time()
        chains[updates], figures = own.step(problem, chains[updates], rng)
        print(1000 * (time.process_time() - started) / N_PICTURES, figures["n_states"], flush=True)


def main(data: str, *others: str) -> None:
    print("features  updates  ms a picture (states in use): this release, then any other")
    for kind in KINDS:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        servers = [
            subprocess.Popen([python, __file__, "--serve", data, kind], **pipes)
            for python in (sys.executable, *others)
        ]
        found = np.empty((TURNS, 2, len(servers), 2))
        for turn, row, column in np.ndindex(found.shape[:3]):
            print((1, N_PICTURES)[row], file=servers[column].stdin, flush=True)
            found[turn, row, column] = servers[column].stdout.readline().split()
        for server in servers:
            server.communicate()
        for updates, row in zip((1, N_PICTURES), np.median(found, axis=0), strict=True):
            print(f"{kind:9} {updates:7} ", *(f"{ms:6.1f} ({used:.0f})" for ms, used in row))


if __name__ == "__main__":
    if sys.argv[1] == "--serve":
        with hdphmt.runtime(n_jobs=1):
            serve(Path(sys.argv[2]), sys.argv[3])
    else:
        main(*sys.argv[1:])
