"""Quality and wall time beside other libraries, in one run.

    python benchmarks/peers.py [FIGURE.png]

The picture is PyWavelets' `camera`, 512 px, with noise of 25. Each time is a warm call's.
"""

import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pywt

import hdphmt
from hdphmt._metrics import add_noise, psnr
from hdphmt_core import (
    Array,
    Dataset,
    Emission,
    FeatureTransform,
    Forest,
    Inference,
    Observed,
    Problem,
    Sampler,
    build,
    resolve,
)

SIGMA = 25
CLEAN = pywt.data.camera().astype(float)
PRESETS = ("fast", "default", "best", "empirical-bayes", "transfer", "haar")
PEERS = ("bm3d", "scikit-image non-local means", "scikit-image wavelet", "OpenCV non-local means")


def denoiser(name: str) -> Callable[[Array], Array]:
    """The peers' settings are those that their manuals advise for a known sigma."""
    if name in PRESETS:
        model = hdphmt.Denoiser(name)
        return lambda noisy: model.restore(noisy, SIGMA).mean
    if name == "bm3d":
        import bm3d

        return partial(bm3d.bm3d, sigma_psd=SIGMA)
    if name.startswith("OpenCV"):
        import cv2

        return lambda noisy: cv2.fastNlMeansDenoising(
            noisy.clip(0, 255).round().astype("u1"), h=SIGMA
        )
    from skimage import restoration

    if name.endswith("wavelet"):
        return partial(restoration.denoise_wavelet, sigma=SIGMA)
    return partial(
        restoration.denoise_nl_means, patch_size=5, patch_distance=6, h=0.6 * SIGMA, sigma=SIGMA
    )


def timed(work: Callable[[], Any], most_seconds: float = 2.0) -> tuple[Any, float]:
    """The result, and the median time of up to five calls."""
    times: list[float] = []
    while len(times) < 5 and sum(times) < most_seconds:
        started = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - started)
    return result, float(np.median(times))


def measure_denoiser(name: str) -> tuple[float, float, float]:
    noisy, function = add_noise(CLEAN, SIGMA, "camera"), denoiser(name)
    function(noisy[:96, :96])
    result, seconds = timed(partial(function, noisy))
    return psnr(CLEAN, result), seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def sift_jobs() -> dict[str, Callable[[], Any]]:
    import cv2

    picture = CLEAN[::2, ::2]
    ours = build(FeatureTransform, {"name": "dense-sift", "words": 0})
    ours = ours.fit([picture], np.random.default_rng(0))
    points = [
        cv2.KeyPoint((column + 0.5) * step, (row + 0.5) * step, 4 * step / 6)
        for step in (256 // len(level) for level in ours.forward(picture))
        for row, column in np.ndindex(256 // step, 256 // step)
    ]
    theirs = partial(cv2.SIFT.create().compute, picture.astype("u1"), points)
    return {"hdphmt": partial(ours.forward, picture), "OpenCV": theirs}


def chain_jobs() -> dict[str, Callable[[], Any]]:
    from hmmlearn.hmm import GaussianHMM

    rng = np.random.default_rng(0)
    values = rng.standard_normal((20_000, 2))
    data = Dataset([Observed(Forest(np.arange(20_000) - 1, np.zeros(20_000, int)), values)])
    problem = Problem(data, resolve(Emission, "zero-mean-gaussian").bind(values))
    sampler = build(Sampler, {"name": "blocked", "max_states": 64})
    draw = sampler.step(problem, sampler.init(problem, rng, None), rng)[0].draw

    def ours(backend: str) -> Array:
        with hdphmt.runtime(backend=backend):
            inference = Inference(problem.emission, draw)
            return data.per_node(lambda batch: inference.marginals(batch).probabilities)

    def theirs(implementation: str) -> Any:
        peer = GaussianHMM(64, "full", implementation=implementation)
        peer.startprob_, peer.transmat_ = draw.transitions.root[0], draw.transitions.child[0]
        peer.means_, peer.covars_ = np.zeros((64, 2)), draw.parameters["covariance"]
        return peer.predict_proba(values)

    np.testing.assert_allclose(ours("numba"), theirs("scaling"), atol=1e-6)
    return {
        "hdphmt": partial(ours, "numba"),
        "hmmlearn, scaling": partial(theirs, "scaling"),
        "hmmlearn, log": partial(theirs, "log"),
        "hdphmt's reference": partial(ours, "reference"),
    }


def draw(found: dict[str, tuple[float, float, float]], path: Path) -> None:
    from hdphmt.plots.canvas import panels, save_figure

    figure, ((axes,),) = panels(1, 1, 7.0, 4.4)
    for name, (quality, seconds, _) in found.items():
        axes.plot(seconds, quality, "oC0" if name in PRESETS else "sC1")
        axes.annotate(name, (seconds, quality), (5, 3), textcoords="offset points", size=8)
    axes.set(xscale="log", xlabel="seconds for 512 x 512", ylabel="PSNR, dB")
    axes.margins(0.1)
    axes.grid(alpha=0.3)
    save_figure(figure, path)


def main() -> None:
    found = {}
    print("| Denoiser | PSNR | Seconds | Peak MB |\n|---|---|---|---|")
    for name in (*PRESETS, *PEERS):
        with ProcessPoolExecutor(1) as fresh:
            found[name] = fresh.submit(measure_denoiser, name).result()
        print("| {} | {:.2f} | {:.2f} | {:.0f} |".format(name, *found[name]), flush=True)
    print("\n| Job | Library | ms |\n|---|---|---|")
    for job, by_library in {
        "5,440 SIFT descriptors": sift_jobs(),
        "Chain marginals": chain_jobs(),
    }.items():
        for library, work in by_library.items():
            print(f"| {job} | {library} | {1000 * timed(work)[1]:.0f} |", flush=True)
    if sys.argv[1:]:
        draw(found, Path(sys.argv[1]))


if __name__ == "__main__":
    main()
