"""Operators: the linear damage, such as blur, that lies between a scene and its picture."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

import attrs

from hdphmt_core.arrays import Array
from hdphmt_core.interfaces.part import Part


@attrs.frozen(kw_only=True, eq=False)
class Operator(Part):
    """A linear map A from a scene to the data, with its adjoint.

    It acts on one channel at a time: a picture (H, W), or a volume (Z, H, W) if `ndim` is 3.
    It must not change the arrays that it is given.

    Examples
    --------
    >>> import numpy as np
    >>> class Dimming(Operator):
    ...     name = "dimming"
    ...     def forward(self, scene):
    ...         return scene / 2
    ...     def adjoint(self, data):
    ...         return data / 2
    >>> Dimming().forward(np.ones((1, 2)))
    array([[0.5, 0.5]])
    """

    kind: ClassVar[str] = "operator"

    @abstractmethod
    def forward(self, scene: Array) -> Array:
        """The data that a scene gives without noise."""

    @abstractmethod
    def adjoint(self, data: Array) -> Array:
        """The transpose of `forward`. It sets the scene's shape, which need not be the data's."""

    def frame(self, shape: tuple[int, ...]) -> tuple[slice, ...]:
        """The part of a scene of this shape that is the result. The rest is its surroundings."""
        return tuple(slice(0, side) for side in shape)

    @property
    def ndim(self) -> int:
        """2 if it acts on each plane, and 3 if on a volume."""
        return 2

    @property
    def reach(self) -> tuple[int, ...] | None:
        """How many of the data's pixels a point spreads to either side, along each axis.

        With a reach, large pictures are restored in tiles, and each side of the frame must be a
        multiple of the data's. With None they are restored whole.
        """
        return None

    @property
    def missing(self) -> Array | None:
        """True where it gives no data, shaped as a `mask=`; or None.

        Unless it is None, the result is filled in there, under the call's mask, and at NaNs.
        """
        return None

    def for_recording(
        self, shape: tuple[int, ...], channels: int, metadata: Mapping[str, Any]
    ) -> "Operator":
        """The operator of one picture or stack, if it depends on that. This is asked first.

        `shape` is (H, W), or (Z, H, W) if there is a Z axis. `metadata` is a file's, as in a
        `Series`, and otherwise empty.
        """
        return self

    def for_channel(self, channel: int) -> "Operator":
        """The operator of one channel, if they differ. All have the same shapes and `reach`."""
        return self

    def for_tile(self, rows: slice, columns: slice) -> "Operator":
        """The operator of one tile of the data, if it has a reach and varies with position."""
        return self

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise an `InputError` if it cannot have given data of this shape."""

    def summary(self) -> str:
        """One line for the user."""
        return self.name
