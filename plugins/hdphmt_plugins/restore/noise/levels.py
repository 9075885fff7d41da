"""How the noise's variance depends on brightness, on position or on the plane.

The blocks are sorted into groups. A regression reads each group's noise from its floors, and a
second says how far off that reading may be. Laws are fitted to the readings under Student errors.
"""

from functools import cached_property

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.restore.noise.blocks import RING_SIZES, RINGS, Floors, merged
from hdphmt_plugins.restore.noise.regression import regression

MEDIAN_DEVIATION = 0.6745  # of a standard Gaussian
MIN_GROUP = 32  # blocks
# Ignoring a smaller spread of the log variance costs the result next to nothing.
MIN_SPREAD = 0.2
_BINS = 10  # of equal count, and as many again of equal width
_TIERS = (0.25, 0.6)
_BANDS = (0, 2, 3, 4, 5)
READ_FROM = 2  # a reading is the noise's mean energy from this ring up
_MODEL_ERROR = 0.04  # no real noise follows a law more closely
_CURVE_LENGTH = 0.3  # of the range of brightness, over which a curve's log variance changes by 1
_ROUNDS = 8


@attrs.frozen(eq=False, slots=False)
class Levels:
    """The noise's `variances` at some `places` (groups, ...), with the `errors` of their logs."""

    places: Array
    variances: Array
    errors: Array
    degrees_of_freedom: float = 4
    bounded_share: float = 0.0  # of the readings, that the highest frequency brought down

    def misfit(self, fitted: Array) -> float:
        """The negative log-likelihood, in nats."""
        squares = (np.log(self.variances / fitted) / self.errors) ** 2
        freedom = self.degrees_of_freedom
        return float((freedom + 1) / 2 * np.log1p(squares / freedom).sum())

    def constant(self) -> Array:
        return self.scaled(np.ones_like(self.variances))

    @cached_property
    def costs(self) -> tuple[float, float, float]:
        """Of a constant, a line and a curve of brightness, in nats."""
        gain, darkest = self.line
        on_line = darkest + gain * (self.places - self.places[0])
        return self.misfit(self.constant()), self.misfit(on_line), self.curve[1]

    @cached_property
    def curve(self) -> tuple[Array, float]:
        """The variances smoothed along brightness, and their cost."""
        # Half by brightness and half by rank, since the variance may change fast among dark groups.
        along = (self.places - self.places[0]) / (np.ptp(self.places) or 1)
        along = (along + np.linspace(0, 1, len(along)))[:, None] / 2
        covariance = squared_exponential(along, along, _CURVE_LENGTH)
        level, weights, cost = self.smooth(covariance)
        return np.exp(level + covariance @ weights), cost

    def scaled(self, shape: Array) -> Array:
        """The multiple of the variances `shape` that fits best."""
        logs = np.log(self.variances / shape)
        squares = ((logs - logs[:, None]) / self.errors) ** 2
        best = logs[np.log1p(squares / self.degrees_of_freedom).sum(axis=1).argmin()]
        for _ in range(_ROUNDS // 2):
            weights = self._weights(shape * np.exp(best))
            best = weights @ logs / weights.sum()
        return np.asarray(shape * np.exp(best))

    @cached_property
    def line(self) -> tuple[float, float]:
        """A slope that is not negative, and the variance at the first of `places`."""
        above = self.places - self.places[0]
        if not above.any():
            return 0.0, float(self.variances[0])
        design = np.stack([above / above.max(), np.ones_like(above)], axis=1)
        fitted = self.variances
        for _ in range(_ROUNDS):
            root = np.sqrt(self._weights(fitted) / (fitted * self.variances))
            rise, darkest = np.linalg.lstsq(design * root[:, None], self.variances * root)[0]
            if rise <= 0:
                return 0.0, float(self.constant()[0])
            darkest = max(darkest, self.variances.min() / 10)
            fitted = design @ [rise, darkest]
        return float(rise / above.max()), float(darkest)

    def smooth(self, covariance: Array) -> tuple[float, Array, float]:
        """The log variance as a Gaussian process around a constant.

        Returns that constant, the weights of `covariance`'s columns, and the cost in nats.
        """
        level, fitted = np.log(self.constant()[0]), self.variances
        for _ in range(_ROUNDS):
            precisions = self._weights(fitted)
            system = covariance + np.diag(1 / precisions)
            weights = np.linalg.solve(system, np.log(self.variances) - level)
            fitted = np.exp(level + covariance @ weights)
        complexity = weights @ covariance @ weights + np.linalg.slogdet(system * precisions)[1]
        return float(level), weights, self.misfit(fitted) + float(complexity) / 2

    def _weights(self, fitted: Array) -> Array:
        squares = np.log(self.variances / fitted) ** 2
        freedom = self.degrees_of_freedom
        return np.asarray((freedom + 1) / (freedom * self.errors**2 + squares))


def read_levels(floors: Floors, groups: Array, places: Array, limit: float = np.inf) -> Levels:
    """`groups` (blocks,) count from 0, and none is empty. `places` (blocks, ...) are averaged.

    No reading is over `limit` times the group's energy at the highest frequency.
    """
    features, base, flat = group_features(floors, groups)
    errors = np.exp(regression("level-error")(features)[:, 0])
    sums = [np.bincount(groups, flat * along) for along in places.reshape(len(groups), -1).T]
    readings = base * np.exp(regression("level")(features)[:, 0])
    bounds = limit * (finest_means(floors.finest, groups) + floors.tiny)
    return Levels(
        (sums / np.bincount(groups, flat)).T.reshape(-1, *places.shape[1:]),
        np.minimum(readings, bounds),
        np.hypot(errors, _MODEL_ERROR),
        bounded_share=float(np.mean(bounds < readings)),
    )


def repeated_levels(floors: Floors, groups: Array, places: Array) -> Levels:
    """As `read_levels`, for blocks that hold nothing but noise."""
    sizes, energies = (
        np.bincount(groups),
        floors.energies[:, RINGS[READ_FROM:].any(axis=0)].mean(axis=1),
    )
    means = np.bincount(groups, energies) / sizes
    variances = np.bincount(groups, (energies / (means + floors.tiny)[groups] - 1) ** 2) / sizes
    errors = np.hypot(np.sqrt(variances / sizes), _MODEL_ERROR)
    return Levels(np.bincount(groups, places) / sizes, means + floors.tiny, errors)


def finest_means(finest: Array, groups: Array) -> Array:
    """The mean of each group's blocks, and infinity if it has too few away from holes."""
    known = ~np.isnan(finest)
    counts, sums = np.bincount(groups, known), np.bincount(groups, np.where(known, finest, 0))
    return np.where(counts >= MIN_GROUP // 2, sums / np.maximum(counts, 1), np.inf)


def pooled_levels(
    floors: list[Floors], groups: Array, places: Array, limit: float = np.inf
) -> Levels:
    """The geometric mean of the readings of the channels that vary."""
    each = [read_levels(one, groups, places, limit) for one in floors if one.energies.any()]
    variances = np.exp(np.mean([np.log(one.variances) for one in each], axis=0))
    return Levels(each[0].places, variances, np.mean([one.errors for one in each], axis=0))


def group_features(floors: Floors, groups: Array) -> tuple[Array, Array, Array]:
    """Each group's features and its floor, and the weight of each block in that floor."""
    sizes, count = np.bincount(groups), len(_TIERS) + 1
    tiers = floors.tiers(_TIERS, groups)
    rings = floors.rings(groups * count + tiers, len(sizes) * count).reshape(len(sizes), count, -1)
    base = np.average(rings[:, 0, READ_FROM:], axis=1, weights=RING_SIZES[READ_FROM:])
    shapes = np.log(merged(rings, _BANDS) / base[:, None, None]).reshape(len(sizes), -1)
    # The groups with the least texture show what the noise alone is like.
    texture = shapes[:, 0] + shapes[:, len(_BANDS) : 2 * len(_BANDS)].mean(axis=1)
    usual = np.average(shapes, axis=0, weights=sizes * np.exp(2 * (texture.min() - texture)))
    context = np.broadcast_to(usual[: 2 * len(_BANDS)], (len(sizes), 2 * len(_BANDS)))
    features = np.column_stack([shapes, context, sizes**-0.5])
    return features, base, (tiers == 0).mean(axis=0)


def brightness_groups(means: Array) -> Array:
    """Bins that follow both the bulk of the blocks and the few that are much brighter."""
    ascending = np.sort(means)
    spare = min(MIN_GROUP, len(means) - 1)
    by_width = np.linspace(ascending[0], ascending[-1 - spare], _BINS + 1)[1:]
    by_count = ascending[np.arange(1, _BINS) * len(means) // _BINS]
    # Block means of whole numbers tie, and rounding must not decide which side a tie is on.
    edges = np.union1d(by_width, by_count) - 1e-9 * (ascending[-1] - ascending[0])
    kept, last = [], 0
    for edge, cut in zip(edges, np.searchsorted(ascending, edges), strict=True):
        if min(cut - last, len(means) - cut) >= MIN_GROUP:
            kept.append(edge)
            last = cut
    return np.searchsorted(kept, means, side="right")


def squared_exponential(first: Array, second: Array, length: float) -> Array:
    """The covariance, of size 1, between points (n, d) and (m, d)."""
    return np.asarray(np.exp(-((first[:, None] - second) ** 2).sum(axis=2) / (2 * length**2)))
