"""The simplest account of how the noise's variance changes, and then what kind of noise is left."""

from functools import cached_property

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.estimation.autocovariance import MIN_CORRELATION, REACH
from hdphmt_plugins.restore.noise.estimation.field import Field, at_places, fit_field, on_tile
from hdphmt_plugins.restore.noise.estimation.floor import Floors
from hdphmt_plugins.restore.noise.estimation.laws import LAWS, costs, simplest_law
from hdphmt_plugins.restore.noise.estimation.levels import MIN_SPREAD
from hdphmt_plugins.restore.noise.estimation.magnitude import is_rician
from hdphmt_plugins.restore.noise.estimation.regression import price, regression
from hdphmt_plugins.restore.noise.estimation.spectrum import GREY_KINDS, Spectrum
from hdphmt_plugins.restore.noise.estimation.survey import Survey

# Smoother "noise" than this is far more often the specimen: a tissue or a density map that fills
# the frame. Then only its white floor is removed.
_MAX_CORRELATION = 0.78


@attrs.frozen(eq=False, slots=False)
class Account:
    """A `law` of brightness, and a `field` of position that `survey` has been divided by."""

    survey: Survey
    law: str
    field: Field | None
    field_gain: float

    @property
    def spectrum(self) -> Spectrum:
        return self.survey.spectrum(LAWS[self.law](self.survey))

    @cached_property
    def features(self) -> Array:
        """(C, F). Texture, unlike noise, follows no law well and no smooth field."""
        groups = np.mean([len(levels.places) for levels in self.survey.levels])
        constant, line, curve = np.array(list(costs(self.survey).values())) / groups
        errors = np.mean([np.log(levels.errors).mean() for levels in self.survey.levels])
        shared = [
            *np.log1p([constant, line, curve]),
            errors,
            np.arcsinh(self.field_gain / 10),
            self.field is not None,
            self.law == "curve",
        ]
        step, channels = self.survey.step, self.spectrum.channels
        return np.stack(
            [np.hstack([one.features, one.coarseness(step), shared]) for one in channels]
        )

    @cached_property
    def scores(self) -> dict[str, float]:
        """Of each of `GREY_KINDS`: about its probability."""
        scores = regression("grey-kind")(self.features)[self.spectrum.varies].mean(axis=0)
        return dict(zip(GREY_KINDS, scores.tolist(), strict=True))

    @cached_property
    def is_white(self) -> bool:
        is_mixed = self.spectrum.is_mixed
        if not is_mixed and self.scores["correlated"] < 1 / 2:
            return True
        lags = np.trace(self.spectrum.correlated()[0])
        correlation = abs(lags[REACH, REACH + 1] + lags[REACH + 1, REACH]) / 2 / lags[REACH, REACH]
        return bool(
            correlation > _MAX_CORRELATION or (correlation < MIN_CORRELATION and not is_mixed)
        )

    @property
    def is_textured(self) -> bool:
        """Whether the scene seems to have no flat area, which only correlated noise needs."""
        if self.is_white:
            return False
        scores = regression("grey-textured")(self.features)[self.spectrum.varies]
        return bool(scores.mean() > price("texture"))


def account_of(survey: Survey, law: str | None = None, varies: bool | None = None) -> Account:
    """`law`, and whether the noise `varies` with position, are chosen unless they are given."""
    first = law or simplest_law(survey)
    if varies is False:
        return Account(survey, first, None, 0.0)
    field = field_under(survey, first)
    if not varies and not is_worthwhile(field):
        return Account(survey, first, None, field.gain)
    # Brightness and position go together, so the law may have taken some of the field's part.
    levelled = divided_by(survey, field if law or first == "constant" else field_under(survey))
    second = law or simplest_law(levelled)
    if not law and first != "constant" and second != "constant":
        second = simplest_law(divided_by(survey, field))
    if second != "constant" or first != "constant":
        start = levelled if second == "constant" else divided_by(survey, field)
        field = attrs.evolve(field_under(survey, second, start), gain=field.gain)
        levelled = divided_by(survey, field)
    return Account(levelled, second, field, field.gain)


def is_worthwhile(field: Field) -> bool:
    return field.gain > price("field") and field.spread > MIN_SPREAD


def field_under(survey: Survey, law: str = "constant", fitted_on: Survey | None = None) -> Field:
    """What position adds to a law of brightness."""
    floors = survey.floors
    if law != "constant":
        variances = survey.relative_variances(LAWS[law](fitted_on or survey), 0)
        blocks = survey.blocks.divided(variances)
        floors = [Floors(blocks, channel) for channel in range(survey.channels)]
    return fit_field(floors, survey.places(survey.centres()))


def is_rician_times(survey: Survey, field: Field) -> bool:
    """Whether the values over the field's deviations are Rician."""
    sample, crops = survey.sample, survey.crops.copy()
    for crop, (_, top, left) in zip(crops, sample.origins.tolist(), strict=True):
        rows, columns = slice(top, top + crop.shape[1]), slice(left, left + crop.shape[2])
        crop /= np.exp(on_tile(field.log_variances, sample.shape[1:], rows, columns) / 2)
    return is_rician(Survey(attrs.evolve(sample, crops=crops)))


def divided_by(survey: Survey, field: Field) -> Survey:
    return survey.divided(lambda at: np.exp(at_places(field.log_variances, survey.places(at))))
