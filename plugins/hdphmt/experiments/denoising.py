"""The denoising protocol: add white noise to clean pictures, and score what comes back."""

import time
from functools import partial
from pathlib import Path
from typing import ClassVar

import attrs
import numpy as np

from hdphmt._estimators.denoiser import Denoiser
from hdphmt._io.images import list_images, read_grey, read_image
from hdphmt._metrics import add_noise, psnr, ssim
from hdphmt.experiments.trial import WHOLE, Outcome, Trial, means
from hdphmt_core import Array, ConfigError, InputError, distribute, positive, unknown, within
from hdphmt_plugins.restore.task import Denoise

BUNDLED = ("ascent", "camera")
MAX_PICTURES_DRAWN = 4


@attrs.frozen(kw_only=True)
class DenoisingTrial(Trial):
    """Pictures are those of `folder`, or without one those that PyWavelets bundles."""

    FIGURES: ClassVar[tuple[str, ...]] = ("pictures", "marginal-fits")

    sigma: float = attrs.field(validator=positive)
    folder: Path | None = None
    images: tuple[str, ...] | None = None
    max_images: int | None = attrs.field(default=None, validator=within(1))
    crop: int | None = attrs.field(default=None, validator=within(1))
    peak: float = attrs.field(default=255.0, validator=positive)
    estimate_noise: bool = False
    train_folder: Path | None = None
    train_images: int | None = attrs.field(default=None, validator=within(1))

    def metrics(self, task: Denoise) -> tuple[str, ...]:
        return "psnr", "ssim", "input_psnr", "seconds"

    def files(self) -> list[Path]:
        return [path for path in self._sources().values() if path] + self._training_files()

    def check(self, task: Denoise, figures: tuple[str, ...]) -> None:
        if self.train_folder is None:
            task.with_prior()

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
        return Outcome(metrics={WHOLE: means(metrics), **metrics}, figures=made)

    def _score(
        self, task: Denoise, seed: int, job: tuple[str, Path | None, tuple[str, ...]]
    ) -> Outcome:
        name, path, figures = job
        clean = self._read(name, path)
        noisy = add_noise(clean, self.sigma, name, seed)
        denoiser = Denoiser._of_task(task, channel_axis=0, random_state=seed)
        started = time.perf_counter()
        mean = denoiser.restore(noisy, None if self.estimate_noise else self.sigma).mean
        seconds = time.perf_counter() - started
        metrics = {
            "psnr": psnr(clean, mean, self.peak),
            "ssim": ssim(clean, mean, self.peak),
            "input_psnr": float(10 * np.log10(self.peak**2 / np.mean((noisy - clean) ** 2))),
            "seconds": seconds,
        }
        made = {}
        if figures:
            from hdphmt import plots

            grey = clean.mean(axis=0)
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

    def _read(self, name: str, path: Path | None) -> Array:
        """(C, H, W), cropped about the centre."""
        if path is None:
            import pywt

            planes = getattr(pywt.data, name)()[None]
        else:
            planes = read_image(path).channels_first
        if planes.ndim != 3 or not np.isfinite(planes).all():
            raise InputError(f"{path} is a stack, or has missing pixels: it cannot be scored.")
        if planes.max() > self.peak:
            raise InputError(f"{name} has values up to {planes.max()}. Set data.peak to its white.")
        size = self.crop or max(planes.shape)
        top, left = (max(side - size, 0) // 2 for side in planes.shape[1:])
        return np.asarray(planes[:, top : top + size, left : left + size], float)

    def _sources(self) -> dict[str, Path | None]:
        found: dict[str, Path | None] = dict.fromkeys(BUNDLED)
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
