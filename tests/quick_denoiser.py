"""A stand-in stage for tests of what lies around the stages: a local Wiener filter."""

from typing import ClassVar

import attrs
import numpy as np
from scipy import ndimage

import hdphmt
from hdphmt_core import Estimate, Stage


@hdphmt.register
@attrs.frozen(kw_only=True, eq=False)
class LocalWiener(Stage):
    name: ClassVar[str] = "local-wiener"

    def apply(self, model, picture, previous, rng):
        assert np.isfinite(picture.pixels).all()
        noise = np.einsum("aayx->ayx", picture.autocovariance).max(axis=(1, 2), keepdims=True)
        local = ndimage.uniform_filter(picture.pixels, (1, 7, 7))
        spread = ndimage.uniform_filter((picture.pixels - local) ** 2, (1, 7, 7))
        kept = 1 - noise / np.maximum(spread / 1.3, noise)
        return Estimate(local + kept * (picture.pixels - local), noise * (kept + 1 / 49))


QUICK = {"preset": "haar", "settings": {"stages": ["local-wiener"]}}
QUICK_OPTIONS = ["--preset", "haar", "--set", 'stages=["local-wiener"]']


def scene(height=160, width=160):
    """Smooth shapes from 30 to 220."""
    rows, columns = np.mgrid[:height, :width]
    disc = np.hypot(rows - height / 2, columns - width / 3) < height / 5
    return 30 + 130 * columns / width + 60 * disc


def with_noise(clean, sigma=10, seed=0):
    return clean + np.random.default_rng(seed).normal(0, sigma, np.shape(clean))
