"""The engine's speed, each figure beside what it is compared with.

pytest benchmarks --benchmark-columns=min,median
"""

import shlex
import subprocess
import sys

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


def started(problem, n_states, sweeps=1):
    rng, sampler = (
        np.random.default_rng(0),
        build(Sampler, {"name": "blocked", "max_states": n_states}),
    )
    state = sampler.init(problem, rng, None)
    for _ in range(sweeps):
        state = sampler.step(problem, state, rng)[0]
    return sampler, state, rng


def record(benchmark, capsys, name, value):
    benchmark.extra_info[name] = value
    with capsys.disabled():
        print(f"\n{benchmark.name}: {name} = {value:.1f}", end=" ")


@pytest.mark.benchmark(group="sweep")
@pytest.mark.parametrize("threads", THREADS)
def test_matrix_product(benchmark, capsys, threads):
    matrix = np.random.default_rng(0).random((2048, 2048), np.float32)
    with threadpool_limits(threads):
        benchmark.pedantic(np.matmul, (matrix, matrix), rounds=10, warmup_rounds=1)
    record(benchmark, capsys, "GFLOP/s", 2 * 2048**3 / benchmark.stats["median"] / 1e9)


@pytest.mark.benchmark(group="sweep")
@pytest.mark.parametrize("threads", THREADS)
def test_blocked_sweep(benchmark, capsys, threads):
    """512 px, K = 128. Only the evidence and message products are counted as operations."""
    levels = resolve(FeatureTransform, "steerable-pyramid").forward(
        pywt.data.ascent().astype(float)
    )
    observed = resolve(Topology, "quadtree").observe(levels)
    emission = build(Emission, {"name": "zero-mean-gaussian", "scale": 1}).bind(observed.values)
    problem = Problem(Dataset([observed]), emission)
    with runtime(n_jobs=threads):
        sampler, state, rng = started(problem, 128, sweeps=2)
        _, figures = benchmark.pedantic(sampler.step, (problem, state, rng), rounds=10)
    assert figures["n_states"] == 128
    n_children = np.count_nonzero(observed.forest.parent >= 0)
    operations = 2 * 128 * (37 * len(observed.forest) + 128 * n_children)
    record(benchmark, capsys, "GFLOP/s", operations / benchmark.stats["median"] / 1e9)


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
