"""An array as a stack with named axes, and results back in the array's layout and kind."""

import os
import sys
from collections import Counter
from numbers import Integral
from typing import Any, Self

import attrs
import numpy as np
from numpy.typing import ArrayLike

from hdphmt._io import labelled
from hdphmt._io.slabs import plane_reader
from hdphmt_core import Array, InputError
from hdphmt_plugins.restore.driver import Restoration
from hdphmt_plugins.restore.stack import Stack


@attrs.frozen(eq=False)
class _Masks:
    """Plane number -> mask. `planes` (..., C, H, W) has length 1 along the axes that share it."""

    planes: Any
    shape: tuple[int, ...]
    plane_shape: tuple[int, ...]

    def __call__(self, number: int) -> Array:
        index = np.unravel_index(number, self.shape) if self.shape else ()
        own = tuple(min(at, n - 1) for at, n in zip(index, self.planes.shape, strict=False))
        plane = np.asarray(self.planes[own])
        return np.broadcast_to(plane, self.plane_shape)


@attrs.frozen(eq=False)
class NamedArray:
    """A NumPy or dask `array`, and the xarray that held it, if one did.

    `axes` has a letter for each of the array's: Y, X, C, or one of a `Stack`'s.
    """

    array: Any
    axes: str
    labels: Any = None

    @classmethod
    def checked(cls, image: ArrayLike, channel_axis: int | None, axes: str | None = None) -> Self:
        labels: Any = image if labelled.is_labelled(image) else None
        array = _real_array(image if labels is None else labels.data)
        own = labelled.labelled_axes(labels, channel_axis) if labels is not None else None
        letters = own if own and axes is None else name_axes(array.shape, channel_axis, axes)
        return cls(array, letters, labels)

    @property
    def planes(self) -> Array:
        """In memory, with the shape (..., C, H, W)."""
        return np.asarray(self._as_planes(self.array))

    def stack(self, mask: ArrayLike | None = None) -> Stack:
        planes = self._as_planes(self.array)
        *shape, channels, height, width = planes.shape
        masks = None if mask is None else self._fitted(mask)
        if self.labels is not None and (own := labelled.declared_mask(self.labels)) is not None:
            masks = own if masks is None else own | masks
        sides = planes.shape[:-3], planes.shape[-3:]
        return Stack(
            read=plane_reader(planes, getattr(planes, "chunksize", [1] * planes.ndim)[:-3]),
            plane_shape=(channels, height, width),
            shape=tuple(shape),
            axes="".join(letter for letter in self.axes if letter not in "CYX"),
            mask=None if masks is None else _Masks(self._as_planes(masks), *sides),
        )

    def gather(self, restoration: Restoration, *, with_std: bool) -> list[Any]:
        """The mean and, if wanted, the deviation, in the layout and kind of this array."""
        if _is_dask(self.array):
            from hdphmt._io.dask_arrays import lazy_results

            planes, masks = self._as_planes(self.array), restoration.stack.mask
            lazy = masks.planes if isinstance(masks, _Masks) and _is_dask(masks.planes) else None
            lazy = None if lazy is None else np.broadcast_to(lazy, planes.shape)
            found = lazy_results(restoration, planes, lazy, with_std=with_std)
        else:
            found = restoration.gather(with_std=with_std)
        return [self.arranged(planes) for planes in found]

    def arranged(self, planes: Any) -> Any:
        """(..., C, H, W) with its axes in the array's order, and with its labels."""
        planes = planes if "C" in self.axes else planes[..., 0, :, :]
        values = np.moveaxis(planes, range(-len(self._plane_axes), 0), self._plane_axes)
        return values if self.labels is None else labelled.labelled_like(self.labels, values)

    @property
    def _plane_axes(self) -> list[int]:
        return [self.axes.index(letter) for letter in "CYX" if letter in self.axes]

    def _as_planes(self, array: Any) -> Any:
        planes = np.moveaxis(array, self._plane_axes, range(-len(self._plane_axes), 0))
        return planes if "C" in self.axes else planes[..., None, :, :]

    def _fitted(self, mask: Any) -> Any:
        """A mask for every value, for every pixel, or for one plane, with the array's axes."""
        is_aligned = self.labels is not None and labelled.is_labelled(mask)
        given = labelled.aligned(mask, self.labels) if is_aligned else mask
        given = given if _is_dask(given) and _is_dask(self.array) else np.asarray(given)
        if given.dtype.kind not in "buif":
            raise InputError(
                f"mask must be True where there is no data; not of type {given.dtype}."
            )
        if is_aligned:
            return given != 0
        for shared in ("", "C", "TZQI", "CTZQI"):
            lacking = tuple(axis for axis, letter in enumerate(self.axes) if letter in shared)
            if given.shape == tuple(
                np.delete(self.array.shape, lacking) if lacking else self.array.shape
            ):
                return np.expand_dims(given != 0, lacking)
        raise InputError(
            f"a mask of shape {given.shape} does not fit an array of shape {self.array.shape}. "
            "Give one of that shape, or of one plane's."
        )


