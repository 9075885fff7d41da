"""The check on what was removed: whether it looks like the noise that was assumed.

Under the right model, the removed part's variance and the posterior variance add up to the noise's
everywhere; where the picture is flat nearly all of the noise is removed; and the removed part's
neighbours are no more alike than the noise's.
"""

import attrs
import numpy as np

from hdphmt_core import Array, Estimate, NoisyBlock

_CELL = 16
_MIN_CELLS = 12
_ENOUGH_CELLS, _MAX_STEP = 250, 13
# Past this share of equal neighbours, a cell is clipped, drawn, or has too few photons to judge.
_MAX_TIES = 0.35
# Limits that right models stay within.
_MIN_TOTAL, _MAX_TOTAL = 0.55, 1.8
_MIN_TOTAL_IN_PARTS = 0.3
_MIN_REMOVED = 0.4
_MAX_EXTRA_CORRELATION = 0.15


@attrs.frozen
class Removed:
    """In units of the noise that was assumed. The defaults are those of a right model."""

    flattest: float = 1.0  # its power where most was removed
    total: float = 1.0  # its power plus the posterior variance, in the typical cell
    least_total: float = 1.0
    extra_correlation: float = 0.0
    finest: float = 1.0  # the data's own power at the highest frequency, which holds the noise's


class ResidualCheck:
    """Gathers cells of every block, from any thread."""

    def __init__(self, expected_values: int = 0) -> None:
        self._cells: list[Array] = []
        self._step = min(expected_values // (_CELL**2 * _ENOUGH_CELLS) | 1, _MAX_STEP)
        self.is_correlated = False  # whether the noise was assumed to be

    def add(self, block: NoisyBlock, found: Estimate) -> None:
        self.is_correlated |= block.autocovariance[0, 0].size > 1
        holes = np.zeros(block.pixels.shape, bool) if block.holes is None else block.holes
        for at in np.ndindex(block.pixels.shape[:3]):
            own = Estimate(found.mean[at], found.variance[at])
            self._add(block.pixels[at], own, holes[at], block.autocovariance[at[2], at[2]])

    def _add(self, pixels: Array, found: Estimate, holes: Array, lags: Array) -> None:
        lags = np.pad(lags, 1)
        row, column = np.array(lags.shape) // 2
        noise = lags[row, column]
        if min(pixels.shape) < _CELL or noise <= 0:
            return
        values, mean, variance, missing = (
            self._cut(one) for one in (pixels, found.mean, found.variance, holes)
        )
        ties = (values[..., 1:] == values[..., :-1]).mean(axis=(1, 2))
        kept = (ties < _MAX_TIES) & (missing.mean(axis=(1, 2)) < 0.02)
        removed = (values[kept] - mean[kept]) / np.sqrt(noise)
        power = np.mean(removed**2, axis=(1, 2))
        products = np.mean(removed[:, 1:] * removed[:, :-1], axis=(1, 2))
        products += np.mean(removed[..., 1:] * removed[..., :-1], axis=(1, 2))
        assumed = (lags[row + 1, column] + lags[row, column + 1]) / noise
        extra = (products / np.maximum(power, 1e-12) - assumed) / 2
        total = power + variance[kept].mean(axis=(1, 2)) / noise
        near = lags[row - 1 : row + 2, column - 1 : column + 2]
        expected = np.array([-1, 2, -1]) @ near @ np.array([-1, 2, -1])
        finest = np.mean(np.diff(np.diff(values[kept]), axis=1) ** 2, axis=(1, 2)) / expected
        self._cells.append(np.column_stack([power, total, extra, finest]))

    def _cut(self, plane: Array) -> Array:
        rows, columns = (side // _CELL for side in plane.shape)
        cells = plane[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL)
        down, across = np.divmod(np.arange(0, rows * columns, self._step), columns)
        return np.asarray(cells[down, :, across])

    @property
    def removed(self) -> Removed:
        if sum(map(len, self._cells)) < _MIN_CELLS:
            return Removed()
        power, total, extra, finest = np.concatenate(self._cells).T
        least, typical = np.quantile(total, [0.15, 0.5])
        flattest, finest = np.quantile(power, 0.95), np.quantile(finest, 0.15)
        return Removed(flattest, typical, least, np.median(extra), finest)

    @property
    def is_smoother(self) -> bool:
        return self.removed.extra_correlation > _MAX_EXTRA_CORRELATION

    def finding(self) -> str | None:
        """What is amiss, if anything."""
        found = self.removed
        if self.is_smoother:
            return "what was removed is smoother than the noise that was assumed"
        if found.total < _MIN_TOTAL or (found.finest < _MIN_REMOVED and not self.is_correlated):
            return "what was removed is much weaker than the noise that was assumed"
        if found.least_total < _MIN_TOTAL_IN_PARTS:
            return "in parts, what was removed is much weaker than the noise that was assumed"
        if found.total > _MAX_TOTAL:
            return "what was removed is much stronger than the noise that was assumed"
        if found.flattest < _MIN_REMOVED:
            return "little was removed, even where the picture is flattest"
        return None
