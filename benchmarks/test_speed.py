"""The engine's speed, each figure beside what it is compared with.

pytest benchmarks --benchmark-columns=min,median
"""

import shlex
import subprocess
import sys
import time
from timeit import timeit

import numpy as np
import pytest
import pywt
from peers import chain_jobs
from PIL import Image
from threadpoolctl import threadpool_limits

from hdphmt import runtime
from hdphmt_core import (
    Dataset,
    Emission,
    FeatureTransform,
    Inference,
    Problem,
    Sampler,
    Topology,
    build,
    resolve,
)

THREADS = [1, 2]
ROUNDS = 15
# OpenBLAS's threads spin for a while after a product, and would take the sweep's cores.
BLAS_SPIN_SECONDS = 0.2


def started(problem, n_states, sweeps=1):
    rng, sampler = (
        np.random.default_rng(0),
        build(Sampler, {"name": "blocked", "max_states": n_states}),
    )
    state = sampler.init(problem, rng, None)
    for _ in range(sweeps):
        state = sampler.step(problem, state, rng)[0]
    return sampler, state, rng


def steerable_sweep():
    """A sweep of 512 px at K = 128, and the operations of its evidence and message products."""
    picture = pywt.data.ascent().astype(float)
    levels = resolve(FeatureTransform, "steerable-pyramid").forward(picture)
    observed = resolve(Topology, "quadtree").observe(levels)
    emission = build(Emission, {"name": "zero-mean-gaussian", "scale": 1}).bind(observed.values)
    problem = Problem(Dataset([observed]), emission)
    sampler, state, rng = started(problem, 128, sweeps=2)

    def sweep():
        assert sampler.step(problem, state, rng)[1]["n_states"] == 128

    n_children = np.count_nonzero(observed.forest.parent >= 0)
    return sweep, 2 * 128 * (37 * len(observed.forest) + 128 * n_children)


@pytest.mark.benchmark(group="sweep")
@pytest.mark.parametrize("threads", THREADS)
def test_blocked_sweep(benchmark, threads):
    with runtime(n_jobs=threads):
        benchmark.pedantic(steerable_sweep()[0], rounds=10)


def test_sweep_against_the_matrix_product(capsys):
    """The four are timed in turn, so that a shared machine's changes of pace hit all alike."""
    sweep, operations = steerable_sweep()
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    rates = np.empty((ROUNDS, len(THREADS), 2))
    for turn in range(ROUNDS):
        for at, threads in enumerate(THREADS):
            with threadpool_limits(threads):
                rates[turn, at, 0] = 2 * 2048**3 / timeit(lambda: matrix @ matrix, number=2) * 2
            time.sleep(BLAS_SPIN_SECONDS)
            with runtime(n_jobs=threads):
                rates[turn, at, 1] = operations / timeit(sweep, number=1)
    medians = np.median(rates, axis=0) / 1e9
    with capsys.disabled():
        for threads, (product, ours) in zip(THREADS, medians, strict=True):
            print(f"\n{threads} thread(s): product {product:.0f}, sweep {ours:.0f} GFLOP/s", end="")
            print(f", {ours / product:.0%}", end="")
        print(
            "\nGain of two threads: product {:.2f}, sweep {:.2f}".format(*medians[1] / medians[0])
        )


@pytest.mark.benchmark(group="chain marginals")
def test_chain_marginals(benchmark):
    benchmark(chain_jobs()["hdphmt"])


@pytest.mark.benchmark(group="scene likelihood")
@pytest.mark.parametrize("threads", THREADS)
def test_sift_likelihood(benchmark, threads):
    """The papers' 128 grid, 1,000 words and K = 200, with the model prepared beforehand."""
    rng, tree = np.random.default_rng(0), build(Topology, {"name": "quadtree", "root_grid": [8, 4]})
    picture = pywt.data.camera().astype(float)
    sift = build(FeatureTransform, {"name": "dense-sift", "words": 1000, "grid": 128})
    levels = sift.fit([picture, pywt.data.ascent().astype(float)], rng).forward(picture)
    data = Dataset([tree.observe(levels)])
    problem = Problem(data, resolve(Emission, "multinomial").bind(np.array([[999]])))
    with runtime(n_jobs=threads):
        inference = Inference(problem.emission, started(problem, 200)[1].draw)
        benchmark(lambda: Dataset([tree.observe(levels)]).total(inference.log_likelihood))


@pytest.mark.benchmark(group="whole process")
@pytest.mark.parametrize(
    "arguments",
    [
        "-c 'import hdphmt'",
        "-m hdphmt --help",
        "-m hdphmt denoise in.png -o out.png --preset fast --overwrite",
    ],
    ids=["import", "help", "denoise"],
)
def test_process(benchmark, tmp_path, arguments):
    noisy = pywt.data.camera() + 25 * np.random.default_rng(0).standard_normal((512, 512))
    Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(tmp_path / "in.png")
    command = [sys.executable, *shlex.split(arguments)]
    options = {"cwd": tmp_path, "check": True, "capture_output": True}
    benchmark.pedantic(subprocess.run, (command,), options, rounds=5, warmup_rounds=1)
