"""Stand-ins for missing pixels that do not mislead the planes beside them."""

import numpy as np

from hdphmt_core import Array

# In a hole narrower than this, the pixels around it are the better guess.
_MIN_WIDTH = 3


def filled_across(planes: Array, holes: Array) -> Array:
    """Planes (T, Z, C, H, W) whose wide holes hold the mean of the nearest data on either side."""
    from scipy import ndimage

    holes = holes & ~holes.all(axis=(0, 1))
    if not holes.any():
        return planes
    wide = ndimage.minimum_filter(holes, _MIN_WIDTH, axes=(3, 4))
    wide = ndimage.maximum_filter(wide, _MIN_WIDTH, axes=(3, 4))
    sums, counts = np.zeros_like(planes), np.zeros(planes.shape, np.uint8)
    for axis in range(2):
        for step in (1, -1):
            lines = (np.moveaxis(one, axis, 0)[::step] for one in (planes, holes, sums, counts))
            last, is_found = np.zeros(1, planes.dtype), np.zeros(1, bool)
            for plane, missing, total, count in zip(*lines, strict=True):
                last, is_found = np.where(missing, last, plane), is_found | ~missing
                total += last
                count += is_found
    return np.where(wide & (counts > 0), sums / np.maximum(counts, 1), planes)
