"""The family for angles. Its concentration is on a fine grid, so that it can be summed out."""

from typing import ClassVar, Self

import attrs
import numpy as np
from scipy.special import i0e, log_softmax, softmax

from hdphmt_core import Array, Parameters, Rng, fitted, positive
from hdphmt_plugins.emissions.column_family import Averages, ColumnFamily, sample_grid

# Steps of 6%, from all but uniform to a fifth of a degree, under a log-normal prior.
CONCENTRATIONS = np.geomspace(0.02, 1e5, 264)
LOG_PRIOR = log_softmax(-0.5 * (np.log(CONCENTRATIONS / 2) / 2.5) ** 2)


@attrs.frozen(kw_only=True, eq=False)
class VonMises(ColumnFamily):
    """Angles with a `mean`, uniform a priori, and a `concentration`, both (K, D).

    A whole turn is `period`. By default a column is in radians, or in degrees if it passes 4 pi.
    """

    name: ClassVar[str] = "von-mises"
    n_features: ClassVar[int] = 3
    support: ClassVar[str] = "finite angles"

    period: float | None = attrs.field(default=None, validator=positive)
    radian: Array = fitted()
    lowest: Array = fitted()

    def supports(self, values: Array) -> Array:
        return np.isfinite(values)

    def bind(self, values: Array) -> Self:
        period = np.where((np.abs(values) > 4 * np.pi).any(axis=0), 360, 2 * np.pi)
        period = np.full(len(period), self.period) if self.period else period
        lowest = np.where((values < 0).any(axis=0), -period / 2, 0)
        return attrs.evolve(self, radian=period / (2 * np.pi), lowest=lowest)

    def simulate(self, parameters: Parameters, states: Array, rng: Rng) -> Array:
        mean = parameters["mean"][states] / self.radian
        return self._in_units(rng.vonmises(mean, parameters["concentration"][states]))

    def summarise(self, at: int, values: Array, averages: Averages) -> tuple[Array, Array]:
        """Each state's circular mean and standard deviation."""
        across, up = (averages(part(values / self.radian[at])) for part in (np.cos, np.sin))
        turn, lowest = 2 * np.pi * self.radian[at], self.lowest[at]
        mean = (np.arctan2(up, across) * self.radian[at] - lowest) % turn + lowest
        return mean, np.sqrt(-np.log(np.clip(across**2 + up**2, 1e-12, 1))) * self.radian[at]

    def _features(self, values: Array) -> list[Array]:
        return [np.ones_like(values), np.cos(values / self.radian), np.sin(values / self.radian)]

    def _coefficients(self, parameters: Parameters) -> list[Array]:
        mean, concentration = parameters["mean"] / self.radian, parameters["concentration"]
        constant = -_log_bessel(concentration) - np.log(2 * np.pi * self.radian)
        return [constant, concentration * np.cos(mean), concentration * np.sin(mean)]

    def _log_joint(self, sums: Array) -> Array:
        """log p(values, concentration), (K, D, G)."""
        size, resultant = sums[0, ..., None], np.hypot(sums[1], sums[2])[..., None]
        each = _log_bessel(CONCENTRATIONS) + np.log(2 * np.pi * self.radian)[:, None]
        return np.asarray(LOG_PRIOR + _log_bessel(CONCENTRATIONS * resultant) - size * each)

    def _sample(self, sums: Array, rng: Rng) -> Parameters:
        concentration = CONCENTRATIONS[sample_grid(self._log_joint(sums), rng)]
        direction, resultant = np.arctan2(sums[2], sums[1]), np.hypot(sums[1], sums[2])
        mean = rng.vonmises(direction, concentration * resultant)
        return {"mean": self._in_units(mean), "concentration": concentration}

    def _mean(self, sums: Array) -> Parameters:
        return {
            "mean": self._in_units(np.arctan2(sums[2], sums[1])),
            "concentration": softmax(self._log_joint(sums), axis=-1) @ CONCENTRATIONS,
        }

    def _log_marginals(self, sums: Array) -> Array:
        return np.asarray(np.logaddexp.reduce(self._log_joint(sums), axis=-1))

    def _in_units(self, radians: Array) -> Array:
        turn = 2 * np.pi * self.radian
        return np.asarray((radians * self.radian - self.lowest) % turn + self.lowest)


def _log_bessel(argument: Array) -> Array:
    return np.asarray(np.log(i0e(argument)) + argument)
