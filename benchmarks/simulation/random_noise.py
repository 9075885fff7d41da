"""Pictures under noise of random kinds and sizes, that the noise estimator is fitted on.

The ranges of the camera's spectra were set after looking at those of the PolyU photographs, and the
detectors' after looking at frames of the Fluorescence Microscopy Denoising set.
"""

import io
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image
from scipy import fft, ndimage
from simulation.noise import TO_YCC, Floats, Rng, demosaiced, log_uniform
from simulation.scenes import Scenes, clouds, drawing


@dataclass
class Example:
    """`noisy` and its `noise` are (C, H, W). `kind` and `law` are what should be found."""

    noisy: Floats
    noise: Floats
    kind: str
    law: str = ""
    is_textured: bool = False


def grey_example(scenes: Scenes, rng: Rng) -> Example:
    side = int(
        rng.choice([64, 96, 128, 180, 256, 352, 512], p=[0.1, 0.1, 0.15, 0.4, 0.13, 0.08, 0.04])
    )
    if rng.random() < 0.2:
        return micrograph(scenes, rng, side)
    pick = rng.random()
    if pick < 0.06:
        return _in_grey(camera_shot(scenes, rng, side), rng)
    clean = scenes.grey(rng, side)
    if rng.random() < 0.06:  # overexposed
        clean = clean * rng.uniform(1.1, 1.6)
    if pick < 0.3:
        return _without_noise(clean if pick > 0.1 else scenes.rough(rng, side), rng)
    return _with_noise(clean[None], rng, is_white=pick < 0.63)


def kind_example(scenes: Scenes, rng: Rng) -> Example:
    """As `grey_example`; but a third are materials, whose detail must not be taken for noise."""
    if rng.random() < 2 / 3:
        return grey_example(scenes, rng)
    clean = scenes.material(rng, int(rng.choice([96, 128, 160, 256])))[None]
    return _under_white_noise(clean, np.subtract(*np.percentile(clean, [75, 25])), rng)


def grain_example(scenes: Scenes, rng: Rng) -> Example:
    return _under_white_noise(*_lit_material(scenes, rng), rng)


def _lit_material(scenes: Scenes, rng: Rng) -> tuple[Floats, float]:
    """One that is lit unevenly, or fills cells on a darker ground; and the size of its grain."""
    side = int(rng.choice([96, 128, 160, 192, 256]))
    material, shapes = scenes.material(rng, side), clouds(rng, side, rng.uniform(2, 3.5))
    if rng.random() < 0.3:
        light = np.exp(log_uniform(rng, 0.03, 0.5) * shapes)
    else:
        cells = ndimage.gaussian_filter(1.0 * (shapes > rng.uniform(-1.2, 0.8)), rng.uniform(1, 4))
        light = 1 - rng.uniform(0.2, 0.9) * (1 - cells)
    clean = (material * light / light.mean() + rng.choice([0, 0, 50]) * rng.random())[None]
    return clean, np.subtract(*np.percentile(material, [75, 25])) / 2


def tinted_example(scenes: Scenes, rng: Rng) -> Example:
    """Independent noise over texture that the colours share, as they share a camera's noise."""
    if (pick := rng.random()) < 0.3:
        clean = np.moveaxis(scenes.cloth(rng, int(rng.choice([96, 160, 224]))), -1, 0)
        spread = np.diff(clean).std()
    else:
        grey, spread = _lit_material(scenes, rng)
        if pick < 0.55:
            grey = scenes.material(rng, len(grey[0]))[None]
        # A stain absorbs each colour to its own power.
        powers = rng.lognormal(0, 0.3 * rng.random(), (3, 1, 1))
        clean = 100 * rng.lognormal(0, 0.3, (3, 1, 1)) * (grey / 100) ** powers
    if rng.random() < 0.12:
        return Example(clean.clip(0, 255).round(), 0 * clean, "none", is_textured=True)
    noisy = _under_white_noise(clean, 0.7 * spread, rng).noisy
    noisy = noisy.round() if rng.random() < 0.6 else noisy
    return Example(noisy, noisy - clean, "separate", is_textured=True)


def grey_cloth_example(scenes: Scenes, rng: Rng) -> Example:
    """A camera's grey picture with no flat area, whose finest detail may be mostly the cloth's."""
    shot = photographed(scenes.cloth(rng, int(rng.choice([96, 160, 224]))), rng)
    return replace(_in_grey(shot, rng), is_textured=True)


