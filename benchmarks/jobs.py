"""Every job's warm time, over FFDNet's on one 512 px picture; and how time and memory grow.

python benchmarks/jobs.py DATA [python] [commands] [threads] [first_run]

`python` and `commands` run each job at its size, and at ten times that.
"""

import os
import shutil
import tempfile
import tracemalloc
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any
from unittest import mock

import attrs
import numpy as np
import pandas as pd
import tifffile
from denoising import ffdnet
from measured_run import run_measured
from parts import run_parts
from scipy import ndimage, signal
from simulation import damage

import hdphmt
from hdphmt._io.images import list_images, read_grey, read_image
from hdphmt_core import Array

ROUNDS = 5


@attrs.frozen
class Job:
    """`call` runs it in Python. `command` does the same on `files`, by their keys."""

    name: str
    call: Callable[[], object]
    command: str
    files: dict[str, Any]


def _grown(array: Array, times: int, axes: tuple[int, int] = (0, 1)) -> Array:
    """Mirrored to `times` the area, which is 1 or 10."""
    widths = [(0, 0)] * array.ndim
    for axis, factor in zip(axes, (2, 5), strict=True):
        widths[axis] = 0, array.shape[axis] * (factor - 1) * (times > 1)
    return np.pad(array, widths, "symmetric")


def _gaussian(width: float, dimensions: int) -> Array:
    point = np.pad(np.ones((1,) * dimensions), int(3 * width + 1))
    return ndimage.gaussian_filter(point, width)


