"""Choosing the noise model: the simplest one for which the picture holds evidence."""

from typing import Any, ClassVar

import attrs
import numpy as np

from hdphmt_core import NoiseModel, NoiseSample
from hdphmt_plugins.restore.noise import evidence, fit, laws
from hdphmt_plugins.restore.noise.field import plane_trend
from hdphmt_plugins.restore.noise.models import (
    PoissonGaussianNoise,
    RecordedNoise,
    RicianNoise,
    VaryingNoise,
    WhiteNoise,
    model_of,
)
from hdphmt_plugins.restore.noise.record import NoiseRecord
from hdphmt_plugins.restore.noise.statistics import BlockStatistics
from hdphmt_plugins.restore.noise.steps import (
    InterleavedNoise,
    MosaicNoise,
    StripedNoise,
    is_mosaic,
)
from hdphmt_plugins.restore.noise.stripes import has_stripes, stripe_sigma

_BLOCKS_TO_CHOOSE = 150  # about 56 x 56 pixels; fewer cannot tell correlated noise from texture
# Over the rest of the noise. Fainter stripes do no harm, and stronger ones may be the picture.
_STRIPE_SIZES = (0.08, 3.0)


@attrs.frozen(kw_only=True, eq=False)
class AutomaticNoise(RecordedNoise):
    """Whichever built-in model fits the picture.

    If it `may_be_clean`, the faint grain of a finished 8-bit picture counts as part of that.
    Unless it `may_be_correlated`, the noise is independent. Without `steps`, it does not look for
    a mosaic, stripes or several detectors.
    """

    name: ClassVar[str] = "auto"
    law: ClassVar[None] = None
    may_be_clean: bool = True
    may_be_correlated: bool = True
    steps: bool = True

    @classmethod
    def migrate(cls, stored: dict[str, Any], version: int) -> dict[str, Any]:
        return stored if version > 1 else {}

    def estimate_from_sample(self, sample: NoiseSample) -> NoiseModel:
        statistics = BlockStatistics(sample)
        stepped = self._stepped(statistics) if self.steps and _can_choose(statistics) else None
        return stepped or model_of(self.measure(statistics))

    def measure(self, statistics: BlockStatistics) -> NoiseRecord:
        crops, can_choose = statistics.crops, _can_choose(statistics)
        is_drawn = evidence.is_drawn(crops, not can_choose)
        if (is_drawn or not can_choose) and (step := evidence.count_step(crops)):
            return PoissonGaussianNoise(gain=step, offset=np.nanmin(crops)).measure(statistics)
        if is_drawn or not can_choose:
            return WhiteNoise(sigma=0.0 if is_drawn else None).measure(statistics)
        # Only one finished picture, in 8 bits, can be clean. An instrument always leaves noise.
        may_be_clean = (
            self.may_be_clean and statistics.has_8_bits and statistics.sample.shape[0] == 1
        )
        kind = laws.colour_kind(statistics, may_be_clean)
        if kind == "none":
            return WhiteNoise(sigma=0.0).measure(statistics)
        if kind == "photograph" and self.may_be_correlated:
            return fit.photograph_record(statistics)
        if magnitudes := _magnitudes(statistics):
            return magnitudes.measure(statistics)
        trend = plane_trend(statistics)
        found = fit.NoiseFit.of(trend.statistics, None, None)
        if kind is None and may_be_clean and found.scores["none"] > laws.CLEAN_SCORE:
            return WhiteNoise(sigma=0.0).measure(statistics)
        is_open = self.may_be_correlated and statistics.has_evidence
        record = found.correlated_record() if is_open else None
        if record is not None and found.field and not statistics.is_repeated:
            # A field is read at frequencies where such noise is weak, so it follows the texture.
            found = fit.NoiseFit.of(trend.statistics, None, False)
            record = found.correlated_record()
        if record is None:
            found = fit.NoiseFit.of(trend.statistics.as_white, None, None)
            record = fit.white_record(found.statistics, found.curves)
        field = found.field.factors if found.field else None
        if field is None and trend.factors is None:
            return record
        return fit.with_factors(record, statistics.sample, field, trend.factors)

    def _stepped(self, statistics: BlockStatistics) -> NoiseModel | None:
        sample, plain = statistics.sample, attrs.evolve(self, steps=False)
        # JPEG's grid looks like stripes, and a camera has removed its own.
        if evidence.is_drawn(sample.crops, False) or laws.colour_kind(statistics) == "photograph":
            return None
        if is_mosaic(sample.crops):
            # A mosaic is raw, so its noise is a sensor's, whatever its planes' texture suggests.
            return MosaicNoise(base=PoissonGaussianNoise()).estimate_from_sample(sample)
        planes = statistics.changes
        planes = planes.reshape(-1, *planes.shape[2:])
        rows, columns = (stripe_sigma(p) if has_stripes(p) else 0.0 for p in (planes, planes.mT))
        size, (least, most) = max(rows, columns), _STRIPE_SIZES
        if size and size**2 > least**2 * statistics.white_variances().mean():
            stripes = StripedNoise(base=plain, row_sigma=rows, column_sigma=columns)
            found = stripes.estimate_from_sample(sample)
            assert isinstance(found, StripedNoise)
            if least < size / (found.base.sigma or np.inf) < most:
                return found
        if (period := plane_trend(statistics).period) > 1:
            return InterleavedNoise(detectors=[plain] * period).estimate_from_sample(sample)
        return None


def _can_choose(statistics: BlockStatistics) -> bool:
    return len(statistics.blocks) >= _BLOCKS_TO_CHOOSE


def _magnitudes(statistics: BlockStatistics) -> RecordedNoise | None:
    """Rician noise, of one size or as parallel imaging leaves it, if that is what there is."""
    if not laws.has_rayleigh_background(statistics):
        return None
    field = fit.field_under(statistics, "rician")
    if not fit.is_worthwhile(field):
        return RicianNoise() if laws.is_rician(statistics) else None
    is_rician = laws.is_rician(statistics) or laws.is_rician(statistics.over(field.factors))
    return VaryingNoise(base="rician") if is_rician else None
