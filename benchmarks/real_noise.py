"""Denoising with no option given, on real and simulated noise.

python benchmarks/real_noise.py DATA [photographs] [microscopy] [white] [simulated] [brightness]
    [clean] [camera] [textures]
"""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import skimage.data
from parts import run_parts
from scipy import ndimage
from simulation.noise import TO_YCC, Floats, camera_pair, correlating_kernel, filtered
from simulation.random_noise import photographed

import hdphmt
from hdphmt._io.images import list_images, read_grey, read_image
from hdphmt.noise import CorrelatedNoise, PoissonGaussianNoise, WhiteNoise
from hdphmt_core import NoiseModel

SIGMA = 20  # of the correlated noise
READ_SIGMA = 2  # of the photon noise, on the scale of 0 to 255


class Bench:
    def __init__(self, data: Path, preset: str) -> None:
        self.data, self.rng = data, np.random.default_rng(0)
        self.grey = hdphmt.Denoiser(preset)
        self.colour = hdphmt.Denoiser(preset, channel_axis=-1)

    def pictures(self, name: str, step: int = 1, side: int | None = None) -> Iterator[Floats]:
        for path in list_images(self.data / name)[::step]:
            pixels = read_image(path).pixels.astype(float)
            top, left = (max(length - (side or length), 0) // 2 for length in pixels.shape[:2])
            yield pixels[top:, left:][:side, :side]

    def score(
        self,
        noisy: Floats,
        clean: Floats,
        noise: NoiseModel | str = "auto",
        sigma: float | None = None,
    ) -> tuple[float, NoiseModel]:
        result = (self.grey if noisy.ndim == 2 else self.colour).restore(noisy, sigma, noise)
        return psnr(result.mean, clean), result.noise

    def compare(
        self,
        title: str,
        pictures: Iterator[Floats],
        corrupt: Callable[[Floats], Floats],
        truth: NoiseModel,
        error: Callable[[NoiseModel], float],
    ) -> None:
        rows = []
        for clean in pictures:
            noisy = corrupt(clean)
            automatic, found = self.score(noisy, clean)
            known = self.score(noisy, clean, truth)[0]
            rows.append((known, known - automatic, abs(error(found))))
        known, cost, errors = np.array(rows).T
        print(
            f"{title}: {known.mean():.2f} dB when known; estimating costs {cost.mean():.3f} "
            f"(worst {cost.max():.2f}); estimate off by {errors.mean():.1%} "
            f"(worst {errors.max():.1%}); {len(rows)} pictures",
            flush=True,
        )

    def photographs(self) -> None:
        for name in ("cc", "polyu"):
            pairs = (self.pictures(f"camera/{name}/{kind}") for kind in ("noisy", "clean"))
            rows = [self._gain(noisy, clean) for noisy, clean in zip(*pairs, strict=True)]
            print(f"{name}:", _gains(rows), flush=True)

    def microscopy(self) -> None:
        rows = {}
        for path in list_images(self.data / "microscopy" / "noisy"):
            noisy, clean = (
                read_grey(path),
                read_grey(self.data / "microscopy" / "clean" / path.name),
            )
            blurs = (ndimage.gaussian_filter(noisy, width) for width in np.arange(0.4, 5, 0.1))
            result = self.grey.restore(noisy).mean
            blur = max(psnr(blurred, clean) for blurred in blurs)
            rows[path.stem] = (
                psnr(noisy, clean),
                blur,
                psnr(result, clean),
                psnr(result.round(), clean),
            )
        print("noisy, best blur, ours, ours rounded to 8 bits")
        for kind in ("Confocal", "TwoPhoton", "WideField", ""):
            chosen = np.array([row for name, row in rows.items() if name.startswith(kind)])
            print(kind or "all", len(chosen), chosen.mean(axis=0).round(2))
        print(f"least gain {min(row[2] - row[0] for row in rows.values()):.2f} dB")

    def white(self) -> None:
        for sigma in (15, 25, 50):
            for name, step in (("set12", 1), ("bsd68", 6)):
                self._white(name, step, sigma)

    def _white(self, name: str, step: int, sigma: float) -> None:
        self.compare(
            f"white {sigma}, {name}",
            self.pictures(name, step, 256),
            lambda clean: clean + self.rng.normal(0, sigma, clean.shape),
            WhiteNoise(sigma=sigma),
            lambda found: (found.sigma or 0) / sigma - 1,
        )

    def simulated(self) -> None:
        for correlation in (0.3, 0.7):
            self._correlated("set12", 1, correlation)
            self._correlated("cbsd68", 12, correlation)
        for peak in (10, 100):
            self._photons(255 / peak)

    def _correlated(self, name: str, step: int, correlation: float) -> None:
        kernel = correlating_kernel(correlation)
        self.compare(
            f"correlation {correlation}, {name}",
            self.pictures(name, step, 256),
            lambda clean: clean + filtered(self.rng.normal(0, SIGMA, clean.shape), kernel),
            CorrelatedNoise(spectrum=np.abs(np.fft.fft2(SIGMA * kernel, (32, 32))) ** 2),
            lambda found: (found.sigma or 0) / SIGMA - 1,
        )

    def _photons(self, gain: float) -> None:
        self.compare(
            f"peak {255 / gain:.0f}, set12",
            self.pictures("set12", 1, 256),
            lambda clean: self.rng.normal(gain * self.rng.poisson(clean / gain), READ_SIGMA),
            PoissonGaussianNoise(gain=gain, read_sigma=READ_SIGMA),
            lambda found: getattr(found, "gain", 0) / gain - 1,
        )

    def brightness(self) -> None:
        """Spots on a flat background, in photons. A spot is its pixels above half its height."""
        rows, columns = np.indices((64, 64))
        distance = np.tile(np.hypot(rows - 31.3, columns - 32.4), (4, 8))
        width = np.repeat([2, 3, 4, 5], 64)[:, None]
        for background, height in ((2, 40), (10, 100), (100, 150)):
            clean = background + height * 0.5 ** ((2 * distance / width) ** 2)
            noisy = self.rng.normal(self.rng.poisson(clean), 1)
            result = self.grey.restore(noisy).mean
            regions = {"background": distance > 10}
            regions |= {f"{w} px": (distance <= w / 2) & (width == w) for w in (2, 3, 4, 5)}
            changes = (
                f"{k} {result[at].mean() / noisy[at].mean() - 1:+.1%}" for k, at in regions.items()
            )
            print(f"spots of {height} on {background}:", ", ".join(changes), flush=True)

    def clean(self) -> None:
        for name, step in (("set12", 1), ("bsd68", 6), ("cbsd68", 12)):
            scores = np.minimum([self.score(one, one)[0] for one in self.pictures(name, step)], 60)
            print(
                f"{name}: median {np.median(scores):.1f} dB, least {scores.min():.1f}, "
                f"{(scores >= 45).sum()} of {len(scores)} at 45 or more",
                flush=True,
            )
        for name in ("gravel", "grass", "brick"):
            texture = getattr(skimage.data, name)().astype(float)
            print(f"{name}: {min(self.score(texture, texture)[0], 60):.1f} dB")

    def camera(self) -> None:
        cameras = [(300, 0.8, 95), (1000, 0.5, 98), (150, 0.9, 92)]
        rows = []
        for number, crop in enumerate(self.pictures("cbsd68", 12, 200)):
            # Enlarged, since a camera's own pixels are softer than those of a reduced picture.
            scene = ndimage.zoom(crop, (1.6, 1.6, 1)).clip(0, 255)
            photons, smoothing, quality = cameras[number % len(cameras)]
            noisy, clean = camera_pair(
                scene, self.rng, photons=photons, smoothing=smoothing, quality=quality
            )
            white = self.score(noisy, clean, sigma=float(np.std(noisy - clean)))[0]
            rows.append((psnr(noisy, clean), white, self.score(noisy, clean)[0]))
        print("noisy, white at the true sigma, automatic:", np.mean(rows, axis=0).round(2))

    def textures(self) -> None:
        """Grass or gravel from edge to edge, in one colour, through a simulated camera."""
        rows, grey_rows = [], []
        for number in range(100):
            rng = np.random.default_rng([1, number])
            relief = getattr(skimage.data, ("grass", "gravel")[number % 2])().astype(float)
            step = rng.integers(1, 3)
            relief = ndimage.gaussian_filter(relief, rng.uniform(0.7, 1.6))[::step, ::step]
            shade = rng.uniform(0.03, 0.12) * (relief - relief.mean()) / relief.std()
            scene = rng.uniform(70, 200, 3) * np.exp(shade[:256, :256, None])
            shot = photographed(scene.clip(0, 255), rng)
            noisy, clean = (np.moveaxis(v, 0, -1) for v in (shot.noisy, shot.noisy - shot.noise))
            rows.append(self._gain(noisy, clean))
            grey_rows.append(self._gain((noisy @ TO_YCC[0]).round(), clean @ TO_YCC[0]))
        print("textures:", _gains(rows))
        print("in grey:", _gains(grey_rows))

    def _gain(self, noisy: Floats, clean: Floats) -> tuple[float, float, bool]:
        """The PSNR before and after, and whether the user was warned."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            return psnr(noisy, clean), self.score(noisy, clean)[0], bool(caught)


def _gains(rows: list[tuple[float, float, bool]]) -> str:
    before, after, warned = np.transpose(rows)
    gains = after - before
    return (
        f"{before.mean():.2f} to {after.mean():.2f} dB; least gain {gains.min():.2f}; "
        f"of {len(gains)}, {np.sum(gains == 0)} untouched, {warned.sum():.0f} with a warning, "
        f"{np.sum(gains < 0)} worse, {np.sum((gains < 0) & (warned == 0))} worse with no warning; "
        f"{np.sum(gains < -0.1)} lose over 0.1 dB, and {np.sum(gains < -1)} over 1"
    )


def psnr(estimate: Floats, clean: Floats) -> float:
    error = max(float(np.mean((np.clip(estimate, 0, 255) - clean) ** 2)), 1e-10)
    return float(10 * np.log10(255**2 / error))


PARTS = [
    "photographs",
    "microscopy",
    "white",
    "simulated",
    "brightness",
    "clean",
    "camera",
    "textures",
]

if __name__ == "__main__":
    run_parts([getattr(Bench, name) for name in PARTS], Bench)
