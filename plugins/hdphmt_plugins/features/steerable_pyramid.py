"""The invertible steerable pyramid of the paper's denoiser (journal 2.1), on pyrtools."""

from collections.abc import Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, positive, within
from hdphmt_plugins.features.steerable_filters import pyramids
from hdphmt_plugins.features.whitening import WhitenedTransform, power_spectrum

# The high-pass level holds less signal than the finest band; this gain evens them out.
HIGHPASS_GAIN = 2.8


@attrs.frozen(kw_only=True)
class SteerablePyramid(WhitenedTransform):
    """`levels` bands of `orientations`, then the high-pass residual split by orientation too.

    Each coarser level is scaled by `level_gain`, so that levels can share states.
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

    def gains(self) -> list[float]:
        return [self.level_gain**level for level in reversed(range(self.levels))] + [HIGHPASS_GAIN]

    def analyse(self, image: Array) -> list[Array]:
        # pyrtools lets the mean of a small image into its coarsest band.
        bands = self._pyramid(image - image.mean(dtype=float)).pyr_coeffs
        levels = [
            np.stack([bands[level, turn] for turn in range(self.orientations)], axis=-1)
            for level in reversed(range(self.levels))
        ]
        highpass = np.fft.rfft2(bands["residual_highpass"])
        split = np.fft.irfft2(highpass * self._highpass_masks(image.shape), image.shape)
        return [*levels, np.moveaxis(split, 0, -1)]

    def synthesise(self, levels: Sequence[Array]) -> Array:
        *bands, split = levels
        shape = split.shape[:2]
        pyramid = self._pyramid(np.zeros(shape))
        for level, band in enumerate(reversed(bands)):
            for turn in range(self.orientations):
                pyramid.pyr_coeffs[level, turn] = band[..., turn]
        joined = np.fft.rfft2(np.moveaxis(split, -1, 0)) * self._highpass_masks(shape).conj()
        pyramid.pyr_coeffs["residual_highpass"] = np.fft.irfft2(joined.sum(axis=0), shape)
        return np.asarray(pyramid.recon_pyr())

    def raw_covariance(self, autocovariance: Array) -> Array:
        """From the response to the noise's own kernel: no band aliases, so any phase serves."""
        side = 2 * self.smallest_side
        kernel = np.fft.ifft2(np.sqrt(power_spectrum(autocovariance, side))).real
        responses = [level.reshape(-1, self.orientations) for level in self.analyse(kernel)]
        return np.array([vectors.T @ vectors * side**2 / len(vectors) for vectors in responses])

    def _pyramid(self, image: Array) -> Any:
        return pyramids().SteerablePyramidFreq(
            image, height=self.levels, order=self.orientations - 1
        )

    def _highpass_masks(self, shape: tuple[int, ...]) -> Array:
        """The bands' angular masks on the half spectrum, with squares that add up to one."""
        order = self.orientations - 1
        rows, columns = np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])
        turns = np.pi * np.arange(self.orientations)[:, None, None] / self.orientations

        def angular(vertical: Array, horizontal: Array) -> Array:
            cosines = np.cos(np.arctan2(vertical, horizontal) - turns) ** order
            unit: Array = cosines / np.linalg.norm(cosines, axis=0)
            return unit

        masks: Array = (-1j) ** order * angular(rows, columns)
        # A Nyquist frequency is its own negative. Joining the masks of its two signs in quadrature
        # keeps the filters real, and the noise's covariance the same at every size.
        plus, minus = (1 + 1j) / 2, (-1) ** order * (1 - 1j) / 2
        middle, edge = slice(shape[0] // 2, shape[0] // 2 + 1), np.full((1, 1), 0.5)
        masks[:, middle] = plus * angular(edge, columns) + minus * angular(-edge, columns)
        masks[:, :, -1:] = plus * angular(rows, edge) + minus * angular(rows, -edge)
        masks[:, middle, -1:] = angular(edge, edge)
        return masks
