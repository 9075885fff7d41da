"""Rows that are correlated within a state: how that is measured, and how they are then described.

A hidden Markov model counts each row as fresh evidence, so it buys a state for every phase of a
movement. The remedy is a power likelihood (Holmes and Walker 2017) that counts a row for about
its share of an independent one, on features that tell how the rows move as well as where they are.
"""

import warnings
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import attrs
import numpy as np

from hdphmt_core import Array, ContinuousEmission, Emission, Observed, storable
from hdphmt_plugins.emissions.gaussian import Gaussian
from hdphmt_plugins.emissions.product import Product
from hdphmt_plugins.segment.rows import unbranched

# Under this lag-1 autocorrelation, the evidence is overcounted by less than a third.
MIN_CORRELATION = 0.15
# The differences of a smooth movement are correlated by more than this. Those of noise are not.
MIN_MOMENTUM = 0.4
# A sinusoid has 1 - rho = omega^2 / 2, so a weight of sqrt(1 - rho) counts 4.4 rows in each cycle.
MAX_MOVEMENT_WEIGHT = 0.35
MAX_DRIFT_WEIGHT = 0.35
MIN_WEIGHT = 0.01
# Leaving a state costs this many more nats, which half a cycle of a movement cannot repay.
SWITCH_COSTS = {"drift": 0.0, "movement": 8.0, "waves": 1.0}
# With features among the columns, the prior expects a state to have this share of the data's
# covariance. Such states are wide, so their means lie within a few widths of the centre.
WIDENED_SCALE, WIDENED_MEAN_STRENGTH = 0.25, 0.1
# With more columns, their covariance tells waves apart; with many more, differences add little.
MAX_WAVE_COLUMNS = 2
MAX_DIFFERENCED_COLUMNS = 64
# A wave repeats this often in the table or more, and its autocorrelation swings by this much.
MIN_CYCLES = 12
MIN_SWING = 0.3
# The features of a window are worth one independent row in this many periods.
PERIODS_PER_ROW = 1.5
# A residual counts as at most this many deviations, or one glitch would hide the correlation.
MAX_RESIDUAL = 4.0
# Levels are far apart past this many deviations. Even slices of a curve are 3.5 apart.
FAR_DEVIATIONS = 4.5


@storable("treatment")
@attrs.frozen(eq=False)
class Treatment:
    """How correlated rows are taken: the `kind`, the `columns` whose residuals have the lag-1
    autocorrelation `rho`, the power `weight` of the likelihood, the `switch_cost` in nats, and a
    wave's `period` in rows."""

    kind: str = "independent"
    columns: tuple[int, ...] = ()
    rho: float = 0.0
    weight: float = 1.0
    period: int = 0
    switch_cost: float = 0.0
    keeps_values: bool = True  # in files of format 1, a wave's level takes the place of its values

    def described(self, rows: Observed) -> Observed:
        """The rows with the features that states are told apart by. They follow the values."""
        rows = attrs.evolve(rows, weight=self.weight, switch_cost=self.switch_cost)
        if self.kind == "independent" or len(self.columns) > MAX_DIFFERENCED_COLUMNS:
            return rows
        order, bounds = unbranched(rows.forest)
        width, each = rows.values.shape[1], 6 + self.keeps_values if self.kind == "waves" else 1
        values = np.empty((len(rows), width + each * len(self.columns)))
        values[:, :width] = rows.values
        for number, column in enumerate(self.columns):
            line = rows.values[order, column]
            if self.kind == "waves":
                pieces = (_window_features(line[a:b], self.period) for a, b in pairwise(bounds))
                features = list(np.hstack(list(pieces)))
                if not self.keeps_values:
                    values[order, column] = features.pop(0)
            else:
                features = [_differences(line, bounds, self.kind == "drift")]
            for at, feature in enumerate(features, width + each * number):
                values[order, at] = feature
        censored = rows.censored
        if censored is not None:
            censored = np.pad(censored, ((0, 0), (0, values.shape[1] - width)))
        return attrs.evolve(rows, values=values, censored=censored)

    def __str__(self) -> str:
        features = {
            "independent": "Rows are taken as independent within a state",
            "drift": "Rows drift within a state, so states are found from them and their changes",
            "movement": "Rows move smoothly, so long regimes are found from them and their changes",
            "waves": f"A wave repeats every {self.period} rows, so its shape gives the regimes",
        }
        return (
            f"{features[self.kind]} (correlation = {self.kind!r}, tempering = {self.weight:.3g}; "
            f"the residuals' lag-1 autocorrelation is {self.rho:.2f})."
        )


