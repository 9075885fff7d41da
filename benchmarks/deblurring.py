"""Deblurring and inpainting beside Richardson-Lucy, BM3D and biharmonic inpainting.

python benchmarks/deblurring.py DATA [blur] [inpaint] [photons] [wrong] [volumes] [microscopes]
    [inventions] [speed] [kernels]
"""

import tempfile
import time
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path

import attrs
import numpy as np
import skimage.data
import tifffile
from large_images import repeated
from measured_run import run_measured
from parts import run_parts
from scipy import ndimage, signal
from simulation import damage

import hdphmt
from hdphmt_core import Array

VOLUME = 22, 56, 56
Peer = Callable[[damage.Case], Array]


def report(title: str, cases: Iterable[damage.Case], peer: Peer, estimated: bool = False) -> None:
    rows = []
    for case in cases:
        found = case.restored()
        rows.append([case.psnr(found.mean), case.psnr(peer(case)), case.coverage(found)])
        if estimated:
            rows[-1].append(case.psnr(case.restored(estimated=True).mean))
    ours, theirs, coverage, *blind = np.mean(rows, axis=0)
    more = f"; with sigma estimated {blind[0]:.2f}" if blind else ""
    print(
        f"{title}: {ours:.2f} dB, {peer.__name__} {theirs:.2f}; covers {coverage:.1f}%{more}",
        flush=True,
    )


def blur(data: Path) -> None:
    pictures, psfs = damage.pictures(data / "set12")[:7], damage.kernels(data)
    for name, sigma in ("k2", 2.55), ("gaussian", 2):
        cases = (damage.blurred(one, psfs[name], sigma) for one in pictures)
        report(name, cases, damage.richardson_lucy, estimated=True)


def kernels(data: Path) -> None:
    """Central crops of 256 pixels. Each kernel gets its own eighth of BSD68."""
    sets = {name: damage.pictures(data / name) for name in ("set12", "bsd68")}
    for number in range(8):
        psf = damage.kernels(data)[f"k{number + 1}"]
        for name, pictures in ("set12", sets["set12"]), ("bsd68", sets["bsd68"][number::8]):
            cases = (damage.blurred(_central(one), psf, 2.55) for one in pictures)
            report(f"k{number + 1}, {name}", cases, damage.bm3d_deblurred)


def _central(picture: Array) -> Array:
    top, left = (np.array(picture.shape) - 256) // 2
    return picture[top : top + 256, left : left + 256]


def inpaint(data: Path) -> None:
    pictures = [damage.pictures(data / "set12")[at] for at in (0, 1, 4)]
    for kind in ("0.5", "0.2", "scratches", "lettering", "20 px", "60 px", "150 px"):
        report(kind, (damage.masked(one, kind) for one in pictures), damage.biharmonic)


def photons(data: Path) -> None:
    psf, stacks = damage.gaussian_psf(1.6), data / "stacks" / "test"
    volumes = [tifffile.imread(stacks / f"{name}.tif").astype(float) for name in ("mri", "nuclei")]
    sets = {
        "set12": (damage.pictures(data / "set12")[:7], psf),
        "points": ([damage.stars(256, 9)], psf),
    }
    sets["volumes"] = volumes, damage.gaussian((1.0, 1.2, 1.2))
    for name, (pictures, kernel) in sets.items():
        for peak in (30, 300):
            cases = (damage.blurred(one, kernel, None, peak) for one in pictures)
            report(f"{name}, peak {peak}", cases, damage.richardson_lucy)


def wrong(data: Path) -> None:
    pictures = damage.pictures(data / "set12")[:7]
    for factor in (0.85, 1.15):
        told = hdphmt.operators.Convolution(damage.gaussian_psf(1.6 * factor))
        cases = (damage.blurred(one, damage.gaussian_psf(1.6), 2) for one in pictures)
        cases = (attrs.evolve(case, operator=told) for case in cases)
        report(f"width times {factor}", cases, damage.richardson_lucy)


