"""The denoising protocol: add white noise to clean pictures, and score what comes back."""

import time
from functools import lru_cache, partial
from pathlib import Path
from typing import ClassVar

import attrs
import numpy as np
import pywt.data

from hdphmt import plots
from hdphmt._estimators.denoiser import Denoiser
from hdphmt._io.images import list_images, read_channels, read_grey
from hdphmt._metrics import add_noise, psnr, ssim
from hdphmt.experiments.trial import WHOLE, Outcome, Trial, means, stamp
from hdphmt_core import Array, ConfigError, InputError, distribute, positive, unknown, within
from hdphmt_plugins.restore.task import Denoise
from hdphmt_plugins.restore.wavelet_tree.posterior_mean import PosteriorMean

# What PyWavelets bundles: two photographs, Donoho and Johnstone's signals, and a heartbeat.
PICTURES = ("ascent", "camera")
SIGNALS = ("Blocks", "Bumps", "HeaviSine", "Doppler", "ecg")
SIGNAL_LENGTH = 2048
MAX_PICTURES_DRAWN = 4


@attrs.frozen(kw_only=True)
class DenoisingTrial(Trial):
    """The signals, pictures or volumes of `folder`, or without one those of PyWavelets."""

    FIGURES: ClassVar[tuple[str, ...]] = ("pictures", "marginal-fits")

    sigma: float = attrs.field(validator=positive)
    folder: Path | None = None
    images: tuple[str, ...] | None = None
    max_images: int | None = attrs.field(default=None, validator=within(1))
    crop: int | None = attrs.field(default=None, validator=within(1))
    peak: float = attrs.field(default=255.0, validator=positive)
    estimate_noise: bool = False
    neighbours: bool = True
    train_folder: Path | None = None
    train_images: int | None = attrs.field(default=None, validator=within(1))

    def metrics(self, task: Denoise) -> tuple[str, ...]:
        return "psnr", "ssim", "input_psnr", "seconds"

    def files(self) -> list[Path]:
        return [path for path in self._sources().values() if path] + self._training_files()

    def check(self, task: Denoise, figures: tuple[str, ...]) -> None:
        if self.train_folder is None:
            task = task.with_prior()
        for name, path in self._sources().items():
            shape = _shape(self.crop, self.peak, name, path, path and stamp(path))
            if figures and (len(shape) > 2 or shape[0] == 1):
                raise ConfigError(f"figures: these are drawn of pictures, and {name} is none.")
            for stage in task.stages:
                if isinstance(stage, PosteriorMean):
                    stage.ndim_for(task.model, shape if self.neighbours else shape[-2:])

    def ignored(self, task: Denoise, key: str) -> str | None:
        if key == "data.train_images" and self.train_folder is None:
            return "no prior is learned. Give data.train_folder."
        return task.ignored([key], training=self.train_folder is not None).get(key)

    def run(self, task: Denoise, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        if self.train_folder:
            clean = [read_grey(path).astype(np.float32) for path in self._training_files()]
            task = task.fit(clean, np.random.default_rng(seed))
        sources = self._sources()
        drawn = list(sources)[:MAX_PICTURES_DRAWN]
        jobs = [(name, path, figures if name in drawn else ()) for name, path in sources.items()]
        outcomes = list(distribute(partial(self._score, task.with_prior(), seed), jobs))
        metrics = {name: found for outcome in outcomes for name, found in outcome.metrics.items()}
        made = {name: figure for outcome in outcomes for name, figure in outcome.figures.items()}
        outcome = Outcome(metrics={WHOLE: means(metrics), **metrics}, figures=made)
        if self.train_folder is None or task.learned is None:
            return outcome
        save = Denoiser._of_task(task, None, seed).save
        return attrs.evolve(outcome, save=save, traces={WHOLE: task.learned.trace})

    def _score(
        self, task: Denoise, seed: int, job: tuple[str, Path | None, tuple[str, ...]]
    ) -> Outcome:
        name, path, figures = job
        clean = _read(self.crop, self.peak, name, path)
        noisy = add_noise(clean, self.sigma, name, seed)
        denoiser = Denoiser._of_task(task, channel_axis=None, random_state=seed)
        sigma = None if self.estimate_noise else self.sigma
        axes = "SZYX" if clean.ndim > 3 else "SYX"
        started = time.perf_counter()
        mean = denoiser.restore(noisy, sigma, axes=axes, neighbours=self.neighbours).mean
        seconds = time.perf_counter() - started

        def unclipped(estimate: Array) -> float:
            return float(10 * np.log10(self.peak**2 / np.mean((estimate - clean) ** 2)))

        metrics = {"psnr": unclipped(mean)}
        if clean.shape[-2] > 1:  # a signal has no black and no white
            metrics = {"psnr": psnr(clean, mean, self.peak), "ssim": ssim(clean, mean, self.peak)}
        metrics |= {"input_psnr": unclipped(noisy), "seconds": seconds}
        made, grey = {}, clean.mean(axis=0)
        if "pictures" in figures:
            shown = {
                name: grey,
                f"Noisy, {metrics['input_psnr']:.2f} dB": noisy.mean(axis=0),
                f"Denoised, {metrics['psnr']:.2f} dB, SSIM {metrics['ssim']:.3f}": mean.mean(0),
            }
            made[f"{name}: pictures"] = plots.pictures(shown)
        if "marginal-fits" in figures:
            band = task.features.forward(grey)[-2:][0][..., 0]
            made[f"{name}: marginal fits"] = plots.marginal_fits(band, seed)
        return Outcome(metrics={name: metrics}, figures=made)

    def _sources(self) -> dict[str, Path | None]:
        found: dict[str, Path | None] = dict.fromkeys(PICTURES + SIGNALS * bool(self.images))
        if self.folder:
            found = {path.name: path for path in list_images(self.folder)}
        for name in set(self.images or ()) - set(found):
            raise ConfigError(f"images: {unknown('picture', name, found)}")
        names = list(found if self.images is None else self.images)[: self.max_images]
        if not names:
            raise ConfigError(f"there are no pictures to denoise in {self.folder}.")
        return {name: found[name] for name in names}

    def _training_files(self) -> list[Path]:
        """Never a picture that is scored."""
        if self.train_folder is None:
            return []
        scored = {path.resolve() for path in self._sources().values() if path}
        paths = [path for path in list_images(self.train_folder) if path.resolve() not in scored]
        if not paths:
            raise ConfigError(
                f"train_folder: {self.train_folder} has no pictures that are not scored."
            )
        return paths[: self.train_images]


def _read(crop: int | None, peak: float, name: str, path: Path | None) -> Array:
    """(C, H, W) or (C, Z, H, W), with each plane cropped about its centre. A signal is one row."""
    if path:
        planes = read_channels(path, volumes=True)
    elif name in PICTURES:
        planes = getattr(pywt.data, name)()[None].astype(float)
    else:
        signal = pywt.data.ecg() if name == "ecg" else pywt.data.demo_signal(name, SIGNAL_LENGTH)
        planes = (peak * (signal - signal.min()) / np.ptp(signal))[None, None]
    if not np.isfinite(planes).all():
        raise InputError(f"{name} has missing pixels, so it cannot be scored.")
    if planes.max() > peak and planes.shape[-2] > 1:
        raise InputError(f"{name} has values up to {planes.max()}. Set data.peak to its white.")
    size = crop or max(planes.shape)
    top, left = (max(side - size, 0) // 2 for side in planes.shape[-2:])
    return planes[..., top : top + size, left : left + size]


@lru_cache(maxsize=4096)
def _shape(
    crop: int | None, peak: float, name: str, path: Path | None, _version: object
) -> tuple[int, ...]:
    """Remembered, since every cell is checked on every file."""
    return _read(crop, peak, name, path).shape[1:]
