"""The protocols of the categorizer and the image model, their figures and their cache."""

import time
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import attrs
import numpy as np
from matplotlib.figure import Figure

import hdphmt
from hdphmt import plots
from hdphmt._io.images import list_images
from hdphmt._scenes import Pictures, label_array, list_categories, read_picture
from hdphmt.experiments.trial import WHOLE, Outcome, Trial, digest, means, source_of, stamp
from hdphmt_core import (
    Array,
    ConfigError,
    FeatureTransform,
    InvertibleTransform,
    Rng,
    Scene,
    WordTransform,
    describe,
    load_model,
    require,
    save_model,
    split_levels,
    unknown,
    within,
)
from hdphmt_core.runtime.model_file import fingerprint
from hdphmt_plugins.categorize.heads import confusion_counts
from hdphmt_plugins.categorize.image_model import ModelImages
from hdphmt_plugins.categorize.task import Categorize
from hdphmt_plugins.categorize.trees import OnDemand, PictureTask, grey, last_means, spread_out

Learner = TypeVar("Learner", bound=PictureTask)
# Training pictures, and test pictures.
Split = tuple[list[Path], list[Path]]

# Test pictures of each category on which the likelihood is measured.
LIKELIHOOD_PICTURES = 20
HISTOGRAM_PICTURES = 10
# A cell is checked on this many of its pictures.
CHECKED_PICTURES = 5
# Features that come faster than this, in bytes a second, are as quick to compute as to store.
STORING_RATE = 20e6


def _pairwise_histograms(model: ModelImages, paths: Sequence[Path], rng: Rng) -> Figure:
    real = [model.levels(read_picture(path)) for path in paths[:HISTOGRAM_PICTURES]]
    simulated = [model.simulate(levels, rng) for levels in real]
    return plots.pairwise_histograms({"Pictures": real, "Model": simulated})


def _state_maps(model: ModelImages, paths: Sequence[Path], rng: Rng) -> Figure:
    picture = read_picture(paths[0])
    levels = model.levels(picture)
    states, parameters = model.states(levels), last_means(model.tree).parameters
    if "covariance" in parameters:
        states = np.linalg.slogdet(parameters["covariance"])[1].argsort().argsort()[states]
    return plots.state_maps(grey(picture), split_levels(states, levels))


def _sampled_scenes(model: ModelImages, paths: Sequence[Path], rng: Rng) -> Figure:
    given = read_picture(paths[0])
    picture, levels = model.view(model.tree.features, given), model.levels(given)
    low_pass = model.low_pass(picture)
    details = model.invert(model.simulate(levels, rng, model.states(levels)), picture.shape)
    shown = {
        "Picture": picture,
        "Its low-pass": low_pass,
        "Details drawn given its states": low_pass + details,
    }
    return plots.pictures(shown)


# What an image model has learned, shown on pictures that it has not seen (journal 4.2).
SCENE_FIGURES = {
    "pairwise-histograms": _pairwise_histograms,
    "state-maps": _state_maps,
    "sampled-scenes": _sampled_scenes,
}


@attrs.frozen(kw_only=True)
class _PictureTrial(Trial):
    FIGURES: ClassVar[tuple[str, ...]] = tuple(SCENE_FIGURES)

    folder: Path

    def metrics(self, task: Any) -> tuple[str, ...]:
        return "held_out_log_likelihood", "n_states", "seconds"

    def check(self, task: PictureTask, figures: tuple[str, ...]) -> None:
        paths = self.files()
        task = task.prepared(Pictures(paths[at] for at in spread_out(len(paths), CHECKED_PICTURES)))
        task.check()
        if figures and task.ndim != 2:
            raise ConfigError("figures: these are drawn of pictures, not of signals or volumes.")
        if "sampled-scenes" in figures:
            require(task.features, InvertibleTransform, "the figure 'sampled-scenes'")
        has_words = isinstance(task.features, WordTransform) and task.features.n_words
        if "pairwise-histograms" in figures and has_words:
            raise ConfigError("the figure 'pairwise-histograms' needs coefficients, not words.")


