"""What the states of a segmentation look like in the data, whatever the emission."""

from collections.abc import Mapping, Sequence
from functools import partial

import attrs
import numpy as np

from hdphmt_core import Array, Emission, Observed, storable
from hdphmt_plugins.emissions.column_family import ColumnFamily, moments
from hdphmt_plugins.emissions.product import families_of


@storable("state-summary")
@attrs.frozen(eq=False)
class StateSummary:
    """For each state, its `rows` and the share of their children that `stay` in it, both (K,); and
    the `mean` and `std` of its values, (K, D). NaN where there is nothing to average. An angle's
    are circular, and a column of categories has its commonest one and that one's share."""

    rows: Array
    stay: Array
    mean: Array
    std: Array

    @classmethod
    def of(
        cls, observed: Observed, states: Array, n_states: int, emission: Emission
    ) -> "StateSummary":
        parent = observed.forest.parent
        above, below = states[parent[parent >= 0]], states[parent >= 0]

        def averages(values: Array, groups: Array) -> Array:
            counts = np.bincount(groups, ~np.isnan(values), n_states)
            sums = np.bincount(groups, np.nan_to_num(values), n_states)
            return np.asarray(sums / np.where(counts > 0, counts, np.nan))

        mean, std = np.empty((2, n_states, observed.values.shape[1]))
        for family, columns in families_of(emission, mean.shape[1]):
            for own, at in enumerate(columns):
                summarise = (
                    partial(family.summarise, own) if isinstance(family, ColumnFamily) else moments
                )
                mean[:, at], std[:, at] = summarise(
                    observed.values[:, at], partial(averages, groups=states)
                )
        stay = averages((above == below).astype(float), above)
        return cls(np.bincount(states, minlength=n_states), stay, mean, std)

    def table(self, columns: Sequence[str], words: Mapping[int, Sequence[str]]) -> str:
        """`words` are those of some columns, by position."""

        def described(at: int, mean: float, std: float) -> str:
            if at in words and np.isfinite(mean):
                return f"{words[at][int(mean)]} ({std:.0%})"
            return f"{mean:.4g} ({std:.2g})"

        titles = (f"{name} ({'share' if at in words else 'sd'})" for at, name in enumerate(columns))
        lines = [["state", "rows", "share", "stay", *titles]]
        for state, rows in enumerate(self.rows):
            moments = map(described, range(len(columns)), self.mean[state], self.std[state])
            shares = f"{rows / self.rows.sum():.1%}", f"{self.stay[state]:.2f}"
            cells = [str(state), str(rows), *shares, *moments]
            lines.append(["-" if cell.split()[0] == "nan" else cell for cell in cells])
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