def volumes(data: Path) -> None:
    read = {path.stem: tifffile.imread(path).astype(float) for path in data.glob("blur/*.tif")}
    truth = read["bars_actual"] * read["bars_data"].sum() / read["bars_actual"].sum()
    operator = hdphmt.operators.Convolution(read["bars_kernel"])
    report(
        "bars",
        [damage.Case(truth, read["bars_data"], operator, None, truth.max())],
        damage.richardson_lucy,
    )
    sharp = hdphmt.deblur(read["bead_data"], read["bead_kernel"], axes="ZYX")
    centre = np.rint(ndimage.center_of_mass(sharp * (sharp > sharp.max() / 4))).astype(int)
    for name, volume in ("data", read["bead_data"]), ("result", sharp):
        line = volume[centre[0], centre[1]]
        print(f"bead, {name}: the middle is {line[centre[2]] / line.max():.2f} of the shell")


def microscopes(_: Path) -> None:
    """The light is that within two voxels of the objects, above the background."""
    every = product(("widefield", "confocal"), damage.SPECIMENS, (30, 300, 3000))
    for seed, (microscope, kind, peak) in enumerate(every, 100):
        case = damage.imaged(kind, microscope, peak, seed, VOLUME)
        found, objects = case.restored(), case.truth - case.truth.min()
        near = ndimage.binary_dilation(objects > objects.max() / 50, iterations=2)
        light = (found.mean - case.truth.min())[near].sum() / objects[near].sum()
        print(
            f"{microscope} {kind}, peak {peak}: {case.psnr(found.mean):.2f} dB, Richardson-Lucy "
            f"{case.psnr(damage.richardson_lucy(case)):.2f}; keeps {light:.0%} of the light; "
            f"covers {case.coverage(found):.1f}%",
            flush=True,
        )


def inventions(_: Path) -> None:
    """What rises from an empty field and around one ball, and what a wrong PSF does."""
    distances = np.linalg.norm(
        (np.indices(VOLUME).T - np.divide(VOLUME, 2)) * damage.SPACING, axis=-1
    ).T
    for microscope in "widefield", "confocal":
        psf, rng = damage.microscope_psf(microscope, VOLUME), np.random.default_rng(0)
        for peak in 30, 3000:
            empty = hdphmt.deblur(rng.poisson(peak, VOLUME), psf, axes="ZYX")
            soft = signal.fftconvolve(distances < 0.6, psf, "same").clip(0)
            ball = hdphmt.deblur(rng.poisson(peak * soft / soft.max() + 2), psf, axes="ZYX") - 2
            rises = empty.max() / peak - 1, ball[distances > 1.1].max() * soft.max() / peak
            print(microscope, peak, "an empty field: {:.1%}; around a ball: {:.1%}".format(*rises))
        for kind, width in product(damage.SPECIMENS[:3], (0.85, 1.15)):
            case = damage.imaged(kind, microscope, 1000, 200, VOLUME)
            told = hdphmt.operators.Convolution(damage.microscope_psf(microscope, VOLUME, width))
            found = attrs.evolve(case, operator=told).restored().mean
            gain = 20 * np.log10(np.std(case.data - case.truth) / np.std(found - case.truth))
            print(f"{microscope} {kind}, width times {width}: gains {gain:.1f} dB, unclipped")


def speed(data: Path) -> None:
    psf = damage.kernels(data)["k2"]
    noisy, times = damage.blurred(repeated(skimage.data.camera(), 528, 528), psf, 2.55).data, []
    for _ in range(4):
        marks = [time.perf_counter()]
        for run in (hdphmt.denoise, lambda one: hdphmt.deblur(one, psf)):
            run(noisy)
            marks.append(time.perf_counter())
        times.append(np.diff(marks))
    plain, sharp = np.min(times, axis=0)
    print(f"{noisy.shape}: denoise {plain:.2f} s, deblur {sharp:.2f} s, {sharp / plain:.1f} times")
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "in.tif"), Path(folder, "out.tif")
        tifffile.imwrite(source, repeated(noisy.clip(0, 255).astype(np.uint8), 4000, 6000))
        options = "--psf", "gaussian:1.6", "--preset", "fast"
        wall, _, megabytes = run_measured("deblur", source, "-o", result, *options)
    print(f"24 megapixels with fast: {wall:.0f} s, {megabytes:.0f} MB")


if __name__ == "__main__":
    run_parts([blur, inpaint, photons, wrong, volumes, microscopes, inventions, speed, kernels])
