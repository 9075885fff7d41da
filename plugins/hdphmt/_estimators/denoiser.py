"""`Denoiser` and `denoise`."""

import logging
import math
import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt._io.array_stack import NamedArray
from hdphmt._presets import Preset, as_settings, load_task
from hdphmt._seeds import RandomState, generator, stored_seed
from hdphmt_core import (
    Array,
    ConfigError,
    FeatureTransform,
    InputError,
    InvertibleTransform,
    NoiseModel,
    Operator,
    resolve,
    save_model,
)
from hdphmt_core.interfaces.part import setting_fields
from hdphmt_core.runtime.config import override, read_toml
from hdphmt_core.runtime.context import runtime
from hdphmt_plugins.restore.filling import filled
from hdphmt_plugins.restore.inversion import Inversion, data_shape
from hdphmt_plugins.restore.noise import calibration
from hdphmt_plugins.restore.noise.automatic import AutomaticNoise
from hdphmt_plugins.restore.pipeline import Restoration
from hdphmt_plugins.restore.regions import Regions
from hdphmt_plugins.restore.stack import Stack
from hdphmt_plugins.restore.task import Denoise

Noise = NoiseModel | str | os.PathLike[str]
# The shipped presets that have a prior, and the features that it was learned on.
_LEARNED_PRESETS = {"transfer": "steerable-pyramid"} | dict.fromkeys(
    ["fast", "default", "best"], "patch-pyramid"
)


@attrs.frozen(eq=False)
class Restored:
    """A restored array.

    Parameters
    ----------
    mean, std : ndarray
        The posterior mean and standard deviation of each pixel.
    noise : NoiseModel
        The noise that was given or found.
    """

    mean: Array
    std: Array
    noise: NoiseModel
    _source: "_Source | None" = attrs.field(default=None, repr=False)

    def measure(self, labels: ArrayLike) -> Any:
        """Estimate each region's true mean, without the shrinkage that the picture has.

        Parameters
        ----------
        labels : array_like of int
            A number for each region, and 0 for none. It has the array's shape, with or without its
            channel axis and its stack's axes. If it has the Z axis, regions are volumes.

        Returns
        -------
        pandas.DataFrame
            The columns label, mean and std, its standard error; and one for each other axis.

        Examples
        --------
        >>> import numpy as np, hdphmt
        >>> labels = np.pad(np.ones((20, 20), int), 22)
        >>> noisy = np.random.default_rng(0).normal(100 + 30 * labels, 10)
        >>> hdphmt.Denoiser("fast").restore(noisy, 10).measure(labels).round(0)
           label   mean  std
        0      1  130.0  0.0
        """
        if (source := self._source) is None:
            raise InputError(
                "regions are measured in the data, which a blur has mixed. Denoise it."
            )
        stack, named = source.stack(), source.named
        in_depth = np.ndim(labels) > sum(letter in "YX" for letter in named.axes)
        regions = Regions(stack, self.noise, named.beside(labels), in_depth)
        means = NamedArray.checked(self.mean, None, named.axes.replace("I", "Q")).stack()
        for number in range(stack.count):
            regions.add(number, means.read(number))
        return regions.table()


@attrs.frozen(eq=False)
class _Source:
    """An array with the `masks` and the map of `deviations` that go with it."""

    named: NamedArray
    masks: tuple[ArrayLike, ...] = ()
    deviations: ArrayLike | None = None

    def stack(self) -> Stack:
        stack, *others = [self.named.stack(mask) for mask in self.masks] or [self.named.stack()]
        if others:
            masks = [one.mask for one in (stack, *others) if one.mask]
            stack = attrs.evolve(stack, mask=lambda n: np.logical_or.reduce([m(n) for m in masks]))
        if self.deviations is None:
            return stack
        return attrs.evolve(stack, deviation=self.named.beside(self.deviations))


