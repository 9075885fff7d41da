"""`Denoiser` and `denoise`."""

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt._presets import Preset, load_task
from hdphmt._seeds import RandomState, generator, stored_seed
from hdphmt_core import Array, InputError, NoiseModel, resolve, save_model
from hdphmt_core.execution import runtime
from hdphmt_core.parts import setting_fields
from hdphmt_plugins.tasks.denoise import Denoise
from hdphmt_plugins.tasks.holes import filled
from hdphmt_plugins.tasks.restoration import Restorer, Stack, float_type, restore_planes

# The channels' covariance at every lag grows with the square of this.
MOST_CHANNELS = 64


@attrs.frozen(eq=False)
class Restored:
    """The posterior `mean` and `std` of each pixel, and the `noise` that was given or found."""

    mean: Array
    std: Array
    noise: NoiseModel


class Denoiser:
    """Removes noise from pictures, with a preset's prior or one learned by `fit`.

    Apart from `channel_axis`, an array's last two axes are the picture and earlier ones a stack.
    `settings` changes the preset's keys, as in {"sampler.sweeps": 40}.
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
        """Learn the prior from clean pictures. Each channel and plane counts as a grey picture."""
        if isinstance(clean_images, str | os.PathLike):
            raise InputError("expected arrays, not a name. `hdphmt train denoiser` takes a folder.")
        if isinstance(clean_images, np.ndarray) and clean_images.ndim == 2:
            clean_images = [clean_images]
        pictures: list[Array] = []
        for image in clean_images:
            planes = _as_planes(*_checked(image, self.channel_axis))
            for index in np.ndindex(planes.shape[:-3]):
                plane = planes[index].astype(np.float32)
                pictures.extend(filled(plane, ~np.isfinite(plane)))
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
    ) -> Restored:
        """Denoise an array. `sigma`, `data_range` and the result are in the array's own units.

        `sigma=S` is short for white noise of that size; without it `noise` is estimated.
        `data_range` is the span from black to white, in place of the one measured.
        """
        mean, std, found = self._restore(noisy, sigma, noise, data_range, with_std=True)
        assert std is not None
        return Restored(mean, std, found)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, which `hdphmt.load` opens."""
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

    def _restorer(self, stack: Stack, noise: NoiseModel, data_range: float | None) -> Restorer:
        if stack.shape[0] > MOST_CHANNELS:
            raise InputError(
                f"{stack.shape[0]} channels are over the limit of {MOST_CHANNELS}. Check the "
                "channel axis, or move it to the front and denoise the channels as a stack."
            )
        self._task = self._task.with_prior()
        seed = int(generator(self.random_state).integers(2**63))
        return Restorer.measuring(self._task, stack, noise, data_range, seed)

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

    def _restore(
        self,
        noisy: ArrayLike,
        sigma: float | None,
        noise: NoiseModel | str,
        data_range: float | None,
        *,
        with_std: bool,
    ) -> tuple[Array, Array | None, NoiseModel]:
        model = self._noise_model(sigma, noise)
        check_data_range(data_range)
        array, channel_axis = _checked(noisy, self.channel_axis)
        planes = _as_planes(array, channel_axis)
        *stack_shape, channels, height, width = planes.shape
        places = list(np.ndindex(*stack_shape))
        stack = Stack(lambda index: planes[places[index]], len(places), (channels, height, width))
        with runtime(backend=self.backend, n_jobs=self.n_jobs):
            restorer = self._restorer(stack, model, data_range)
            results = restore_planes(stack, lambda _: restorer, with_std=with_std)
            if len(places) == 1:  # a large picture is not copied
                (only,) = results
                outputs = [
                    part.reshape(planes.shape) for part in (only.mean, only.std) if part is not None
                ]
            else:
                outputs = [
                    np.empty(planes.shape, float_type(array.dtype)) for _ in range(1 + with_std)
                ]
                for place, plane in zip(places, results, strict=True):
                    for output, part in zip(outputs, (plane.mean, plane.std), strict=False):
                        output[place] = part
        mean, *std = (_from_planes(output, channel_axis) for output in outputs)
        return mean, std[0] if std else None, restorer.noise


def denoise(
    noisy: ArrayLike,
    sigma: float | None = None,
    *,
    noise: NoiseModel | str = "auto",
    preset: Preset = "default",
    channel_axis: int | None = None,
    random_state: RandomState = 0,
    data_range: float | None = None,
    settings: Mapping[str, Any] | None = None,
    n_jobs: int | None = None,
    backend: str | None = None,
) -> Array:
    """The denoised array: floats of the same shape and units. See `Denoiser` and its `restore`."""
    denoiser = Denoiser(
        preset, channel_axis, random_state, settings=settings, n_jobs=n_jobs, backend=backend
    )
    return denoiser._restore(noisy, sigma, noise, data_range, with_std=False)[0]


def check_data_range(data_range: float | None) -> None:
    if data_range is not None and not (isinstance(data_range, Real) and 0 < data_range < math.inf):
        raise InputError(f"data_range must be a number above 0, not {data_range!r}.")


def _checked(image: ArrayLike, channel_axis: int | None) -> tuple[Array, int | None]:
    """The array, and its channel axis."""
    if isinstance(image, str | os.PathLike):
        raise InputError(
            f"expected an array, not the name {image!r}. `hdphmt denoise` takes files."
        )
    if np.ma.is_masked(image):
        image = np.ma.filled(np.ma.asarray(image).astype(np.float64), np.nan)
    try:
        array = np.asarray(image)
    except ValueError as error:
        raise InputError(f"the picture is not a rectangular array ({error})") from error
    if array.dtype.kind not in "buif":
        raise InputError(f"a picture needs real numbers, not values of type {array.dtype}.")
    if array.size == 0:
        raise InputError(f"the picture is empty: its shape is {array.shape}.")
    if channel_axis is None:
        if array.ndim < 2:
            raise InputError(f"a picture needs two axes, and this array has shape {array.shape}.")
        if array.ndim >= 3 and 2 <= array.shape[-1] <= 4:
            raise InputError(
                f"an array of shape {array.shape} looks like colour. Give channel_axis=-1 if it "
                "is. If its planes are that narrow, give array[None] with channel_axis=0."
            )
        if array.ndim >= 3 and array.shape[-1] == 1:
            channel_axis = -1  # a grey picture's channel, never the width of a stack
    elif (
        not isinstance(channel_axis, Integral)
        or not -array.ndim <= channel_axis < array.ndim
        or array.ndim < 3
    ):
        raise InputError(
            f"channel_axis={channel_axis!r} does not fit an array of shape {array.shape}. "
            "A grey picture takes channel_axis=None."
        )
    return array, channel_axis


def _as_planes(array: Array, channel_axis: int | None) -> Array:
    """A view of shape (..., C, H, W)."""
    return array[..., None, :, :] if channel_axis is None else np.moveaxis(array, channel_axis, -3)


def _from_planes(planes: Array, channel_axis: int | None) -> Array:
    return planes[..., 0, :, :] if channel_axis is None else np.moveaxis(planes, -3, channel_axis)
