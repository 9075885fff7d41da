"""`Denoiser` and `denoise`."""

import logging
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt._io.array_stack import NamedArray
from hdphmt._presets import Preset, load_task
from hdphmt._seeds import RandomState, generator, stored_seed
from hdphmt_core import Array, InputError, NoiseModel, Operator, resolve, save_model
from hdphmt_core.interfaces.part import setting_fields
from hdphmt_core.runtime.context import runtime
from hdphmt_plugins.restore.driver import Restoration
from hdphmt_plugins.restore.filling import filled
from hdphmt_plugins.restore.inversion import Inversion, data_shape
from hdphmt_plugins.restore.stack import Stack
from hdphmt_plugins.restore.task import Denoise


@attrs.frozen(eq=False)
class Restored:
    """The posterior `mean` and `std` of each pixel, and the `noise` that was given or found."""

    mean: Array
    std: Array
    noise: NoiseModel


class Denoiser:
    """Removes noise from pictures, with a preset's prior or one learned by `fit`.

    Parameters
    ----------
    preset : str or path
        A shipped preset's name, or a TOML file.
    channel_axis : int, optional
        The axis of colours. Apart from it, the last two axes are the picture.
    random_state : int, Generator or None
        One seed gives one result, on any number of threads.
    settings : dict, optional
        Changes to the preset's keys, such as ``{"tile": 512}``.
    n_jobs : int, optional
        Threads. By default, all cores.
    backend : str, optional
        "numba", or the slow NumPy "reference".

    References
    ----------
    Kivinen, Sudderth and Jordan, "Hierarchical Dirichlet Process Hidden Markov Trees for Multiscale
    Image Analysis".

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> round(hdphmt.Denoiser("fast").restore(noisy).noise.sigma)
    10
    """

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
        """Learn the prior from clean pictures. Each channel and plane counts as a grey picture.

        Parameters
        ----------
        clean_images : list of array_like
            Pictures without noise, in any units.

        Returns
        -------
        Denoiser
            This denoiser.
        """
        if isinstance(clean_images, str | os.PathLike):
            raise InputError("expected arrays, not a name. `hdphmt train denoiser` takes a folder.")
        if isinstance(clean_images, np.ndarray) and clean_images.ndim == 2:
            clean_images = [clean_images]
        pictures: list[Array] = []
        for image in clean_images:
            planes = NamedArray.checked(image, self.channel_axis).planes
            for index in np.ndindex(planes.shape[:-3]):
                plane = planes[index].astype(np.float32)
                holes = ~np.isfinite(plane)
                is_compact = planes.itemsize < plane.itemsize and not holes.any()
                pictures.extend(planes[index].copy() if is_compact else filled(plane, holes))
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            self._task = self._task.fit(pictures, generator(self.random_state))
        return self

    def restore(
        self,
        noisy: ArrayLike,
        sigma: float | None = None,
        noise: NoiseModel | str = "auto",
        *,
        data_range: float | None = None,
        axes: str | None = None,
        mask: ArrayLike | None = None,
        neighbours: bool = True,
        hot_pixels: bool = False,
        operator: Operator | str | None = None,
    ) -> Restored:
        """Denoise an array, or undo a blur or other damage, and say how sure each pixel is.

        Parameters
        ----------
        noisy, sigma, noise, data_range, axes, mask, neighbours, hot_pixels : various
            As in `hdphmt.denoise`.
        operator : Operator or str, optional
            What happened to the scene before the noise: one from `hdphmt.operators`, or a plugin.

        Returns
        -------
        Restored
            With the posterior `mean` and `std` of each pixel, and the `noise` given or found.

        Examples
        --------
        >>> import numpy as np, hdphmt
        >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
        >>> blur = hdphmt.operators.Convolution(np.ones((3, 3)))
        >>> hdphmt.Denoiser("fast").restore(noisy, 10, operator=blur).std.shape
        (64, 64)
        """
        operator = None if operator is None else resolve(Operator, operator)
        plan = self._planner(sigma, noise, data_range, neighbours, hot_pixels, operator)
        (mean, std), found = self._restore_array(noisy, axes, mask, plan, operator, with_std=True)
        return Restored(mean, std, found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `hdphmt.load` opens.

        Parameters
        ----------
        path : str or path
            Usually ending in ".npz".
        """
        content = {
            "task": self._task.with_prior(),
            "channel_axis": self.channel_axis,
            "random_state": stored_seed(self.random_state),
        }
        save_model(path, "denoiser", content)

    @classmethod
    def _from_stored(cls, content: dict[str, Any]) -> Self:
        return cls._of_task(content["task"], content["channel_axis"], content["random_state"])

    @classmethod
    def _of_task(cls, task: Denoise, channel_axis: int | None, random_state: RandomState) -> Self:
        denoiser = cls.__new__(cls)
        denoiser.channel_axis, denoiser.random_state = channel_axis, random_state
        denoiser._task, denoiser.n_jobs, denoiser.backend = task, None, None
        return denoiser

    def _planner(
        self,
        sigma: float | None,
        noise: NoiseModel | str,
        data_range: float | None,
        neighbours: bool,
        hot_pixels: bool = False,
        operator: Operator | None = None,
    ) -> Callable[[Stack], Restoration]:
        """Check a call's options, and give what measures a stack under them."""
        model = self._noise_model(sigma, noise)
        if operator is not None and operator.missing is None:
            model = model.however_faint()
        if data_range is not None and not (
            isinstance(data_range, Real) and 0 < data_range < math.inf
        ):
            raise InputError(f"data_range must be a number above 0, not {data_range!r}.")
        for key, flag in {"neighbours": neighbours, "hot_pixels": hot_pixels}.items():
            if not isinstance(flag, bool | np.bool_):
                raise InputError(f"{key} must be True or False, not {flag!r}.")
        self._task = task = self._task.with_prior()
        seed = int(generator(self.random_state).integers(2**63))

        def plan(stack: Stack) -> Restoration:
            if operator is not None:
                data_shape(stack, operator)  # refuses before any work
            plain = Restoration.plan(
                task,
                stack,
                noise=model,
                data_range=data_range,
                neighbours=bool(neighbours),
                seed=seed,
                hot_pixels=bool(hot_pixels),
            )
            return plain if operator is None else Inversion.of(plain, operator)

        return plan

    def _noise_model(self, sigma: float | None, noise: NoiseModel | str) -> NoiseModel:
        model = self._task.noise if noise == "auto" else resolve(NoiseModel, noise)
        if sigma is None:
            return model
        if isinstance(sigma, np.ndarray) and sigma.ndim == 0:
            sigma = sigma.item()
        if isinstance(sigma, bool) or not isinstance(sigma, Real) or not 0 <= sigma < math.inf:
            raise InputError(
                f"sigma must be a number from 0, or None to estimate it; not {sigma!r}."
            )
        if noise == "auto":
            model = resolve(NoiseModel, "white")
        if model.sigma is not None or "sigma" not in setting_fields(type(model)):
            raise InputError(f"give sigma or this {model.name} noise model, not both.")
        return attrs.evolve(model, sigma=float(sigma))

    def _restore_array(
        self,
        noisy: ArrayLike,
        axes: str | None,
        mask: ArrayLike | None,
        plan: Callable[[Stack], Restoration],
        operator: Operator | None = None,
        *,
        with_std: bool,
    ) -> tuple[list[Array], NoiseModel]:
        """The mean and, if wanted, the deviation; and the noise."""
        named = NamedArray.checked(noisy, self.channel_axis, axes)
        stack = named.stack(mask)
        if operator is not None and operator.missing is not None and operator.missing.ndim:
            stack = _with_masks(stack, named.stack(operator.missing))
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            restoration = plan(stack)
            logging.getLogger("hdphmt").info("; ".join(restoration.notes))
            outputs = named.gather(restoration, with_std=with_std)
        for line in restoration.measured.warnings:
            warnings.warn(line, stacklevel=3)
        return outputs, restoration.measured.noise


def _with_masks(stack: Stack, other: Stack) -> Stack:
    masks = [one.mask for one in (stack, other) if one.mask]
    return attrs.evolve(stack, mask=lambda n: np.logical_or.reduce([mask(n) for mask in masks]))


def denoise(
    noisy: ArrayLike,
    sigma: float | None = None,
    *,
    noise: NoiseModel | str = "auto",
    preset: Preset = "default",
    channel_axis: int | None = None,
    random_state: RandomState = 0,
    data_range: float | None = None,
    axes: str | None = None,
    mask: ArrayLike | None = None,
    neighbours: bool = True,
    hot_pixels: bool = False,
    settings: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Array:
    """Remove the noise from a picture or a stack.

    Parameters
    ----------
    noisy : array_like
        Real numbers in any units. NaN and infinite values stay as they are, and do not spread.
        An xarray `DataArray` names its own axes, and comes back as one. A dask array comes back
        lazy, after a few planes have been read to measure the noise.
    sigma : float, optional
        The standard deviation of white noise, in the array's units. By default the noise is
        estimated.
    noise : str or NoiseModel
        "auto", the name of a noise model, or one from `hdphmt.noise`.
    preset : str or path
        "fast", "default", "best", one of the paper's presets, or a TOML file.
    channel_axis : int, optional
        The axis of colours or channels.
    random_state : int or Generator
        One seed gives one result on any number of threads.
    data_range : float, optional
        The span from black to white. By default it is measured.
    axes : str, optional
        A letter for each axis: Y and X, C for channels, Z, T, and Q for unrelated planes. By
        default the last two axes, apart from `channel_axis`, are Y and X.
    mask : array_like of bool, optional
        True where there is no data; those pixels come back as they are. It has the array's
        shape, with or without its channel axis and its stack's axes.
    neighbours : bool
        Whether planes along Z, T and unnamed axes inform each other.
    hot_pixels : bool
        Whether to replace hot and dead pixels by what their surroundings suggest. By default they
        come back as they are.
    settings : dict, optional
        Changes to the preset's keys, such as ``{"stages.0.shifts": 16}``.
    n_jobs : int, optional
        Threads. By default, all cores.
    backend : str, optional
        "numba", or the slow NumPy "reference".

    Returns
    -------
    ndarray
        The posterior mean: floats of the same shape and units, not clipped.

    See Also
    --------
    Denoiser.restore : Also gives each pixel's standard deviation, and the noise.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, 10, (64, 64))
    >>> bool(hdphmt.denoise(noisy, 10, preset="fast").std() < 2)
    True
    """
    denoiser = Denoiser(
        preset, channel_axis, random_state, settings=settings, n_jobs=n_jobs, backend=backend
    )
    plan = denoiser._planner(sigma, noise, data_range, neighbours, hot_pixels)
    (mean,), _ = denoiser._restore_array(noisy, axes, mask, plan, with_std=False)
    return mean
