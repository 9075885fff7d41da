"""The steerable pyramids of the papers' scene models (journal 4.1): detail bands alone."""

from functools import cache, lru_cache
from math import comb
from typing import ClassVar, Literal

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_core import Array, ConfigError, FeatureTransform, within
from hdphmt_plugins.features.scene_grid import fixed_noise, standard_picture
from hdphmt_plugins.features.steerable_filters import pyramids

# The coarsest level must hold the widest of the sp5 filters.
MIN_LEVEL = 8


@attrs.frozen(kw_only=True, eq=False)
class SceneSteerable(FeatureTransform):
    """Oriented bands of the picture at `size` px: a node holds one coefficient per orientation.

    Six orientations are the sp5 filters, and eight the frequency-domain pyramid of order 7. Both
    are pyrtools', but the second is rescaled to sp5's gain of 2 a level.

    `dither` is the deviation of a fixed white noise added to the coefficients. The bands overlap so
    much that some mixtures of them are all but zero; without it, how exactly a model fits those
    mixtures, and blank sky, outweighs what the picture shows.
    """

    name: ClassVar[str] = "scene-steerable"

    orientations: Literal[6, 8] = 6
    size: int = attrs.field(default=128, validator=within(16, 1024))
    levels: int = attrs.field(default=4, validator=within(1, 8))
    dither: float = attrs.field(default=0.0, validator=within(0))

    def __attrs_post_init__(self) -> None:
        if self.size % 2**self.levels or self.size >> (self.levels - 1) < MIN_LEVEL:
            raise ConfigError(
                f"for {self.levels} levels, size must be a multiple of {2**self.levels} and at "
                f"least {MIN_LEVEL << (self.levels - 1)}, not {self.size}."
            )

    def forward(self, image: Array) -> list[Array]:
        bands = _spatial_bands if self.orientations == 6 else _frequency_bands
        levels = bands(standard_picture(image, self.size), self.levels)[::-1]
        return [level + self.dither * fixed_noise(level.shape) for level in levels]


@cache
def _sp5_filters() -> tuple[Array, Array, Array]:
    """The first low-pass, the low-pass between levels, and the bands: each (taps, taps, n)."""
    given = pyramids().filters.steerable_filters("sp5_filters")
    filters = {key: np.float32(taps) for key, taps in given.items()}
    first, between, bands = (np.asarray(filters[key]) for key in ("lo0filt", "lofilt", "bfilts"))
    return first[..., None], between[..., None], bands.reshape(7, 7, 6).transpose(1, 0, 2)


def _correlate(picture: Array, filters: Array, step: int = 1) -> Array:
    taps = len(filters)
    windows = sliding_window_view(np.pad(picture, taps // 2, "reflect"), (taps, taps))
    return np.tensordot(windows[::step, ::step], filters, 2)


def _spatial_bands(picture: Array, levels: int) -> list[Array]:
    first, between, bands = _sp5_filters()
    lows = [_correlate(picture, first)[..., 0]]
    while len(lows) < levels:
        lows.append(_correlate(lows[-1], between, step=2)[..., 0])
    return [_correlate(low, bands) for low in lows]


@lru_cache(maxsize=16)
def _band_masks(side: int, count: int = 8) -> Array:
    """A level's filters on its half spectrum, (count, side, side // 2 + 1)."""
    down, across = 2 * np.fft.fftfreq(side)[:, None], 2 * np.fft.rfftfreq(side)
    octaves = np.log2(np.maximum(np.hypot(down, across), 1 / side))
    radial = np.sin(np.pi / 2 * np.clip(octaves + 2, 0, 2))
    order = count - 1
    gain = np.sqrt(4**order / (count * comb(2 * order, order)))
    angles = np.arctan2(down, across) - np.pi * np.arange(count)[:, None, None] / count
    masks: Array = ((-1j) ** order * gain * radial * np.cos(angles) ** order).astype(np.complex64)
    return masks


def _frequency_bands(picture: Array, levels: int) -> list[Array]:
    from scipy import fft

    spectrum, bands = fft.rfft2(picture), []
    for level in range(levels):
        side = len(picture) >> level
        kept = spectrum[np.r_[: side // 2, -side // 2 : 0], : side // 2 + 1]
        # With pyrtools' gain of 4 a level, few states could serve two levels.
        oriented = fft.irfft2(kept * _band_masks(side), (side, side)) * 2.0 ** (1 - level)
        bands.append(np.ascontiguousarray(np.moveaxis(oriented, 0, -1)))
    return bands
