"""The scikit-learn estimators that learn from lists of pictures, signals or volumes."""

import math
import os
import warnings
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any, Generic, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin

from hdphmt._diagnostics import ShowsChains
from hdphmt._presets import Preset, load_task
from hdphmt._scenes import Pictures, is_one_picture, label_array, number_labels
from hdphmt._seeds import RandomState, generator, stored_seed
from hdphmt._unfitted import NotFittedError
from hdphmt_core import Array, Draw, Fit, InputError, describe, save_model, split_levels
from hdphmt_core.runtime.context import runtime
from hdphmt_plugins.categorize.heads import FisherHead
from hdphmt_plugins.categorize.image_model import ModelImages
from hdphmt_plugins.categorize.task import Categorize, Verdict
from hdphmt_plugins.categorize.trees import (
    OnDemand,
    PictureTask,
    common_ndim,
    for_each,
    last_means,
    spread_out,
)

FittedTask = TypeVar("FittedTask", bound=PictureTask)

MAX_SAMPLE_PIXELS = 2**26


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


class Categorizer(ClassifierMixin, PictureEstimator[Categorize]):  # type: ignore[misc]
    """Learns categories of pictures, such as kinds of scene, or of signals or volumes.

    A picture is a path, or an array (H, W) or (H, W, channels).

    Parameters
    ----------
    preset : str or path
        A shipped preset's name, or a TOML file.
    random_state : int, Generator or None
        One seed gives one result, on any number of threads.
    settings : dict, optional
        Changes to the preset's keys, such as ``{"sampler.max_states": 32}``.
    n_jobs : int, optional
        Threads. By default, all cores.
    backend : str, optional
        "numba", or the slow NumPy "reference".

    Attributes
    ----------
    classes_ : ndarray of shape (C,)
        The labels, after `fit`.

    References
    ----------
    Kivinen, Sudderth and Jordan, "Learning Multiscale Representations of Natural Scenes Using
    Dirichlet Processes", 2007.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> rng = np.random.default_rng(0)
    >>> X = [rng.normal(size=(64, 64)).cumsum(axis) for axis in (0, 1) * 4]
    >>> quick = {"sampler.max_states": 8, "sampler.sweeps": 2}
    >>> model = hdphmt.Categorizer(settings=quick).fit(X, ["down", "across"] * 4)
    >>> model.predict(X[:2]).tolist()
    ['down', 'across']
    """

    classes_: Array

    def fit(self, X: Any, y: Any, axes: str | None = None) -> Self:
        """Learn from labelled pictures.

        Parameters
        ----------
        X : list
            Paths or arrays, of any size and in any units.
        y : list
            Their labels, of any hashable type.
        axes : str, optional
            Of each array: "X" for signals, "ZYX" for volumes. Later calls take the same.

        Returns
        -------
        Categorizer
            This estimator.
        """
        pictures = Pictures(X, axes)
        classes, categories = number_labels(y, len(pictures))
        task = _task_for(self, pictures)
        with self._runtime():
            self._task = task.fit(pictures, categories, generator(self.random_state))
        self.classes_, self._axes = classes, axes
        return self

    def predict_proba(self, X: Any) -> Array:
        """Give each picture's probability of each of `classes_`, if all are equally common.

        A picture that `is_unknown` gets all but even probabilities, and a warning.

        Parameters
        ----------
        X : list
            Paths or arrays, of any size and in any units.

        Returns
        -------
        ndarray of shape (N, C)
            Each row sums to 1.
        """
        verdicts = self._verdicts(X)
        if unknown := [at for at, verdict in enumerate(verdicts) if verdict.is_unknown]:
            warnings.warn(
                f"{len(unknown)} of {len(verdicts)} pictures, such as picture {unknown[0]}, are "
                "unknown: unlike every category. `is_unknown` says which.",
                stacklevel=2,
            )
        return np.reshape([verdict.probabilities for verdict in verdicts], (-1, len(self.classes_)))

    def is_unknown(self, X: Any) -> Array:
        """Whether each picture is unlike every category, as noise or a blank frame is.

        Parameters
        ----------
        X : list of array_like or path
            The pictures.

        Returns
        -------
        ndarray of bool, shape (N,)
            True where the trees' likelihoods are far from those of every category's pictures.
        """
        if self._fitted_task().profiles is None:
            raise InputError(
                "this categorizer cannot tell unknown pictures: it learned from too few, or was "
                "trained by an earlier release. Train it again."
            )
        return np.array([verdict.is_unknown for verdict in self._verdicts(X)], bool)

    def predict(self, X: Any) -> Array:
        """Give each picture's most probable label.

        Parameters
        ----------
        X : list
            Paths or arrays, of any size and in any units.

        Returns
        -------
        ndarray of shape (N,)
            Each is one of `classes_`.
        """
        best = self.predict_proba(X).argmax(axis=1)
        labels: Array = self.classes_[best]
        return labels

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give the share of pictures that are labelled as in `y`.

        Parameters
        ----------
        X : list
            Paths or arrays, of any size and in any units.
        y : list
            Their true labels.
        sample_weight : array_like, optional
            A weight for each picture.

        Returns
        -------
        float
            From 0 to 1.
        """
        predicted, wanted = self.predict(X).astype(object), label_array(y).astype(object)
        if len(predicted) != len(wanted):
            raise InputError(f"there are {len(predicted)} pictures but {len(wanted)} labels.")
        return float(np.average(predicted == wanted, weights=sample_weight))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file for `hdphmt.load` and `hdphmt categorize`. It holds no pictures.

        Parameters
        ----------
        path : str or path
            Usually ending in ".npz".
        """
        stored, classes = self._stored(), self.classes_
        labels = classes.tolist() if classes.dtype.hasobject else classes
        save_model(path, "categorizer", {**stored, "classes": labels})

    def _verdicts(self, X: Any) -> list[Verdict]:
        task = self._fitted_task()
        with self._runtime():
            scenes = task.scenes(Pictures(X, self._later_axes()))
            return list(for_each(task.judge(), scenes, "Categorizing"))

    @classmethod
    def _from_stored(cls, content: dict[str, Any]) -> Self:
        categorizer = super()._from_stored(content)
        categorizer.classes_ = label_array(content["classes"])
        return categorizer