@attrs.frozen(kw_only=True)
class Subset:
    """Some categories, whose accuracy is also measured when only they are shown and offered."""

    name: str
    categories: tuple[str, ...]


@attrs.frozen(kw_only=True)
class CategorizingTrial(_PictureTrial):
    """`folder` has a subfolder for each category. By default, all the rest are tested."""

    train_per_category: int = attrs.field(validator=within(1))
    test_per_category: int | None = attrs.field(default=None, validator=within(1))
    categories: tuple[str, ...] | None = None
    subsets: tuple[Subset, ...] = ()

    def metrics(self, task: Any) -> tuple[str, ...]:
        return "accuracy", *(f"{one.name} accuracy" for one in self.subsets), *super().metrics(task)

    def files(self) -> list[Path]:
        return [path for paths in self._listed().values() for path in paths]

    def names_in(self, path: Path) -> tuple[str, ...]:
        return path.relative_to(self.folder).parts

    def run(self, task: Categorize, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        started, rng = time.perf_counter(), np.random.default_rng(seed)
        names, splits = zip(*self._splits(seed).items(), strict=True)
        train, train_categories = _labelled([split[0] for split in splits])
        test, truth = _labelled([split[1] for split in splits])
        task = _fit_trees(task, train, seed, cache, rng)
        task = task.fit_head(cached_scenes(task, train, cache), train_categories, rng)
        scores = task.scores(cached_scenes(task, test, cache))
        seconds = time.perf_counter() - started

        def accuracies(among: list[int]) -> list[float]:
            guesses = np.array(among)[scores[:, among].argmax(axis=1)]
            return [100 * float(np.mean(guesses[truth == number] == number)) for number in among]

        metrics, made, traces = {}, {}, {}
        for number, accuracy in enumerate(accuracies(list(range(len(names))))):
            name, held_out = names[number], splits[number][1]
            model = ModelImages.of(task, task.head.trees_for(number, task.trees)[0])
            own = _model_metrics(model, held_out[:LIKELIHOOD_PICTURES], cache)
            metrics[name], traces[name] = {"accuracy": accuracy, **own}, _trace(model)
            for figure in figures:
                made[f"{name}: {figure}"] = SCENE_FIGURES[figure](model, held_out, rng)
        whole = means(metrics)
        for subset in self.subsets:
            among = [names.index(name) for name in subset.categories]
            whole[f"{subset.name} accuracy"] = float(np.mean(accuracies(among)))
        categorizer = hdphmt.Categorizer._of_task(task, seed)
        categorizer.classes_ = label_array(names)
        return Outcome(
            metrics={WHOLE: {**whole, "seconds": seconds}, **metrics},
            confusion=confusion_counts(scores.argmax(axis=1), truth, len(names)).tolist(),
            figures=made,
            save=categorizer.save,
            traces=traces,
        )

    def _listed(self) -> dict[str, list[Path]]:
        found = list_categories(self.folder)
        for name in set(self.categories or ()) - set(found):
            raise ConfigError(f"categories: {unknown('category', name, found)}")
        chosen = found if self.categories is None else self.categories
        listed = {name: found[name] for name in chosen}
        for name in {name for subset in self.subsets for name in subset.categories} - set(listed):
            raise ConfigError(f"subsets: {unknown('category', name, listed)}")
        if min(len(set(each)) for each in [listed, *(s.categories for s in self.subsets)]) < 2:
            raise ConfigError("categories: at least two are needed.")
        for name, paths in listed.items():
            if len(paths) <= self.train_per_category:
                raise ConfigError(
                    f"train_per_category: {self.train_per_category} leaves none of the "
                    f"{len(paths)} pictures of {name!r} to test."
                )
        return listed

    def _splits(self, seed: int) -> dict[str, Split]:
        """A category's split does not depend on the other categories."""
        splits = {}
        for name, paths in self._listed().items():
            rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
            splits[name] = _split(paths, self.train_per_category, self.test_per_category, rng)
        return splits


@attrs.frozen(kw_only=True)
class ModellingTrial(_PictureTrial):
    """The pictures of `folder` and its subfolders, split at random."""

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

    def run(self, task: ModelImages, seed: int, figures: tuple[str, ...], cache: Path) -> Outcome:
        started, rng = time.perf_counter(), np.random.default_rng(seed)
        train, test = _split(self.files(), self.train_images, self.test_images, rng)
        model = _fit_trees(task, train, seed, cache, rng)
        metrics = _model_metrics(model, test, cache) | {"seconds": time.perf_counter() - started}
        return Outcome(
            metrics={WHOLE: metrics},
            figures={name: SCENE_FIGURES[name](model, test, rng) for name in figures},
            save=hdphmt.ImageModel._of_task(model.fit_windows(Pictures(train), rng), seed).save,
            traces={WHOLE: _trace(model)},
        )


def _split(paths: list[Path], n_train: int, n_test: int | None, rng: Rng) -> Split:
    """Test pictures come from the far end, so that they do not depend on `n_train`."""
    shuffled = [paths[index] for index in rng.permutation(len(paths))]
    return shuffled[:n_train], shuffled[n_train:][::-1][:n_test]


def _labelled(by_category: list[list[Path]]) -> tuple[list[Path], Array]:
    numbers = np.repeat(range(len(by_category)), list(map(len, by_category)))
    return [path for paths in by_category for path in paths], numbers


def _trace(model: ModelImages) -> dict[str, Array]:
    assert model.tree.fit is not None
    return model.tree.fit.trace


def _model_metrics(model: ModelImages, paths: Sequence[Path], cache: Path) -> dict[str, float]:
    """The log-likelihood per node, and the occupied states over the second half of training."""
    pyramids = OnDemand(lambda scene: scene[0], cached_scenes(model, paths, cache))
    metrics = {"held_out_log_likelihood": model.score(pyramids)}
    if (trace := _trace(model).get("n_states")) is not None:
        metrics["n_states"] = float(trace[:, trace.shape[1] // 2 :].mean())
    return metrics


def _fit_trees(task: Learner, paths: Sequence[Path], seed: int, cache: Path, rng: Rng) -> Learner:
    """`fit_unlabelled`, with transforms that other cells may have fitted already."""
    task, stamps = task.prepared(Pictures(paths)), list(map(stamp, paths))

    def fitted(features: FeatureTransform) -> FeatureTransform:
        key = digest(describe(features), source_of(features), task.standardise, stamps, seed)
        if (file := cache / f"transform-{key}.npz").exists():
            return attrs.evolve(features, **load_model(file)[1])
        features = task.fit_features(features, Pictures(paths), np.random.default_rng(seed))
        if learned := features.fitted_values():
            save_model(file, "cache", learned)
        return features

    task = task.with_features([fitted(tree.features) for tree in task.trees])
    return task.fit_trees(cached_scenes(task, paths, cache), rng)


def cached_scenes(task: PictureTask, paths: Sequence[Path], cache: Path) -> Sequence[Scene]:
    """Each picture's pyramids, computed or read when they are asked for."""
    transforms = [tree.features for tree in task.trees]
    keys = [fingerprint((one, source_of(one), task.standardise, task.ndim)) for one in transforms]

    def levels(path: Path, features: FeatureTransform, key: str) -> list[Array]:
        if (file := cache / f"levels-{key}-{digest(stamp(path))}.npz").exists():
            return list(load_model(file)[1])
        started = time.thread_time()
        found = features.forward(task.view(features, read_picture(path)))
        if sum(level.nbytes for level in found) < STORING_RATE * (time.thread_time() - started):
            save_model(file, "cache", found)
        return found

    return OnDemand(lambda path: tuple(map(partial(levels, path), transforms, keys)), paths)
