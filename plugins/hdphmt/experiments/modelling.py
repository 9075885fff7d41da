"""The image model's protocol: learn from some of a folder's pictures, and score others."""

import time
from pathlib import Path
from typing import ClassVar

import attrs
import numpy as np

from hdphmt._io.images import list_images
from hdphmt.experiments import scene_figures
from hdphmt.experiments.feature_cache import CachedScenes, fit_cached
from hdphmt.experiments.trial import WHOLE, Outcome, Trial
from hdphmt_core import ConfigError, within
from hdphmt_plugins.categorize.image_model import ModelImages
from hdphmt_plugins.features.pictures import Mapped


@attrs.frozen(kw_only=True)
class ModellingTrial(Trial):
    """The pictures are drawn at random. Those tested do not depend on `train_images`."""

    METRICS: ClassVar[tuple[str, ...]] = ("held_out_log_likelihood", "n_states", "seconds")
    FIGURES: ClassVar[tuple[str, ...]] = tuple(scene_figures.FIGURES)

    folder: Path
    train_images: int = attrs.field(validator=within(1))
    test_images: int = attrs.field(default=20, validator=within(1))

    def files(self) -> list[Path]:
        paths = list_images(self.folder, recursive=True)
        if len(paths) <= self.train_images:
            raise ConfigError(
                f"train_images: {self.train_images} leaves none of the {len(paths)} pictures in "
                f"{self.folder} to test."
            )
        return paths

    def check(self, task: ModelImages, figures: tuple[str, ...]) -> None:
        task.check()
        scene_figures.check(task.features, figures)

    def run(self, task: ModelImages, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        started, rng, paths = time.perf_counter(), np.random.default_rng(seed), self.files()
        paths = [paths[index] for index in rng.permutation(len(paths))]
        train, rest = paths[: self.train_images], paths[self.train_images :]
        test = rest[::-1][: self.test_images]
        features = fit_cached(task.features, train, seed, cache)
        model = task.fit_tree(features, CachedScenes([features], train, cache), rng)
        metrics = model_metrics(model, CachedScenes([features], test, cache))
        metrics["seconds"] = time.perf_counter() - started
        made = {name: scene_figures.FIGURES[name](model, test, rng) for name in figures}
        return Outcome(metrics={WHOLE: metrics}, figures=made)


def model_metrics(model: ModelImages, scenes: CachedScenes) -> dict[str, float]:
    """The log-likelihood per node, and the occupied states over the second half of training."""
    assert model.tree.fit is not None
    metrics = {"held_out_log_likelihood": model.score(Mapped(lambda scene: scene[0], scenes))}
    if (trace := model.tree.fit.trace.get("n_states")) is not None:
        metrics["n_states"] = float(trace[:, trace.shape[1] // 2 :].mean())
    return metrics
