"""The noise models that users name. Each makes a `NoiseRecord` from its settings and a picture."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self, TypeAlias

import attrs
import numpy as np

from hdphmt_core import (
    Array,
    ConfigError,
    InputError,
    NoiseModel,
    NoiseSample,
    fitted,
    resolve,
    within,
)
from hdphmt_plugins.restore.components import channel_variances
from hdphmt_plugins.restore.noise import fit, laws
from hdphmt_plugins.restore.noise.field import plane_trend
from hdphmt_plugins.restore.noise.record import NoiseRecord, white
from hdphmt_plugins.restore.noise.spectrum import MIN_CORRELATION, lags_of_spectrum
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser
from hdphmt_plugins.restore.noise.statistics import BlockStatistics

PerChannel: TypeAlias = Any  # None, one number, or a tuple with a number for each channel

_MAX_NEGATIVE = 0.05  # the share of magnitudes; resampling leaves a few


def noise_model(value: Any) -> NoiseModel:
    model: NoiseModel = resolve(NoiseModel, value)
    return model


def _checked(name: str, dimensions: int, may_be_zero: bool = False) -> Callable[[Any], Any]:
    def checked(value: Any) -> Array | None:
        if value is None:
            return None
        array = np.asarray(value)
        valid = array.ndim == dimensions and array.dtype.kind in "iuf" and np.isfinite(array).all()
        if not (valid and array.any() and (array >= 0 if may_be_zero else array > 0).all()):
            least = "from 0" if may_be_zero else "above 0"
            raise ConfigError(f"{name} must be a {dimensions}-D array of finite numbers {least}.")
        return array.astype(np.float64, copy=False)

    return checked


def _per_channel(value: Any) -> PerChannel:
    if value is None:
        return None
    numbers = np.asarray(value)
    if numbers.dtype.kind not in "iuf" or numbers.ndim > 1 or not np.isfinite(numbers).all():
        raise ConfigError(
            f"gain, offset and read_sigma take a number, or one for each channel; not {value!r}."
        )
    return float(numbers.item()) if numbers.size == 1 else tuple(map(float, numbers))


def _not_negative(_: Any, field: "attrs.Attribute[Any]", value: PerChannel) -> None:
    if value is not None and np.min(value) < 0:
        raise ConfigError(f"{field.name} must be at least 0, not {value!r}.")


@attrs.frozen(kw_only=True, eq=False)
class RecordedNoise(NoiseModel):
    """It does what its `record` says, once that has been measured."""

    law: ClassVar[str | None] = "constant"  # by which the variance follows brightness
    record: NoiseRecord | None = fitted()

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        if version > 1:
            return stored
        keys = "stabilisers", "covariance", "veil", "luma", "frame", "centres", "is_textured"
        curves, covariance, floor, luma, frame, centres, _ = (stored.pop(k, None) for k in keys)
        if covariance is not None:
            found = NoiseRecord(curves=curves, covariance=covariance, luma=luma, white_floor=floor)
            stored["record"] = found
        elif centres is not None:
            factors = {key: stored[key] for key in ("field", "planes")}
            found = _record_of(stored["base"], centres)
            stored["record"] = attrs.evolve(
                found, **factors, frame=frame, centres=centres[:, None, None]
            )
        return stored

    @abstractmethod
    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        """The record, with what the settings leave open taken from the picture."""

    def holding(self, record: NoiseRecord) -> Self:
        """The complete model."""
        return attrs.evolve(self, record=record, sigma=record.sigma)

    def estimate(self, crops: Array) -> NoiseModel:
        return self.estimate_from_sample(NoiseSample.of_planes(crops))

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        if (record := self.record) is None:
            return self.holding(self.measure(BlockStatistics(sample)))
        if len(record.curves) not in (1, sample.crops.shape[1]):
            raise InputError(
                f"this noise model was measured on {len(record.curves)} channels, "
                f"and the picture has {sample.crops.shape[1]}."
            )
        if record.planes is not None and len(record.planes) != sample.shape[0]:
            record = attrs.evolve(record, planes=None)  # they were another stack's
        if record.field is not None:
            record = attrs.evolve(record, frame=sample.shape[1:])
        return attrs.evolve(self, record=record)

    def for_tile(self, plane: int, rows: slice, columns: slice) -> Self:
        return attrs.evolve(self, record=self.estimated.for_tile(plane, rows, columns))

    def autocovariance(self, channels: int) -> Array:
        return self.estimated.autocovariance(channels)

    def stabilise(self, pixels: Array) -> Array:
        return self.estimated.stabilise(pixels)

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        return self.estimated.undo(mean, variance, noisy)

    @property
    def estimated(self) -> NoiseRecord:
        """The record, which must be there."""
        if self.record is None:
            raise InputError("this noise model has not been estimated from a picture yet.")
        return self.record

    @property
    def channel_sigmas(self) -> tuple[float, ...]:
        """The root mean square of the noise in each channel."""
        return self.estimated.channel_sigmas

    @property
    def correlation(self) -> float:
        """Between the noise of neighbouring pixels, averaged over both directions and channels."""
        return self.estimated.correlation

    def summary(self) -> str:
        parts = [super().summary()]
        if len({f"{sigma:.3g}" for sigma in self.channel_sigmas}) > 1:
            parts[0] += f" ({_listed(self.channel_sigmas)})"
        if self.correlation:
            parts.append(f"neighbour correlation {self.correlation:.2f}")
        return ", ".join(parts)


@attrs.frozen(kw_only=True, eq=False)
class WhiteNoise(RecordedNoise):
    """Independent Gaussian noise of one size everywhere.

    Parameters
    ----------
    sigma : float, optional
        The standard deviation. By default it is estimated, for each channel.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, 10, (96, 96))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="white").noise
    >>> round(found.sigma)
    10
    """

    name: ClassVar[str] = "white"
    sigma: float | None = attrs.field(default=None, validator=within(0))

    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        curves = laws.constant(statistics)
        if self.sigma is None:
            return fit.white_record(statistics.as_white, curves)
        return NoiseRecord.of(curves, white(np.full(len(curves), float(self.sigma) ** 2)))

    def holding(self, record: NoiseRecord) -> Self:
        sigma = record.sigma if self.sigma is None else self.sigma
        return attrs.evolve(self, record=record, sigma=sigma)


@attrs.frozen(kw_only=True, eq=False)
class CorrelatedNoise(RecordedNoise):
    """Gaussian noise that is correlated between pixels and between channels.

    Parameters
    ----------
    sigma : float, optional
        The standard deviation. By default it is the root of the spectrum's mean.
    spectrum : array_like, optional
        The power at the frequencies of `numpy.fft.fft2`. By default it is estimated.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, 10, (96, 48)).repeat(2, axis=1)
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="correlated").noise
    >>> found.correlation > 0.15
    True
    """

    name: ClassVar[str] = "correlated"
    sigma: float | None = attrs.field(default=None, validator=within(0))
    spectrum: Array | None = fitted(converter=_checked("spectrum", 2, may_be_zero=True))

    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        curves = laws.constant(statistics)
        if self.spectrum is not None:
            record = _of_spectrum(curves, self.spectrum)
        elif laws.colour_kind(statistics) == "photograph":
            record = fit.photograph_record(statistics, follows_luma=False)
        else:
            record = fit.correlated_record(statistics, curves)
        if self.sigma is None:
            return record
        shares = channel_variances(record.covariance) / record.sigma**2 if record.sigma else 1.0
        return record.resized(np.full(len(curves), float(self.sigma) ** 2) * shares)


@attrs.frozen(kw_only=True, eq=False)
class PoissonGaussianNoise(RecordedNoise):
    """Photon and read noise, of variance gain * (brightness - offset) + read_sigma ** 2.

    Without a gain the line is estimated. With one, `offset` and `read_sigma` default to 0.

    Parameters
    ----------
    gain, offset, read_sigma : float or sequence, optional
        One number, or one for each channel.

    References
    ----------
    Makitalo and Foi, "Optimal Inversion of the Generalized Anscombe Transformation for Poisson-
    Gaussian Noise", 2013.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).poisson(25, (96, 96))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise=PoissonGaussianNoise(gain=1)).noise
    >>> round(found.sigma)
    5
    """

    name: ClassVar[str] = "poisson-gaussian"
    law: ClassVar[str] = "line"
    gain: PerChannel = attrs.field(default=None, converter=_per_channel, validator=_not_negative)
    offset: PerChannel = attrs.field(default=None, converter=_per_channel)
    read_sigma: PerChannel = attrs.field(
        default=None, converter=_per_channel, validator=_not_negative
    )

    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        if self.gain is None:
            return fit.white_record(statistics.as_white, laws.linear(statistics.as_white))
        settings = (
            self._each(key, statistics.channels) for key in ("gain", "offset", "read_sigma")
        )
        curves = [
            laws.line(statistics, channel, gain, offset, read_sigma**2)
            for channel, (gain, offset, read_sigma) in enumerate(zip(*settings, strict=True))
        ]
        return NoiseRecord.of(curves, white(np.array([curve.sigma**2 for curve in curves])))

    def holding(self, record: NoiseRecord) -> Self:
        model = super().holding(record)
        if self.gain is not None:
            return attrs.evolve(model, offset=self.offset or 0.0, read_sigma=self.read_sigma or 0.0)
        gains, starts, least = np.array(
            [(c.gain, c.levels[0], c.variances[0]) for c in record.curves]
        ).T
        # Many pairs of offset and read noise give one line, so one that is given is kept.
        offsets, slopes = starts, np.where(gains > 0, gains, np.inf)
        if self.offset is not None:
            zeros = np.where(gains > 0, starts - least / slopes, -np.inf)
            offsets = np.maximum(self._each("offset", len(gains)), zeros)
        elif self.read_sigma is not None:
            offsets = starts + (self._each("read_sigma", len(gains)) ** 2 - least) / slopes
        read_sigmas = np.sqrt(np.maximum(gains * (offsets - starts) + least, 0))
        return attrs.evolve(model, gain=gains, offset=offsets, read_sigma=read_sigmas)

    def summary(self) -> str:
        law = {"gain": self.gain, "offset": self.offset, "read sigma": self.read_sigma}
        return ", ".join([super().summary(), *(f"{k} {_listed(v)}" for k, v in law.items())])

    def _each(self, key: str, channels: int) -> Array:
        value = attrs.asdict(self, recurse=False)[key]
        if np.size(value) not in (1, channels):
            raise InputError(
                f"{key} has {np.size(value)} values for a picture of {channels} channels."
            )
        return np.broadcast_to(value or 0.0, channels)


@attrs.frozen(kw_only=True, eq=False)
class CorrelatedPoissonGaussianNoise(PoissonGaussianNoise):
    """Photon and read noise that was then filtered. Only the shape of `spectrum` counts.

    Parameters
    ----------
    gain, offset, read_sigma : float or sequence, optional
        One number, or one for each channel.
    spectrum : array_like, optional
        The power at the frequencies of `numpy.fft.fft2`. By default it is estimated.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).poisson(25, (96, 48)).repeat(2, axis=1)
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise=CorrelatedPoissonGaussianNoise()).noise
    >>> found.correlation > 0.15
    True
    """

    name: ClassVar[str] = "correlated-poisson-gaussian"
    spectrum: Array | None = fitted(converter=_checked("spectrum", 2, may_be_zero=True))

    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        if self.gain is None:
            sized = fit.correlated_record(statistics, laws.linear(statistics))
        else:
            sized = super().measure(statistics)
        if self.spectrum is None:
            shaped = fit.correlated_record(statistics, sized.curves) if self.gain else sized
        else:
            shaped = _of_spectrum(sized.curves, self.spectrum)
        return shaped.resized(channel_variances(sized.covariance))


@attrs.frozen(kw_only=True, eq=False)
class CameraNoise(RecordedNoise):
    """Correlated noise whose variance follows any curve of brightness, as after a tone curve.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, 10, (96, 96))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="camera").noise
    >>> round(found.sigma)
    10
    """

    name: ClassVar[str] = "camera"
    law: ClassVar[str] = "curve"

    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        if laws.colour_kind(statistics) == "photograph":
            return fit.photograph_record(statistics)
        curves = laws.curved(statistics)
        record = fit.correlated_record(statistics, curves)
        return (
            record if record.correlation > MIN_CORRELATION else fit.white_record(statistics, curves)
        )


@attrs.frozen(kw_only=True, eq=False)
class RicianNoise(RecordedNoise):
    """The noise of a magnitude image, which makes dark regions look brighter than they are.

    The result estimates the amplitude without noise, so an empty background comes out near 0.

    Parameters
    ----------
    sigma : float, optional
        The standard deviation of white noise in the real part, and in the imaginary part. By
        default it is estimated, with its correlation if the picture has an empty background.

    References
    ----------
    Foi, "Noise estimation and removal in MR imaging: the variance-stabilization approach", 2011.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.hypot(*np.random.default_rng(0).normal([[[20]], [[0]]], 10, (2, 96, 96)))
    >>> clean = hdphmt.denoise(noisy, 10, noise="rician", preset="fast")
    >>> round(noisy.mean()), round(clean.mean())
    (23, 20)
    """

    name: ClassVar[str] = "rician"
    law: ClassVar[str] = "rician"
    sigma: float | None = attrs.field(default=None, validator=within(0))

    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        if np.mean(statistics.crops < 0) > _MAX_NEGATIVE:
            raise InputError(
                "Rician noise is that of magnitudes, and this picture has many negative values."
            )
        if self.sigma is None:
            curves = laws.rician_law(statistics)
        else:
            curves = [laws.rician(float(self.sigma))] * statistics.channels
        variances = np.array([curve.sigma**2 for curve in curves])
        backgrounds = (laws.background_sigma(statistics, c) for c in range(len(curves)))
        if self.sigma is None and variances.all() and all(backgrounds):
            record = fit.correlated_record(statistics, curves)
            if record.correlation > MIN_CORRELATION:
                return record.resized(variances)
        return NoiseRecord.of(curves, white(variances))


@attrs.frozen(kw_only=True, eq=False)
class VaryingNoise(RecordedNoise):
    """Another model's noise, times a factor for each position and one for each plane.

    Vignetting that was corrected and parallel MRI give the first; a gain that rises with depth
    gives the second. Both are estimated, unless either is given.

    Parameters
    ----------
    base : NoiseModel or str
        The noise where the factors are 1. By default it is chosen.
    field : array_like of shape (rows, columns), optional
        Factors of the standard deviation. The array is stretched over the frame.
    planes : array_like of shape (planes,), optional
        Factors of the standard deviation, for the planes in C order.

    References
    ----------
    Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006: the estimate of the
    log variance.

    Examples
    --------
    >>> import numpy as np, hdphmt
    >>> noisy = np.random.default_rng(0).normal(100, np.linspace(5, 20, 128), (128, 128))
    >>> found = hdphmt.Denoiser("fast").restore(noisy, noise="varying").noise
    >>> bool(found.field[:, -1].mean() > 2 * found.field[:, 0].mean())
    True
    """

    name: ClassVar[str] = "varying"
    base: NoiseModel = attrs.field(factory=lambda: noise_model("auto"), converter=noise_model)
    field: Array | None = fitted(converter=_checked("field", 2))
    planes: Array | None = fitted(converter=_checked("planes", 1))

    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        sample, field, planes = statistics.sample, self.field, self.planes
        if planes is not None and len(planes) != sample.shape[0]:
            raise InputError(f"planes has {len(planes)} factors for {sample.shape[0]} planes.")
        law = self.base.law if isinstance(self.base, RecordedNoise) else None
        is_open = field is None and planes is None and statistics.is_large_enough
        if law == "rician":  # the factors scale the values themselves
            field = fit.field_under(statistics, law).factors if is_open else field
            levelled = statistics.over(field, planes)
        else:
            if is_open:
                trend = plane_trend(statistics)
                found = fit.NoiseFit.of(trend.statistics, law, varies=True).field
                field, planes = found.factors if found else None, trend.factors
            levelled = statistics.divided_by(field, planes)
        if isinstance(self.base, RecordedNoise):
            record = self.base.record or self.base.measure(levelled)
        else:
            values = np.nanquantile(sample.crops, np.linspace(0, 1, 17))
            record = _record_of(self.base.estimate_from_sample(sample), values)
        return fit.with_factors(record, sample, field, planes)

    def holding(self, record: NoiseRecord) -> Self:
        base = model_of(attrs.evolve(record, field=None, planes=None))
        model = super().holding(record)
        return attrs.evolve(model, base=base, field=record.field, planes=record.planes)

    def summary(self) -> str:
        parts = [self.base.summary()]
        for factors, where in ((self.field, "across the frame"), (self.planes, "by plane")):
            if factors is not None:
                parts.append(f"times {factors.min():.2g} to {factors.max():.2g} {where}")
        return ", ".join(parts)


def model_of(record: NoiseRecord) -> RecordedNoise:
    """The simplest of the models that holds this record."""
    curves, is_white = record.curves, record.covariance.shape[2:] == (1, 1)
    model: RecordedNoise = WhiteNoise() if is_white else CorrelatedNoise()
    if record.field is not None or record.planes is not None:
        model = VaryingNoise()
    elif curves[0].is_rician:
        model = RicianNoise()
    elif record.luma is not None or any(len(curve.levels) > 1 for curve in curves):
        model = CameraNoise()
    elif any(curve.gain for curve in curves):
        model = PoissonGaussianNoise() if is_white else CorrelatedPoissonGaussianNoise()
    return model.holding(record)


def _record_of(model: NoiseModel, values: Array) -> NoiseRecord:
    """A plugin's model becomes one by the slope of its stabiliser at these values."""
    if isinstance(model, RecordedNoise):
        return model.estimated
    levels, step, covariance = np.unique(values), (model.sigma or 1) / 100, model.autocovariance(1)
    low, high = (model.stabilise(levels[None, None] + at)[0, 0] for at in (0, step))
    sigma = float(np.sqrt(channel_variances(covariance)[0]))
    curve = Stabiliser(levels=levels, variances=(sigma * step / (high - low)) ** 2, sigma=sigma)
    return NoiseRecord(curves=(curve,), covariance=covariance)


def _of_spectrum(curves: Any, power: Array) -> NoiseRecord:
    return NoiseRecord.of(curves, np.eye(len(curves))[..., None, None] * lags_of_spectrum(power))


def _listed(values: Any) -> str:
    return " / ".join(f"{value:.3g}" for value in np.atleast_1d(values))
