"""Writes arrays through the product's own writers."""

import math
from pathlib import Path

import numpy as np

from hdphmt.images import Series, write_series
from hdphmt_core.files import atomic_write


def write_image(path, pixels, channel_axis=None):
    planes = (
        pixels[..., None, :, :] if channel_axis is None else np.moveaxis(pixels, channel_axis, -3)
    )
    *stack_shape, samples, height, width = planes.shape
    planes = planes.reshape(math.prod(stack_shape), samples, height, width)
    series = Series(
        read=planes.__getitem__,
        dtype=pixels.dtype,
        height=height,
        width=width,
        samples=samples,
        sample_axis=None if channel_axis is None else -1,
        stack_shape=tuple(stack_shape),
        stack_axes="Q" * len(stack_shape),
    )
    with atomic_write(path) as temporary:
        write_series(temporary, [(series, planes)], name=Path(path))
