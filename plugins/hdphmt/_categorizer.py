"""`Categorizer` and `TreeFeatures`: the categorize task as scikit-learn estimators."""

import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin

from hdphmt._presets import Preset, load_task
from hdphmt._scenes import Pictures, label_array, number_labels
from hdphmt._seeds import RandomState, generator, stored_seed
from hdphmt._unfitted import NotFittedError
from hdphmt_core import Array, InputError, save_model
from hdphmt_core.execution import runtime
from hdphmt_plugins.heads.fisher import FisherHead
from hdphmt_plugins.tasks.categorize import Categorize


class _PictureEstimator(BaseEstimator):  # type: ignore[misc]
    _task: Categorize

    def __init__(
        self,
        preset: Preset = "default",
        random_state: RandomState = 0,
        *,
        settings: Mapping[str, Any] | None = None,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        self.preset, self.random_state, self.settings = preset, random_state, settings
        self.n_jobs, self.backend = n_jobs, backend

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_task")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def _fitted_task(self) -> Categorize:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError.of(self)
        return self._task


class Categorizer(ClassifierMixin, _PictureEstimator):  # type: ignore[misc]
    """Learns categories of pictures, such as kinds of scene.

    `preset` is a name or a TOML file, and `settings` changes it by dotted keys, as in
    {"sampler.max_states": 32}. `X` is a list of pictures of any size: arrays (H, W) or
    (H, W, channels) in any units, or paths. After `fit`, `classes_` (C,) holds the labels.
    """

    classes_: Array

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from pictures `X` and their labels `y`, of any hashable type."""
        task = load_task("categorize", self.preset, self.settings)
        pictures = Pictures(X)
        classes, categories = number_labels(y, len(pictures))
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            self._task = task.fit(pictures, categories, generator(self.random_state))
        self.classes_ = classes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Each picture's probability of each of `classes_`, (N, C), if all are equally common."""
        task = self._fitted_task()
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            return task.probabilities(task.scenes(Pictures(X))).reshape(-1, len(self.classes_))

    def predict(self, X: Any) -> Array:
        """Each picture's most probable label, (N,)."""
        best = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[best]
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of pictures labelled as in `y`."""
        predicted, wanted = self.predict(X).astype(object), label_array(y).astype(object)
        if len(predicted) != len(wanted):
            raise InputError(f"there are {len(predicted)} pictures but {len(wanted)} labels.")
        return float(np.average(predicted == wanted, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file for `hdphmt.load` and `hdphmt categorize`. It holds no pictures."""
        task, classes = self._fitted_task(), self.classes_
        content = {
            "task": task,
            "classes": classes.tolist() if classes.dtype.hasobject else classes,
            "preset": os.fspath(self.preset),
            "settings": None if self.settings is None else dict(self.settings),
            "random_state": stored_seed(self.random_state),
        }
        save_model(path, "categorizer", content)

    @classmethod
    def _from_stored(cls, content: dict[str, Any]) -> Self:
        categorizer = cls(content["preset"], content["random_state"], settings=content["settings"])
        categorizer._task, categorizer.classes_ = content["task"], label_array(content["classes"])
        return categorizer


class TreeFeatures(TransformerMixin, _PictureEstimator):  # type: ignore[misc]
    """Turns pictures into the Fisher vectors of a preset's trees, for a classifier of your own.

    The arguments are those of `Categorizer`. Labels are not needed.
    """

    def fit(self, X: Any, y: Any = None) -> Self:
        task = load_task("categorize", self.preset, self.settings)
        pictures = Pictures(X)
        if not pictures:
            raise InputError("there are no pictures to learn from.")
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            self._task = task.fit_unlabelled(pictures, generator(self.random_state))
        return self

    def transform(self, X: Any) -> Array:
        """(N, F) in float32, normalised for a linear classifier."""
        task = self._fitted_task()
        head = task.head if isinstance(task.head, FisherHead) else FisherHead()
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            return head.vectors(task.trees, task.scenes(Pictures(X)))
