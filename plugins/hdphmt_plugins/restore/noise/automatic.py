"""Choosing a noise model from the picture: the simplest one that its flat blocks allow."""

from typing import ClassVar

import attrs
import numpy as np

from hdphmt_core import Array, InputError, NoiseModel, NoiseSample, fitted
from hdphmt_plugins.restore.noise.camera import CameraNoise
from hdphmt_plugins.restore.noise.estimation.laws import colour_kind
from hdphmt_plugins.restore.noise.estimation.magnitude import has_rayleigh_background, is_rician
from hdphmt_plugins.restore.noise.estimation.planes import plane_trend
from hdphmt_plugins.restore.noise.estimation.selection import (
    account_of,
    field_under,
    is_rician_times,
    is_worthwhile,
)
from hdphmt_plugins.restore.noise.estimation.stripes import has_stripes, stripe_sigma
from hdphmt_plugins.restore.noise.estimation.survey import Survey
from hdphmt_plugins.restore.noise.gaussian import WhiteNoise
from hdphmt_plugins.restore.noise.interleaved import InterleavedNoise
from hdphmt_plugins.restore.noise.mosaic import MosaicNoise, is_mosaic
from hdphmt_plugins.restore.noise.rician import RicianNoise
from hdphmt_plugins.restore.noise.signal_dependent import PoissonGaussianNoise
from hdphmt_plugins.restore.noise.simplest import simplest_model
from hdphmt_plugins.restore.noise.striped import StripedNoise
from hdphmt_plugins.restore.noise.varying import VaryingNoise

_BLOCKS_TO_CHOOSE = 150  # about 56 x 56 pixels; fewer cannot tell correlated noise from texture
_MIN_PIXELS = 100
# Over the rest of the noise. Fainter stripes do no harm, and stronger ones may be the picture.
_STRIPE_SIZES = (0.08, 3.0)
# Under a half, since removing texture is silent and leaving noise comes with a warning.
_CLEAN_SCORE = 1 / 3
_DRAWN_REPEATS = 0.5  # the share of neighbours that are exactly equal


@attrs.frozen(kw_only=True, eq=False)
class AutomaticNoise(NoiseModel):
    """Whichever built-in model fits the picture."""

    name: ClassVar[str] = "auto"
    excluded: tuple[str, ...] = fitted(())  # models that this is the base of, or "none"

    def however_faint(self) -> "AutomaticNoise":
        return self._without("none")

    def estimate(self, crops: Array) -> NoiseModel:
        return self.estimate_from_sample(NoiseSample.of_planes(crops))

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        survey, nothing = Survey(sample), WhiteNoise(sigma=0.0)
        is_small = len(survey.blocks) < _BLOCKS_TO_CHOOSE
        if _is_drawn(sample.crops, is_small):
            return nothing.measured(survey)
        if is_small:
            return WhiteNoise().measured(survey)
        if is_mosaic(sample.crops):
            # A mosaic is raw, so its noise is a sensor's, whatever its planes' texture suggests.
            return MosaicNoise(base=PoissonGaussianNoise()).estimate_from_sample(sample)
        if "striped" not in self.excluded and (striped := self._striped(survey)):
            return striped
        # Only one finished picture, in 8 bits, can be clean. An instrument always leaves noise.
        may_be_clean = "none" not in self.excluded and survey.has_8_bits and sample.shape[0] == 1
        kind = colour_kind(survey, may_be_clean)
        if kind == "none":
            return nothing.measured(survey)
        if kind == "photograph":
            return CameraNoise().of_photograph(survey)
        trend = plane_trend(survey)
        if trend.period > 1 and "interleaved" not in self.excluded:
            detectors = [self._without("interleaved")] * trend.period
            return InterleavedNoise(detectors=detectors).estimate_from_sample(sample)
        if magnitudes := _magnitudes(survey):
            return magnitudes.estimate_from_sample(sample)
        account = account_of(trend.survey)
        if may_be_clean and account.scores["none"] > _CLEAN_SCORE:
            return nothing.measured(survey)
        model = simplest_model(account)
        field = None if account.field is None else account.field.log_variances
        if field is None and trend.log_variances is None:
            return model
        return VaryingNoise().holding(model, sample, field, trend.log_variances)

    def autocovariance(self, channels: int) -> Array:
        raise InputError("The automatic noise model has not been estimated from a picture yet.")

    def _without(self, name: str) -> "AutomaticNoise":
        return attrs.evolve(self, excluded=(*self.excluded, name))

    def _striped(self, survey: Survey) -> NoiseModel | None:
        planes = survey.crops.reshape(-1, *survey.crops.shape[2:])
        rows, columns = (stripe_sigma(p) if has_stripes(p) else 0.0 for p in (planes, planes.mT))
        size, (least, most) = max(rows, columns), _STRIPE_SIZES
        if not size or size**2 < least**2 * survey.white_variances.mean():
            return None
        model = StripedNoise(base=self._without("striped"), row_sigma=rows, column_sigma=columns)
        found = model.estimate_from_sample(survey.sample)
        assert isinstance(found, StripedNoise)
        rest = found.base.sigma or 0
        return found if least * rest < size < most * rest else None


def _magnitudes(survey: Survey) -> NoiseModel | None:
    """Rician noise, of one size or as parallel imaging leaves it, if that is what there is."""
    if not has_rayleigh_background(survey):
        return None
    if not is_worthwhile(field := field_under(survey, "rician")):
        return RicianNoise() if is_rician(survey) else None
    return (
        VaryingNoise(base="rician") if is_rician(survey) or is_rician_times(survey, field) else None
    )


def _is_drawn(crops: Array, is_small: bool) -> bool:
    """Whether this is a two-tone picture or an icon, whose finest detail is not noise."""
    values = crops[~np.isnan(crops)]
    if (
        len(values) < _MIN_PIXELS * crops.shape[1]
        or np.isin(values, [values.min(), values.max()]).all()
    ):
        return True
    if not is_small:
        return False
    # Without the darkest value, which photon counts repeat too.
    lit = np.where(crops > values.min(), crops, np.nan)
    steps = (np.diff(lit, axis=axis) for axis in (2, 3))
    return any((step == 0).sum() > _DRAWN_REPEATS * (~np.isnan(step)).sum() for step in steps)
