"""The check on the result: whether what was removed looks like the noise that was assumed.

Under the right model, the removed part's variance and the posterior variance add up to the noise's
everywhere; where the picture is flat nearly all of the noise is removed; and neighbours in the
removed part are no more alike than in the noise.
"""

import numpy as np

from hdphmt_core import Array, Estimate, NoisyBlock

_CELL = 16
_MIN_CELLS = 12
_MAX_CELLS = 20_000
# Past this share of equal neighbours, a cell is clipped, drawn, or has too few photons to judge.
_MAX_TIES = 0.35
# Limits that right models stay within.
_MIN_TOTAL, _MAX_TOTAL = 0.55, 1.8
_MIN_TOTAL_IN_PARTS = 0.3
_MIN_REMOVED = 0.4
_MAX_EXTRA_CORRELATION = 0.15


class ResidualCheck:
    """Gathers cells of every block, from any thread."""

    def __init__(self, expected_values: int = 0) -> None:
        self._cells: list[Array] = []
        self._step = 1 + expected_values // (_CELL**2 * _MAX_CELLS)

    def add(self, block: NoisyBlock, found: Estimate) -> None:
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
        self._cells.append(np.column_stack([power, total, extra]))

    def _cut(self, plane: Array) -> Array:
        rows, columns = (side // _CELL for side in plane.shape)
        cells = plane[: rows * _CELL, : columns * _CELL].reshape(rows, _CELL, columns, _CELL)
        down, across = np.divmod(np.arange(0, rows * columns, self._step), columns)
        return np.asarray(cells[down, :, across])

    def statistics(self) -> dict[str, float] | None:
        """In units of the noise that was assumed. None if too little was seen."""
        cells = np.concatenate(self._cells) if self._cells else np.zeros((0, 3))
        if len(cells) < _MIN_CELLS:
            return None
        power, total, extra = cells.T
        return {
            "removed": float(np.quantile(power, 0.95)),
            "total": float(np.median(total)),
            "total in parts": float(np.quantile(total, 0.15)),
            "extra correlation": float(np.median(extra)),
        }

    def finding(self) -> str | None:
        """What is amiss, if anything."""
        found = self.statistics()
        if found is None:
            return None
        if found["extra correlation"] > _MAX_EXTRA_CORRELATION:
            return "what was removed is smoother than the noise that was assumed"
        if found["total"] < _MIN_TOTAL:
            return "what was removed is much weaker than the noise that was assumed"
        if found["total in parts"] < _MIN_TOTAL_IN_PARTS:
            return "in parts, what was removed is much weaker than the noise that was assumed"
        if found["total"] > _MAX_TOTAL:
            return "what was removed is much stronger than the noise that was assumed"
        if found["removed"] < _MIN_REMOVED:
            return "little was removed, even where the picture is flattest"
        return None