def _under_white_noise(clean: Floats, spread: float, rng: Rng) -> Example:
    sigma = max(spread, 1) * log_uniform(rng, 0.05, 1.5)
    if rng.random() < 0.5:
        noisy, law = rng.normal(clean, sigma), "constant"
    else:
        noisy, law = rng.poisson(clean * 100 / sigma**2) * sigma**2 / 100, "line"
    return Example(noisy, noisy - clean, "white", law, is_textured=True)


def _in_grey(shot: Example, rng: Rng) -> Example:
    weights = TO_YCC[0] if rng.random() < 0.7 else np.eye(3)[rng.integers(3)]
    noisy, noise = (np.tensordot(weights, one, 1)[None] for one in (shot.noisy, shot.noise))
    return Example(noisy.round(), noise, "correlated")


def colour_example(scenes: Scenes, rng: Rng) -> Example:
    side, pick = _colour_side(rng), rng.random()
    if pick < 0.58:
        return camera_shot(scenes, rng, side)
    zoom = 1.0
    if rng.random() < 0.15:
        source = drawing if rng.random() < 0.4 else scenes.specimen
        layers = np.dstack([source(rng, side) for _ in range(3)])
        clean = layers @ rng.dirichlet(np.full(3, 0.3), 3).T
    else:
        zoom = 1 if rng.random() < 0.7 else rng.uniform(1, 3)
        clean = scenes.colour(rng, side, zoom)
    if pick < 0.8:
        # A soft JPEG cannot be told from a camera's, and what is even in it is worth removing.
        return _without_noise(clean, rng, may_be_jpeg=zoom < 1.2)
    found = _with_noise(np.moveaxis(clean, -1, 0), rng, is_white=rng.random() < 0.6)
    return Example(found.noisy, found.noise, "separate")


def camera_example(scenes: Scenes, rng: Rng) -> Example:
    """Half have no flat area, so that their floor is not all taken for noise."""
    side = _colour_side(rng)
    if rng.random() < 0.5:
        return camera_shot(scenes, rng, side)
    return replace(photographed(scenes.cloth(rng, side), rng), is_textured=True)


def _colour_side(rng: Rng) -> int:
    return int(rng.choice([96, 160, 224, 320], p=[0.1, 0.4, 0.3, 0.2]))


def camera_shot(scenes: Scenes, rng: Rng, side: int) -> Example:
    if rng.random() < 0.45:
        clean = scenes.objects(rng, side)
    else:
        clean = scenes.colour(rng, side, 1 if rng.random() < 0.04 else log_uniform(rng, 1.3, 8))
    return photographed(clean, rng)


def photographed(clean: Floats, rng: Rng) -> Example:
    """A camera's noise after demosaicing, a tone curve, noise reduction, sharpening and JPEG."""
    side = len(clean)
    clean = 255 * (clean / 255) ** log_uniform(rng, 0.7, 1.8) * rng.uniform(0.5, 1)
    luma = clean @ TO_YCC[0]
    if rng.random() < 0.5:
        sites = (np.indices((side, side)) % 2).sum(axis=0)[..., None] == np.arange(3)
        noise = demosaiced(rng.normal(size=(side, side)), sites) * (1.4, 1, 1.3) @ TO_YCC.T
    else:
        noise = rng.normal(size=(side, side, 3))
    is_processed = rng.random() < 0.85
    sigma = log_uniform(rng, 1.5, 9) if is_processed else log_uniform(rng, 3, 25)
    gains = _response(rng, side, rng.uniform(0.25, 1), log_uniform(rng, 0.1, 3), rng.random())
    noise[..., 0] = sigma * _filtered(noise[..., 0], gains if is_processed else None)
    width = log_uniform(rng, 0.9, 4.5) if is_processed else log_uniform(rng, 0.1, 1.2)
    gains = _response(rng, side, width, log_uniform(rng, 0.03, 2), 0) + log_uniform(rng, 1e-3, 0.1)
    size = sigma * log_uniform(rng, 0.35, 1.1)
    for channel in (1, 2):
        noise[..., channel] = size * rng.lognormal(0, 0.15) * _filtered(noise[..., channel], gains)
    # The noise is largest in dark or middle tones, and noise reduction spares edges.
    tone = (luma + rng.uniform(5, 40)) / 300
    curve = tone ** rng.uniform(0, 1) * (1 - tone) ** rng.uniform(0, 1.5)
    detail = ndimage.gaussian_filter(np.abs(luma - ndimage.gaussian_filter(luma, 1.5)), 1.5)
    spared = 1 + is_processed * rng.uniform(0, 1.2) * detail / (detail + sigma)
    noise *= (curve / curve.mean() * spared)[..., None]
    noisy = (clean + noise @ np.linalg.inv(TO_YCC).T).clip(0, 255).round()
    if is_processed and rng.random() < 0.85:
        noisy = _jpeg(noisy, rng, int(rng.integers(90, 99)), int(rng.choice([0, 1, 1, 2])))
        if rng.random() < 0.55:  # cropped and saved again, often at a library's default quality
            noisy = _jpeg(noisy, rng, int(rng.choice([75, rng.integers(70, 93)])), 2)
    noisy, clean = (np.moveaxis(one, -1, 0) for one in (noisy, clean))
    return Example(noisy, noisy - clean, "photograph")


