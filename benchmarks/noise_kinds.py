"""Simulated noise of each kind: what estimating it costs, and whether the error bars hold.

python benchmarks/noise_kinds.py DATA [kinds] [rician] [coverage] [spots] [speed]
"""

import time
from collections.abc import Callable, Iterator

import numpy as np
from parts import run_parts
from real_noise import Bench, psnr
from scipy import ndimage
from simulation.noise import Floats, Rng, camera_pair, correlating_kernel, filtered

import hdphmt
from hdphmt import noise as models
from hdphmt._estimators.denoiser import Restored
from hdphmt_core import NoiseModel, resolve

HALF_WIDTH = 1.645  # of the 90% interval, in deviations
Case = tuple[Floats, Floats, NoiseModel]  # noisy, clean, and the true model
UNIT = models.WhiteNoise(sigma=1)


def vignetted(clean: Floats, rng: Rng) -> Case:
    down, across = np.ix_(*(np.linspace(-1, 1, side) for side in clean.shape))
    field = 8 + 12 * (down**2 + across**2)
    return rng.normal(clean, field), clean, models.VaryingNoise(base=UNIT, field=field)


def _coils(shape: tuple[int, ...]) -> Floats:
    down, across = np.ix_(*(np.linspace(-1, 1, side) for side in shape))
    return np.asarray(1 + 1.5 * np.exp(-(down**2 + (across - 0.2) ** 2) / 0.3))


def parallel(clean: Floats, rng: Rng) -> Case:
    field = 10 * _coils(clean.shape)
    return rng.normal(clean, field), clean, models.VaryingNoise(base=UNIT, field=field)


def _panned(clean: Floats, count: int) -> Floats:
    return np.stack([clean[64:192, 60 + step : 188 + step] for step in range(count)])


def deepening(clean: Floats, rng: Rng) -> Case:
    stack, sigmas = _panned(clean, 6), np.geomspace(8, 30, 6)
    truth = models.VaryingNoise(base=UNIT, planes=sigmas)
    return rng.normal(stack, sigmas[:, None, None]), stack, truth


def two_detectors(clean: Floats, rng: Rng) -> Case:
    stack, gains = _panned(clean, 6), np.tile([1.0, 8.0], 3)[:, None, None]
    detectors = [models.PoissonGaussianNoise(gain=gain) for gain in (1, 8)]
    return gains * rng.poisson(stack / gains), stack, models.InterleavedNoise(detectors=detectors)


def _striped(clean: Floats, rng: Rng, rows: float, columns: float) -> Case:
    noisy = rng.normal(clean, 15) + rng.normal(0, rows, (len(clean), 1))
    base = models.WhiteNoise(sigma=15)
    truth = models.StripedNoise(base=base, row_sigma=rows, column_sigma=columns)
    return noisy + rng.normal(0, columns, clean.shape[1]), clean, truth


def row_stripes(clean: Floats, rng: Rng) -> Case:
    return _striped(clean, rng, 10, 0)


def both_stripes(clean: Floats, rng: Rng) -> Case:
    return _striped(clean, rng, 4, 4)


def _magnitude(clean: Floats, rng: Rng, sigma: float | Floats) -> tuple[Floats, Floats]:
    """Of a round part of the picture, on an empty background."""
    down, across = np.ix_(*(np.linspace(-1, 1, side) for side in clean.shape))
    clean = clean * (down**2 + across**2 < 0.8)
    return np.hypot(rng.normal(clean, sigma), rng.normal(0 * clean, sigma)), clean


def rician(clean: Floats, rng: Rng) -> Case:
    return *_magnitude(clean, rng, 20), models.RicianNoise(sigma=20)


def parallel_rician(clean: Floats, rng: Rng) -> Case:
    field = 10 * _coils(clean.shape)
    truth = models.VaryingNoise(base=models.RicianNoise(sigma=1), field=field)
    return *_magnitude(clean, rng, field), truth


def mosaic(colour: Floats, rng: Rng) -> Case:
    sites = (np.indices(colour.shape[:2]) % 2).sum(axis=0)[..., None] == np.arange(3)
    clean = (colour * (0.5, 1, 0.6) * sites).sum(axis=2)
    truth = models.MosaicNoise(base=models.PoissonGaussianNoise(gain=2, read_sigma=3))
    return rng.normal(2 * rng.poisson(clean / 2), 3), clean, truth


KINDS: list[Callable[[Floats, Rng], Case]] = [
    *(vignetted, parallel, deepening, two_detectors, row_stripes, both_stripes),
    *(rician, parallel_rician, mosaic),
]