@attrs.frozen(eq=False, kw_only=True)
class Planner:
    """A call's options, once checked. It measures a stack under them."""

    task_for: Callable[[Stack], Denoise]
    noise: NoiseModel
    deviations: ArrayLike | None
    operator: Operator | None
    options: dict[str, Any]

    def __call__(self, stack: Stack) -> Restoration:
        if self.operator is not None:
            data_shape(stack, self.operator)  # refuses before any work
        plain = Restoration.plan(self.task_for(stack), stack, noise=self.noise, **self.options)
        return plain if self.operator is None else Inversion.of(plain, self.operator)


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
        preset = _suited(preset, settings)
        if not settings and isinstance(preset, str) and preset in _LEARNED_PRESETS:
            self._task = _shipped(preset)
        else:
            self._task = load_task("denoise", preset, settings)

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
        sigma: ArrayLike | None = None,
        noise: Noise = "auto",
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
        if isinstance(noisy, np.ndarray):  # the caller may change it before measuring
            noisy = noisy.copy()
        (mean, std), found = self._restore_array(noisy, axes, mask, plan, operator, with_std=True)
        is_mixed = operator is not None and operator.missing is None
        return Restored(
            mean, std, found, None if is_mixed else self._source(noisy, axes, mask, plan)
        )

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
        sigma: ArrayLike | None,
        noise: Noise,
        data_range: float | None,
        neighbours: bool,
        hot_pixels: bool = False,
        operator: Operator | None = None,
    ) -> Planner:
        deviations = None
        if sigma is not None and np.ndim(sigma) > 0:
            deviations, sigma = _checked_map(sigma, noise), None
        model = (
            resolve(NoiseModel, "auto")
            if deviations is not None
            else self._noise_model(sigma, noise)
        )
        if operator is not None and operator.missing is None and isinstance(model, AutomaticNoise):
            model = attrs.evolve(model, may_be_clean=False)  # deblurring amplifies even faint grain
        if data_range is not None and not (
            isinstance(data_range, Real) and 0 < data_range < math.inf
        ):
            raise InputError(f"data_range must be a number above 0, not {data_range!r}.")
        for key, flag in {"neighbours": neighbours, "hot_pixels": hot_pixels}.items():
            if not isinstance(flag, bool | np.bool_):
                raise InputError(f"{key} must be True or False, not {flag!r}.")
        self._task = self._task.with_prior()
        options = {
            "data_range": data_range,
            "neighbours": bool(neighbours),
            "hot_pixels": bool(hot_pixels),
            "seed": int(generator(self.random_state).integers(2**63)),
        }
        return Planner(
            task_for=self._task_for,
            noise=model,
            deviations=deviations,
            operator=operator,
            options=options,
        )

    def _task_for(self, stack: Stack) -> Denoise:
        """Patches and steerable pyramids need two axes, so a signal goes to its own preset."""
        task = self._task
        if min(stack.plane_shape[1:]) > 1 or 1 in task.features.ndims():
            return task
        return attrs.evolve(_shipped("signal"), tile=task.tile)

    def _noise_model(self, sigma: Any, noise: Noise) -> NoiseModel:
        model = self._task.noise if noise == "auto" else noise_from(noise)
        if sigma is None:
            return model
        if isinstance(sigma, np.ndarray) and sigma.ndim == 0:
            sigma = sigma.item()
        if (
            isinstance(sigma, bool)
            or not isinstance(sigma, Real)
            or not 0 <= float(sigma) < math.inf
        ):
            raise InputError(
                f"sigma must be a number from 0, a map, or None to estimate it; not {sigma!r}."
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
        plan: Planner,
        operator: Operator | None = None,
        *,
        with_std: bool,
    ) -> tuple[list[Array], NoiseModel]:
        """The mean and, if wanted, the deviation; and the noise."""
        source = self._source(noisy, axes, mask, plan)
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            restoration = plan(source.stack())
            logging.getLogger("hdphmt.denoiser").info("; ".join(restoration.notes))
            outputs = source.named.gather(restoration, with_std=with_std)
        for line in restoration.measured.warnings:
            warnings.warn(line, stacklevel=3)
        return outputs, restoration.measured.noise

    def _source(
        self, noisy: ArrayLike, axes: str | None, mask: ArrayLike | None, plan: Planner
    ) -> _Source:
        missing = None if plan.operator is None else plan.operator.missing
        masks = [] if mask is None else [mask]
        masks += [missing] if missing is not None and missing.ndim else []
        return _Source(
            NamedArray.checked(noisy, self.channel_axis, axes), tuple(masks), plan.deviations
        )


