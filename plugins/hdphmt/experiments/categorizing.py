"""The categorization protocol: a random split of each category's pictures."""

import time
import zlib
from pathlib import Path
from typing import ClassVar

import attrs
import numpy as np

from hdphmt._scenes import Pictures, list_categories
from hdphmt.experiments import scene_figures
from hdphmt.experiments.feature_cache import CachedScenes, fit_cached
from hdphmt.experiments.modelling import model_metrics
from hdphmt.experiments.trial import WHOLE, Outcome, Trial
from hdphmt_core import ConfigError, unknown, within
from hdphmt_plugins.categorize import Categorize
from hdphmt_plugins.categorize.image_model import ModelImages

# Test pictures of each category on which the likelihood is measured.
LIKELIHOOD_PICTURES = 20


@attrs.frozen(kw_only=True)
class CategorizingTrial(Trial):
    """`folder` has a subfolder for each category. By default, all the rest are tested."""

    METRICS: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "held_out_log_likelihood",
        "n_states",
        "seconds",
    )
    FIGURES: ClassVar[tuple[str, ...]] = tuple(scene_figures.FIGURES)

    folder: Path
    train_per_category: int = attrs.field(validator=within(1))
    test_per_category: int | None = attrs.field(default=None, validator=within(1))
    categories: tuple[str, ...] | None = None

    def files(self) -> list[Path]:
        return [path for paths in self._listed().values() for path in paths]

    def check(self, task: Categorize, figures: tuple[str, ...]) -> None:
        task.check()
        scene_figures.check(task.features, figures)

    def run(self, task: Categorize, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        started, rng = time.perf_counter(), np.random.default_rng(seed)
        names, splits = zip(*self._split(seed).items(), strict=True)
        train, test = ([path for split in splits for path in split[side]] for side in (0, 1))
        taught, truth = (
            np.repeat(range(len(names)), [len(split[side]) for split in splits]) for side in (0, 1)
        )
        unfitted = task.transforms_for(Pictures(train))
        transforms = [fit_cached(features, train, seed, cache) for features in unfitted]
        scenes = CachedScenes(transforms, train, cache)
        task = task.with_features(transforms).fit_trees(scenes, rng).fit_head(scenes, taught, rng)
        guesses = task.probabilities(CachedScenes(transforms, test, cache)).argmax(axis=1)
        seconds = time.perf_counter() - started

        confusion = np.zeros((len(names), len(names)), int)
        np.add.at(confusion, (truth, guesses), 1)
        metrics, made = {}, {}
        for number, (name, (_, held_out)) in enumerate(zip(names, splits, strict=True)):
            model = _model_of(task, number)
            unseen = CachedScenes(transforms[:1], held_out[:LIKELIHOOD_PICTURES], cache)
            accuracy = 100 * confusion[number, number] / confusion[number].sum()
            metrics[name] = {"accuracy": float(accuracy), **model_metrics(model, unseen)}
            for figure in figures:
                made[f"{name}: {figure}"] = scene_figures.FIGURES[figure](model, held_out, rng)
        whole = {
            key: float(np.mean([row[key] for row in metrics.values()])) for key in metrics[name]
        }
        metrics = {WHOLE: {**whole, "seconds": seconds}, **metrics}
        return Outcome(metrics=metrics, confusion=confusion.tolist(), figures=made)

    def _listed(self) -> dict[str, list[Path]]:
        found = list_categories(self.folder)
        for name in set(self.categories or ()) - set(found):
            raise ConfigError(f"categories: {unknown('category', name, found)}")
        listed = {
            name: found[name] for name in (found if self.categories is None else self.categories)
        }
        if len(listed) < 2:
            raise ConfigError("categories: at least two are needed.")
        for name, paths in listed.items():
            if len(paths) <= self.train_per_category:
                raise ConfigError(
                    f"train_per_category: {self.train_per_category} leaves none of the "
                    f"{len(paths)} pictures of {name!r} to test."
                )
        return listed

    def _split(self, seed: int) -> dict[str, tuple[list[Path], list[Path]]]:
        """A category's split ignores the others, and its test pictures the training size."""
        splits = {}
        for name, paths in self._listed().items():
            rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
            shuffled = [paths[index] for index in rng.permutation(len(paths))]
            train, rest = shuffled[: self.train_per_category], shuffled[self.train_per_category :]
            splits[name] = train, rest[::-1][: self.test_per_category]
        return splits


def _model_of(task: Categorize, category: int) -> ModelImages:
    """The first tree with the category's own fit, if the head keeps one, or else the shared fit."""
    models, tree = getattr(task.head, "models", None), task.trees[0]
    return ModelImages.of(attrs.evolve(tree, fit=models[category][0]) if models else tree)