def micrograph(scenes: Scenes, rng: Rng, side: int) -> Example:
    """A soft specimen in 8 bits: from a photomultiplier, or one colour of a colour camera."""
    clean = scenes.specimen(rng, side) if rng.random() < 0.5 else scenes.fibres(rng, side)
    clean = clean * (log_uniform(rng, 3, 70) / clean.mean())
    if is_white := rng.random() < 0.65:
        gain, pulse = log_uniform(rng, 1, 25), rng.uniform(0.1, 1)
        noise = gain * rng.gamma(rng.poisson(clean / gain) / pulse, pulse) - clean
        noise += rng.normal(0, rng.uniform(0, 1), clean.shape)
    else:
        clean = clean + rng.uniform(0, 60)
        raw = rng.normal(0, np.sqrt(log_uniform(rng, 0.3, 3) * clean + log_uniform(rng, 3, 300)))
        sites = (np.indices(clean.shape) % 2).sum(axis=0)[..., None] == np.arange(3)
        tent = np.outer([1, 2, 1], [1, 2, 1]) / 4
        noise = demosaiced(raw, sites)[..., rng.integers(3)]
        noise = noise if rng.random() < 0.3 else ndimage.convolve(raw * sites[..., 0], tent)
        noise += rng.uniform(0, 0.3) * raw.std() * rng.normal(size=clean.shape)
    noisy = (clean + noise + rng.uniform(0, 6)).round().clip(0, 255)
    return Example(noisy[None], noise[None], "white" if is_white else "correlated", "line")


def _without_noise(clean: Floats, rng: Rng, may_be_jpeg: bool = True) -> Example:
    """A finished picture: it may be sharpened, hold faint grain, and have been a JPEG."""
    if rng.random() < 0.3:
        clean = clean + rng.uniform(0, 1) * (clean - ndimage.gaussian_filter(clean, 1, axes=(0, 1)))
    is_rounded = rng.random() < 0.8
    if rng.random() < 0.5:
        gains = _response(rng, len(clean), rng.uniform(0.05, 0.7), log_uniform(rng, 0.05, 1.5), 0)
        grain = _filtered(rng.normal(size=clean.shape[:2]), gains)
        tones = np.atleast_3d(clean).mean(axis=2)
        grain *= np.interp(tones, np.linspace(0, 255, 4), rng.lognormal(0, 0.3 * rng.random(), 4))
        grain *= np.exp(0.3 * rng.random() * clouds(rng, len(clean), 2.5))
        grain *= rng.uniform(0.3, 1) * _largest_grain(clean, is_rounded) / grain.std()
        clean = clean + (grain if clean.ndim == 2 else grain[..., None])
    if is_rounded:
        clean = clean.clip(0, 255).round()
        if may_be_jpeg and rng.random() < (0.3 if clean.ndim == 2 else 0.65):
            clean = _jpeg(clean, rng, int(rng.integers(70, 99)))
    planes = np.moveaxis(np.atleast_3d(clean), -1, 0)
    return Example(planes, 0 * planes, "none")


def _largest_grain(clean: Floats, is_rounded: bool) -> float:
    """Fainter noise is a finished picture's own grain. More than 8 bits mean an instrument."""
    return float(min(np.diff(clean, axis=0).std() / 3, 4)) * (1 if is_rounded else 0.2)


