"""What the states of a segmentation look like in the data, whatever the emission."""

from collections.abc import Sequence

import attrs
import numpy as np

from hdphmt_core import Array, Observed, storable


@storable("state-summary")
@attrs.frozen(eq=False)
class StateSummary:
    """For each state, its `rows` and the share of their children that `stay` in it, both (K,); and
    the `mean` and `std` of its values, (K, D). NaN where there is nothing to average."""

    rows: Array
    stay: Array
    mean: Array
    std: Array

    @classmethod
    def of(cls, observed: Observed, states: Array, n_states: int) -> "StateSummary":
        parent = observed.forest.parent
        above, below = states[parent[parent >= 0]], states[parent >= 0]

        def averages(values: Array, groups: Array) -> Array:
            sums, counts = np.zeros((2, n_states, *values.shape[1:]))
            np.add.at(sums, groups, np.nan_to_num(values))
            np.add.at(counts, groups, ~np.isnan(values))
            return np.asarray(sums / np.where(counts > 0, counts, np.nan))

        mean = averages(observed.values, states)
        std = np.sqrt(averages((observed.values - mean[states]) ** 2, states))
        stay = averages((above == below).astype(float), above)
        return cls(np.bincount(states, minlength=n_states), stay, mean, std)

    def table(self, columns: Sequence[str]) -> str:
        lines = [["state", "rows", "share", "stay", *(f"{name} (sd)" for name in columns)]]
        for state, rows in enumerate(self.rows):
            moments = zip(self.mean[state], self.std[state], strict=True)
            shares = f"{rows / self.rows.sum():.1%}", f"{self.stay[state]:.2f}"
            cells = [str(state), str(rows), *shares, *(f"{m:.4g} ({s:.2g})" for m, s in moments)]
            lines.append(["-" if cell.startswith("nan") else cell for cell in cells])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
