"""Random clean pictures, from 0 to 255, that the noise estimator is fitted on.

They come from a folder of grey photographs, from scikit-image's CC0 and public-domain pictures, and
from drawing. Its camera, brick, grass and gravel are left out: the estimator is tested on them.
"""

from pathlib import Path

import numpy as np
import skimage.data
from PIL import Image, ImageDraw
from scipy import fft, ndimage
from simulation.noise import TO_YCC, Floats, Rng, log_uniform

from hdphmt._io.images import list_images, read_grey

_COLOUR = ("astronaut", "chelsea", "coffee", "rocket", "immunohistochemistry")
_PATCH = 45


class Scenes:
    def __init__(self, folder: Path) -> None:
        self.greys = [read_grey(path).astype(np.float32) for path in list_images(folder)]
        self.colours = [getattr(skimage.data, name)().astype(np.float32) for name in _COLOUR]
        corners = [(top * _PATCH, left * _PATCH) for top, left in np.ndindex(4, 4)]
        patches = [grey[y:, x:][:_PATCH, :_PATCH] for grey in self.greys for y, x in corners]
        patches.sort(key=lambda patch: np.quantile(np.abs(np.diff(patch)).mean(axis=1), 0.1))
        self.patches = [
            (one - one.mean() + 128).clip(0, 255) for one in patches[-len(patches) // 8 :]
        ]

    def photograph(self, rng: Rng, side: int, zoom: float) -> Floats:
        """Part of a grey photograph, or of several side by side, enlarged."""
        count = int(np.ceil(side / zoom / min(self.greys[0].shape)))
        chosen = rng.integers(len(self.greys), size=(count, count))
        return _part(np.block([[self.greys[i] for i in row] for row in chosen]), rng, side, zoom)

    def colour(self, rng: Rng, side: int, zoom: float) -> Floats:
        """(side, side, 3): a colour photograph, or a grey one that is tinted."""
        if rng.random() < 0.3:
            whole = self.colours[rng.integers(len(self.colours))]
            return _part(whole, rng, side, max(zoom, side / min(whole.shape[:2])))
        luma = self.photograph(rng, side, zoom)
        # Colour changes at the edges of objects, and slowly within them.
        guide = ndimage.gaussian_filter(luma, zoom * log_uniform(rng, 0.3, 2.5))
        planes, strength = [luma], log_uniform(rng, 2, 30)
        for _ in range(2):
            by_tone = np.interp(guide, np.linspace(0, 255, 6), rng.normal(size=6))
            tint = by_tone * (1 + 0.5 * clouds(rng, side, 2)) + 0.5 * clouds(rng, side, 1.8)
            planes.append(strength * tint * np.sin(np.pi * (guide + 10) / 275))
        return np.asarray(np.dstack(planes) @ np.linalg.inv(TO_YCC).T).clip(0, 255)

    def objects(self, rng: Rng, side: int) -> Floats:
        """(side, side, 3): plain and faintly textured surfaces with soft edges, as indoors."""
        labels = drawing(rng, side, shading=0).astype(int)
        greys = 255 * rng.beta(1.2, 1.6, (256, 1))
        palette = greys * np.exp(log_uniform(rng, 0.05, 0.5) * rng.normal(size=(256, 3)))
        grain = self.photograph(rng, side, log_uniform(rng, 1, 4)) / 128 - 1
        strengths = np.exp(rng.uniform(-5, -0.7, 256))
        light = np.exp(strengths[labels] * grain + rng.uniform(0, 0.3) * clouds(rng, side, 2.6))
        picture = (palette[labels] * light[..., None]).clip(0, 255)
        return np.asarray(ndimage.gaussian_filter(picture, log_uniform(rng, 0.6, 2.5), axes=(0, 1)))

    def cloth(self, rng: Rng, side: int) -> Floats:
        """(side, side, 3): surfaces that all have a fine pile or grain, so that none is flat."""
        if (pick := rng.random()) < 0.35:
            base = rng.uniform(30, 220) * rng.lognormal(0, 0.3, 3)
        else:
            base = self.objects(rng, side) if pick < 0.8 else self.colour(rng, side, 5)
        shade = self.relief(rng, side)
        if rng.random() < 0.5:
            which = ndimage.gaussian_filter(1.0 * (clouds(rng, side, 3) > rng.normal()), 2)
            shade += which * (self.relief(rng, side) - shade)
        shade *= log_uniform(rng, 0.02, 0.25) * np.exp(0.4 * rng.random() * clouds(rng, side, 2.2))
        # Relief shades every colour alike, in proportion to the light that it returns.
        return np.asarray(base * np.exp(shade)[..., None]).clip(0, 255)

    def relief(self, rng: Rng, side: int) -> Floats:
        """Even texture of deviation 1, as seen through a lens."""
        field = pile(rng, side) if rng.random() < 0.6 else self.rough(rng, side)
        field = ndimage.gaussian_filter(field, rng.uniform(0.4, 1.5))
        return np.asarray((field - field.mean()) / field.std())

    def material(self, rng: Rng, side: int) -> Floats:
        """Fine detail from edge to edge, of mean 100: grains, pores, a weave or crowded stars."""
        if (pick := rng.random()) < 0.2:
            return stars(rng, side)
        if pick < 0.3:
            field = weave(rng, side)
        elif pick < 0.45:
            field = ndimage.gaussian_filter(
                rng.normal(size=(side, side)), log_uniform(rng, 0.5, 2.5)
            )
        else:
            field = pile(rng, side) if pick < 0.65 else self.rough(rng, side)
            field = ndimage.gaussian_filter(field, log_uniform(rng, 0.2, 1.5))
        field = (field - field.mean()) / field.std()
        field = field + rng.choice([0, 0.3, 0.6]) * rng.random() * clouds(rng, side, 1.2)
        contrast = log_uniform(rng, 0.03, 0.5) * np.exp(
            0.25 * rng.random() * clouds(rng, side, 2.2)
        )
        shaded = 1 + contrast * field if rng.random() < 0.5 else np.exp(contrast * field)
        picture = shaded.clip(0.02) * np.exp(0.1 * rng.random() ** 2 * clouds(rng, side, 3))
        return np.asarray(100 * picture / picture.mean())

    def specimen(self, rng: Rng, side: int) -> Floats:
        """What a microscope or a scanner might show, mostly on a dark background."""
        kind = rng.integers(4)
        if kind == 0:
            picture = (rng.random((side, side)) < log_uniform(rng, 1e-4, 5e-2)) * 1.0
            picture *= rng.lognormal(size=picture.shape)
        elif kind == 1:
            picture = np.exp(-((clouds(rng, side, rng.uniform(1.3, 2.2)) * 8) ** 2))
        else:
            picture = (self.photograph(rng, side, rng.uniform(1, 3)) / 255) ** rng.uniform(1, 3)
        if rng.random() < 0.6:
            picture *= clouds(rng, side, rng.uniform(2, 3)) > rng.uniform(-1, 1.5)
        picture = ndimage.gaussian_filter(picture, log_uniform(rng, 0.5, 3))
        background = log_uniform(rng, 0.003, 0.5) * np.exp(
            0.3 * rng.random() * clouds(rng, side, 2)
        )
        picture = picture / (picture.max() or 1) + background
        return np.asarray(255 * picture / picture.max())

    def fibres(self, rng: Rng, side: int) -> Floats:
        """Cells full of fine filaments and granules, on a dark background."""
        slope = rng.uniform(0.8, 1.8)
        detail = np.exp(-((clouds(rng, side, slope) * log_uniform(rng, 1, 8)) ** 2))
        detail *= np.exp(rng.uniform(0.2, 1) * clouds(rng, side, 1.5))
        cells = ndimage.gaussian_filter(1.0 * (clouds(rng, side, 2.4) > rng.uniform(-1.5, 1)), 3)
        picture = ndimage.gaussian_filter((detail + rng.random() / 2) * cells, rng.uniform(0.7, 2))
        return np.asarray(picture / (picture.max() or 1) + log_uniform(rng, 1e-3, 0.1)) * 230

    def grey(self, rng: Rng, side: int) -> Floats:
        """Any of the kinds."""
        pick = rng.random()
        if pick < 0.58:
            return self.photograph(rng, side, 1 if rng.random() < 0.55 else rng.uniform(1, 3.5))
        if pick < 0.84:
            return self.specimen(rng, side)
        return drawing(rng, side) if pick < 0.93 else self.rough(rng, side)

    def rough(self, rng: Rng, side: int) -> Floats:
        """Texture from edge to edge: drawn, or the photographs' roughest parts side by side."""
        if rng.random() < 0.5:
            return texture(rng, side)
        count = -(-side // _PATCH)
        chosen = rng.integers(len(self.patches) - 20) + rng.integers(20, size=(count, count))
        return np.block([[self.patches[i] for i in row] for row in chosen])[:side, :side]


def drawing(rng: Rng, side: int, shading: float | None = None) -> Floats:
    """A few shapes and words on a flat or shaded ground, or just that ground."""
    canvas = Image.new("L", (side, side), int(rng.integers(20, 256)))
    pen = ImageDraw.Draw(canvas)
    for _ in range(int(log_uniform(rng, 0.4, 60))):
        box, tone = np.sort(rng.integers(side, size=(2, 2)), 0).ravel().tolist(), rng.integers(256)
        if rng.random() < 0.25:
            pen.text(box[:2], "The quick brown fox", int(tone), font_size=int(rng.integers(8, 30)))
        else:
            (pen.ellipse, pen.rectangle, pen.line)[rng.integers(3)](box, int(tone))
    if shading is None:
        shading = rng.choice([0, 5, 30])
    return np.asarray(np.asarray(canvas) + shading * clouds(rng, side, 3.5)).clip(0, 255)


def texture(rng: Rng, side: int) -> Floats:
    """Dead leaves: small shaded discs or blades that cover the whole frame."""
    canvas = Image.new("L", (2 * side, 2 * side), 128)
    pen, size, has_blades = ImageDraw.Draw(canvas), log_uniform(rng, 4, 16), rng.random() < 0.4
    count = int(6 * (side / size) ** 2)
    centres, tones = rng.uniform(0, 2 * side, (count, 2)), rng.integers(30, 226, count).tolist()
    reach = size * rng.lognormal(0, 0.4, (count, 2))
    if has_blades:
        reach *= rng.normal(0, 2, reach.shape)
    for box, tone in zip(
        np.hstack([centres - reach, centres + reach]).tolist(), tones, strict=True
    ):
        if has_blades:
            pen.line(box, tone, int(size / 2))
        else:
            pen.ellipse(box, tone)
    picture = ndimage.gaussian_filter(np.asarray(canvas, float), rng.uniform(0.6, 2))[::2, ::2]
    return np.asarray(picture * (1 + rng.uniform(0, 0.2) * clouds(rng, side, 1))).clip(0, 255)


def stars(rng: Rng, side: int) -> Floats:
    """Points of any brightness, some as sharp as a pixel, on a sky of 100."""
    sky = np.zeros((side, side))
    count = int(side**2 * log_uniform(rng, 0.002, 0.2))
    fluxes = log_uniform(rng, 20, 600) * (1 + rng.pareto(log_uniform(rng, 1, 8), count)).clip(
        0, 300
    )
    np.add.at(sky, tuple(rng.integers(side, size=(2, count))), fluxes)
    return np.asarray(100 + ndimage.gaussian_filter(sky, log_uniform(rng, 0.45, 1.8)))


def weave(rng: Rng, side: int) -> Floats:
    """A few waves that wander a little."""
    places, period = np.indices((side, side)), log_uniform(rng, 2.8, 12)
    angles = rng.uniform(0, np.pi) + np.linspace(0, np.pi, rng.integers(1, 4), endpoint=False)
    phases = np.tensordot(np.c_[np.cos(angles), np.sin(angles)], places, 1) * 2 * np.pi / period
    wander = rng.choice([0, 2]) * rng.random() * clouds(rng, side, 2)
    return np.asarray(np.cos(phases + wander).sum(axis=0))


def pile(rng: Rng, side: int) -> Floats:
    """A Gaussian field of deviation 1, as of tufts that lean one way."""
    down, across = 2 * np.pi * fft.fftfreq(side)[:, None], 2 * np.pi * fft.rfftfreq(side)
    lean = (across + 1j * down) * np.exp(1j * rng.uniform(0, np.pi))
    radius = np.hypot(lean.real, lean.imag * rng.lognormal(0, 0.35))
    tufts = (1 + (radius * log_uniform(rng, 1, 6)) ** 2) ** -rng.uniform(0.3, 1)
    field = fft.irfft2(fft.rfft2(rng.normal(size=(side, side))) * tufts, (side, side))
    return np.asarray(field / field.std())


def clouds(rng: Rng, side: int, slope: float) -> Floats:
    """A Gaussian field of deviation 1 whose amplitude falls as this power of frequency."""
    radius = np.hypot(*np.ogrid[:side, :side]).astype(np.float32)
    radius[0, 0] = np.inf
    field = fft.idctn(rng.standard_normal((side, side), np.float32) * (radius + 1) ** -slope)
    return np.asarray(field / field.std(), float)


def _part(whole: Floats, rng: Rng, side: int, zoom: float) -> Floats:
    size = min(round(side / zoom), *whole.shape[:2])
    top, left = (rng.integers(length - size + 1) for length in whole.shape[:2])
    part = np.rot90(whole[top : top + size, left : left + size], rng.integers(4))
    planes = [
        np.asarray(Image.fromarray(plane.copy()).resize((side, side), Image.Resampling.LANCZOS))
        for plane in np.moveaxis(np.atleast_3d(part), -1, 0)
    ]
    return np.asarray(np.dstack(planes).squeeze(), float).clip(0, 255)
