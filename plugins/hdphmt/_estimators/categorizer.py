"""`Categorizer` and `TreeFeatures`: the categorize task as scikit-learn estimators."""

import os
import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, TransformerMixin

from hdphmt._estimators.pictures import PictureEstimator
from hdphmt._presets import load_task
from hdphmt._scenes import Pictures, label_array, number_labels
from hdphmt._seeds import generator
from hdphmt_core import Array, InputError, save_model
from hdphmt_plugins.categorize.heads import FisherHead
from hdphmt_plugins.categorize.task import Categorize, Verdict
from hdphmt_plugins.categorize.trees import common_ndim, for_each, spread_out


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
