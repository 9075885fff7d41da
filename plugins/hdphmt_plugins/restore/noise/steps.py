"""Steps before a noise record: splitting a mosaic, clearing stripes, and sorting out detectors."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, TypeGuard

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InputError, NoiseModel, NoiseSample, within
from hdphmt_plugins.restore.noise.models import RecordedNoise, noise_model
from hdphmt_plugins.restore.noise.stripes import row_offsets, stripe_sigma

_CELLS = 4  # a side, over which colour is taken as constant
_MIN_PATTERN = 0.5  # its power over the noise's; a fainter one does less harm than halving would
# A mosaic's planes are aliased, so this share of the removed power is detail, and counts as error.
_ALIASED_SHARE = 0.05
_MAX_ROWS = 64  # of blocks, that are looked at


@attrs.frozen(kw_only=True, eq=False)
class NoiseStep(NoiseModel):
    """It turns the picture into one whose noise its `models` describe."""

    @property
    @abstractmethod
    def models(self) -> tuple[NoiseModel, ...]: ...

    @abstractmethod
    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel: ...

    def estimate(self, crops: Array) -> NoiseModel:
        return self.estimate_from_sample(NoiseSample.of_planes(crops))

    def autocovariance(self, channels: int) -> Array:
        return self.models[0].autocovariance(channels)

    @property
    def channel_sigmas(self) -> tuple[float, ...]:
        """The root mean square of the noise in each channel."""
        each = [
            one.channel_sigmas if _is_built_in(one) else (one.sigma or 0,) for one in self.models
        ]
        variances = np.mean(np.square(np.broadcast_arrays(*each)), axis=0)
        return tuple(((self.sigma or 0) * np.sqrt(variances / (variances.mean() or 1))).tolist())

    @property
    def correlation(self) -> float:
        """Between the noise of neighbouring pixels, after this step."""
        return float(np.mean([one.correlation if _is_built_in(one) else 0 for one in self.models]))


def _is_built_in(model: NoiseModel) -> "TypeGuard[RecordedNoise | NoiseStep]":
    return isinstance(model, RecordedNoise | NoiseStep)


@attrs.frozen(kw_only=True, eq=False)
class OneStep(NoiseStep):
    """The picture after it has the noise `base`."""

    base: NoiseModel = attrs.field(factory=lambda: noise_model("auto"), converter=noise_model)

    @property
    def models(self) -> tuple[NoiseModel, ...]:
        return (self.base,)

    def for_tile(self, plane: int, rows: slice, columns: slice) -> NoiseModel:
        return attrs.evolve(self, base=self.base.for_tile(plane, rows, columns))


@attrs.frozen(kw_only=True, eq=False)
class MosaicNoise(OneStep):
    """Noise in a 2x2 colour mosaic, which is denoised as four channels of half the size.

    The result is a mosaic again: it is not demosaiced.

    Parameters
    ----------
    base : NoiseModel or str
        The noise of the four planes, in reading order. By default it is chosen.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(np.tile([[50, 100], [100, 30]], (64, 64)), 8)
    >>> hdphmt.Denoiser("fast").restore(noisy).noise.name
    'mosaic'
    """

    name: ClassVar[str] = "mosaic"

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        if sample.crops.shape[1] != 1:
            raise InputError(
                f"a mosaic has one channel, and this picture has {sample.crops.shape[1]}."
            )
        base = self.base.estimate_from_sample(_mapped(sample, _split, 2))
        return attrs.evolve(self, base=base, sigma=base.sigma)

    def for_tile(self, plane: int, rows: slice, columns: slice) -> NoiseModel:
        rows, columns = (slice(one.start // 2, (one.stop + 1) // 2) for one in (rows, columns))
        return super().for_tile(plane, rows, columns)

    def stabilise(self, pixels: Array) -> Array:
        return self.base.stabilise(_split(pixels))

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        from scipy import ndimage

        planes = _split(noisy)
        mean, variance = self.base.undo(mean, variance, planes)
        aliased = _ALIASED_SHARE * ndimage.uniform_filter((planes - mean) ** 2, (1, _CELLS, _CELLS))
        return _joined(mean, noisy.shape), _joined(variance + aliased.clip(0), noisy.shape)

    def summary(self) -> str:
        return f"a 2x2 mosaic with {self.base.summary()}"


def is_mosaic(crops: Array) -> bool:
    """Whether most of (n, C, h, w) holds a checkerboard, or lines of period 2 both ways."""
    side = 2 * _CELLS
    rows, columns = (length // side for length in crops.shape[2:])
    if crops.shape[1] != 1 or not rows * columns:
        return False
    strips = crops[:, 0, : rows * side, : columns * side].reshape(-1, side, columns * side)
    strips = strips[:: 1 + len(strips) // _MAX_ROWS]
    cells = strips.reshape(-1, _CELLS, 2, columns, _CELLS, 2).transpose(2, 5, 0, 3, 1, 4)
    first, second, third, fourth = cells.reshape(4, -1, _CELLS**2)

    def stands_out(differences: Array) -> bool:
        spreads = differences.var(axis=1)
        powers = differences.mean(axis=1)[spreads > 0] ** 2
        return 2 * int(np.sum(powers > _MIN_PATTERN * spreads[spreads > 0])) > len(powers)

    if stands_out(first - second - third + fourth):
        return True
    # A slope gives differences within cells too, but the same ones between cells.
    across, down = (first + third - second - fourth), (first + second - third - fourth)
    sums = (first + second + third + fourth).reshape(-1, _CELLS, _CELLS)
    slopes = (np.gradient(sums, axis=axis).reshape(len(sums), -1) / 4 for axis in (2, 1))
    return all(stands_out(one + slope) for one, slope in zip((across, down), slopes, strict=True))


def _split(pixels: Array) -> Array:
    """(..., 1, H, W) to (..., 4, H / 2, W / 2). An odd side repeats its last line of a colour."""
    padding = [(0, 0)] * (pixels.ndim - 2) + [(0, side % 2) for side in pixels.shape[-2:]]
    even = np.pad(pixels, padding, mode="reflect")
    return np.concatenate([even[..., row::2, column::2] for row, column in np.ndindex(2, 2)], -3)


def _joined(planes: Array, shape: tuple[int, ...]) -> Array:
    height, width = planes.shape[1:]
    whole = planes.reshape(2, 2, height, width).transpose(2, 0, 3, 1).reshape(1, 2 * height, -1)
    return whole[:, : shape[1], : shape[2]]


def _mapped(sample: NoiseSample, step: Callable[[Array], Array], shrink: int = 1) -> NoiseSample:
    """The sample after a step on each crop (C, h, w), which may `shrink` its sides."""
    count, height, width = sample.shape
    return attrs.evolve(
        sample,
        crops=np.stack(list(map(step, sample.crops))),
        repeats=None if sample.repeats is None else np.stack(list(map(step, sample.repeats))),
        origins=sample.origins // (1, shrink, shrink),
        shape=(count, -(-height // shrink), -(-width // shrink)),
        read_plane=lambda number: _mapped(sample.read_plane(number), step, shrink),
    )


@attrs.frozen(kw_only=True, eq=False)
class StripedNoise(OneStep):
    """Another model's noise, plus a Gaussian offset for each row and for each column.

    The offsets' posterior means are subtracted before denoising.

    Parameters
    ----------
    base : NoiseModel or str
        The noise without the stripes. By default it is chosen.
    row_sigma, column_sigma : float, optional
        The offsets' standard deviations. By default they are estimated.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> rng = np.random.default_rng(0)
    >>> noisy = rng.normal(100, 10, (128, 128)) + rng.normal(0, 5, (128, 1))
    >>> bool(hdphmt.denoise(noisy, noise="striped", preset="fast").std() < 1)
    True
    """

    name: ClassVar[str] = "striped"
    row_sigma: float | None = attrs.field(default=None, validator=within(0))
    column_sigma: float | None = attrs.field(default=None, validator=within(0))

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        planes = sample.crops.reshape(-1, *sample.crops.shape[2:])
        rows, columns = (
            stripe_sigma(turned) if given is None else given
            for given, turned in ((self.row_sigma, planes), (self.column_sigma, planes.mT))
        )
        model = attrs.evolve(self, row_sigma=rows, column_sigma=columns)
        cleared = (
            sample if self.sigma else _mapped(sample, lambda crop: model._without_stripes(crop)[0])
        )
        base = self.base.estimate_from_sample(cleared)
        sigma = float(np.linalg.norm([base.sigma or 0.0, rows, columns]))
        return attrs.evolve(model, base=base, sigma=sigma)

    def stabilise(self, pixels: Array) -> Array:
        return self.base.stabilise(self._without_stripes(pixels)[0])

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        cleared, left = self._without_stripes(noisy)
        mean, variance = self.base.undo(mean, variance, cleared)
        return mean, variance + left / 2  # the stages remove half of what is left

    def summary(self) -> str:
        sizes = {"row": self.row_sigma, "column": self.column_sigma}
        stripes = (f"{side} stripes of sigma {size:.3g}" for side, size in sizes.items() if size)
        return ", ".join([self.base.summary(), *stripes])

    def _without_stripes(self, pixels: Array) -> tuple[Array, Array]:
        """Of (C, H, W); and the variance (C, 1, 1) of what is left of them."""
        cleared, left = pixels.astype(np.float64), np.zeros((len(pixels), 1, 1))
        for plane, variance in zip(cleared, left, strict=True):
            for turned, sigma in ((plane, self.row_sigma), (plane.T, self.column_sigma)):
                offsets, unknown = row_offsets(turned, sigma or 0.0)
                turned -= offsets[:, None]
                variance += unknown
        return cleared, left


def _detectors(value: Any) -> tuple[NoiseModel, ...]:
    if not isinstance(value, list | tuple) or not value:
        raise ConfigError(f"detectors must be a list of noise models, not {value!r}.")
    return tuple(map(noise_model, value))


@attrs.frozen(kw_only=True, eq=False)
class InterleavedNoise(NoiseStep):
    """A noise model for each of several detectors, which take the planes of a stack in turn.

    Parameters
    ----------
    detectors : sequence of NoiseModel or str
        Each is estimated from its own planes. By default there are two, and both are chosen.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, [[[5]], [[20]]] * 2, (4, 64, 64))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="interleaved").noise
    >>> [round(one.sigma / 5) for one in found.detectors]
    [1, 4]
    """

    name: ClassVar[str] = "interleaved"
    detectors: tuple[NoiseModel, ...] = attrs.field(
        factory=lambda: ("auto", "auto"), converter=_detectors
    )

    @property
    def models(self) -> tuple[NoiseModel, ...]:
        return self.detectors

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        found = [
            detector.estimate_from_sample(_every(sample, first, len(self.detectors)))
            for first, detector in enumerate(self.detectors[: sample.shape[0]])
        ]
        sigma = float(np.sqrt(np.mean([(one.sigma or 0.0) ** 2 for one in found])))
        return attrs.evolve(self, detectors=found, sigma=sigma)

    def for_tile(self, plane: int, rows: slice, columns: slice) -> NoiseModel:
        turn, detector = divmod(plane, len(self.detectors))
        return self.detectors[detector].for_tile(turn, rows, columns)

    def summary(self) -> str:
        return "planes in turn of " + "; and of ".join(one.summary() for one in self.detectors)


def _every(sample: NoiseSample, first: int, step: int) -> NoiseSample:
    """The sample of one detector's planes, numbered among themselves."""
    numbers = range(first, sample.shape[0], step)
    own = sample.origins[:, 0] % step == first
    part = attrs.evolve(sample, crops=sample.crops[own], origins=sample.origins[own])
    if not own.any():
        part = sample.read_plane(first)
    return NoiseSample(
        crops=part.crops,
        origins=part.origins // (step, 1, 1),
        shape=(len(numbers), *sample.shape[1:]),
        read_plane=lambda turn: sample.read_plane(numbers[turn]),
    )
