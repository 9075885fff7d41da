"""A picture with the margin and the size that an invertible transform needs."""

import attrs
import numpy as np

from hdphmt_core import Array, InvertibleTransform

# The transforms wrap around; a mirrored margin keeps that seam out of the picture.
MARGIN = 16


@attrs.frozen
class Frame:
    """A picture of `shape` at `shift`, mirrored out to a size that the transform takes."""

    shape: tuple[int, ...]
    features: InvertibleTransform
    shift: tuple[int, int] = (0, 0)
    margin: int = MARGIN

    def pad(self, image: Array) -> Array:
        period, widths = self.features.period, []
        for side in self.shape:
            padded = max(side + 2 * self.margin, self.features.smallest_side)
            widths.append((self.margin, -(-padded // period) * period - side - self.margin))
        return np.roll(np.pad(image, widths, "symmetric"), self.shift, (0, 1))

    def crop(self, padded: Array) -> Array:
        unrolled = np.roll(padded, [-self.margin - step for step in self.shift], (-2, -1))
        return unrolled[..., : self.shape[0], : self.shape[1]]
