"""Everything that the noise models measure in a picture, each worked out when first asked for."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial, wraps
from typing import Any, TypeVar, cast

import attrs
import numpy as np

from hdphmt_core import Array, NoiseSample
from hdphmt_plugins.restore.noise.blocks import (
    RINGS,
    SIDE,
    Blocks,
    Floors,
    cut_blocks,
    floors_of,
    halved,
)
from hdphmt_plugins.restore.noise.evidence import Texture
from hdphmt_plugins.restore.noise.levels import (
    MEDIAN_DEVIATION,
    MIN_GROUP,
    READ_FROM,
    Levels,
    brightness_groups,
    finest_means,
    read_levels,
    repeated_levels,
)
from hdphmt_plugins.restore.noise.record import OPPONENT, at_places, on_tile
from hdphmt_plugins.restore.noise.regression import SCALES
from hdphmt_plugins.restore.noise.spectrum import PhotographSpectrum, Spectrum
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser, clipping_limits

Fitted = TypeVar("Fitted")

_MIN_RELATIVE_VARIANCE = 1e-3
_STEP_VALUES = 2**13
_SCENE_CORRELATION = 0.6  # between the ranks of adjoining blocks' brightness
_WHITE_LIMIT = 1.2  # room for chance, and for a detector's slight smoothing


class BlockStatistics:
    """Of a sample's crops, or of their differences from frames that repeat them.

    With a `white_limit`, the noise is taken as independent, and so as at most that many times the
    energy at the highest frequency.
    """

    def __init__(self, sample: NoiseSample, white_limit: float = np.inf) -> None:
        self.sample, self.crops, self.white_limit = sample, sample.crops, white_limit
        self.channels = self.crops.shape[1]
        self._spectra: dict[tuple[Stabiliser, ...], Spectrum] = {}
        self._photographs: dict[Stabiliser | None, PhotographSpectrum] = {}
        self._source: BlockStatistics | None = None  # of which these are a rescaled copy
        self.fitted: dict[str, Any] = {}  # by `once`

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
    def changes(self) -> Array:
        """The crops less their repeats, where they have any. The noise keeps its size."""
        if (repeats := self.sample.repeats) is None:
            return self.crops
        is_alone = np.isnan(repeats).all(axis=(1, 2, 3), keepdims=True)
        return np.where(is_alone, self.crops, (self.crops - repeats) / np.sqrt(2))

    @cached_property
    def pyramid(self) -> list[Blocks]:
        low, high = np.array(self.limits).T[..., None, None]
        noise, brightness, repeats = self.changes, self.crops, self.sample.repeats
        clipped = (brightness <= low) | (brightness >= high)
        if repeats is not None:
            brightness = np.where(np.isnan(repeats), brightness, (brightness + repeats) / 2)
        pyramid = [cut_blocks(noise, brightness, clipped)]
        for _ in range(SCALES - 1):
            noise = halved(noise)
            brightness = noise if repeats is None else halved(brightness)
            clipped = halved(clipped.astype(np.float32)) / 2
            pyramid.append(cut_blocks(noise, brightness, clipped))
        return pyramid

    @cached_property
    def of_planes(self) -> "BlockStatistics":
        """The same, with no frame taken from another."""
        if self.sample.repeats is None:
            return self
        return BlockStatistics(attrs.evolve(self.sample, repeats=None), self.white_limit)

    @cached_property
    def textures(self) -> list[Texture]:
        return (
            self._source.textures
            if self._source
            else list(map(Texture.of, self.crops.swapaxes(0, 1)))
        )

    @property
    def is_repeated(self) -> bool:
        """Whether the blocks are differences of still frames, and so hold nothing but noise."""
        return self.sample.is_still and self.sample.repeats is not None

    @property
    def has_evidence(self) -> bool:
        """Whether frames or a scene can tell correlated noise from a specimen."""
        return self.is_repeated or 2 * sum(one.has_scene for one in self.textures) >= self.channels

    @cached_property
    def has_points(self) -> bool:
        """Whether the brighter blocks are so by stars or grains of their own, and not by a scene.

        Sharp points have every frequency, so that no part of such a block shows its noise alone.
        """
        blocks = self.blocks
        if self.is_repeated or not self.is_large_enough or self.white_limit == np.inf:
            return False
        ranks = blocks.means.sum(axis=0).argsort().argsort()
        own, beside = np.broadcast_to(ranks, blocks.neighbours.shape), blocks.neighbours >= 0
        if not beside.any():
            return False
        is_local = (
            np.corrcoef(own[beside], ranks[blocks.neighbours[beside]])[0, 1] < _SCENE_CORRELATION
        )
        return bool(is_local and np.mean([one.bounded_share for one in self.levels]) > 1 / 2)

    @cached_property
    def as_white(self) -> "BlockStatistics":
        """These statistics, for noise that is taken as independent.

        The regressions may then read texture or stars as noise, which the highest frequency shows.
        On evidence, noise that lacks that frequency even in its flattest part is allowed for.
        """
        if not self.is_large_enough or self.white_limit < np.inf:
            return self
        lack = 1.0
        if self.has_evidence:
            pairs = zip(self.levels, self.floors, self.blocks.means, strict=True)
            lack = max(
                np.min(
                    levels.variances / (finest_means(one.finest, brightness_groups(at)) + one.tiny)
                )
                for levels, one, at in pairs
            )
        other = self._with(self.pyramid)
        other.white_limit = _WHITE_LIMIT * max(lack, 1)
        both = zip(self.levels, other.levels, strict=True)
        if all(np.array_equal(free.variances, held.variances) for free, held in both):
            other.fitted, other._spectra = self.fitted, self._spectra
        return other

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
        read = repeated_levels if self.is_repeated else partial(read_levels, limit=self.white_limit)
        pairs = zip(self.floors, self.blocks.means, strict=True)
        return [read(floors, brightness_groups(means), means) for floors, means in pairs]

    def white_variances(self, curves: Sequence[Stabiliser] = ()) -> Array:
        """(C,), if the noise is white once these curves have stabilised it."""
        if not self.is_large_enough:
            return np.array([_variance_by_differences(c) for c in self.crops.swapaxes(0, 1)])
        relative = self.relative_variances(curves, 0)
        if self.is_repeated:
            energies = self.blocks.coefficients[..., RINGS[READ_FROM:].any(axis=0)] ** 2
            return np.asarray(np.mean(energies.mean(axis=2) / relative, axis=1))
        groups = np.zeros(self.blocks.means.shape, np.intp)
        if self.has_points:  # then only the darkest blocks are free of them
            groups = np.array(list(map(brightness_groups, self.blocks.means)))
        finest = [one[0] for one in map(finest_means, self.blocks.finest / relative, groups)]
        bounds = self.white_limit * np.maximum(finest, np.finfo(float).tiny)
        return np.asarray(np.minimum(self.spectrum(curves).white_variances, bounds))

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
    def opponent(self) -> "BlockStatistics":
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

    def divided_by(self, field: Array | None, planes: Array | None = None) -> "BlockStatistics":
        """As if the noise's deviation were divided by these factors of position and of plane."""

        def variances(centres: Array) -> Array:
            factors = np.ones(1) if field is None else at_places(field, self.places(centres))
            numbers = self.sample.origins[centres[:, 0], 0]
            return np.asarray((factors * (1 if planes is None else planes[numbers])) ** 2)

        scales = enumerate(self.pyramid)
        return self._with([blocks.divided(variances(self.centres(at))) for at, blocks in scales])

    def over(self, field: Array | None, planes: Array | None = None) -> "BlockStatistics":
        """Of the values themselves over such factors."""
        sample, factors = self.sample, np.ones(self.crops.shape)
        for own, (plane, top, left) in zip(factors, sample.origins.tolist(), strict=True):
            rows, columns = slice(top, top + own.shape[1]), slice(left, left + own.shape[2])
            own *= 1 if field is None else on_tile(field, sample.shape[1:], rows, columns)
            own *= 1 if planes is None else planes[plane]
        repeats = None if sample.repeats is None else sample.repeats / factors
        return BlockStatistics(attrs.evolve(sample, crops=self.crops / factors, repeats=repeats))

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

    def _with(self, pyramid: list[Blocks]) -> "BlockStatistics":
        other = BlockStatistics(self.sample, self.white_limit)
        other._source = self._source or self
        other.limits, other.step, other.pyramid = self.limits, self.step, pyramid
        return other


def once(fit: Callable[[BlockStatistics], Fitted]) -> Callable[[BlockStatistics], Fitted]:
    """Fit only once. A law then gives the same stabilisers, by which its spectrum is kept too."""

    @wraps(fit)
    def kept(statistics: BlockStatistics) -> Fitted:
        if fit.__name__ not in statistics.fitted:
            statistics.fitted[fit.__name__] = fit(statistics)
        return cast(Fitted, statistics.fitted[fit.__name__])

    return kept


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