class KindsBench(Bench):
    def _some(self, is_colour: bool) -> Iterator[Floats]:
        return self.pictures("cbsd68", 12, 256) if is_colour else self.pictures("set12", 2, 256)

    def kinds(self) -> None:
        for kind in KINDS:
            rows, names = [], set()
            for picture in self._some(kind is mosaic):
                noisy, clean, truth = kind(picture, self.rng)
                found, known = (self.grey.restore(noisy, noise=one) for one in ("auto", truth))
                scores = [psnr(one.mean, clean) for one in (known, found)]
                rows.append((scores[0], scores[0] - scores[1], _coverage(found, clean)))
                names.add(found.noise.name)
            scores, costs, coverage = np.array(rows).T
            print(
                f"{kind.__name__}: {scores.mean():.2f} dB when known; estimating costs "
                f"{costs.mean():.2f} (worst {costs.max():.2f}); covers {coverage.mean():.1%}; "
                f"found {sorted(names)}",
                flush=True,
            )

    def rician(self) -> None:
        """A disc at a signal-to-noise ratio of 3, on an empty background or filling the frame."""
        noisy, clean = _magnitude(np.full((256, 256), 60.0), self.rng, 20)
        inside = ndimage.binary_erosion(clean > 0, iterations=4)
        found = self.grey.restore(noisy)
        alone = self.grey.restore(noisy[64:192, 64:192], noise="rician").mean
        print(
            f"the disc's mean is off by {noisy[inside].mean() / 60 - 1:+.1%} before and "
            f"{found.mean[inside].mean() / 60 - 1:+.1%} after ({found.noise.summary()}); "
            f"with no background and noise='rician', by {alone.mean() / 60 - 1:+.1%}"
        )

    def coverage(self) -> None:
        def correlated(correlation: float) -> Callable[[Floats], tuple[Floats, Floats]]:
            kernel = correlating_kernel(correlation)
            return lambda one: (one + filtered(self.rng.normal(0, 20, one.shape), kernel), one)

        def photons(peak: float) -> Callable[[Floats], tuple[Floats, Floats]]:
            return lambda one: (255 / peak * self.rng.poisson(one * peak / 255), one)

        def camera(one: Floats) -> tuple[Floats, Floats]:
            scene = ndimage.zoom(np.atleast_3d(one)[48:208, 48:208], (1.6, 1.6, 1)).clip(0, 255)
            pair = camera_pair(scene * np.ones(3), self.rng, photons=300, smoothing=0.7, quality=95)
            return pair if one.ndim == 3 else (pair[0].mean(axis=2), pair[1].mean(axis=2))

        kinds = {f"correlation {c}": correlated(c) for c in (0.3, 0.7)}
        kinds |= {f"peak {p}": photons(p) for p in (10, 100)} | {"camera": camera}
        for name, corrupt in kinds.items():
            for denoiser in (self.grey, self.colour):
                pairs = map(corrupt, self._some(denoiser is self.colour))
                shares = [_coverage(denoiser.restore(noisy), clean) for noisy, clean in pairs]
                print(
                    f"{name}, {'colour' if denoiser is self.colour else 'grey'}: "
                    f"{np.mean(shares):.1%} ({min(shares):.1%} to {max(shares):.1%})",
                    flush=True,
                )

    def spots(self) -> None:
        """64 Gaussian spots of width 1.3 on a background of 20 photons."""
        peaks, spots = np.s_[12::24, 12::24], np.zeros((192, 192))
        spots[peaks] = 1
        spots = ndimage.gaussian_filter(spots, 1.3)
        spots /= spots.max()
        for height in (5, 8, 14):
            clean = 20 + height * spots
            found = self.grey.restore(self.rng.poisson(clean))
            light = (found.mean - 20)[spots > 0.5].sum() / (clean - 20)[spots > 0.5].sum()
            covered = np.abs(found.mean - clean) < HALF_WIDTH * found.std
            print(
                f"height {height}: keeps {light:.0%}; covers {covered[peaks].mean():.0%} of peaks"
            )

    def speed(self) -> None:
        """The least CPU time of five runs, at 512 x 512."""
        grey = list(self.pictures("set12"))[9]
        colour = next(self.pictures("camera/cc/noisy", 9))
        cases = {"white": self.rng.normal(grey, 25), "photons": self.rng.poisson(grey / 4) * 4.0}
        cases["correlated"] = grey + filtered(cases["white"] - grey, correlating_kernel(0.5))
        for name, noisy in (cases | {"photograph": colour}).items():
            fast = hdphmt.Denoiser("fast", -1 if noisy.ndim == 3 else None, n_jobs=1)
            crops, times = np.moveaxis(np.atleast_3d(noisy), -1, 0)[None].copy(), []
            for _ in range(5):
                start = time.process_time()
                found = resolve(NoiseModel, "auto").estimate(crops)
                middle = time.process_time()
                fast.restore(noisy, noise=found)
                times.append((middle - start, time.process_time() - middle))
            own, rest = np.min(times, axis=0)
            print(
                f"{name}: estimating takes {own:.3f} s, {own / rest:.2f} of denoising's {rest:.2f}"
            )


def _coverage(found: Restored, clean: Floats) -> float:
    return float(np.mean(np.abs(found.mean - clean) < HALF_WIDTH * found.std))


PARTS = ["kinds", "rician", "coverage", "spots", "speed"]

if __name__ == "__main__":
    run_parts([getattr(KindsBench, name) for name in PARTS], KindsBench)
