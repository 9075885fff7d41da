"""What the denoiser must not do: harm a specimen, invent spots, or bias a measurement.

python benchmarks/fidelity.py DATA [specimens] [false_spots] [calibration] [regions]
"""

import warnings
from collections.abc import Callable, Iterator

import numpy as np
import tifffile
from noise_kinds import HALF_WIDTH, KINDS, mosaic
from parts import run_parts
from real_noise import Bench
from scipy import ndimage
from simulation.noise import Floats, Rng, camera_pair, correlating_kernel, filtered

import hdphmt
from hdphmt._io.images import list_images, read_grey
from hdphmt.noise import PoissonGaussianNoise, WhiteNoise

SIDE = 160
Damage = Callable[[Floats, Rng], Floats]
DAMAGES: dict[str, Damage] = {
    "white": lambda clean, rng: rng.normal(clean, 15),
    "correlated": lambda clean, rng: (
        clean + filtered(rng.normal(0, 15, clean.shape), correlating_kernel(0.5))
    ),
    "poisson-gaussian": lambda clean, rng: 8.0 * rng.poisson(clean / 8),
    "rician": lambda clean, rng: np.hypot(rng.normal(clean, 15), rng.normal(0 * clean, 15)),
}


def _camera(clean: Floats, rng: Rng) -> Floats:
    scene = clean[..., None] * np.ones(3)
    return camera_pair(scene, rng, photons=300, smoothing=0.7, quality=95)[0].mean(axis=2)


def _spots(error: Floats, height: float) -> int:
    """Peaks and dips of the error that are over `height`."""
    sizes = np.abs(error)
    return int(np.sum((sizes == ndimage.maximum_filter(sizes, 7)) & (sizes > height)))


class FidelityBench(Bench):
    def _specimens(self) -> Iterator[Floats]:
        """Fine detail from edge to edge, in photons."""
        for path in list_images(self.data / "specimens"):
            pixels = read_grey(path)[-SIDE:, -SIDE:].astype(float).clip(0)
            yield 400 * pixels / np.median(pixels)
        for width in (0.7, 1.2, 2):
            grain = ndimage.gaussian_filter(self.rng.normal(size=(SIDE, SIDE)), width)
            yield 400 * np.exp(0.2 * grain / grain.std())
            stars = self.rng.exponential(3000, grain.shape) * (self.rng.random(grain.shape) < 0.04)
            yield 100 + ndimage.gaussian_filter(stars, width)

    def specimens(self) -> None:
        rows = []
        for clean in self._specimens():
            sigma = clean.std() / 2
            for noisy, truth in (
                (self.rng.poisson(clean), PoissonGaussianNoise(gain=1)),
                (self.rng.normal(clean, sigma), WhiteNoise(sigma=sigma)),
            ):
                found = [self.grey.restore(noisy, noise=one).mean for one in ("auto", truth)]
                errors = np.array([np.mean((one - clean) ** 2) for one in (noisy, *found)])
                rows.append(10 * np.log10(errors[0] / errors[1:]))
        gains, known = np.transpose(rows)
        print(
            f"{len(gains)} specimens gain {gains.mean():.2f} dB, and {known.mean():.2f} when the "
            f"noise is given; the least gain is {gains.min():.2f}"
        )

    def false_spots(self) -> None:
        """On a plain ground: errors over 5 times their root mean square, and a blur's."""
        flat = np.full((256, 256), 100.0)
        damages = DAMAGES | {
            "camera": _camera,
            "laplace": lambda clean, rng: rng.laplace(clean, 10),
            "student": lambda clean, rng: clean + 10 * rng.standard_t(3, clean.shape),
            "photomultiplier": lambda clean, rng: rng.gamma(rng.poisson(clean / 25), 25),
        }
        cases = {name: damage(flat, self.rng) for name, damage in damages.items()}
        for kind in KINDS:
            if "rician" not in kind.__name__:  # those scenes have an edge
                noisy, clean, _ = kind(flat[..., None] if kind is mosaic else flat, self.rng)
                cases[kind.__name__] = noisy, clean
        for name, case in cases.items():
            noisy, clean = case if isinstance(case, tuple) else (case, None)
            # With no scene behind it, correlated noise is removed only when it is named.
            kind = name if name in ("correlated", "camera") else "auto"
            found = self.grey.restore(noisy, noise=kind).mean
            error, noise = (
                one - (one.mean() if clean is None else clean) for one in (found, noisy)
            )
            blurs = [
                ndimage.gaussian_filter(noise, w, axes=(-2, -1)) for w in np.geomspace(0.3, 30)
            ]
            blur = min(blurs, key=lambda one: abs(np.log(one.std() / error.std())))
            height = max(5 * error.std(), noise.std() / 4)
            print(
                f"{name}: {error.std() / noise.std():.1%} of the noise is left; "
                f"{_spots(error, height)} spots, and {_spots(blur, height)} in a blur of that error"
            )

    def calibration(self) -> None:
        errors = []
        for scene in self.pictures("set12", 1, 256):
            frames = self.rng.normal(3 * self.rng.poisson(scene, (8, *scene.shape)) + 100, 4)
            found = hdphmt.calibrate([frames], axes="TYX")
            sigma = np.sqrt(9 * scene.mean() + 16)
            errors.append((getattr(found, "gain", 0) / 3 - 1, (found.sigma or 0) / sigma - 1))
        gain, deviation = np.abs(errors).max(axis=0)
        print(f"from 8 repeats, the worst gain is off by {gain:.1%}, and sigma by {deviation:.1%}")
        beads = tifffile.imread(self.data / "stacks" / "noisy" / "beads_20_repeats.tif")
        own = np.sqrt(beads.astype(float).var(axis=0, ddof=1).mean())
        print(
            f"beads: {hdphmt.calibrate([beads], axes='TYX').summary()}; the frames' own {own:.3g}"
        )

    def regions(self) -> None:
        """2,500 discs of 37 pixels, each of its own brightness."""
        rows, columns = np.indices((500, 500))
        inside = np.hypot(rows % 10 - 5, columns % 10 - 5) < 3.5
        labels = inside * (rows // 10 * 50 + columns // 10 + 1)
        levels = np.r_[30, self.rng.uniform(25, 55, labels.max())]
        for name, damage in DAMAGES.items():
            table = self.grey.restore(damage(levels[labels], self.rng), noise=name).measure(labels)
            errors = table["mean"] - levels[1:]
            print(
                f"{name}: biased by {errors.mean() / levels[1:].mean():+.1%}; "
                f"covers {np.mean(errors.abs() < HALF_WIDTH * table['std']):.1%}"
            )


PARTS = ["specimens", "false_spots", "calibration", "regions"]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    run_parts([getattr(FidelityBench, name) for name in PARTS], FidelityBench)