def name_axes(shape: tuple[int, ...], channel_axis: int | None, axes: str | None) -> str:
    """A letter for each axis: the user's, once checked, or else I for all but Y, X and C."""
    if len(shape) < 2:
        raise InputError(f"a picture needs two axes, and this array has shape {shape}.")
    if channel_axis is not None and (
        not isinstance(channel_axis, Integral)
        or not -len(shape) <= channel_axis < len(shape)
        or len(shape) < 3
    ):
        raise InputError(
            f"channel_axis={channel_axis!r} does not fit an array of shape {shape}. "
            "A grey picture takes channel_axis=None."
        )
    if axes is not None:
        named = checked_axes(axes, shape)
        if channel_axis is not None and named[channel_axis] != "C":
            raise InputError(f"channel_axis={channel_axis} is not the C of axes={axes!r}.")
        return named
    if channel_axis is None and len(shape) >= 3 and shape[-1] <= 4:
        if shape[-1] > 1:
            raise InputError(
                f"an array of shape {shape} looks like colour. Give channel_axis=-1 if it "
                'is. If its planes are that narrow, name its axes, as in axes="ZYX".'
            )
        channel_axis = -1  # a grey picture's channel, never the width of a stack
    letters = [*"I" * (len(shape) - 2 - (channel_axis is not None)), "Y", "X"]
    if channel_axis is not None:
        letters.insert(channel_axis % len(shape), "C")
    return "".join(letters)


def checked_axes(axes: str, shape: tuple[int, ...]) -> str:
    """The user's letters in upper case, with tifffile's S for colour samples as C."""
    named = axes.upper().replace("S", "C") if isinstance(axes, str) else "?"
    counts = Counter(named.replace("Q", ""))
    if not set("YX") <= counts.keys() <= set("TZCYX") or max(counts.values()) > 1:
        raise InputError(
            "axes needs Y and X, and may have C for channels, Z and T once each, and Q for "
            f"unrelated planes; not {axes!r}."
        )
    if len(named) != len(shape):
        raise InputError(f"axes {axes!r} names {len(named)} axes, and the shape is {shape}.")
    return named


def _is_dask(array: object) -> bool:
    module = sys.modules.get("dask.array")  # whoever has such an array has imported it
    return bool(module and isinstance(array, module.Array))


def _real_array(image: Any) -> Any:
    if isinstance(image, str | os.PathLike):
        raise InputError(
            f"expected an array, not the name {image!r}. `hdphmt denoise` takes files."
        )
    if _is_dask(image):
        if np.isnan(image.size):
            raise InputError("the dask array's shape is unknown. Call its compute_chunk_sizes().")
        if np.ma.isMaskedArray(image._meta):
            image = sys.modules["dask.array"].ma.filled(image.astype(np.float64), np.nan)
    elif np.ma.is_masked(image):
        image = np.ma.filled(np.ma.asarray(image).astype(np.float64), np.nan)
    try:
        array = image if _is_dask(image) else np.asarray(image)
    except ValueError as error:
        raise InputError(f"the picture is not a rectangular array ({error})") from error
    if array.dtype.kind not in "buif":
        raise InputError(f"a picture needs real numbers, not values of type {array.dtype}.")
    if array.size == 0:
        raise InputError(f"the picture is empty: its shape is {array.shape}.")
    return array