def _blurred(scene: Array, psf: Array) -> Array:
    mirrored = np.pad(scene, [(side // 2,) * 2 for side in psf.shape], "symmetric")
    return signal.fftconvolve(mirrored, psf / psf.sum(), "valid").clip(0)


def _rows(count: int, columns: int, rng: np.random.Generator) -> Array:
    states = rng.integers(4, size=count // 50).repeat(50)
    return rng.normal(rng.normal(0, 2, (4, columns))[states])


def jobs(data: Path, times: int) -> Iterator[Job]:
    rng, more = np.random.default_rng(0), np.random.default_rng(1)
    clean = _grown(read_grey(data / "set12" / "10.png").astype(float), times)
    noisy, photons = rng.normal(clean, 25), rng.poisson(clean / 4).astype(np.uint16)
    # No noise is found in the first picture, so that one would time only the estimate.
    colour = _grown(read_image(list_images(data / "camera/cc/noisy")[2]).pixels, times)
    small = rng.normal(_grown(clean[200:264, 200:264], times), 25)
    volume = _grown(tifffile.imread(data / "stacks/test/nuclei.tif").astype(float), times, (1, 2))

    def denoising(name: str, array: Array, flags: str = "", **options: Any) -> Job:
        call = partial(hdphmt.denoise, array, **options)
        return Job(name, call, f"denoise in.npy -o out.npy {flags}", {"in.npy": array})

    def preset(name: str) -> Job:
        return denoising(name, noisy, f"--sigma 25 --preset {name}", sigma=25, preset=name)

    yield from map(preset, ("default", "fast"))
    yield denoising("photon noise", photons)
    yield denoising("colour photograph", colour, "--channel-axis -1", channel_axis=-1)
    yield denoising("64 px", small)
    yield denoising("volume", rng.normal(volume, 25))
    flat, deep = _gaussian(1.6, 2), _gaussian(1.2, 3)
    # A Gaussian is separable. A shake's path is not, and a PSF with a halo needs the FFT.
    shake, haloed = damage.kernels(data)["k2"], np.pad(deep, 3) + _gaussian(2.2, 3) / 2
    for name, blurred, psf in (
        ("deblurring", rng.normal(ndimage.gaussian_filter(clean, 1.6), 2), flat),
        ("deblurring a volume", rng.poisson(ndimage.gaussian_filter(volume, 1.2) / 2), deep),
        ("deblurring a shake", more.normal(_blurred(clean, shake), 2), shake),
        ("a volume with a halo", more.poisson(_blurred(volume, haloed) / 2), haloed),
    ):
        files = {"in.npy": blurred, "psf.npy": psf}
        call = partial(hdphmt.deblur, blurred, psf)
        yield Job(name, call, "deblur in.npy -o out.npy --psf psf.npy", files)
    hole = _grown(np.pad(np.ones((20, 20), bool), 246), times)
    command = "inpaint in.npy -o out.npy --mask mask.npy --sigma 0"
    files = {"in.npy": clean, "mask.npy": hole}
    yield Job("inpainting", partial(hdphmt.inpaint, clean, hole, sigma=0), command, files)
    yield from map(preset, ("empirical-bayes", "transfer", "haar"))
    for count, columns in ((5000, 3), (1000, 120)):
        rows = _rows(count * times, columns, rng)
        name, files = f"HDPHMT, {columns} columns", {"in.csv": rows}
        yield Job(name, partial(hdphmt.HDPHMT().fit, rows), "segment in.csv -o out.csv", files)
    scenes = {
        f"in/{kind}/{path.name}": path
        for kind in ("coast", "forest", "highway", "street")
        for path in list_images(data / "scenes" / kind)[: 10 * times]
    }
    pictures, kinds = (
        list(map(read_grey, scenes.values())),
        [p.parent.name for p in scenes.values()],
    )
    call = partial(hdphmt.Categorizer().fit, pictures, kinds)
    yield Job("categorizer", call, "train categorizer in -o out.npz", scenes)
    yield denoising("signal", noisy.ravel()[: 4096 * times])
    frames = rng.poisson(clean / 4, (8, *clean.shape)).astype(np.uint16)
    call = partial(hdphmt.calibrate, [frames], axes="TYX")
    yield Job("calibrate", call, "calibrate in.npy -o out.toml --axes TYX", {"in.npy": frames})
    labels = np.add.outer(
        *(np.arange(n) // 16 * m for n, m in zip(clean.shape, (999, 1), strict=True))
    )
    command = "denoise in.npy -o out.npy --preset fast --labels labels.npy --table out.csv"
    call = partial(hdphmt.Denoiser("fast").restore(photons).measure, labels)
    yield Job("measure", call, command, {"in.npy": photons, "labels.npy": labels})


def _seconds(*calls: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """The least time of each. They take turns, so that a busy spell slows them alike."""
    return np.min([[timeit(call, number=1) for call in calls] for _ in range(rounds)], 0).tolist()


def _megabytes(call: Callable[[], object]) -> float:
    """The peak of what NumPy and Python allocate."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 2**20


def python(data: Path) -> None:
    network = partial(ffdnet(data, 2), np.random.default_rng(0).normal(100, 25, (512, 512)), 25)
    for job, large in zip(jobs(data, 1), jobs(data, 10), strict=True):
        job.call()
        memory, more = _megabytes(job.call), _megabytes(large.call)
        unit, own = _seconds(network, job.call, rounds=2 * ROUNDS)
        small, longer = _seconds(job.call, large.call, rounds=2)
        print(
            f"{job.name:22} {own:6.3f} s, {own / unit:5.2f} of FFDNet's {unit:.3f}; tenfold takes "
            f"{more / memory:4.1f} times the {memory:.0f} MB, and "
            f"{longer / small:4.1f} times as long",
            flush=True,
        )


def _command(job: Job) -> tuple[float, float, float]:
    start = Path.cwd()
    with tempfile.TemporaryDirectory() as folder:
        for name, content in job.files.items():
            (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                shutil.copy(content, path)
            elif path.suffix == ".csv":
                pd.DataFrame(content).add_prefix("x").to_csv(path, index=False)
            else:
                np.save(path, content)
        os.chdir(folder)
        try:
            return run_measured(*job.command.split(), "--quiet")
        finally:
            os.chdir(start)


def commands(data: Path) -> None:
    for job, large in zip(jobs(data, 1), jobs(data, 10), strict=True):
        (own, _, memory), (longer, _, more) = _command(job), _command(large)
        print(
            f"{job.name:22} {own:5.1f} s and {memory:4.0f} MB; "
            f"at ten times the size {longer:5.1f} s and {more:4.0f} MB",
            flush=True,
        )


def threads(data: Path) -> None:
    job = next(jobs(data, 1))

    def on(count: int) -> None:
        with hdphmt.runtime(n_jobs=count):
            job.call()

    one, two = _seconds(partial(on, 1), partial(on, 2), rounds=4 * ROUNDS)
    print(f"default: two threads are {one / two:.2f} times as fast as one")


def first_run(data: Path) -> None:
    job = next(jobs(data, 1))
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=cache):
        cold, warm = _command(job)[0], _command(job)[0]
    print(f"default: the first run takes {cold:.1f} s, and the second {warm:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts([python, commands, threads, first_run])
