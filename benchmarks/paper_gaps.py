"""Why three results differ from the papers': python benchmarks/paper_gaps.py DATA [PART...]"""

from pathlib import Path

import numpy as np
from categorization import Run, accuracy, measure
from denoising import pairs
from parts import run_parts
from scene_splits import EIGHT

import hdphmt
from hdphmt._io.images import list_images
from hdphmt._metrics import psnr


def orientations(data: Path) -> None:
    """Six and eight orientations under more and less dither, on two splits."""
    for count, dither in (6, 1), (8, 1), (8, 4), (8, 10):
        settings = {"features.orientations": count, "features.dither": dither}
        run = Run(EIGHT, 100, 50, {"tree": ("steerable-hmt", settings)})
        results = [measure(run, data / "scenes", seed) for seed in (0, 1)]
        scores = [accuracy(one["tree"], one["truth"], list(range(8))) for one in results]
        print(f"{count} orientations, dither {dither}: {np.round(scores, 1)}", flush=True)


def starts(data: Path) -> None:
    """The states in use after more and more sweeps, from one state and from 64."""
    pictures = list_images(data / "scenes" / "coast")[:5]
    features = {"name": "scene-steerable", "size": 32, "levels": 3, "dither": 1}
    for start in 1, 64:
        sampler = {"name": "collapsed", "max_states": start, "sweeps": 3000}
        model = hdphmt.ImageModel(settings={"features": features, "sampler": sampler}).fit(pictures)
        counts = model._task.tree.fit.trace["n_states"][0]
        means = {end: float(counts[end * 2 // 3 : end].mean().round(1)) for end in (30, 300, 3000)}
        print(f"from {start}: {means}", flush=True)


def haar(data: Path) -> None:
    """Haar's lead over the steerable pyramid, on Set12's plain pictures and its textured ones."""
    plain = {"features.level_gain": 1, "stages.0.noise_inflation": 1, "sampler.clean_rounds": 1}
    for sigma in 10, 75:
        every = pairs(data / "set12", sigma)
        for name, numbers in ("plain", (0, 1, 2)), ("textured", (7, 8, 9)):
            crops = [[one[-256:, -256:] for one in every[number]] for number in numbers]
            own, ours, bare = (
                np.mean([psnr(c, hdphmt.denoise(n, sigma, **how)) for c, n in crops])
                for how in (
                    {"preset": "haar"},
                    {"preset": "empirical-bayes"},
                    {"preset": "empirical-bayes", "settings": plain},
                )
            )
            print(
                f"sigma {sigma}, {name}: {own - ours:+.2f} dB; as printed {own - bare:+.2f}",
                flush=True,
            )


if __name__ == "__main__":
    run_parts([orientations, starts, haar])
