"""`Denoiser` and `denoise`."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hdphmt._presets import Preset, load_task
from hdphmt._seeds import RandomState, generator
from hdphmt_core import Array, Estimate, runtime, save_model
from hdphmt_plugins.tasks.contrast import contrast_range
from hdphmt_plugins.tasks.denoise import Denoise


class Denoiser:
    def __init__(
        self,
        preset: Preset = "default",
        channel_axis: int | None = None,
        random_state: RandomState = 0,
        *,
        settings: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.channel_axis, self.random_state = channel_axis, random_state
        self.n_jobs, self.backend = n_jobs, backend
        self._task: Denoise = load_task("denoise", preset, settings)

    def fit(self, clean_images: Iterable[ArrayLike]) -> Self:
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            images = [np.asarray(image, np.float32) for image in clean_images]
            self._task = self._task.fit(images, generator(self.random_state))
        return self

    def restore(self, noisy: ArrayLike, sigma: float) -> Estimate:
        pixels, white = np.asarray(noisy, float)[None], np.full((1, 1, 1, 1), float(sigma) ** 2)
        self._task = self._task.with_prior()
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            span = contrast_range(pixels, white)
            found = self._task.run_stages(pixels, white, span, generator(self.random_state))
        return Estimate(found.mean[0], found.variance[0])

    def save(self, path: str | os.PathLike[str]) -> None:
        content = {
            "task": self._task.with_prior(),
            "channel_axis": self.channel_axis,
            "random_state": self.random_state,
        }
        save_model(path, "denoiser", content)

    @classmethod
    def _from_stored(cls, content: dict[str, Any]) -> Self:
        denoiser = cls.__new__(cls)
        denoiser.channel_axis, denoiser.random_state = (
            content["channel_axis"],
            content["random_state"],
        )
        denoiser.n_jobs = denoiser.backend = None
        denoiser._task = content["task"]
        return denoiser


def denoise(noisy: ArrayLike, sigma: float, **options: Any) -> Array:
    return Denoiser(**options).restore(noisy, sigma).mean
