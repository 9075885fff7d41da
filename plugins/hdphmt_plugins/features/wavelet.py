"""Separable wavelets of signals, pictures and volumes, on PyWavelets."""

from collections.abc import Sequence
from itertools import product
from typing import Any, ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InvertibleTransform, positive, unknown, within
from hdphmt_plugins.features.invertible import WhitenedTransform, power_spectrum

MODE = "periodization"  # the one mode in which each level is exactly half of the last
# What "auto" chooses among: they suit steps, kinks, and ever smoother data.
AUTO_FAMILIES = ("sym4", "haar", "db2", "sym8")
# Data is padded to whole trees, so very deep ones would fill the memory.
MAX_TREE_SAMPLES = 2**18


def _known_family(_part: Any, _field: Any, family: str) -> None:
    import pywt

    families = ["auto", *pywt.wavelist(kind="discrete")]
    if family not in families:
        raise ConfigError(unknown("wavelet family", family, families))


def _bands(ndim: int) -> list[str]:
    """PyWavelets' keys of the details. A picture's are horizontal, vertical and diagonal."""
    return ["".join(reversed(letters)) for letters in product("ad", repeat=ndim)][1:]


@attrs.frozen(kw_only=True)
class Wavelet(WhitenedTransform):
    """A node is the 1, 3 or 7 details at one place, in any discrete PyWavelets `family`.

    With "auto" a denoiser chooses the family by its evidence, and other tasks take "sym4". Each
    coarser level is scaled by `level_gain`, so that levels can share states.
    """

    name: ClassVar[str] = "wavelet"

    family: str = attrs.field(default="haar", validator=_known_family)
    levels: int = attrs.field(default=5, validator=within(1, 12))
    level_gain: float = attrs.field(default=0.5, validator=positive)

    @property
    def period(self) -> int:
        return int(2**self.levels)

    def ndims(self) -> tuple[int, ...]:
        return tuple(ndim for ndim in (1, 2, 3) if self.period**ndim <= MAX_TREE_SAMPLES)

    def candidates(self) -> Sequence[InvertibleTransform]:
        families = AUTO_FAMILIES if self.family == "auto" else [self.family]
        return [attrs.evolve(self, family=family) for family in families]

    def gains(self) -> list[float]:
        return [self.level_gain**level for level in reversed(range(self.levels))]

    def analyse(self, image: Array) -> list[Array]:
        import pywt

        levels: list[Array] = []
        for _ in range(self.levels):
            found = pywt.dwtn(image, self._filters(), MODE)
            levels.insert(0, np.stack([found[band] for band in _bands(image.ndim)], axis=-1))
            image = found["a" * image.ndim]
        return levels

    def synthesise(self, levels: Sequence[Array]) -> Array:
        import pywt

        image = np.zeros_like(levels[0][..., 0])
        for level in levels:
            details = dict(zip(_bands(image.ndim), np.moveaxis(level, -1, 0), strict=True))
            image = pywt.idwtn({"a" * image.ndim: image, **details}, self._filters(), MODE)
        return image

    def raw_covariance(self, autocovariance: Array) -> Array:
        """The noise's power, weighted by the frequency responses of each pair of filters."""
        filters, ndim = self._filters(), autocovariance.ndim
        side = self.period * filters.dec_len + max(autocovariance.shape)
        # Along an axis with no correlation the power is flat, and one value stands for all.
        grid = [side if lags > 1 else 1 for lags in autocovariance.shape]
        power = power_spectrum(autocovariance, grid)
        low, high = np.fft.fft([filters.dec_lo, filters.dec_hi], side)
        covariances: list[Array] = []
        smooth = np.ones(side, complex)
        for level in range(self.levels):
            stretched = np.arange(side) * 2**level % side
            both = smooth * np.array([low[stretched], high[stretched]])
            smooth, pairs, total = both[0], both[:, None] * both.conj() / side, power
            for size in power.shape:
                total = np.tensordot(total, pairs.reshape(2, 2, size, -1).sum(axis=3), (0, 2))
            order = [*range(2 * ndim - 2, -1, -2), *range(2 * ndim - 1, 0, -2)]
            covariances.insert(0, total.real.transpose(order).reshape(2**ndim, -1)[1:, 1:])
        return np.array(covariances)

    def _filters(self) -> Any:
        import pywt

        return pywt.Wavelet(AUTO_FAMILIES[0] if self.family == "auto" else self.family)
