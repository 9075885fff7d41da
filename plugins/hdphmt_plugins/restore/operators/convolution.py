"""Blur by a point spread function, with or without subsampling after it."""

from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from numbers import Integral
from typing import Any, ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InputError, Operator, fitted
from hdphmt_plugins.restore.operators.psf import Kernel, gaussian, prepared

Shape = tuple[int, ...]


@attrs.frozen(eq=False, slots=False)
class Convolution(Operator):
    """Blur that is the same everywhere. What lies outside the frame is unknown.

    Parameters
    ----------
    psf : array_like
        The point spread function, (H, W) or (Z, H, W), centred on ``shape // 2``. A flat
        background is removed, and the rest is scaled to a sum of 1. By default, a Gaussian one
        pixel wide.

    Examples
    --------
    >>> import numpy as np
    >>> Convolution(np.ones((3, 3))).forward(np.ones((10, 10))).shape
    (8, 8)
    """

    name: ClassVar[str] = "convolution"

    psf: Any = fitted(attrs.Factory(lambda: gaussian((1, 1))))

    def __attrs_post_init__(self) -> None:
        _ = self._kernel  # refuses a bad PSF at once

    def forward(self, scene: Array) -> Array:
        grid = _grid(scene.shape)
        sides = zip(self._kernel.values.shape, scene.shape, strict=True)
        valid = tuple(slice(width - 1, side) for width, side in sides)
        return _filtered(scene, self._transfer(grid, scene.dtype), grid)[valid]

    def adjoint(self, data: Array) -> Array:
        padded = np.pad(data, [(width - 1, 0) for width in self._kernel.values.shape])
        grid = _grid(padded.shape)
        whole = _filtered(padded, self._transfer(grid, data.dtype).conj(), grid)
        return whole[tuple(map(slice, padded.shape))]

    def solve(self, data: Array, ridge: float) -> Array:
        grid = _grid(tuple(np.add(data.shape, self._kernel.values.shape) - 1))
        transfer = self._transfer(grid, data.dtype)
        inverse = 1 / (transfer.real**2 + transfer.imag**2 + ridge)
        return _filtered(data, inverse, grid)[tuple(map(slice, data.shape))]

    def frame(self, shape: Shape) -> tuple[slice, ...]:
        sides = zip(self._kernel.values.shape, shape, strict=True)
        return tuple(slice(width // 2, side - width // 2) for width, side in sides)

    @property
    def ndim(self) -> int:
        return self._kernel.values.ndim

    @property
    def reach(self) -> Shape:
        return tuple(width // 2 for width in self._kernel.values.shape)

    def check(self, shape: Shape) -> None:
        if np.greater(self._kernel.shape, shape).any():
            raise InputError(
                f"the PSF, of shape {self._kernel.shape}, is larger than the picture, of shape "
                f"{shape}. Crop it around its centre."
            )

    def summary(self) -> str:
        line = f"PSF of {' x '.join(map(str, self._kernel.shape))}"
        background = self._kernel.background
        return f"{line}, less a background of {background:.3g}" if background else line

    @cached_property
    def _kernel(self) -> Kernel:
        return prepared(self.psf)

    @cached_property
    def _transfer(self) -> Callable[[Shape, np.dtype[Any]], Array]:
        return lru_cache(2)(partial(_transfer_function, self._kernel.values))

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_transfer"}


def _whole_factor(_: Any, __: Any, factor: Any) -> None:
    if isinstance(factor, bool) or not isinstance(factor, Integral) or not 1 <= int(factor) <= 16:
        raise ConfigError(f"factor must be a whole number from 1 to 16, not {factor!r}.")


@attrs.frozen(eq=False, slots=False)
class Subsampling(Convolution):
    """Blur, and then every `factor`-th row and column from the first. The result is larger.

    Parameters
    ----------
    psf : array_like
        As for `Convolution`, in the result's pixels.
    factor : int
        How many times larger the result is along Y and X.

    Examples
    --------
    >>> import numpy as np
    >>> Subsampling(np.ones((3, 3)), 2).forward(np.ones((10, 10))).shape
    (4, 4)
    """

    name: ClassVar[str] = "subsampling"

    factor: int = attrs.field(default=2, validator=_whole_factor)

    def forward(self, scene: Array) -> Array:
        return super().forward(scene)[..., :: self.factor, :: self.factor]

    def adjoint(self, data: Array) -> Array:
        spread = np.zeros(self._enlarged(data.shape), data.dtype)
        spread[..., :: self.factor, :: self.factor] = data
        return super().adjoint(spread)

    def solve(self, data: Array, ridge: float) -> Array:
        """A A' is a convolution on the data's grid, by the PSF's subsampled autocorrelation."""
        from scipy import fft

        grid = _grid(tuple(np.add(data.shape, 2 * np.array(self.reach) + 1)))
        fine = self._enlarged(grid)
        lags = fft.irfftn(np.abs(self._transfer(fine, data.dtype)) ** 2, fine)
        power = np.maximum(fft.rfftn(lags[..., :: self.factor, :: self.factor]).real, 0)
        return _filtered(data, 1 / (power + ridge), grid)[tuple(map(slice, data.shape))]

    @property
    def reach(self) -> Shape:
        *depth, rows, columns = super().reach
        return (*depth, -(-rows // self.factor), -(-columns // self.factor))

    def check(self, shape: Shape) -> None:
        super().check(self._enlarged(shape))

    def summary(self) -> str:
        return f"{super().summary()}, subsampled by {self.factor}"

    def _enlarged(self, shape: Shape) -> Shape:
        return (*shape[:-2], shape[-2] * self.factor, shape[-1] * self.factor)


def _grid(shape: Shape) -> Shape:
    from scipy import fft

    return tuple(fft.next_fast_len(int(side), real=True) for side in shape)


def _transfer_function(kernel: Array, grid: Shape, dtype: np.dtype[Any]) -> Array:
    from scipy import fft

    return np.asarray(fft.rfftn(kernel.astype(np.result_type(dtype, np.float32)), grid))


def _filtered(values: Array, response: Array, grid: Shape) -> Array:
    from scipy import fft

    spectrum = fft.rfftn(values, grid)
    spectrum *= response
    return np.asarray(fft.irfftn(spectrum, grid, overwrite_x=True))
