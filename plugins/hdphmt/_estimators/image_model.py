"""`ImageModel`: the papers' generative model of pictures, as an estimator."""

import math
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from hdphmt._diagnostics import ShowsChains
from hdphmt._estimators.pictures import PictureEstimator
from hdphmt._presets import Preset, load_task
from hdphmt._scenes import Pictures, is_one_picture
from hdphmt._seeds import RandomState, generator
from hdphmt_core import Array, Draw, Fit, InputError, save_model, split_levels
from hdphmt_plugins.categorize.image_model import ModelImages
from hdphmt_plugins.categorize.trees import OnDemand, last_means

MAX_SAMPLE_PIXELS = 2**26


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