def residual_correlation(
    rows: Observed, columns: Array, partitions: Iterable[tuple[Array, float]]
) -> tuple[float, bool, Array]:
    """The lag-1 autocorrelation of the noise, whether it matters, and the states that leave it.

    Enough states can trace any curve and leave white residuals. So it is measured under that one
    of the `partitions` (states, log evidence) which is best once its noise may be autoregressive.
    """
    later = _followers(rows)
    if 2 * len(later) < len(rows) or len(later) < 2 * len(columns) + 8:
        return 0.0, False, np.zeros(len(rows), int)
    earlier, values, options = rows.forest.parent[later], rows.values[:, columns], []

    def lagged(series: Array) -> Array:
        now, before = series[later], series[earlier]
        return np.asarray(2 * (now * before).sum(0) / ((now**2 + before**2).sum(0) + 1e-9))

    for states, evidence in partitions:
        residuals = _residuals(values, states)
        variances, axes = np.linalg.eigh(residuals.T @ residuals)
        each = lagged(residuals @ axes[:, variances > 1e-9 * variances.max()])
        gains = -(len(later) * np.log1p(-(each**2)) + np.log(len(later))) / 2
        gain = gains[gains > 0].sum()
        options.append((evidence + gain, gain, lagged(residuals), states.astype(np.int64)))
    _, gain, rho, states = max(options, key=lambda option: option[0])
    # Less what chance gives, by three standard errors.
    size = (rho**2).mean() - (1 + 8 / np.sqrt(len(rho))) / len(later)
    return float(rho.mean()), bool(gain > 0 and size > MIN_CORRELATION**2), states


def are_far_apart(rows: Observed, columns: Array, states: Array) -> Array:
    """Whether each state (K,) is a level far from all others, and not a slice of one curve."""
    values, sizes = rows.values[:, columns], np.bincount(states)
    members = (values[states == state] for state in range(len(sizes)))
    with warnings.catch_warnings(action="ignore"):  # of a state that lacks a column
        means, variances = np.array(
            [(np.nanmean(m, 0), np.nanvar(m, 0)) for m in members]
        ).swapaxes(0, 1)
        squares = (means[:, None] - means) ** 2 / np.nanmedian(variances, axis=0)
    return np.asarray(
        (np.nansum(squares, axis=2) > FAR_DEVIATIONS**2).sum(axis=1) == max(1, len(sizes) - 1)
    )


def are_plain(rows: Observed, columns: Array, states: Array) -> Array:
    """Whether each state (K,) is a far level with white noise."""
    residuals, later = _residuals(rows.values[:, columns], states), _followers(rows)
    lagged = (residuals[later] * residuals[rows.forest.parent[later]]).mean(axis=1)
    rho = np.bincount(states[later], lagged, states.max() + 1) / np.bincount(states)
    return np.asarray(are_far_apart(rows, columns, states) & (rho < MIN_CORRELATION))


def treatments(rows: Observed, columns: Array, rho: float, kind: str) -> Iterator[Treatment]:
    """The treatment of that `kind`. For "auto", those that suit the rows, in the order to try."""
    order, bounds = unbranched(rows.forest)
    lines, own = rows.values[order[: 2**17]][:, columns].T, tuple(columns.tolist())
    if kind == "waves" or (kind == "auto" and len(own) <= MAX_WAVE_COLUMNS):
        period, swing = _period(lines)
        if kind == "waves" or (swing > MIN_SWING and len(rows) > 4 * period * (len(bounds) - 1)):
            yield Treatment(
                "waves", own, rho, 1 / (PERIODS_PER_ROW * period), period, SWITCH_COSTS["waves"]
            )
    if kind == "auto":
        kind = "movement" if _momentum(lines) > MIN_MOMENTUM else "drift"
    if kind == "movement":
        weight = np.clip(np.sqrt(1 - rho), MIN_WEIGHT, MAX_MOVEMENT_WEIGHT)
        yield Treatment(kind, own, rho, float(weight), 0, SWITCH_COSTS[kind])
    elif kind == "drift":
        # The effective sample size of a first-order autoregression's mean.
        weight = np.clip((1 - rho) / (1 + rho), MIN_WEIGHT, MAX_DRIFT_WEIGHT)
        yield Treatment(kind, own, rho, float(weight), 0, SWITCH_COSTS[kind])


def widened(emission: Emission, values: Array) -> Emission:
    """Bound to `values`, in which features follow its own columns. Its first continuous family
    takes them."""
    if isinstance(emission, Product):
        parts, columns = list[Any](emission.parts), list(emission.columns)
        first = next(at for at, part in enumerate(parts) if isinstance(part, ContinuousEmission))
        columns[first] += tuple(range(sum(map(len, columns)), values.shape[1]))
        parts[first] = widened(parts[first], values[:, columns[first]])
        return attrs.evolve(emission, parts=tuple(parts), columns=tuple(columns)).measured()
    with warnings.catch_warnings(action="ignore"):  # the user's own columns were warned of
        values = values[~np.isnan(values).all(axis=1)]
        if not isinstance(emission, Gaussian):
            return emission.bind(values)
        width, degrees = values.shape[1], emission.degrees_of_freedom
        wider = Gaussian(
            scale=emission.scale or WIDENED_SCALE * (width + 1),
            degrees_of_freedom=degrees and degrees + width - len(emission.unit),
        )
        return attrs.evolve(wider.bind(values), mean_strength=WIDENED_MEAN_STRENGTH)


