"""What the estimators that learn from lists of pictures, signals or volumes share."""

import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Generic, Self, TypeVar

from sklearn.base import BaseEstimator

from hdphmt._presets import Preset
from hdphmt._seeds import RandomState, stored_seed
from hdphmt._unfitted import NotFittedError
from hdphmt_core import describe
from hdphmt_core.runtime.context import runtime
from hdphmt_plugins.categorize.trees import PictureTask

FittedTask = TypeVar("FittedTask", bound=PictureTask)


class PictureEstimator(BaseEstimator, Generic[FittedTask]):  # type: ignore[misc]
    _task: FittedTask
    _axes: str | None = None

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

    def _fitted_task(self) -> FittedTask:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError.of(self)
        return self._task

    def _later_axes(self) -> str | None:
        """Those given to `fit`. A model that learned from files of volumes had none given."""
        return self._axes or ("ZYX" if self._fitted_task().ndim == 3 else None)

    def _runtime(self) -> AbstractContextManager[None]:
        return runtime(backend=self.backend, n_jobs=self.n_jobs)

    def _stored(self) -> dict[str, Any]:
        return {
            "task": self._fitted_task(),
            "axes": self._axes,
            "preset": os.fspath(self.preset),
            "settings": None if self.settings is None else dict(self.settings),
            "random_state": stored_seed(self.random_state),
        }

    @classmethod
    def _of_task(cls, task: FittedTask, seed: int) -> Self:
        """Around a task that was fitted elsewhere, with settings that would fit it again."""
        settings = {key: value for key, value in describe(task).items() if key != "name"}
        estimator = cls(random_state=seed, settings=settings)
        estimator._task = task
        return estimator

    @classmethod
    def _from_stored(cls, content: dict[str, Any]) -> Self:
        estimator = cls(
            content["preset"], random_state=content["random_state"], settings=content["settings"]
        )
        estimator._task, estimator._axes = content["task"], content.get("axes")
        return estimator
