"""Steerable pyramids (Simoncelli and Freeman 1995): the denoiser's, and the scene models'."""

from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import Any, ClassVar, Literal

import attrs
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_core import Array, ConfigError, FeatureTransform, parallel_map, positive, within
from hdphmt_plugins.features.invertible import WhitenedTransform, power_spectrum
from hdphmt_plugins.features.pictures import fixed_noise, standard_picture

# The high-pass level holds less signal than the finest band; this gain evens them out.
HIGHPASS_GAIN = 2.8
# The coarsest level must hold the widest of the sp5 filters.
MIN_LEVEL = 8


@attrs.frozen(kw_only=True)
class SteerablePyramid(WhitenedTransform):
    """`levels` bands of `orientations`, then the high-pass residual split by orientation too.

    Each coarser level is scaled by `level_gain`, so that levels can share states (journal 2.1).
    """

    name: ClassVar[str] = "steerable-pyramid"

    levels: int = attrs.field(default=4, validator=within(1, 7))
    orientations: int = attrs.field(default=8, validator=within(2, 16))
    level_gain: float = attrs.field(default=0.35, validator=positive)

    @property
    def period(self) -> int:
        return int(2**self.levels)

    @property
    def smallest_side(self) -> int:
        return 4 * self.period

    def ndims(self) -> tuple[int, ...]:
        return (2,)

    def gains(self) -> list[float]:
        return [self.level_gain**level for level in reversed(range(self.levels))] + [HIGHPASS_GAIN]

    def analyse(self, image: Array) -> list[Array]:
        from scipy import fft

        spectrum = fft.rfft2(image)
        shapes = _shapes(image.shape, self.levels)
        masks = [_masks(own, self.orientations, False) for own in shapes]
        masks.insert(0, _masks(image.shape, self.orientations, True))
        return list(parallel_map(partial(_band, spectrum), masks))[::-1]

    def synthesise(self, levels: Sequence[Array]) -> Array:
        from scipy import fft

        def filtered(level: Array) -> Array:
            masks = _masks(level.shape[:2], self.orientations, level is split)
            return np.asarray(np.vecdot(masks, fft.rfft2(level, axes=(0, 1))))

        *bands, split = levels
        spectrum, *parts = parallel_map(filtered, [split, *reversed(bands)])
        for part in parts:
            spectrum[_low_frequencies(part)] += part
        return np.asarray(fft.irfft2(spectrum, split.shape[:2]))

    def raw_covariance(self, autocovariance: Array) -> Array:
        """From the response to the noise's own kernel: no band aliases, so any phase serves."""
        side = 2 * self.smallest_side
        kernel = np.fft.ifft2(np.sqrt(power_spectrum(autocovariance, (side, side)))).real
        responses = [level.reshape(-1, self.orientations) for level in self.analyse(kernel)]
        return np.array([vectors.T @ vectors * side**2 / len(vectors) for vectors in responses])


def _shapes(shape: tuple[int, ...], levels: int) -> list[tuple[int, int]]:
    return [(shape[0] >> level, shape[1] >> level) for level in range(levels)]


def _band(spectrum: Array, masks: Array) -> Array:
    """From a picture's half spectrum to the level (h, w, count) that has these masks."""
    from scipy import fft

    return np.asarray(fft.irfft2(spectrum[_low_frequencies(masks)][..., None] * masks, axes=(0, 1)))


