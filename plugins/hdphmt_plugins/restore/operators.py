"""Linear operators: blur, blur with subsampling, and missing pixels."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InputError, Operator, fitted
from hdphmt_plugins.restore.convolving import ByFourier, ByTaps, Shape, quickest
from hdphmt_plugins.restore.psf import (
    Microscope,
    checked,
    cleaned,
    cropped,
    described,
    gaussian,
    resampled,
)

# A PSF's pixels count as the picture's within this share, and are resampled up to this ratio.
_SAME_SIZE, _MAX_RATIO = 0.02, 8.0
# A volume's PSF has wide and faint skirts. Past this many pixels to the side of the frame, only
# half of their reach is solved for, and the surroundings on opposite sides stand in for the rest.
_MIN_MARGIN = 6


@attrs.frozen(eq=False)
class _Kernels:
    """`values` (C, ...) have odd sides and sum to 1. A scene passes the frame by `margins`."""

    values: Array
    margins: Shape
    summary: str


def _spacing(spacing: Any) -> dict[str, float]:
    if spacing is None or isinstance(spacing, Mapping):
        return dict(spacing or {})
    sizes = np.asarray(spacing)
    if sizes.dtype.kind not in "uif" or sizes.shape not in ((2,), (3,)) or not (sizes > 0).all():
        raise InputError(f"spacing must be (Z, Y, X) or (Y, X), above 0; not {spacing!r}.")
    return dict(zip("ZYX"[-len(sizes) :], sizes.tolist(), strict=True))


@attrs.frozen(eq=False, slots=False)
class Convolution(Operator):
    """Blur that is the same everywhere. What lies outside the frame is unknown.

    Parameters
    ----------
    psf : array_like or str
        The point spread function: (H, W), (Z, H, W), or (C, Z, H, W) with one for each channel,
        where Z may be 1. It is centred on ``shape // 2``. A flat background is removed, and the
        rest is scaled to a sum of 1. Or a text, as for `hdphmt.deblur`. By default, a Gaussian one
        pixel wide.
    spacing, psf_spacing : sequence of float, optional
        The size of the picture's pixels and of the PSF's, as (Z, Y, X) or (Y, X), in micrometres.
        Where they differ, the PSF is resampled. A file gives its own `spacing`.

    Other Parameters
    ----------------
    kernels : optional
        Set by `for_recording`.

    Examples
    --------
    >>> import numpy as np
    >>> Convolution(np.ones((3, 3))).forward(np.ones((10, 10))).shape
    (8, 8)
    """

    name: ClassVar[str] = "convolution"

    psf: Any = fitted(attrs.Factory(lambda: gaussian((1, 1))))
    spacing: Any = attrs.field(default=None, kw_only=True)
    psf_spacing: Any = attrs.field(default=None, kw_only=True)
    kernels: Any = attrs.field(default=None, kw_only=True, repr=False, metadata={"fitted": ""})

    def __attrs_post_init__(self) -> None:
        if self.kernels is None:  # refuses a bad PSF at once
            _ = self._source, _spacing(self.spacing), _spacing(self.psf_spacing)

    def for_recording(self, shape: Shape, channels: int, metadata: Mapping[str, Any]) -> Self:
        kernels = self._fitted(shape, metadata)
        if (count := len(kernels.values)) not in (1, channels):
            raise InputError(
                f"the PSF has {count} channels, and the picture has {channels}. Give one PSF for "
                "all of them, or one for each."
            )
        if kernels.values.ndim == 4:
            depth, *sides = kernels.margins
            sides = [min(far, max(_MIN_MARGIN, -(-far // 2))) for far in sides]
            kernels = attrs.evolve(kernels, margins=(depth, *sides))
        return attrs.evolve(self, kernels=kernels)

    def for_channel(self, channel: int) -> Self:
        if len(values := self._kernels.values) == 1:
            return self
        return attrs.evolve(self, kernels=attrs.evolve(self._kernels, values=values[[channel]]))

    def forward(self, scene: Array) -> Array:
        return self._method.forward(scene)

    def adjoint(self, data: Array) -> Array:
        return self._method.adjoint(data)

    def frame(self, shape: Shape) -> tuple[slice, ...]:
        sides = zip(self._kernels.margins, shape, strict=True)
        return tuple(slice(margin, side - margin) for margin, side in sides)

    @property
    def ndim(self) -> int:
        return self._kernels.values.ndim - 1

    @property
    def reach(self) -> Shape:
        return tuple(width // 2 for width in self._kernels.values.shape[1:])

    def summary(self) -> str:
        return self._kernels.summary

    @cached_property
    def _source(self) -> Microscope | tuple[Array, Shape, float]:
        """A microscope; or clean PSFs (C, ...), the shape that they had, and their background."""
        given = described(self.psf) if isinstance(self.psf, str) else self.psf
        if isinstance(given, Microscope):
            return given
        given = checked(given)
        values, backgrounds = zip(*map(cleaned, given), strict=True)
        return np.array(values), given.shape[1:], max(backgrounds, key=abs)

    @cached_property
    def _kernels(self) -> _Kernels:
        return self.kernels or self._fitted((), {})

    def _fitted(self, shape: Sequence[float], metadata: Mapping[str, Any]) -> _Kernels:
        """For data of this `shape`, or of any if it is empty."""
        sizes = self._pixel_sizes({**metadata.get("pixel size", {}), **_spacing(self.spacing)})
        sides = (math.inf, math.inf, math.inf, *shape)
        if isinstance(self._source, Microscope):
            is_volume = len(shape) != 2 and sides[-3] > 1
            microscope = self._source.completed({**metadata, "pixel size": sizes}, is_volume)
            values, notes = np.array(microscope.psfs(sides)), [f"PSF {microscope.summary()}"]
            given = values.shape[1:]
        else:
            values, given, background = self._source
            notes = [f"PSF of {_by(given)}"]
            notes += [f"less a background of {background:.3g}"] * bool(background)
            own = _spacing(self.psf_spacing)
            if set(ratios := _ratios(sizes, own, "ZYX"[-len(given) :])) != {1}:
                values = resampled(values, ratios)
                notes.append(f"resampled from its pixel size to {_by(ratios)} times that")
        # No two of the data's pixels are further apart than this.
        values = cropped(values, [side - 1 for side in sides[-len(given) :]])
        if np.greater(given, np.maximum(sides[-len(given) :], values.shape[1:])).any():
            notes.append(f"larger than the picture and cropped to {_by(values.shape[1:])}")
        notes += ["one for each channel"] * (len(values) > 1)
        return _Kernels(values, tuple(n // 2 for n in values.shape[1:]), ", ".join(notes))

    def _pixel_sizes(self, sizes: dict[str, float]) -> dict[str, float]:
        """The scene's, from the data's."""
        return sizes

    @cached_property
    def _method(self) -> ByTaps | ByFourier:
        return quickest(self._kernels.values[0], self._kernels.margins)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_method"}


def _whole_factor(_: Any, __: Any, factor: Any) -> None:
    if isinstance(factor, bool) or not isinstance(factor, Integral) or not 1 <= int(factor) <= 16:
        raise ConfigError(f"factor must be a whole number from 1 to 16, not {factor!r}.")


@attrs.frozen(eq=False, slots=False)
class Subsampling(Convolution):
    """Blur, and then every `factor`-th row and column from the first. The result is larger.

    Parameters
    ----------
    psf : array_like or str
        As for `Convolution`, in the result's pixels.
    factor : int
        How many times larger the result is along Y and X.

    Other Parameters
    ----------------
    spacing, psf_spacing, kernels : optional
        As for `Convolution`.

    Examples
    --------
    >>> import numpy as np
    >>> Subsampling(np.ones((3, 3)), 2).forward(np.ones((10, 10))).shape
    (4, 4)
    """

    name: ClassVar[str] = "subsampling"

    factor: int = attrs.field(default=2, validator=_whole_factor)

    def for_recording(self, shape: Shape, channels: int, metadata: Mapping[str, Any]) -> Self:
        return super().for_recording(self._enlarged(shape), channels, metadata)

    def forward(self, scene: Array) -> Array:
        return super().forward(scene)[..., :: self.factor, :: self.factor]

    def adjoint(self, data: Array) -> Array:
        spread = np.zeros(self._enlarged(data.shape), data.dtype)
        spread[..., :: self.factor, :: self.factor] = data
        return super().adjoint(spread)

    @property
    def reach(self) -> Shape:
        *depth, rows, columns = super().reach
        return (*depth, -(-rows // self.factor), -(-columns // self.factor))

    def summary(self) -> str:
        return f"{super().summary()}, subsampled by {self.factor}"

    def _pixel_sizes(self, sizes: dict[str, float]) -> dict[str, float]:
        return sizes | {letter: sizes[letter] / self.factor for letter in "YX" if letter in sizes}

    def _enlarged(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-2] * self.factor, shape[-1] * self.factor)


def _ratios(sizes: Mapping[str, float], own: Mapping[str, float], letters: str) -> list[float]:
    """Of the picture's pixel sizes to the PSF's `own`, and 1 where either is not known."""
    ratios = [sizes[one] / own[one] if sizes.get(one) and own.get(one) else 1.0 for one in letters]
    if not all(1 / _MAX_RATIO <= ratio <= 4 * _MAX_RATIO for ratio in ratios):
        raise InputError(
            f"the picture's pixel size is {_by(ratios)} times the PSF's, which is too far apart to "
            "resample. Correct the size that is wrong, or save the PSF without one."
        )
    return [1.0 if abs(ratio - 1) < _SAME_SIZE else ratio for ratio in ratios]


def _by(numbers: Sequence[float]) -> str:
    return " x ".join(f"{number:.4g}" for number in numbers)


def _flags(mask: Any) -> Array:
    given = np.asarray(False if mask is None else mask)
    if given.dtype.kind not in "buif":
        raise InputError(f"mask must be True where there is no data; not of type {given.dtype}.")
    return np.asarray(given != 0)


@attrs.frozen(eq=False)
class Mask(Operator):
    """Keeps the pixels that are known. The others are filled in, and so are NaNs.

    Parameters
    ----------
    mask : array_like of bool, optional
        True where there is no data.

    Examples
    --------
    >>> import numpy as np
    >>> Mask([[True, False]]).forward(np.ones((1, 2)))
    array([[0., 1.]])
    """

    name: ClassVar[str] = "mask"

    mask: Any = fitted(converter=_flags)

    def forward(self, scene: Array) -> Array:
        return np.where(self.mask, 0, scene)

    def adjoint(self, data: Array) -> Array:
        return self.forward(data)

    @property
    def reach(self) -> tuple[int, ...]:
        return (0, 0)

    @property
    def missing(self) -> Array:
        return np.asarray(self.mask)

    def for_tile(self, rows: slice, columns: slice) -> Operator:
        """`missing` has become part of the tile's own holes."""
        return Mask()

    def summary(self) -> str:
        return "missing pixels filled in"
