"""Noise whose size changes across the frame, or from plane to plane."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import attrs
import numpy as np

from hdphmt_core import Array, ConfigError, InputError, NoiseModel, NoiseSample, fitted
from hdphmt_plugins.restore.noise.estimation.field import at_places, on_tile
from hdphmt_plugins.restore.noise.estimation.planes import plane_trend
from hdphmt_plugins.restore.noise.estimation.selection import account_of, field_under
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.measured import MeasuredNoise
from hdphmt_plugins.restore.noise.rician import RicianNoise
from hdphmt_plugins.restore.noise.simplest import simplest_model
from hdphmt_plugins.restore.noise.wrapped import WrappedNoise

_MAGNITUDE_ROUNDS = 3


def _checked_factors(name: str, dimensions: int) -> Callable[[Any], Array | None]:
    def checked(value: Any) -> Array | None:
        if value is None:
            return None
        factors = np.asarray(value)
        valid = factors.ndim == dimensions and factors.size and factors.dtype.kind in "iuf"
        if not (valid and np.isfinite(factors).all() and (factors > 0).all()):
            raise ConfigError(f"{name} must be a {dimensions}-D array of finite numbers above 0.")
        return factors.astype(np.float64, copy=False)

    return checked


@attrs.frozen(kw_only=True, eq=False)
class VaryingNoise(WrappedNoise):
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

    Other Parameters
    ----------------
    sigma, frame, centres : optional
        Set by estimation.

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
    field: Array | None = fitted(converter=_checked_factors("field", 2))
    planes: Array | None = fitted(converter=_checked_factors("planes", 1))
    frame: tuple[int, ...] = fitted(())
    centres: Array | None = fitted()  # (C,): the stabilised values that scaling leaves in place

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        model = attrs.evolve(self, frame=sample.shape[1:])
        if self.planes is not None and len(self.planes) != sample.shape[0]:
            if self.sigma is None:
                raise InputError(
                    f"planes has {len(self.planes)} factors for {sample.shape[0]} planes."
                )
            # They were measured on another stack, and say nothing of this one's planes.
            model = attrs.evolve(model, planes=_rms(self.planes).repeat(sample.shape[0]))
        if self.sigma is not None:
            return attrs.evolve(model, base=self.base.estimate_from_sample(sample))
        survey = Survey(sample)
        is_open = self.field is None and self.planes is None and survey.is_large_enough
        if self._is_magnitude:
            return model._of_magnitudes(sample, is_open)
        if is_open:
            trend = plane_trend(survey)
            account = account_of(trend.survey, getattr(self.base, "law", None), varies=True)
            assert account.field is not None
            is_chosen = self.base.name == "auto"
            base = simplest_model(account) if is_chosen else self._base_in(account.survey)
            return self.holding(base, sample, account.field.log_variances, trend.log_variances)
        levelled = survey.divided(lambda centres: model._at(survey, centres) ** 2)
        if self.base.name == "auto" and survey.is_large_enough:
            return model._around(simplest_model(account_of(levelled, varies=False)), sample)
        return model._around(self._base_in(levelled), sample)

    def holding(
        self, base: NoiseModel, sample: NoiseSample, field: Array | None, planes: Array | None
    ) -> Self:
        """The complete model, from the logs of the factors of the variance."""
        field, planes = (None if logs is None else np.exp(logs / 2) for logs in (field, planes))
        return attrs.evolve(self, field=field, planes=planes)._around(base, sample)

    def for_tile(self, plane: int, rows: slice, columns: slice) -> Self:
        field = None if self.field is None else on_tile(self.field, self.frame, rows, columns)
        return attrs.evolve(
            self,
            base=self.base.for_tile(plane, rows, columns),
            field=field,
            planes=None if self.planes is None else self.planes[plane : plane + 1],
        )

    def stabilise(self, pixels: Array) -> Array:
        if self._is_magnitude:
            return self.base.stabilise(pixels / self._factors(pixels.shape[1:]))
        stabilised = self.base.stabilise(pixels)
        centres = self._centres(len(stabilised))
        return np.asarray(centres + (stabilised - centres) / self._factors(stabilised.shape[1:]))

    def undo(self, mean: Array, variance: Array, noisy: Array) -> tuple[Array, Array]:
        centres, factors = self._centres(len(mean)), self._factors(mean.shape[1:])
        if self._is_magnitude:
            mean, variance = self.base.undo(mean, variance, noisy / factors)
            return mean * factors, variance * factors**2
        return self.base.undo(centres + (mean - centres) * factors, variance * factors**2, noisy)

    def summary(self) -> str:
        parts = [self.base.summary()]
        for factors, where in ((self.field, "across the frame"), (self.planes, "by plane")):
            if factors is not None:
                parts.append(f"times {factors.min():.2g} to {factors.max():.2g} {where}")
        return ", ".join(parts)

    @property
    def _is_magnitude(self) -> bool:
        """Then the factors scale the bias as well as the noise, and so come before `base`."""
        return isinstance(self.base, RicianNoise)

    def _of_magnitudes(self, sample: NoiseSample, is_open: bool) -> Self:
        model = self
        if is_open:
            field = np.ones(1)
            for _ in range(_MAGNITUDE_ROUNDS):
                found = field_under(model._levelled(sample), "rician")
                field = field * np.exp(found.log_variances / 2)
                model = attrs.evolve(model, field=field)
        return model._around(self._base_in(model._levelled(sample)), sample)

    def _levelled(self, sample: NoiseSample) -> Survey:
        """Of the sample's values over the factors."""
        crops = []
        for crop, (plane, top, left) in zip(sample.crops, sample.origins.tolist(), strict=True):
            rows, columns = slice(top, top + crop.shape[1]), slice(left, left + crop.shape[2])
            crops.append(crop / self.for_tile(plane, rows, columns)._factors(crop.shape[1:]))
        return Survey(attrs.evolve(sample, crops=np.array(crops)))

    def _base_in(self, survey: Survey) -> NoiseModel:
        if isinstance(self.base, MeasuredNoise) and self.base.covariance is None:
            return self.base.measured(survey)
        return self.base.estimate_from_sample(survey.sample)

    def _at(self, survey: Survey, centres: Array) -> Array:
        factors = np.ones(len(centres))
        if self.field is not None:
            factors *= at_places(self.field, survey.places(centres))
        if self.planes is not None:
            factors *= self.planes[survey.sample.origins[centres[:, 0], 0]]
        return factors

    def _around(self, base: NoiseModel, sample: NoiseSample) -> Self:
        """With the factors' root mean square moved into `base`, where that can take it."""
        field, planes = self.field, self.planes
        sizes = [1.0 if one is None else float(_rms(one)) for one in (field, planes)]
        sigma = float((base.sigma or 0.0) * np.prod(sizes))
        if isinstance(base, MeasuredNoise):
            base = base.scaled(float(np.prod(sizes)) ** 2)
            field = None if field is None else field / sizes[0]
            planes = None if planes is None else planes / sizes[1]
        values = np.ma.masked_invalid(sample.crops[..., ::3, ::3]).mean(axis=(0, 2, 3)).filled(0)
        centres = base.stabilise(values[:, None, None] * np.ones((2, 2)))[:, 0, 0]
        frame = sample.shape[1:]
        return attrs.evolve(
            self, base=base, sigma=sigma, field=field, planes=planes, frame=frame, centres=centres
        )

    def _centres(self, channels: int) -> Array:
        assert self.centres is not None
        return np.resize(self.centres, channels)[:, None, None]

    def _factors(self, sides: tuple[int, ...]) -> Array:
        """Of a whole frame or tile of this height and width."""
        factors = np.ones(1)
        if self.field is not None:
            factors = on_tile(self.field, sides, slice(0, sides[0]), slice(0, sides[1]))
        return factors if self.planes is None else factors * _rms(self.planes)


def _rms(factors: Array) -> Array:
    return np.asarray(np.sqrt(np.mean(factors**2)))