def _with_noise(clean: Floats, rng: Rng, is_white: bool) -> Example:
    """Gaussian, photon or tone-curved noise, of its own in each channel."""
    law = str(rng.choice(["constant", "line", "curve"], p=[0.5, 0.4, 0.1]))
    is_rounded = rng.random() < 0.4
    least = 1.1 * _largest_grain(clean[0], is_rounded)
    sigma = log_uniform(rng, max(least, 0.5) if rng.random() < 0.5 else 4.5, 70)
    noise = rng.normal(size=clean.shape)
    if law == "line":
        gain = log_uniform(rng, max(least**2 / clean.mean().clip(5), 0.05), 150)
        counts = rng.poisson(clean / gain)
        if rng.random() < 0.35:  # a multiplier's pulses differ in height
            pulse = rng.uniform(0.2, 1)
            counts = rng.gamma(counts / pulse, pulse)
        noise = gain * (counts + noise * rng.choice([0, log_uniform(rng, 0.1, 3)])) - clean
    elif law == "curve":
        tone = (clean.clip(0, 255) + rng.uniform(5, 40)) / 300
        curve = tone ** rng.uniform(0, 1) * (1 - tone) ** rng.uniform(0, 1.5)
        noise *= sigma * curve / curve.mean()
    else:
        noise *= sigma
    if rng.random() < 0.1:
        noise, law = noise * np.exp(rng.uniform(0.1, 0.5) * clouds(rng, clean.shape[-1], 3.5)), ""
    if not is_white:
        gains = _random_response(rng, clean.shape[-1])
        noise = np.stack([plane.std() * _filtered(plane, gains) for plane in noise])
    noisy = clean + noise
    if is_rounded:
        noisy = noisy.round()
        if rng.random() < 0.5 and noise.std() < 40:
            noisy = noisy.clip(0, 255)
            if not is_white and len(clean) == 1 and rng.random() < 0.3:
                noisy = _jpeg(noisy[0], rng, int(rng.integers(70, 99)))[None]
                noise, law = noisy - clean, ""
    return Example(noisy, noise, "white" if is_white else "correlated", law)


def _random_response(rng: Rng, side: int) -> Floats:
    """Of a blur, a slow amplifier along the rows, demosaicing, resampling or a reconstruction."""
    down, across = np.pi * np.mgrid[:side, :side] / side
    radius, kind = np.hypot(down, across), rng.choice(6, p=[0.3, 0.2, 0.15, 0.15, 0.1, 0.1])
    if kind == 0:
        width = log_uniform(rng, 0.3, 1.6)
        gains = np.exp(-(down**2 + (across * rng.lognormal(0, 0.15)) ** 2) * width**2 / 2)
    elif kind == 1:
        lag = log_uniform(rng, 0.04, 0.75)
        gains = 1 / np.abs(1 - lag * np.exp(1j * across))
        if rng.random() < 0.3:
            gains /= np.abs(1 - lag * np.exp(1j * down))
    elif kind == 2:
        gains = _response(rng, side, rng.uniform(0.3, 1), log_uniform(rng, 0.05, 1.5), rng.random())
    elif kind == 3:
        tap = rng.uniform(0.05, 1)
        gains = np.abs((1 + tap * np.cos(down)) * (1 + tap * np.cos(across)))
    elif kind == 4:
        gains = 1 / (1 + (radius / rng.uniform(1.3, 3)) ** rng.uniform(4, 16))
    else:
        gains = (radius + 0.2) ** rng.uniform(0.2, 0.7) * np.exp(
            -((radius * rng.random()) ** 2) / 2
        )
    return np.asarray(gains + rng.choice([0, log_uniform(rng, 0.01, 0.3)]) * gains.max())


def _response(rng: Rng, side: int, width: float, blotches: float, sharpening: float) -> Floats:
    """Of a blur, with more at the lowest frequencies, and then an unsharp mask."""
    radius = np.pi * np.hypot(*np.ogrid[:side, :side]) / side
    blur = np.exp(-((radius * width) ** rng.uniform(1.4, 2.4)) / 2)
    low = 1 + blotches / (1 + (radius * max(width, 1) * log_uniform(rng, 1.5, 6)) ** 2)
    return np.asarray(blur * low * (1 + sharpening * (1 - np.exp(-(radius**2) / 2))))


def _filtered(plane: Floats, gains: Floats | None) -> Floats:
    """Scaled to a deviation of 1."""
    if gains is not None:
        plane = fft.idctn(fft.dctn(plane) * gains)
    return np.asarray(plane / (plane.std() or 1))


def _jpeg(pixels: Floats, rng: Rng, quality: int, subsampling: int | None = None) -> Floats:
    """Often on a grid that is not the picture's, as after a crop."""
    top, left = rng.integers(8, size=2) * (rng.random() < 0.35)
    padding = [(top, 0), (left, 0), (0, 0)][: pixels.ndim]
    file = io.BytesIO()
    picture = Image.fromarray(np.pad(pixels, padding, "edge").astype(np.uint8))
    if subsampling is None:
        subsampling = int(rng.choice([0, 1, 2, 2]))
    picture.save(file, "JPEG", quality=quality, subsampling=subsampling)
    return np.asarray(Image.open(file), float)[top:, left:]
