"""How the noise's variance depends on brightness: not at all, along a line, or along a curve."""

import attrs
import numpy as np

from hdphmt_core import Array
from hdphmt_plugins.noise.blocks import RADIUS, Blocks
from hdphmt_plugins.noise.floor import FEWEST_BLOCKS, NOTHING, RINGS, floor_of

_BINS = 10  # of equal count, and as many again of equal width
_FLAT_SHARE = 0.25  # of each bin's blocks
_MEASURED_COEFFICIENTS = 15
_MODEL_ERROR = 0.05  # no real noise follows a law more closely
# Texture that doubles the coefficients by which blocks are ranked adds up to this share to the
# measured ones.
_TEXTURE_LEAK = 0.15
# If a bin's next flattest blocks hold more, its flattest may hold this many times that excess.
_UNEVEN_TEXTURE = 2.0
_DARK_ERROR = 0.03  # of the median variance
_QUIET_BIN = 0.1  # of a noisy bin's variance
_CURVE_STIFFNESS = 12.0


@attrs.frozen(eq=False)
class Levels:
    """The variance in flat blocks of each brightness, as far as the high frequencies show it."""

    means: Array
    variances: Array
    errors: Array  # of the logarithm
    texture: Array  # how much too high each logarithm may be

    def misfit(self, fitted: Array) -> float:
        residuals = np.log(self.variances / fitted)
        return float(np.sum(self._wary()._weights(fitted) * residuals**2))

    def constant(self) -> Array:
        fitted, wary = np.full_like(self.variances, np.median(self.variances)), self._wary()
        for _ in range(10):
            fitted[:] = np.exp(np.average(np.log(self.variances), weights=wary._weights(fitted)))
        return fitted

    def line(self) -> tuple[float, float]:
        """A slope that is not negative, and the variance at the darkest of `means`."""
        above = self.means - self.means[0]
        if not above.any():
            return 0.0, float(self.variances[0])
        design = np.stack([above / above[-1], np.ones_like(above)], axis=1)
        fitted, wary = self.variances, self._wary()
        for _ in range(15):
            root = np.sqrt(wary._weights(fitted) / (fitted * self.variances))
            rise, darkest = np.linalg.lstsq(design * root[:, None], self.variances * root)[0]
            if rise <= 0:
                return 0.0, float(self.constant()[0])
            darkest = max(darkest, 0.1 * self.variances.min())
            fitted = design @ [rise, darkest]
        return float(rise / above[-1]), float(darkest)

    def curve(self) -> Array:
        """Smoothed variances, held level where the blocks say little."""
        steps = np.diff(np.eye(len(self.means)), axis=0)
        fitted = self.constant()
        for _ in range(10):
            weights = self._weights(fitted)
            system = np.diag(weights) + _CURVE_STIFFNESS * steps.T @ steps
            fitted = np.exp(np.linalg.solve(system, weights * np.log(self.variances)))
        return fitted

    def _wary(self) -> "Levels":
        """Nearly noiseless bins may have a few photons a block, which biases their ranking."""
        dark = _DARK_ERROR * np.median(self.variances) / self.variances
        return attrs.evolve(self, errors=np.hypot(self.errors, dark))

    def _weights(self, fitted: Array) -> Array:
        """Texture can only raise a variance, and one wild bin must not decide the fit."""
        residuals = np.log(self.variances / fitted)
        spread = self.errors**2 + np.where(residuals > 0, self.texture**2, 0)
        return np.asarray(1 / (spread * np.sqrt(1 + residuals**2 / (4 * spread))))


def levels_of(blocks: Blocks, channel: int) -> Levels:
    energies, means = blocks.coefficients[channel] ** 2, blocks.means[channel]
    bins = _bins(means)
    measured, typical = _telling_coefficients(blocks, energies, bins)
    ranked = ~measured & (RADIUS > 0)
    weights = np.stack([measured / measured.sum(), ranked / ranked.sum()], axis=1)
    level, activity = (energies @ (weights / typical[:, None])).T
    rank = activity + blocks.around(activity, activity) / 2

    rows, tiny = [], 1e-9 * level.mean() + NOTHING
    for members in bins:
        count = max(int(_FLAT_SHARE * len(members)), FEWEST_BLOCKS // 2)
        order = members[np.argsort(rank[members], kind="stable")]
        flat, busier = order[:count], order[count : 2 * count]
        variance = level[flat].mean() + tiny
        error = np.hypot(np.sqrt(4 / (count * measured.sum())), _MODEL_ERROR)
        excess = np.median(level[busier]) / (np.median(level[flat]) + tiny)
        rows.append((means[flat].mean(), variance, error, activity[flat].mean() / variance, excess))
    centres, variances, errors, busyness, excess = np.array(rows).T
    texture = _TEXTURE_LEAK * np.maximum(busyness / np.clip(busyness.min(), 0.8, 1.0) - 1, 0)
    texture += _UNEVEN_TEXTURE * np.maximum(excess / np.clip(excess.min(), 1.0, 1.2) - 1.05, 0)
    return Levels(centres, variances * typical[measured].mean(), errors, np.minimum(texture, 2))


def _telling_coefficients(
    blocks: Blocks, energies: Array, bins: list[Array]
) -> tuple[Array, Array]:
    """Those to which the picture adds least, and the relative size of the floor in all 64."""
    fine, usual = energies[:, RADIUS >= 5].mean(axis=1), np.empty(len(blocks))
    for members in bins:
        usual[members] = np.median(fine[members]) + NOTHING
    # The floor's shape must not be that of a black or white area with next to no noise.
    noisy = usual >= _QUIET_BIN * np.quantile(usual, 0.8)
    levelled = energies[noisy] / usual[noisy, None]
    floor = floor_of(blocks.only(noisy), levelled).flat
    added = levelled.mean(axis=0) / floor
    measured, typical = np.zeros(len(RADIUS), bool), np.ones(len(RADIUS))
    # Among equals, the higher frequencies: pictures add less there to the flattest blocks too.
    for ring in sorted(RINGS, key=lambda ring: added[ring].mean() / RADIUS[ring].mean() ** 0.3):
        typical[ring] = floor[ring].mean()
        if measured.sum() < _MEASURED_COEFFICIENTS:
            measured |= ring
    return measured, typical


def _bins(means: Array) -> list[Array]:
    order = np.argsort(means, kind="stable")
    ascending = means[order]
    darkest, brightest = np.quantile(means, [0.001, 0.999])
    by_width = np.searchsorted(ascending, np.linspace(darkest, brightest, _BINS + 1)[1:-1])
    by_count = np.searchsorted(ascending, np.quantile(means, np.linspace(0, 1, _BINS + 1)[1:-1]))
    cuts = [0]
    for cut in np.union1d(by_width, by_count):
        if min(cut - cuts[-1], len(means) - cut) >= 2 * FEWEST_BLOCKS:
            cuts.append(cut)
    return np.split(order, cuts[1:])
