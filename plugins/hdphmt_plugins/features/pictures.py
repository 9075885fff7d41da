"""Pictures as feature transforms see them: all at one contrast, and for scenes at one size."""

from functools import lru_cache

import numpy as np

from hdphmt_core import Array

# Every picture is scaled to this standard deviation, so that its units do not matter. It is about
# that of a photograph from 0 to 255, the scale on which the features' other constants are stated.
CONTRAST = 55.0
LUMA_WEIGHTS = (0.299, 0.587, 0.114)  # ITU-R BT.601
# Pictures that a cluster's worker is given at a time.
PICTURES_PER_TASK = 8


def standardised(picture: Array) -> Array:
    """With a standard deviation of CONTRAST and its darkest value at 0; or zeros, if it is flat."""
    low, high = float(picture.min()), float(picture.max())
    if low == high:
        return np.zeros(picture.shape)
    unit: Array = np.subtract(picture, low, dtype=np.float64) / (high - low)
    unit *= CONTRAST / unit.std()
    return unit


def resize(picture: Array, side: int) -> Array:
    """Stretch a float32 picture to a square, with no aliasing."""
    from PIL import Image

    return np.asarray(Image.fromarray(picture).resize((side, side), Image.Resampling.BICUBIC))


def standard_picture(image: Array, side: int) -> Array:
    """A float32 square of mean 0 and standard deviation CONTRAST, or zeros if `image` is flat."""
    square = resize(standardised(image).astype(np.float32), side)
    spread = max(square.std(), CONTRAST * np.finfo(np.float32).eps)
    standard: Array = (square - square.mean()) * np.float32(CONTRAST / spread)
    return standard


@lru_cache(maxsize=16)
def fixed_noise(shape: tuple[int, ...]) -> Array:
    """Unit white noise that depends only on its shape, to dither a level with."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
