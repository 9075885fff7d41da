"""Pictures as feature transforms see them: grey or in colour, and all at one contrast."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import attrs
import numpy as np

from hdphmt_core import Array, FeatureTransform

Item = TypeVar("Item")

# Every picture is scaled to this standard deviation, so that its units do not matter. It is about
# that of a photograph from 0 to 255, the scale on which the features' other constants are stated.
CONTRAST = 55.0
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601
# Pictures that a cluster's worker is given at a time.
PICTURES_PER_TASK = 8


def grey(picture: Array) -> Array:
    """(H, W), from (H, W) or (H, W, 3)."""
    return picture if picture.ndim == 2 else picture @ LUMA_WEIGHTS


def at_one_contrast(picture: Array) -> Array:
    """With a standard deviation of CONTRAST and its darkest value at 0; or zeros, if it is flat."""
    low, high = float(picture.min()), float(picture.max())
    if low == high:
        return np.zeros(picture.shape)
    unit: Array = np.subtract(picture, low, dtype=np.float64) / (high - low)
    unit *= CONTRAST / unit.std()
    return unit


def view(features: FeatureTransform, picture: Array) -> Array:
    """What the transform is given of a picture (H, W) or (H, W, 3) in any units."""
    if not features.sees_colour:
        return at_one_contrast(grey(picture))
    return at_one_contrast(picture if picture.ndim == 3 else np.dstack([picture] * 3))


def views(features: FeatureTransform, pictures: Sequence[Array]) -> Sequence[Array]:
    return Mapped(lambda picture: view(features, picture), pictures)


def spread_out(length: int, count: int) -> list[int]:
    """At most `count` evenly spaced indices into a sequence."""
    return [int(index) for index in np.linspace(0, length - 1, min(length, count)).round()]


@attrs.frozen(eq=False)
class Mapped(Sequence[Item], Generic[Item]):
    """`function` of each item, computed on demand: all pictures' features can take gigabytes."""

    function: Callable[[Any], Item]
    items: Sequence[Any]

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        return self.function(self.items[index])