class TreeFeatures(TransformerMixin, PictureEstimator[Categorize]):  # type: ignore[misc]
    """Turns pictures into the Fisher vectors of a preset's trees, for a classifier of your own.

    Parameters
    ----------
    preset : str or path
        A shipped preset's name, or a TOML file.
    random_state : int, Generator or None
        One seed gives one result, on any number of threads.
    settings : dict, optional
        Changes to the preset's keys, such as ``{"sampler.max_states": 32}``.
    n_jobs : int, optional
        Threads. By default, all cores.
    backend : str, optional
        "numba", or the slow NumPy "reference".

    References
    ----------
    Perronnin, Sanchez and Mensink, "Improving the Fisher Kernel for Large-Scale Image
    Classification", 2010.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> rng = np.random.default_rng(0)
    >>> X = [rng.normal(size=(64, 64)).cumsum(axis) for axis in (0, 1) * 4]
    >>> quick = {"sampler.max_states": 8, "sampler.sweeps": 2}
    >>> len(hdphmt.TreeFeatures(settings=quick).fit_transform(X))
    8
    """

    def fit(self, X: Any, y: Any = None, axes: str | None = None) -> Self:
        """Learn the trees.

        Parameters
        ----------
        X : list
            Paths or arrays, of any size and in any units.
        y : None
            Ignored.
        axes : str, optional
            Of each array: "X" for signals, "ZYX" for volumes. Later calls take the same.

        Returns
        -------
        TreeFeatures
            This estimator.
        """
        pictures = Pictures(X, axes)
        if not pictures:
            raise InputError("there are no pictures to learn from.")
        task = _task_for(self, pictures)
        with self._runtime():
            self._task = task.fit_unlabelled(pictures, generator(self.random_state))
        self._axes = axes
        task.report(self._task.trees[:1])
        return self

    def transform(self, X: Any) -> Array:
        """Give the pictures' Fisher vectors.

        Parameters
        ----------
        X : list
            Paths or arrays, of any size and in any units.

        Returns
        -------
        ndarray of shape (N, F)
            In float32, normalised for a linear classifier.
        """
        task = self._fitted_task()
        head = task.head if isinstance(task.head, FisherHead) else FisherHead()
        with self._runtime():
            return head.vectors(task.trees, task.scenes(Pictures(X, self._later_axes())))


def _task_for(estimator: PictureEstimator[Categorize], pictures: Pictures) -> Categorize:
    """The default's features are of pictures, so for signals and volumes it is "wavelet-hmt"."""
    shapes = (pictures[at].shape for at in spread_out(len(pictures), 5))
    is_other = estimator.preset == "default" and common_ndim(shapes) != 2
    preset = "wavelet-hmt" if is_other else estimator.preset
    task: Categorize = load_task("categorize", preset, estimator.settings)
    return task


