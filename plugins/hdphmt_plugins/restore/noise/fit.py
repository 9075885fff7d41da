"""From a picture's block statistics to a noise record."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Self

import attrs
import numpy as np

from hdphmt_core import Array, NoiseSample
from hdphmt_plugins.restore.components import channel_variances
from hdphmt_plugins.restore.noise.blocks import Floors
from hdphmt_plugins.restore.noise.field import Field, fit_field
from hdphmt_plugins.restore.noise.laws import (
    LAWS,
    constant,
    costs,
    luma_curve,
    rician_levels,
    simplest_law,
)
from hdphmt_plugins.restore.noise.levels import MIN_SPREAD, pooled_levels
from hdphmt_plugins.restore.noise.record import OPPONENT, NoiseRecord, white
from hdphmt_plugins.restore.noise.regression import penalty, regression
from hdphmt_plugins.restore.noise.spectrum import GREY_KINDS, MIN_CORRELATION, Spectrum
from hdphmt_plugins.restore.noise.stabiliser import Stabiliser
from hdphmt_plugins.restore.noise.statistics import BlockStatistics

# Over a half, since leaving noise is the lesser fault.
_CORRELATED_SCORE = 0.6
# Smoother "noise" than this is far more often the specimen, unless other frames show otherwise.
_MAX_CORRELATION = 0.78
# Real correlated noise is harder to remove than Gaussian noise of its spectrum, and is not even
# where that is faint. So the stages assume this much more of it, and this much white noise too.
_MARGIN, _MIN_WHITE_FLOOR = 1.3, 0.1
# Channels whose estimated variances agree this closely share one, which is more precise.
_SAME_VARIANCE = 1.25


@attrs.frozen(eq=False, slots=False)
class NoiseFit:
    """A `law` of brightness, and a `field` of position that `statistics` have been divided by."""

    statistics: BlockStatistics
    law: str
    field: Field | None
    field_gain: float

    @classmethod
    def of(cls, statistics: BlockStatistics, law: str | None, varies: bool | None) -> Self:
        """`law`, and whether the noise `varies` with position, are chosen if they are None."""
        first = law or simplest_law(statistics)
        if (
            varies is False
            or not statistics.is_large_enough
            or (statistics.has_points and not varies)
        ):
            return cls(statistics, first, None, 0.0)
        field = field_under(statistics, first)
        if not varies and not is_worthwhile(field):
            return cls(statistics, first, None, field.gain)
        # Brightness and position go together, so the law may have taken some of the field's part.
        alone = field if first == "constant" else field_under(statistics)
        second = law or simplest_law(statistics.divided_by(alone.factors))
        if second != "constant":
            alone = field_under(statistics, second, statistics.divided_by(field.factors))
        return cls(statistics.divided_by(alone.factors), second, alone, field.gain)

    @property
    def curves(self) -> list[Stabiliser]:
        return LAWS[self.law](self.statistics)

    @property
    def spectrum(self) -> Spectrum:
        return self.statistics.spectrum(self.curves)

    @cached_property
    def features(self) -> Array:
        """(C, F). Texture, unlike noise, follows no law well and no smooth field."""
        every = self.statistics.levels
        groups = np.mean([len(levels.places) for levels in every])
        shared = [
            *np.log1p(np.array(list(costs(self.statistics).values())) / groups),
            np.mean([np.log(levels.errors).mean() for levels in every]),
            np.arcsinh(self.field_gain / 10),
            self.field is not None,
            self.law == "curve",
        ]
        step, each = (
            self.statistics.step,
            zip(self.spectrum.channels, self.statistics.textures, strict=True),
        )
        return np.stack(
            [
                np.hstack([one.features, one.coarseness(step), texture.features, shared])
                for one, texture in each
            ]
        )

    @cached_property
    def scores(self) -> dict[str, float]:
        """Of each of `GREY_KINDS`: about its probability."""
        scores = regression("grey-kind")(self.features)[self.spectrum.varies].mean(axis=0)
        return dict(zip(GREY_KINDS, scores.tolist(), strict=True))

    def correlated_record(self) -> NoiseRecord | None:
        """None if the flat blocks look more like white noise, or like the specimen."""
        is_mixed, is_still = self.spectrum.is_mixed, self.statistics.is_repeated
        is_likely = is_still or self.scores["correlated"] > _CORRELATED_SCORE
        if not (is_likely or is_mixed):
            return None
        record = correlated_record(self.statistics, self.curves)
        if (correlation := abs(record.correlation)) < MIN_CORRELATION:
            return record if is_mixed else None
        return record if is_still or (is_likely and correlation <= _MAX_CORRELATION) else None


def is_worthwhile(field: Field) -> bool:
    return field.gain > penalty("field") and field.spread > MIN_SPREAD


def field_under(
    statistics: BlockStatistics, law: str = "constant", fitted_on: BlockStatistics | None = None
) -> Field:
    """What position adds to a law of brightness."""
    places = statistics.places(statistics.centres())
    if law == "rician":
        return fit_field(partial(rician_levels, statistics), places)
    floors = statistics.floors
    if law != "constant":
        variances = statistics.relative_variances(LAWS[law](fitted_on or statistics), 0)
        blocks = statistics.blocks.divided(variances)
        floors = [Floors(blocks, channel) for channel in range(statistics.channels)]
    return fit_field(partial(pooled_levels, floors, limit=statistics.white_limit), places)


def white_record(statistics: BlockStatistics, curves: Sequence[Stabiliser]) -> NoiseRecord:
    variances = statistics.white_variances(curves)
    is_plain = all(curve.is_identity for curve in curves)
    if is_plain and variances.max() <= _SAME_VARIANCE * variances.min():
        variances = np.full_like(variances, variances.mean())
    return NoiseRecord.of(curves, white(variances))


def correlated_record(statistics: BlockStatistics, curves: Sequence[Stabiliser]) -> NoiseRecord:
    if not statistics.is_large_enough:
        return white_record(statistics, curves)
    covariance, floor = statistics.spectrum(curves).correlated()
    floor = floor + np.diag(np.maximum(_MIN_WHITE_FLOOR - np.diag(floor), 0))
    return attrs.evolve(NoiseRecord.of(curves, covariance), margin=_MARGIN, white_floor=floor)


def photograph_record(statistics: BlockStatistics, follows_luma: bool = True) -> NoiseRecord:
    """Of red, green and blue from a camera."""
    curve = luma_curve(statistics)[0] if follows_luma else None
    spectrum = statistics.photograph(curve)
    covariance, floor = spectrum.correlated()
    plain = constant(statistics)
    if curve is not None:
        of_luma = np.einsum("a,b,abyx->yx", OPPONENT[0], OPPONENT[0], covariance)[None, None]
        plain = [attrs.evolve(one, limits=curve.limits) for one in plain]
        curve = curve.resized(channel_variances(of_luma)[0])
    record = NoiseRecord.of(plain, covariance)
    return attrs.evolve(record, luma=curve, margin=_MARGIN, white_floor=_MARGIN * floor)


def with_factors(
    record: NoiseRecord, sample: NoiseSample, field: Array | None, planes: Array | None
) -> NoiseRecord:
    """With these factors of the deviation, whose root mean square moves into the record's size."""
    sizes = [1.0 if one is None else float(np.sqrt(np.mean(one**2))) for one in (field, planes)]
    record = record.resized(channel_variances(record.covariance) * np.prod(sizes) ** 2)
    values = np.ma.masked_invalid(sample.crops[..., ::3, ::3]).mean(axis=(0, 2, 3)).filled(0)
    return attrs.evolve(
        record,
        field=None if field is None else field / sizes[0],
        planes=None if planes is None else planes / sizes[1],
        frame=sample.shape[1:],
        centres=record.stabilise(values[:, None, None]),
    )
