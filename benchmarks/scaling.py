"""Time and peak memory against size. Each row is a process of its own.

python benchmarks/scaling.py
"""

import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np
import pywt

import hdphmt
from hdphmt_core import Dataset, Emission, Problem, Sampler, Topology, build, resolve, run_chains

Work = Callable[[], object]


def sweeps(pictures: int) -> tuple[Work, int]:
    """Five blocked sweeps at K = 32 on pyramids of 256 px: 152,576 nodes of 8 values each."""
    rng, tree = np.random.default_rng(0), resolve(Topology, "quadtree")
    sides = (32, 64, 128, 256, 256)
    data = Dataset(
        tree.observe([rng.standard_normal((side, side, 8), np.float32) for side in sides])
        for _ in range(pictures)
    )
    problem = Problem(data, resolve(Emission, "zero-mean-gaussian").bind(data.some_values(rng)))
    sampler = build(Sampler, {"name": "blocked", "sweeps": 5})
    held = sum(item.values.nbytes + item.group.nbytes for item in data.observed)
    return lambda: run_chains(sampler, problem, rng), held


def training(pictures: int) -> tuple[Work, int]:
    """`Denoiser("transfer").fit` on crops of 128 px."""
    corners = np.random.default_rng(0).integers(384, size=(pictures, 2))
    camera = pywt.data.camera()
    crops = [camera[top : top + 128, left : left + 128] for top, left in corners]
    return lambda: hdphmt.Denoiser("transfer").fit(crops), pictures * 12 * 149 * (32 + 1)


def measure(job: Callable[[int], tuple[Work, int]], size: int) -> str:
    job(1)[0]()
    work, held = job(size)
    started = time.perf_counter()
    work()
    seconds = time.perf_counter() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return f"| {job.__name__} | {size} | {seconds:.2f} | {peak:.0f} | {held / 2**20:.0f} |"


if __name__ == "__main__":
    print("| Work | Pictures | Seconds | Peak MB | Of which features |\n|---|---|---|---|---|")
    for job, size in [*product([sweeps], [1, 10, 100]), *product([training], [4, 40, 400])]:
        with ProcessPoolExecutor(1) as fresh:
            print(fresh.submit(measure, job, size).result(), flush=True)
