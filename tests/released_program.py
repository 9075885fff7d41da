"""A user's program, written for the release of format 1. It must run on every later one.

Run in that release, `python released_program.py` records what `test_released.py` compares with.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pywt
import tifffile

import hdphmt
from hdphmt.cli import main
from hdphmt.noise import PoissonGaussianNoise

FOLDER = Path(__file__).parent / "fixtures/released"
CLEAN = pywt.data.camera()[100:164, 200:280].astype(float)


def errors(scratch):
    """The root mean square error of each way to denoise."""
    rng = np.random.default_rng(0)
    noisy, counts = CLEAN + rng.normal(0, 20, CLEAN.shape), rng.poisson(CLEAN / 8)
    colour = CLEAN[..., None] + rng.normal(0, 20, (*CLEAN.shape, 3))
    tifffile.imwrite(scratch / "in.tif", noisy.astype(np.float32))
    command = f"denoise {scratch}/in.tif -o {scratch}/out.tif --sigma 20 --preset fast --jobs 1"
    main([*command.split(), "--set", "stages.1.rounds=2"], standalone_mode=False)
    photons = PoissonGaussianNoise(gain=1)
    results = {
        "default": hdphmt.denoise(noisy, 20),
        "colour": hdphmt.denoise(colour, 20, channel_axis=-1, preset="fast").mean(axis=-1),
        "photons": 8 * hdphmt.Denoiser("fast").restore(counts, noise=photons).mean,
        "settings": hdphmt.denoise(noisy, 20, settings={"stages.0.shifts": 3, "tile": 128}),
        "command": tifffile.imread(scratch / "out.tif"),
        "own preset": hdphmt.denoise(noisy, 20, preset=FOLDER / "preset.toml"),
        "own model": hdphmt.load(FOLDER / "patch-tree.npz").restore(noisy, 20).mean,
    }
    return {name: np.sqrt(np.mean((found - CLEAN) ** 2)) for name, found in results.items()}


if __name__ == "__main__":
    small = {"sampler.max_states": 16, "sampler.sweeps": 2}
    hdphmt.Denoiser(settings=small).fit([pywt.data.ascent()[:96, :96]]).save(
        FOLDER / "patch-tree.npz"
    )
    with tempfile.TemporaryDirectory() as scratch:
        recorded = {"errors": errors(Path(scratch))}
    (FOLDER / "recorded.json").write_text(json.dumps(recorded, indent=1) + "\n")
