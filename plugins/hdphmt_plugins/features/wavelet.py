"""Orthogonal wavelets, on PyWavelets."""

from collections.abc import Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, positive, unknown, within
from hdphmt_plugins.features.whitening import WhitenedTransform, power_spectrum

MODE = "periodization"  # the one mode in which each level is exactly half of the last


def _known_family(_part: Any, _field: Any, family: str) -> None:
    import pywt

    families = pywt.wavelist(kind="discrete")
    if family not in families:
        raise ConfigError(unknown("wavelet family", family, families))


@attrs.frozen(kw_only=True)
class Wavelet(WhitenedTransform):
    """A node is the horizontal, vertical and diagonal details of any discrete PyWavelets `family`.

    Each coarser level is scaled by `level_gain`, so that levels can share states.
    """

    name: ClassVar[str] = "wavelet"

    family: str = attrs.field(default="haar", validator=_known_family)
    levels: int = attrs.field(default=5, validator=within(1, 8))
    level_gain: float = attrs.field(default=0.5, validator=positive)

    @property
    def period(self) -> int:
        return int(2**self.levels)

    def gains(self) -> list[float]:
        return [self.level_gain**level for level in reversed(range(self.levels))]

    def analyse(self, image: Array) -> list[Array]:
        import pywt

        levels: list[Array] = []
        for _ in range(self.levels):
            image, details = pywt.dwt2(image, self.family, MODE)
            levels.insert(0, np.stack(details, axis=-1))
        return levels

    def synthesise(self, levels: Sequence[Array]) -> Array:
        import pywt

        details = [tuple(np.moveaxis(level, -1, 0)) for level in levels]
        return np.asarray(
            pywt.waverec2([np.zeros(levels[0].shape[:2]), *details], self.family, MODE)
        )

    def raw_covariance(self, autocovariance: Array) -> Array:
        """The noise's power, weighted by the frequency responses of each pair of filters."""
        import pywt

        wavelet = pywt.Wavelet(self.family)
        side = self.period * wavelet.dec_len + max(autocovariance.shape)
        power = power_spectrum(autocovariance, side)
        covariances: list[Array] = []
        smooth = np.ones(side, complex)
        for level in range(self.levels):
            phases = np.outer(np.fft.fftfreq(side) * 2**level, np.arange(wavelet.dec_len))
            taps = np.exp(-2j * np.pi * phases)
            smooth, detail = smooth * (taps @ wavelet.dec_lo), smooth * (taps @ wavelet.dec_hi)
            down, across = np.array([detail, smooth, detail]), np.array([smooth, detail, detail])
            factors = down, down.conj(), power, across, across.conj()
            summed = np.einsum("ay,by,yx,ax,bx->ab", *factors, optimize=True)
            covariances.insert(0, summed.real / side**2)
        return np.array(covariances)
