"""Denoising stacks with their neighbours, beside the bm4d package.

python benchmarks/stacks.py quality DATA --preset default --sigma 25
python benchmarks/stacks.py speed DATA
python benchmarks/stacks.py exposures DATA
python benchmarks/stacks.py unrelated DATA
python benchmarks/stacks.py events
python benchmarks/stacks.py shared
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import numpy as np
import pywt
import tifffile
from PIL import Image
from scipy import ndimage

import hdphmt
from hdphmt._metrics import psnr
from hdphmt.noise import PoissonGaussianNoise
from hdphmt_core import Array

data_argument = click.argument("data", type=click.Path(exists=True, path_type=Path))
preset_option = click.option("--preset", default="default", show_default=True)


def pairs(folder: Path, sigma: float) -> dict[str, tuple[Array, Array]]:
    """Each stack from 0 to 255, and the same with unclipped noise from seed 0."""
    stacks = {path.stem: tifffile.imread(path).astype(float) for path in sorted(folder.glob("*"))}
    return {name: (clean, with_noise(clean, sigma)) for name, clean in stacks.items()}


def with_noise(clean: Array, sigma: float, seed: int = 0) -> Array:
    return clean + sigma * np.random.default_rng(seed).standard_normal(clean.shape)


def show(title: str, values: list[float] | Array) -> None:
    cells = " ".join(f"{value:8.2f}" for value in values)
    click.echo(f"{title:28}{cells}  mean {np.mean(values):.2f}")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@data_argument
@preset_option
@click.option("--sigma", type=float, multiple=True, default=[25])
@click.option("--folder", default="test", show_default=True)
@click.option("--bm4d", "with_peer", is_flag=True, help="Run the bm4d package too.")
def quality(data: Path, preset: str, sigma: list[float], folder: str, with_peer: bool) -> None:
    """PSNR, and the percentage of pixels inside the 90% interval."""
    denoiser = hdphmt.Denoiser(preset)
    for level in sigma:
        stacks = pairs(data / "stacks" / folder, level)
        click.echo(f"sigma {level:<22g}" + " ".join(f"{name[:8]:>8}" for name in stacks))
        results = [(clean, denoiser.restore(noisy, level)) for clean, noisy in stacks.values()]
        show(preset, [psnr(clean, found.mean) for clean, found in results])
        inside = [np.abs(found.mean - clean) <= 1.6449 * found.std for clean, found in results]
        show("coverage", [100 * one.mean() for one in inside])
        if with_peer:
            import bm4d

            show("bm4d", [psnr(c, bm4d.bm4d(noisy, level)) for c, noisy in stacks.values()])


@main.command()
@data_argument
def speed(data: Path) -> None:
    """Seconds for each test stack at sigma 25, in turn, after a first call that loads kernels."""
    import bm4d

    methods: dict[str, Callable[[Array, float], Array]] = {
        "bm4d": bm4d.bm4d,
        "default": hdphmt.denoise,
        "fast": partial(hdphmt.denoise, preset="fast"),
    }
    stacks = pairs(data / "stacks/test", 25).values()
    for method in methods.values():
        method(next(iter(stacks))[1][:8, :48, :48], 25)
    rows: dict[str, list[tuple[float, ...]]] = {name: [] for name in methods}
    for clean, noisy in stacks:
        for name, method in methods.items():
            wall, busy = time.perf_counter(), time.process_time()
            result = method(noisy, 25)
            seconds = time.perf_counter() - wall, time.process_time() - busy
            rows[name].append((psnr(clean, result), *seconds))
    for name, row in rows.items():
        for title, values in zip(("dB", "seconds", "CPU seconds"), np.transpose(row), strict=True):
            show(f"{name}, {title}", values)


@main.command()
@data_argument
@preset_option
@click.option("--peak", default=30.0, show_default=True, help="Photons at white.")
@click.option("--side", default=160, show_default=True)
@click.option("--every", default=4, show_default=True, help="Take every so many pictures.")
def exposures(data: Path, preset: str, peak: float, side: int, every: int) -> None:
    """dB gained over denoising the average of still exposures. The noise is estimated."""
    paths = sorted((data / "microscopy/clean").glob("*"))[::every]
    middle = np.s_[..., 8:-8, 8:-8]
    fields = [np.asarray(Image.open(path).convert("L"), float) for path in paths]
    fields = [field[: side + 16, : side + 16] * peak / 255 for field in fields]
    for count in (4, 20):
        gains = []
        for field in fields:
            rng, row = np.random.default_rng(0), []
            still = rng.poisson(field[middle], (count, side, side))
            best = (
                hdphmt.denoise(
                    still.sum(axis=0),
                    noise=PoissonGaussianNoise(gain=1, offset=0, read_sigma=0),
                    preset=preset,
                )
                / count
            )
            drifting = [
                ndimage.shift(field, (0.6 * step, 0.8 * step))[middle].clip(0)
                for step in np.linspace(0, 3, count)
            ]
            for clean, noisy in ((field[middle], still), (drifting, rng.poisson(drifting))):
                error = np.mean((hdphmt.denoise(noisy, preset=preset) - clean) ** 2)
                row.append(10 * np.log10(np.mean((best - field[middle]) ** 2) / error))
            gains.append(row)
        for title, values in zip(("still", "drifting"), np.transpose(gains), strict=True):
            show(f"{count} {title}", values)


@main.command()
@data_argument
@preset_option
def unrelated(data: Path, preset: str) -> None:
    """Different photographs as planes: dB lost, and the share of the next in each one's error."""
    paths = sorted((data / "bsd68").glob("*.png"))[:12]
    clean = np.stack([np.asarray(Image.open(path), float)[100:228, 100:228] for path in paths])
    for sigma in (10, 25, 75):
        noisy = with_noise(clean, sigma)
        both, alone = (
            hdphmt.denoise(noisy, sigma, preset=preset, neighbours=n) for n in (True, False)
        )
        following = clean[1:] - clean[1:].mean(axis=(1, 2), keepdims=True)
        ghosts = np.sum((both - alone)[:-1] * following, axis=(1, 2)) / np.sum(following**2, (1, 2))
        loss = psnr(clean, alone) - psnr(clean, both)
        click.echo(f"sigma {sigma}: {loss:.3f} dB lost, largest ghost {np.abs(ghosts).max():.2%}")


