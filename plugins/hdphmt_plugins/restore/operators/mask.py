"""Pixels that were never recorded."""

from typing import Any, ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, InputError, Operator, fitted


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

    def solve(self, data: Array, ridge: float) -> Array:
        return np.where(self.mask, data / ridge, data / (1 + ridge))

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
