"""Clean stacks from 0 to 255, for fitting and for tests of what neighbours must not do."""

import numpy as np
from scipy import ndimage

from hdphmt_core import Array, Rng


def recut(stack: Array, count: int, side: int, rng: Rng) -> Array:
    """A crop of a real stack, at times with thicker slices or smaller details."""
    stack = stack[:: rng.choice([1, 1, 1, 2, 3])]
    if rng.random() < 0.4:
        stack = ndimage.zoom(stack, (1, 0.6, 0.6), order=1)
    count = min(count, len(stack))
    first, top, left = (
        rng.integers(n - size + 1) for n, size in zip(stack.shape, (count, side, side), strict=True)
    )
    return stack[first : first + count, top : top + side, left : left + side]


def filmed(picture: Array, count: int, side: int, rng: Rng) -> Array:
    """A photograph that pans, zooms and bends, each by a random amount that may be none."""
    pan, zoom, bend = rng.normal(0, [[0.6], [0.003], [3]], (3, 2)) * (rng.random((3, 1)) < 0.6)
    places = np.mgrid[:side, :side] - side / 2
    centre = np.array(picture.shape) / 2 + rng.uniform(-25, 25, 2)
    frames = []
    for time in np.arange(count) - count / 2:
        waves = np.sin(time / 4 + places[::-1] / 25)
        moved = places * (1 + zoom[0] * time) + bend[:, None, None] * waves
        moved += (centre + pan * time)[:, None, None]
        frames.append(ndimage.map_coordinates(picture, moved, mode="reflect"))
    return np.stack(frames)


def tissue(count: int, side: int, rng: Rng) -> Array:
    """A volume of blobs, membranes and speckle, as soft as a microscope may make it."""

    def field(width: float) -> Array:
        values = rng.standard_normal((count + 8, side, side))
        values = ndimage.gaussian_filter(values, (width / thickness, width, width))
        return np.asarray(values[4:-4] / values.std())

    thickness = rng.uniform(1, 3)
    shapes = field(rng.uniform(3, 9))
    bodies = (shapes > rng.uniform(0, 1)) * np.exp(rng.uniform(0, 0.4) * field(rng.uniform(1, 2)))
    membranes = np.exp(-((shapes / 0.12) ** 2)) * rng.uniform(0, 1)
    softness = rng.uniform(0.6, 1.6)
    volume = ndimage.gaussian_filter(bodies + membranes, (softness / thickness, softness, softness))
    return np.asarray(15 + volume * rng.uniform(80, 230) / max(volume.max(), 0.1))


def cells(count: int, side: int, rng: Rng) -> Array:
    """Cells that flash and decay, and spots that wander, over a still background."""
    rows, columns = np.mgrid[:side, :side]
    stack = np.repeat(tissue(1, side, rng) / 2, count, axis=0)
    for _ in range(rng.integers(3, 12)):
        width, is_cell = rng.uniform(1, 4), rng.random() < 0.5
        path = rng.uniform(0, side, 2) + np.cumsum(rng.normal(0, 1 - is_cell, (count, 2)), axis=0)
        spikes = (rng.random(count) < 0.1) * is_cell
        light = 1 + 2 * np.convolve(spikes, rng.uniform(0, 0.9) ** np.arange(count))[:count]
        squares = (rows - path[:, :1, None]) ** 2 + (columns - path[:, 1:, None]) ** 2
        stack += rng.uniform(15, 60) * light[:, None, None] * np.exp(-squares / (2 * width**2))
    return stack