@main.command()
@preset_option
def events(preset: str) -> None:
    """Cells that triple for one frame, and spots that move 2 pixels a frame, at sigma 25."""
    rows, columns = np.mgrid[:96, :96]
    ground = pywt.data.camera()[150:246, 200:296] / 4
    for radius, light in ((2, 60), (4, 25), (4, 60), (8, 25)):
        cells = [np.hypot(rows - y, columns - x) <= radius for y in (24, 72) for x in (24, 72)]
        times = (4, 9, 14, 19)
        clean = np.repeat((ground + light * np.sum(cells, axis=0))[None], 24, axis=0)
        for cell, frame in zip(cells, times, strict=True):
            clean[frame, cell] += 2 * light
        for neighbours in (True, False):
            found = hdphmt.denoise(with_noise(clean, 25), 25, preset=preset, neighbours=neighbours)
            traces = [found[:, cell].mean(axis=1) / (2 * light) for cell in cells]
            rises = [(x - np.median(x))[t - 1 : t + 2] for x, t in zip(traces, times, strict=True)]
            title = f"radius {radius}, light {light}, neighbours {neighbours}"
            click.echo(f"{title:40} before, at, after: {100 * np.mean(rises, axis=0).round(2)} %")
    for width, height in ((1.5, 60), (1.5, 120), (3.0, 60)):
        path = np.c_[np.full(24, 48), 24 + 2 * np.arange(24)]
        squares = (rows - path[:, :1, None]) ** 2 + (columns - path[:, 1:, None]) ** 2
        clean = ground + height * np.exp(-squares / (2 * width**2))
        for neighbours in (True, False):
            found = hdphmt.denoise(with_noise(clean, 25), 25, preset=preset, neighbours=neighbours)
            spots = np.maximum(found - ground, 0) * (squares <= (3 * width) ** 2)
            peak = np.mean(spots[squares == 0]) / height
            misses = np.array([ndimage.center_of_mass(spot**2) for spot in spots]) - path
            title = f"width {width}, height {height}, neighbours {neighbours}"
            click.echo(f"{title:40} peak {peak:.0%}, off by {np.hypot(*misses.T).mean():.2f} px")


@main.command()
@preset_option
def shared(preset: str) -> None:
    """A still picture under noise of sigma 20 that its 16 planes share: dB and coverage."""
    clean = np.repeat(pywt.data.camera()[None, 100:228, 200:328].astype(float), 16, axis=0)
    own, pattern = with_noise(0 * clean, 20), with_noise(0 * clean[0], 20, seed=1)
    smoothed = ndimage.gaussian_filter1d(own, 1.2, axis=0, mode="wrap")
    for title, noise in {
        "a fifth is a fixed pattern": 0.8**0.5 * own + 0.2**0.5 * pattern,
        "half is a fixed pattern": 0.5**0.5 * (own + pattern),
        "all is a fixed pattern": 0 * own + pattern,
        "smoothed along the stack": 20 * smoothed / smoothed.std(),
    }.items():
        row = []
        for neighbours in (True, False):
            found = hdphmt.Denoiser(preset).restore(clean + noise, 20, neighbours=neighbours)
            inside = np.abs(found.mean - clean) <= 1.6449 * found.std
            row.append(f"{psnr(clean, found.mean):.2f} dB, {inside.mean():.0%}")
        click.echo(f"{title:28} together {row[0]}; plane by plane {row[1]}")


if __name__ == "__main__":
    main()
