"""Everything that the noise models measure in a picture, each worked out when first asked for."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from hdphmt_core import Array, NoiseSample
from hdphmt_plugins.restore.noise.estimation.blocks import SIDE, Blocks, cut_blocks, halved
from hdphmt_plugins.restore.noise.estimation.features import SCALES
from hdphmt_plugins.restore.noise.estimation.floor import Floors, floors_of
from hdphmt_plugins.restore.noise.estimation.levels import (
    MEDIAN_DEVIATION,
    MIN_GROUP,
    Levels,
    brightness_groups,
    read_levels,
)
from hdphmt_plugins.restore.noise.estimation.spectrum import OPPONENT, PhotographSpectrum, Spectrum
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser, clipping_limits

_MIN_RELATIVE_VARIANCE = 1e-3
_STEP_VALUES = 2**13


class Survey:
    """Of a sample's crops."""

    def __init__(self, sample: NoiseSample) -> None:
        self.sample, self.crops = sample, sample.crops
        self.channels = self.crops.shape[1]
        self._spectra: dict[tuple[Stabiliser, ...], Spectrum] = {}
        self._photographs: dict[Stabiliser | None, PhotographSpectrum] = {}
        self.laws: dict[str, list[Stabiliser]] = {}  # those fitted so far

    @cached_property
    def limits(self) -> list[tuple[float, float]]:
        return [clipping_limits(channel) for channel in self.crops.swapaxes(0, 1)]

    @cached_property
    def step(self) -> float:
        """The usual gap between neighbouring values: 1 for whole numbers, and 0 for floats."""
        values = self.crops.ravel()[:: self.crops.size // _STEP_VALUES | 1]
        gaps = np.diff(np.unique(values[~np.isnan(values)]))
        is_quantised = 0 < len(gaps) < len(values) // 4
        return float(np.median(gaps)) if is_quantised else 0.0

    @property
    def has_8_bits(self) -> bool:
        """Whether the values take at most 256 even steps, in whatever units."""
        return bool(np.nanmax(self.crops) - np.nanmin(self.crops) < 256 * self.step)

    @cached_property
    def pyramid(self) -> list[Blocks]:
        low, high = np.array(self.limits).T[..., None, None]
        crops = self.crops
        pyramid = [cut_blocks(crops, (crops <= low) | (crops >= high))]
        for _ in range(SCALES - 1):
            crops = halved(crops)
            pyramid.append(cut_blocks(crops))
        return pyramid

    @property
    def blocks(self) -> Blocks:
        return self.pyramid[0]

    @property
    def is_large_enough(self) -> bool:
        """Whether anything but one white level can be measured: about 28 x 28 pixels."""
        return len(self.blocks) >= MIN_GROUP

    @cached_property
    def floors(self) -> list[Floors]:
        return [floors_of(self.blocks, channel) for channel in range(self.channels)]

    @cached_property
    def levels(self) -> list[Levels]:
        """Each channel's noise by brightness."""
        return [
            read_levels(floors, brightness_groups(means), means)
            for floors, means in zip(self.floors, self.blocks.means, strict=True)
        ]

    @cached_property
    def white_variances(self) -> Array:
        if not self.is_large_enough:
            return np.array([_variance_by_differences(c) for c in self.crops.swapaxes(0, 1)])
        return self.spectrum().white_variances

    def spectrum(self, stabilisers: Sequence[Stabiliser] = ()) -> Spectrum:
        """Of the noise as it is, or as these stabilisers leave it."""
        key = () if all(one.is_identity for one in stabilisers) else tuple(stabilisers)
        if key not in self._spectra:
            self._spectra[key] = Spectrum(self.levelled(key))
        return self._spectra[key]

    def photograph(self, luma: Stabiliser | None = None) -> PhotographSpectrum:
        """Of three channels as a camera's, with their luma stabilised."""
        if luma not in self._photographs:
            self._photographs[luma] = PhotographSpectrum(
                self.opponent.levelled([luma] if luma else []), self.step
            )
        return self._photographs[luma]

    @cached_property
    def opponent(self) -> "Survey":
        """Of a photograph's luma and colour differences."""
        return self._with([blocks.mixed(OPPONENT) for blocks in self.pyramid])

    @cached_property
    def luma_levels(self) -> Levels:
        blocks = self.opponent.blocks
        return read_levels(
            floors_of(blocks, 0), brightness_groups(blocks.means[0]), blocks.means[0]
        )

    def levelled(self, stabilisers: Sequence[Stabiliser]) -> list[Blocks]:
        """The pyramid, with the first channels' blocks scaled by their stabilisers' slopes."""
        if not stabilisers:
            return self.pyramid
        return [
            blocks.divided(self.relative_variances(stabilisers, scale))
            for scale, blocks in enumerate(self.pyramid)
        ]

    def relative_variances(self, stabilisers: Sequence[Stabiliser], scale: int) -> Array:
        """(C, blocks): over the variance that is left after stabilising."""
        means = self.pyramid[scale].means / 2**scale
        variances = np.ones_like(means)
        for channel, one in enumerate(stabilisers):
            if one.sigma > 0:
                variances[channel] = one.variance_at(means[channel]) / one.sigma**2
        return np.asarray(np.maximum(variances, _MIN_RELATIVE_VARIANCE))

    def divided(self, variances_at: Callable[[Array], Array]) -> "Survey":
        """As if the noise's variance were divided by a function of `centres`."""
        return self._with(
            [
                blocks.divided(variances_at(self.centres(scale)))
                for scale, blocks in enumerate(self.pyramid)
            ]
        )

    def centres(self, scale: int = 0) -> Array:
        """(blocks, 3): each block's crop, and its centre's row and column in that crop."""
        middles = self.pyramid[scale].corners + np.array([0, SIDE // 2, SIDE // 2])
        return np.asarray(middles * (1, 2**scale, 2**scale))

    def places(self, centres: Array) -> Array:
        """(n, 2): the rows and columns of `centres` in the frame, from 0 to 1."""
        pixels = self.sample.origins[centres[:, 0], 1:] + centres[:, 1:]
        return np.asarray(pixels / self.sample.shape[1:])

    def mean_variance(self, channel: int, stabiliser: Stabiliser) -> float:
        values = self.blocks.means[channel]
        if not len(values):
            values = self.crops[:, channel][~np.isnan(self.crops[:, channel])]
        return float(stabiliser.variance_at(values).mean()) if len(values) else 0.0

    def _with(self, pyramid: list[Blocks]) -> "Survey":
        other = Survey(self.sample)
        other.limits, other.step, other.pyramid = self.limits, self.step, pyramid
        return other


def _variance_by_differences(crops: Array) -> float:
    """For pictures too small or too thin for blocks: the median second difference."""
    gain = 1
    for axis in (1, 2):
        if crops.shape[axis] >= 3:
            crops, gain = np.diff(crops, 2, axis=axis), gain * 6
    sizes = np.abs(crops[~np.isnan(crops)])
    if gain == 1 or not len(sizes):
        return 0.0
    return float((np.median(sizes) / MEDIAN_DEVIATION) ** 2 / gain)
