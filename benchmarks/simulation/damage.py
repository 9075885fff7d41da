"""Blurred and masked pictures with their truth, and the peers that restore them."""

from pathlib import Path

import attrs
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import fft, ndimage, signal

import hdphmt
from hdphmt._estimators.denoiser import Restored
from hdphmt_core import Array, Operator
from hdphmt_plugins.restore.psf import Microscope, gaussian

SPACING = 0.2, 0.08, 0.08  # micrometres
SPECIMENS = "balls", "filaments", "spots", "points"


@attrs.frozen(eq=False)
class Case:
    """`sigma` is None for photon noise. `peak` is the truth's white."""

    truth: Array
    data: Array
    operator: Operator
    sigma: float | None
    peak: float = 255.0

    def restored(self, *, estimated: bool = False, data_range: float | None = None) -> Restored:
        axes = {"axes": "ZYX"} if self.operator.ndim == 3 else {}
        denoiser = hdphmt.Denoiser()
        sigma = None if estimated else self.sigma
        return denoiser.restore(
            self.data, sigma, operator=self.operator, data_range=data_range, **axes
        )

    def psnr(self, estimate: Array) -> float:
        error = np.mean((np.clip(estimate, 0, self.peak) - self.truth) ** 2)
        return float(10 * np.log10(self.peak**2 / error))

    def coverage(self, found: Restored) -> float:
        """Of the 90% interval, in percent, without the pixels that are known exactly."""
        inside = np.abs(found.mean - self.truth) <= 1.645 * found.std
        return float(100 * inside[found.std > 0].mean())


def pictures(folder: Path) -> list[Array]:
    return [np.asarray(Image.open(path), float) for path in sorted(folder.glob("*.png"))]


def kernels(data: Path) -> dict[str, Array]:
    return dict(np.load(data / "blur/levin09.npz")) | {"gaussian": gaussian_psf(1.6)}


