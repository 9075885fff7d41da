"""Time, memory and tiling on large pictures. Needs no data.

python benchmarks/large_images.py [photo] [tiles] [stack] [--preset P] [--megapixels N]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import skimage.data
import tifffile
from measured_run import run_measured
from simulation.noise import Floats

import hdphmt
from hdphmt_core import Array

SIGMA = 20


def repeated(picture: Array, height: int, width: int) -> Array:
    """Mirrored copies, so that every size has the same kind of content."""
    extra = [(0, height - picture.shape[0]), (0, width - picture.shape[1]), (0, 0)]
    return np.pad(picture, extra[: picture.ndim], mode="symmetric")


def noisy_bytes(clean: Array) -> Array:
    rng = np.random.default_rng(0)
    return np.stack([rng.normal(row, SIGMA).clip(0, 255).round().astype(np.uint8) for row in clean])


def run_command(pixels: Array, options: list[str]) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes of `hdphmt denoise` on these pixels."""
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder) / "noisy.tif"
        tifffile.imwrite(source, pixels)
        return run_measured("denoise", source, "-o", Path(folder) / "clean.tif", *options)


def photo(arguments: argparse.Namespace, options: list[str]) -> None:
    small = skimage.data.astronaut()
    height = round(1000 * (arguments.megapixels / 1.5) ** 0.5)
    large = noisy_bytes(repeated(small, height, height * 3 // 2))
    wall, cpu, megabytes = run_command(large, options)
    denoiser = hdphmt.Denoiser(arguments.preset, channel_axis=-1, n_jobs=arguments.jobs)
    denoiser.restore(large[:512, :512])
    start = time.perf_counter(), time.process_time()
    denoiser.restore(large[:512, :512])
    small_wall, small_cpu = time.perf_counter() - start[0], time.process_time() - start[1]
    ratio = large[..., 0].size / 512**2
    print(f"{large.shape}, file to file: {wall:.0f} s, {cpu:.0f} CPU s, {megabytes:.0f} MB")
    print(f"512x512, warm, in memory: {small_wall:.2f} s, {small_cpu:.2f} CPU s")
    print(
        f"time a pixel, large over small: {wall / ratio / small_wall:.2f}; "
        f"CPU {cpu / ratio / small_cpu:.2f}"
    )


def tiles(arguments: argparse.Namespace, _: list[str]) -> None:
    clean = repeated(skimage.data.camera(), 2048, 2048).astype(float)
    noisy = np.random.default_rng(0).normal(clean, SIGMA)
    whole, tiled = (
        hdphmt.denoise(noisy, preset=arguments.preset, settings=settings, n_jobs=arguments.jobs)
        for settings in ({"tile": 2048}, {})
    )

    def psnr(estimate: Floats, part: slice = slice(None)) -> float:
        return float(10 * np.log10(255**2 / np.mean((estimate - clean)[:, part] ** 2)))

    seam = slice(1024 - 8, 1024 + 8)
    print(f"whole {psnr(whole):.3f} dB, tiled {psnr(tiled):.3f} dB")
    print(f"along the seam: whole {psnr(whole, seam):.3f} dB, tiled {psnr(tiled, seam):.3f} dB")


def stack(_: argparse.Namespace, options: list[str]) -> None:
    """A camera that pans by a pixel every other frame, and the error of each frame in a cycle."""
    scene, rng = repeated(skimage.data.camera(), 512, 1536), np.random.default_rng(0)

    def clean(frame: int) -> Array:
        return scene[:, frame // 2 : frame // 2 + 512] + 100.0

    for count in (50, 2000):
        with tempfile.TemporaryDirectory() as folder:
            source, result = Path(folder, "noisy.tif"), Path(folder, "clean.tif")
            frames = (
                rng.normal(clean(n), SIGMA).round().clip(0).astype("u2") for n in range(count)
            )
            layout = {"shape": (count, 512, 512), "dtype": "u2", "metadata": {"axes": "TYX"}}
            tifffile.imwrite(source, frames, imagej=True, **layout)
            wall, _, megabytes = run_measured("denoise", source, "-o", result, *options)
            found = tifffile.memmap(result)
            errors = np.array([np.mean((found[n] - clean(n)) ** 2) for n in range(count)])
        steps = np.abs(10 * np.diff(np.log10(errors[4:-4])))
        print(
            f"{count} frames: {wall / count:.3f} s a frame, {megabytes:.0f} MB; from one frame to "
            f"the next the error changes by {steps.mean():.2f} dB, and at most {steps.max():.2f}"
        )


def main() -> None:
    parts = {"stack": stack, "photo": photo, "tiles": tiles}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default all")
    parser.add_argument("--preset", default="default")
    parser.add_argument("--megapixels", type=float, default=24)
    parser.add_argument("--jobs", type=int, default=-1)
    arguments = parser.parse_args()
    for part in sorted(arguments.parts or parts, key=list(parts).index):
        parts[part](arguments, ["--preset", arguments.preset, "--jobs", str(arguments.jobs)])


if __name__ == "__main__":
    main()
