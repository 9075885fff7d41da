"""Signals and volumes: python benchmarks/signals.py DATA [PART...]"""

import resource
import time
from itertools import product
from pathlib import Path

import numpy as np
import pywt
import pywt.data
import tifffile
from parts import run_parts
from skimage.restoration import denoise_wavelet

import hdphmt
from hdphmt._io.images import list_images
from hdphmt._metrics import add_noise, psnr

FAMILIES = ("haar", "db2", "db4", "sym4", "sym8", "coif3")
SEEDS = range(3)


def thresholded(noisy: np.ndarray, family: str, threshold: float) -> np.ndarray:
    """Translation-invariant hard thresholding (Coifman and Donoho 1995), of unit noise."""
    smooth, *details = pywt.swt(noisy, family, 6, trim_approx=True)
    return pywt.iswt([smooth, *(pywt.threshold(one, threshold, "hard") for one in details)], family)


def standard(_: Path) -> None:
    """Errors in dB under the noise. The peers get the true noise, and their best settings."""
    rows = []
    print("signal, SNR: ours, scikit-image, thresholding, coverage of the 90% interval")
    for name, snr in product(("Blocks", "Bumps", "HeaviSine", "Doppler", "ecg"), (3, 7)):
        clean = pywt.data.ecg() if name == "ecg" else pywt.data.demo_signal(name, 2048)
        clean = clean * snr / clean.std()
        noisy = [np.random.default_rng(seed).normal(clean) for seed in SEEDS]

        def gain(estimates: list[np.ndarray], clean: np.ndarray = clean) -> float:
            return -10 * float(np.log10(np.mean((np.array(estimates) - clean) ** 2)))

        ours = [hdphmt.Denoiser().restore(one) for one in noisy]
        shrunk = max(gain([denoise_wavelet(one, 1, each) for one in noisy]) for each in FAMILIES)
        choices = product(FAMILIES, (3, 3.5, np.sqrt(2 * np.log(len(clean)))))
        cut = max(gain([thresholded(one, *choice) for one in noisy]) for choice in choices)
        coverage = np.mean([np.abs(one.mean - clean) < 1.645 * one.std for one in ours])
        rows.append([gain([one.mean for one in ours]), shrunk, cut, coverage])
        print(f"{name}, {snr}: {np.round(rows[-1], 2)}", flush=True)
    print(f"mean: {np.round(np.mean(rows, axis=0), 2)}")


def million(_: Path) -> None:
    """Run it alone for its memory."""
    clean = 20 * np.resize(pywt.data.demo_signal("Doppler", 4096), 10**6)
    started = time.process_time()
    error = np.std(hdphmt.denoise(np.random.default_rng(0).normal(clean)) - clean)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # KiB on Linux
    print(f"error {error:.3f}, {time.process_time() - started:.0f} CPU s, {peak:.2f} GB")


def depth(data: Path) -> None:
    """`haar` at sigma 25, with a stack's depth and plane by plane."""
    rows = []
    for path in list_images(data / "stacks" / "test"):
        clean = tifffile.imread(path).astype(float)
        noisy, how = add_noise(clean, 25, path.name), {"axes": "ZYX", "preset": "haar"}
        both = (hdphmt.denoise(noisy, 25, neighbours=flag, **how) for flag in (True, False))
        rows.append([psnr(clean, one) for one in both])
        print(f"{path.stem}: {np.round(rows[-1], 2)}", flush=True)
    print(f"mean: {np.round(np.mean(rows, axis=0), 2)}")


if __name__ == "__main__":
    run_parts([standard, million, depth])