def _low_frequencies(own: Array) -> tuple[Array, slice]:
    """Where a level's `own` half spectrum lies in the picture's."""
    return np.r_[: len(own) // 2, -len(own) // 2 : 0], slice(own.shape[1])


@lru_cache(maxsize=24)  # a picture's six levels, and those of the probes for its noise
def _masks(shape: tuple[int, ...], count: int, highpass: bool) -> Array:
    """A level's filters on its half spectrum, (h, w // 2 + 1, count).

    Their squares add up to one over orientations and levels, so each is its own inverse.
    """
    down = np.fft.fftfreq(shape[0]).astype(np.float32)[:, None, None]
    across = np.fft.rfftfreq(shape[1]).astype(np.float32)[:, None]
    order, turns = count - 1, np.pi * np.arange(count, dtype=np.float32) / count

    def angular(vertical: Array, horizontal: Array) -> Array:
        cosines = np.cos(np.arctan2(vertical, horizontal) - turns)
        powers = np.sign(cosines) ** (order % 2) * np.abs(cosines) ** order
        unit: Array = powers / np.linalg.norm(powers, axis=-1, keepdims=True)
        return unit

    masks: Array = (-1j) ** order * angular(down, across)
    # A Nyquist frequency is its own negative. Joining the masks of its two signs in quadrature
    # keeps the filters real, and the noise's covariance the same at every size.
    plus, minus = (1 + 1j) / 2, (-1) ** order * (1 - 1j) / 2
    middle, edge = shape[0] // 2, np.full(1, 0.5)
    masks[middle] = plus * angular(edge, across) + minus * angular(-edge, across)
    masks[:, -1:] = plus * angular(down, edge) + minus * angular(down, -edge)
    masks[middle, -1] = angular(edge, edge)
    octaves = np.log2(np.maximum(2 * np.hypot(down, across), 1 / 8))
    rise = np.clip(octaves + 1, 0, 1) if highpass else np.clip(octaves + 2, 0, 2)
    masks *= np.sin(np.pi / 2 * rise)
    return masks


@attrs.frozen(kw_only=True, eq=False)
class SceneSteerable(FeatureTransform):
    """Oriented bands of the picture at `size` px: a node holds one coefficient per orientation.

    Six orientations are the sp5 filters, and eight the frequency-domain pyramid of order 7,
    rescaled to sp5's gain of 2 a level. That one takes the picture as periodic. With the `border`
    "wrap", the step from the ground to the sky is then the strongest edge in most scenes.

    `dither` is the deviation of a fixed white noise added to the coefficients. The bands overlap so
    much that some mixtures of them are all but zero; without it, how exactly a model fits those
    mixtures, and blank sky, outweighs what the picture shows.
    """

    name: ClassVar[str] = "scene-steerable"

    orientations: Literal[6, 8] = 6
    size: int = attrs.field(default=128, validator=within(16, 1024))
    levels: int = attrs.field(default=4, validator=within(1, 8))
    dither: float = attrs.field(default=0.0, validator=within(0))
    border: Literal["mirror", "wrap"] = "mirror"

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        return {"border": "wrap", **stored}

    def __attrs_post_init__(self) -> None:
        if self.size % 2**self.levels or self.size >> (self.levels - 1) < MIN_LEVEL:
            raise ConfigError(
                f"for {self.levels} levels, size must be a multiple of {2**self.levels} and at "
                f"least {MIN_LEVEL << (self.levels - 1)}, not {self.size}."
            )

    def ignored_settings(self, use: str) -> dict[str, str]:
        return {"border": "the sp5 filters always mirror."} if self.orientations == 6 else {}

    def ndims(self) -> tuple[int, ...]:
        return (2,)

    def forward(self, image: Array) -> list[Array]:
        from scipy import fft

        picture = standard_picture(image, self.size)
        if self.orientations == 6:
            levels = _spatial_bands(picture, self.levels)
        else:
            whole = np.pad(picture, (0, self.size * (self.border == "mirror")), "symmetric")
            spectrum = fft.rfft2(whole)
            bands = (
                _band(spectrum, _masks(own, 8, False)) for own in _shapes(whole.shape, self.levels)
            )
            levels = [
                band[: self.size >> depth, : self.size >> depth] * 2.0 ** (1 - depth)
                for depth, band in enumerate(bands)
            ]
        return [level + self.dither * fixed_noise(level.shape) for level in reversed(levels)]


@cache
def _sp5_filters() -> tuple[Array, Array, Array]:
    """The first low-pass, the low-pass between levels, and the bands: each (taps, taps, n)."""
    try:  # on first use, since it takes two seconds, and has no wheel for Linux on ARM
        from pyrtools.pyramids.filters import steerable_filters
    except ImportError as error:
        raise ConfigError(
            "the sp5 filters need pyrtools. `pip install pyrtools` builds it, with a C compiler."
        ) from error
    given = steerable_filters("sp5_filters")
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