def gaussian_psf(width: float) -> Array:
    values = gaussian((width, width))
    return np.pad(values, max(12 - len(values) // 2, 0))


def blurred(clean: Array, psf: Array, sigma: float | None, peak: float = 255.0) -> Case:
    """From a picture of 0 to 255. With no sigma, white is `peak` photons."""
    clean, rng = clean * (peak / 255), np.random.default_rng(0)
    soft = signal.fftconvolve(clean, psf / psf.sum(), "valid")
    data = rng.poisson(soft.clip(0)) if sigma is None else rng.normal(soft, sigma)
    centre = tuple(slice(n // 2, n // 2 + m) for n, m in zip(psf.shape, soft.shape, strict=True))
    return Case(clean[centre], data.astype(float), hdphmt.operators.Convolution(psf), sigma, peak)


def masked(clean: Array, kind: str, sigma: float = 0) -> Case:
    """`kind` is "scratches", "lettering", a known share such as "0.5", or a width, as "20 px"."""
    rng, (height, width) = np.random.default_rng(0), clean.shape
    drawing = ImageDraw.Draw(canvas := Image.new("1", (width, height)))
    if kind == "scratches":
        for _ in range(height // 32):
            drawing.line((rng.random(4) * [width, height, width, height]).tolist(), 1, 5)
    elif kind == "lettering":
        for top in range(0, height, 56):
            text, font = "Markov trees 2007 " * 3, ImageFont.load_default(36)
            drawing.text((-top / 2, top), text, 1, font, stroke_width=1)
    elif kind.endswith("px"):
        left, top = (np.array([width, height]) - (side := int(kind[:-2]))) // 2
        drawing.rectangle([left, top, left + side - 1, top + side - 1], 1)
    mask = np.asarray(canvas) if kind[-1].isalpha() else rng.random(clean.shape) >= float(kind)
    data = np.where(mask, 0, rng.normal(clean, sigma))
    return Case(clean, data, hdphmt.operators.Mask(mask), sigma)


def stars(side: int, seed: int) -> Array:
    """Points of many brightnesses on a dim background, from 0 to 255."""
    rng = np.random.default_rng(seed)
    points = (rng.random((side, side)) < 0.004) * rng.uniform(0.1, 1, (side, side))
    spots = ndimage.gaussian_filter(points, 0.8)
    return 5 + 250 * spots / spots.max()


def microscope_psf(kind: str, shape: tuple[int, ...], width: float = 1.0) -> Array:
    """Of an oil objective in green light. `width` scales it along every axis."""
    optics = Microscope(kind=kind, na=(1.4,), wavelength=(0.52 * width,), spacing=SPACING)
    return optics.completed({}, is_volume=True).psfs(shape)[0]


def specimen(kind: str, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """One of `SPECIMENS`. A point is one voxel, and a spot or a filament is about 0.15 um wide."""
    scene, size = np.zeros(shape), np.multiply(shape, SPACING)
    places = np.moveaxis(np.indices(shape), 0, -1) * SPACING
    for _ in range(round(size.prod() / (13 if kind in ("balls", "filaments") else 2))):
        centre, brightness = rng.random(3) * size, rng.uniform(0.4, 1)
        if kind == "balls":
            depths = rng.uniform(0.3, 0.8) - np.linalg.norm(places - centre, axis=-1)
            scene = np.maximum(scene, brightness * np.clip(depths / SPACING[2] + 0.5, 0, 1))
        elif kind == "filaments":
            headings = rng.normal(0, (0.4, 1, 1)) + rng.normal(0, 0.04, (400, 3)).cumsum(axis=0)
            path = np.cumsum(0.02 * headings / np.linalg.norm(headings, axis=1)[:, None], axis=0)
            edges = [(0, side) for side in size]
            scene += brightness * np.histogramdd(path - path[200] + centre, shape, edges)[0]
        else:
            scene[*(centre / SPACING).astype(int)] += brightness
    is_soft = kind in ("filaments", "spots")
    return ndimage.gaussian_filter(scene, (0.5, 0.8, 0.8)) if is_soft else scene


def imaged(kind: str, microscope: str, peak: float, seed: int, shape: tuple[int, ...]) -> Case:
    """A specimen that goes on past the frame, and whose brightest voxel gets `peak` photons."""
    rng, psf, beyond = np.random.default_rng(seed), microscope_psf(microscope, shape), (3, 8, 8)
    scene = specimen(kind, tuple(np.add(shape, np.multiply(2, beyond))), rng)
    frame = tuple(slice(far, -far) for far in beyond)
    soft, background = signal.fftconvolve(scene, psf, "same").clip(0)[frame], 1 + peak / 200
    truth, soft = (one * peak / soft.max() + background for one in (scene[frame], soft))
    operator = hdphmt.operators.Convolution(psf)
    return Case(truth, rng.poisson(soft).astype(float), operator, None, truth.max())


def richardson_lucy(case: Case, iterations: int = 1000) -> Array:
    """Its best iteration, with the better of two kinds of surroundings: unknown and mirrored."""
    psf, data = case.operator.psf / case.operator.psf.sum(), case.data.clip(0).astype("f4")
    psf = np.pad(psf, [(0, 1 - side % 2) for side in psf.shape])
    margins = [(side // 2,) * 2 for side in psf.shape]
    frame = tuple(slice(m, m + n) for (m, _), n in zip(margins, data.shape, strict=True))
    mirrored = np.pad(data, margins, "symmetric")
    transfer = _transfer(psf, mirrored.shape)

    def blur(values: Array, response: Array) -> Array:
        return fft.irfftn(fft.rfftn(values) * response, values.shape)

    best, score = data, -np.inf
    for seen in (np.pad(np.ones_like(data), margins), np.ones_like(mirrored)):
        scene = np.full_like(mirrored, data.mean())
        weights, own, since = blur(seen, transfer.conj()).clip(1e-3), -np.inf, 0
        for _ in range(iterations):
            scene *= blur(seen * mirrored / blur(scene, transfer).clip(1e-6), transfer.conj())
            scene = scene.clip(0) / weights
            now = case.psnr(scene[frame])
            own, since = max(own, now), 0 if now > own else since + 1
            if now > score:
                best, score = scene[frame].copy(), now
            if since > 10:
                break
    return best


def bm3d_deblurred(case: Case) -> Array:
    """It assumes periodic blur, so it is given that, of the same truth with the same noise."""
    import bm3d

    vars(np).setdefault("trapz", np.trapezoid)  # bm3d calls it by the name that NumPy dropped

    psf = case.operator.psf / case.operator.psf.sum()
    soft = fft.irfftn(fft.rfftn(case.truth) * _transfer(psf, case.truth.shape), case.truth.shape)
    data = np.random.default_rng(0).normal(soft, case.sigma)
    profile = bm3d.BM3DProfile()
    profile.num_threads = 1
    planes = data[..., None] / 255
    return 255 * np.squeeze(bm3d.bm3d_deblurring(planes, case.sigma / 255, psf, profile))


def biharmonic(case: Case) -> Array:
    from skimage.restoration import inpaint_biharmonic

    return np.asarray(inpaint_biharmonic(case.data, case.operator.missing))


def _transfer(psf: Array, shape: tuple[int, ...]) -> Array:
    whole = np.pad(psf, [(0, n - m) for n, m in zip(shape, psf.shape, strict=True)])
    centred = np.roll(whole, [-(side // 2) for side in psf.shape], range(psf.ndim))
    return np.asarray(fft.rfftn(centred.astype("f4")))