@cache
def _shipped(preset: str) -> Denoise:
    """Reading a preset takes a tenth as long as denoising a small picture."""
    task: Denoise = load_task("denoise", preset)
    return task


def _suited(preset: Preset, settings: Mapping[str, Any] | None) -> Preset:
    """A shipped prior knows only its own features. Other transforms learn from the noisy data."""
    given = override({}, as_settings(settings))
    table = given.get("features", {})
    name = table.get("name") if isinstance(table, Mapping) else table
    if not name or str(preset) not in _LEARNED_PRESETS or given.keys() & {"stages", "prior"}:
        return preset
    features = resolve(FeatureTransform, name)
    if (
        not isinstance(features, InvertibleTransform)
        or features.name == _LEARNED_PRESETS[str(preset)]
    ):
        return preset
    if 2 not in features.ndims():
        return "signal"
    return "empirical-bayes" if features.name == _LEARNED_PRESETS["transfer"] else "haar"


def noise_from(noise: Noise) -> NoiseModel:
    """The model of this name, or the one in this calibration file."""
    if not isinstance(noise, os.PathLike) and not (
        isinstance(noise, str) and noise.lower().endswith(".toml")
    ):
        return resolve(NoiseModel, noise)
    table = read_toml(Path(noise))
    try:
        return calibration.from_table(table)
    except ConfigError as error:
        raise ConfigError(f"{noise}: {error}") from None


def _checked_map(sigma: Any, noise: Noise) -> Any:
    if noise not in ("auto", "white"):
        raise InputError("give a map as sigma or a noise model, not both.")
    values = np.asarray(sigma) if isinstance(sigma, list | tuple) else sigma
    if values.dtype.kind not in "iuf" or (values < 0).any():
        raise InputError("a map given as sigma must hold numbers from 0.")
    return values


def calibrate(
    arrays: Iterable[ArrayLike],
    axes: str | None = None,
    noise: Noise = "auto",
    *,
    channel_axis: int | None = None,
) -> NoiseModel:
    """Estimate one noise model for all the pictures from one detector.

    Parameters
    ----------
    arrays : iterable of array_like
        Pictures or stacks. Where some repeat a still scene, or are dark, the noise is measured in
        those, directly. They should span the brightness of the pictures to be denoised.
    axes : str, optional
        As in `hdphmt.denoise`, for every array.
    noise : str or NoiseModel
        The kind to estimate. By default it is chosen.
    channel_axis : int, optional
        The axis of colours or channels.

    Returns
    -------
    NoiseModel
        To give as ``noise=``.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> frames = 3 * np.random.default_rng(0).poisson(np.linspace(5, 200, 128), (8, 128, 128))
    >>> round(hdphmt.calibrate([frames], axes="TYX").gain)
    3
    """
    if isinstance(arrays, np.ndarray | str | os.PathLike):
        arrays = [arrays]
    stacks = (NamedArray.checked(array, channel_axis, axes).stack() for array in arrays)
    with runtime():
        return calibration.calibrate(stacks, noise_from(noise))


def denoise(
    noisy: ArrayLike,
    sigma: ArrayLike | None = None,
    *,
    noise: Noise = "auto",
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
    """Remove the noise from a signal, a picture or a stack.

    Parameters
    ----------
    noisy : array_like
        A signal, a picture or a stack, of real or complex numbers in any units.
        NaN and infinite values stay as they are, and do not spread.
        An xarray `DataArray` names its own axes, and comes back as one. A dask array comes back
        lazy, after a few planes have been read to measure the noise.
    sigma : float or array_like, optional
        The standard deviation of white noise, in the array's units: one number, or a map shaped as
        a `mask` is. By default the noise is estimated.
    noise : str, NoiseModel or path
        "auto", the name of a noise model, one from `hdphmt.noise` or `hdphmt.calibrate`, or the
        file that ``hdphmt calibrate`` wrote.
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