class ImageModel(ShowsChains, PictureEstimator[ModelImages]):
    """An HDP hidden Markov tree of pictures: their likelihood, their states, and new ones.

    A picture is a path, or an array (H, W) or (H, W, channels) of any size. Each is scaled to one
    contrast, so its units do not matter, and colour becomes luma. Signals and volumes serve too.

    Parameters
    ----------
    preset : str or path
        "default", "steerable", or a TOML file.
    settings : dict, optional
        Changes to the preset by dotted keys, as in ``{"sampler.max_states": 32}``.
    random_state : int or numpy.random.Generator
        Decides the fit.
    n_jobs : int, optional
        Threads. By default, all cores.
    backend : str, optional
        "numba", or the slow NumPy "reference".

    References
    ----------
    Kivinen, Sudderth and Jordan, "Learning Multiscale Representations of Natural Scenes Using
    Dirichlet Processes", ICCV 2007.

    Examples
    --------
    >>> import hdphmt, pywt
    >>> model = hdphmt.ImageModel().fit([pywt.data.ascent()])
    >>> model.sample((64, 96)).shape
    (64, 96)
    """

    def __init__(
        self,
        preset: Preset = "default",
        settings: Mapping[str, Any] | None = None,
        random_state: RandomState = 0,
        *,
        n_jobs: int | None = None,
        backend: str | None = None,
    ) -> None:
        super().__init__(preset, random_state, settings=settings, n_jobs=n_jobs, backend=backend)

    def fit(self, images: Any, y: Any = None, axes: str | None = None) -> Self:
        """Learn from pictures.

        Parameters
        ----------
        images : list of pictures, or one
            Paths, or arrays (H, W) or (H, W, channels).
        y : ignored
            For scikit-learn.
        axes : str, optional
            Of each array: "X" for signals, "ZYX" for volumes. Later calls take the same.

        Returns
        -------
        ImageModel
            This estimator.
        """
        task = load_task("image-model", self.preset, self.settings)
        with self._runtime():
            self._task = task.fit(_pictures(images, axes), generator(self.random_state))
        self._axes = axes
        return self

    @property
    def draw_(self) -> Draw:
        """The parameters in use: the last draw's posterior means, if the emission has them."""
        return last_means(self._fitted_task().tree)

    @property
    def n_states_(self) -> int:
        """The states that hold a node in the last draw."""
        return int(self._fit.trace["n_states"][-1, -1])

    @property
    def _fit(self) -> Fit:
        fit = self._fitted_task().tree.fit
        assert fit is not None
        return fit

    def score(self, images: Any, y: Any = None) -> float:
        """The mean log-likelihood of a node, with the states summed out.

        It compares models of the same features. Smooth pictures score high under any model, so use
        `score_map` to compare pictures.

        Parameters
        ----------
        images : list of pictures, or one
            Paths, or arrays (H, W) or (H, W, channels).
        y : ignored
            For scikit-learn.

        Returns
        -------
        float
            In nats.
        """
        task = self._fitted_task()
        with self._runtime():
            return task.score(OnDemand(task.levels, _pictures(images, self._later_axes())))

    def score_map(self, image: Any) -> Array:
        """Where a picture is like the training set.

        Parameters
        ----------
        image : picture
            A path or an array.

        Returns
        -------
        ndarray of the picture's sides
            Minus a Mahalanobis distance from the training pictures: of the likelihoods, the states
            and the power spectrum around each pixel. About -1 is typical; lower is unlike them.
        """
        task = self._fitted_task()
        with self._runtime():
            return task.score_map(Pictures([image], self._later_axes())[0])

    def state_maps(self, image: Any) -> list[Array]:
        """The most probable joint states of a picture's nodes.

        Parameters
        ----------
        image : picture
            A path or an array.

        Returns
        -------
        list of ndarray of int
            A grid for each level, coarsest first. A transform that needs a larger picture mirrors
            it out below and to the right, and the grids cover that too.
        """
        task = self._fitted_task()
        with self._runtime():
            levels = task.levels(Pictures([image], self._later_axes())[0])
            return split_levels(task.states(levels), levels)

    def sample(self, shape: tuple[int, ...], random_state: RandomState = 0) -> Array:
        """Draw states and coefficients, and invert the features, which must allow it.

        Parameters
        ----------
        shape : tuple of int
            A side for each axis of the training data.
        random_state : int or numpy.random.Generator
            The seed.

        Returns
        -------
        ndarray of that shape
            Grey, in the training pictures' units, and not clipped.
        """
        task, sides = self._fitted_task(), np.ravel(shape).tolist()
        if len(sides) != task.ndim or not all(type(side) is int and side > 0 for side in sides):
            raise InputError(f"shape must be {task.ndim} side(s) in whole pixels, not {shape!r}.")
        if math.prod(sides) > MAX_SAMPLE_PIXELS:
            raise InputError(f"a sample has at most {MAX_SAMPLE_PIXELS:,} pixels.")
        with self._runtime():
            return task.sample(tuple(sides), generator(random_state))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file for `hdphmt.load` and `hdphmt score`. It holds no pictures.

        Parameters
        ----------
        path : str or path
            Usually ending in ".npz".
        """
        save_model(path, "image-model", self._stored())


def _pictures(images: Any, axes: str | None) -> Pictures:
    pictures = Pictures([images] if is_one_picture(images, axes) else images, axes)
    if not pictures:
        raise InputError("there are no pictures.")
    return pictures