def _followers(rows: Observed) -> Array:
    """The rows that are their parents' only children."""
    parent = rows.forest.parent
    return np.flatnonzero((parent >= 0) & (np.bincount(parent + 1)[parent + 1] == 1))


def _residuals(values: Array, states: Array) -> Array:
    """In each state's own deviations, and 0 where a value is missing."""
    from scipy.sparse import csc_array

    seen = ~np.isnan(values)
    members = csc_array((np.ones(len(states)), states, np.arange(len(states) + 1)))
    sizes = np.maximum(members @ seen, 1)
    residuals = np.where(seen, values - (members @ np.where(seen, values, 0) / sizes)[states], 0)
    deviations = np.sqrt(members @ residuals**2 / sizes)
    residuals /= np.where(deviations > 0, deviations, 1)[states]
    return np.asarray(residuals.clip(-MAX_RESIDUAL, MAX_RESIDUAL))


def _bridged(line: Array) -> Array:
    """With straight lines across the gaps."""
    seen = np.flatnonzero(~np.isnan(line))
    return np.interp(np.arange(len(line)), seen, line[seen]) if len(seen) else np.zeros(len(line))


def _differences(line: Array, bounds: Array, skip_jumps: bool) -> Array:
    """Each row's change from the last, or at a line's start to the next. With `skip_jumps` it is
    the smaller of the two, so that a jump between levels does not become a state."""
    before = np.diff(line, prepend=np.nan)
    before[bounds[:-1]] = np.nan
    after = np.roll(before, -1)
    use_next = np.isnan(before) | (skip_jumps & (np.abs(after) < np.abs(before)))
    return np.where(use_next, after, before)


def _momentum(lines: Array) -> float:
    """The lag-1 autocorrelation of the differences, over the columns, with jumps clipped."""
    found = []
    for steps in np.diff(lines):
        if (pairs := np.flatnonzero(~np.isnan(steps[1:] + steps[:-1]))).size:
            limit = np.nanquantile(np.abs(steps), 0.9)
            before, now = (steps[pairs + lag].clip(-limit, limit) for lag in (0, 1))
            found.append(2 * (before @ now) / (before @ before + now @ now or 1))
    return float(np.mean(found)) if found else 0.0


def _period(lines: Array) -> tuple[int, float]:
    """The lag of the autocorrelation's first high peak after it has turned negative, and the
    swing up to that peak."""
    from scipy.signal import fftconvolve  # a second to import, which other tasks must not pay

    n_lags, total = max(4, lines.shape[1] // MIN_CYCLES), 0.0
    for line in map(_bridged, lines):
        centred = np.pad((line - line.mean()) / (line.std() or 1), (0, n_lags))
        total += fftconvolve(centred, centred[::-1])[len(centred) - 1 :][:n_lags]
    correlation = np.asarray(total) / lines.size
    fall = int(np.argmax(correlation < 0))
    rise = fall + int(np.argmax(correlation[fall:] > 0))
    if not 0 < fall < rise:
        return max(2, n_lags // 4), 0.0
    peak = rise + int(correlation[rise : 3 * rise].argmax())
    return peak, 2 * min(correlation[peak], -correlation[:peak].min())


def _window_features(line: Array, period: int) -> Array:
    """(7, n): over a Gaussian window of a period, the level, and the log energy and the asymmetry
    of what is left of the wave and of its changes at two scales."""
    from scipy.signal import fftconvolve

    window = np.exp(-0.5 * (np.arange(-3 * period, 3 * period + 1) / period) ** 2)
    cover = fftconvolve(np.ones(len(line)), window, "same")

    def local(series: Array) -> Array:
        return np.asarray(fftconvolve(series, window, "same") / cover)

    whole, steps = _bridged(line), np.arange(len(line))
    features = [local(whole)]
    lags = 1, max(2, period // 8)
    changes = (whole - whole[(steps - lag).clip(0)] for lag in lags)
    for detail in whole - features[0], *changes:
        energy = np.maximum(local(detail**2), 1e-9 * (whole.var() or 1))
        features += [np.log(energy), local(detail * np.abs(detail)) / energy]
    return np.where(np.isnan(line), np.nan, features)
