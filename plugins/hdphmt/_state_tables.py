"""Tables of what a segmentation says: visits to states, transitions and dwell times."""

import numpy as np
import pandas as pd

from hdphmt_core import Array, Forest, InputError
from hdphmt_plugins.segment.rows import unbranched


def visits(forest: Forest, states: Array) -> pd.DataFrame:
    """Each run of one state along an unbranched line of rows."""
    order, bounds = unbranched(forest)
    starts = np.union1d(bounds[:-1], np.flatnonzero(np.diff(states[order])) + 1)
    ends = np.append(starts[1:], len(order))
    return pd.DataFrame(
        {
            "sequence": forest.ancestry()[0][order[starts]],
            "state": states[order[starts]],
            "first": order[starts],
            "last": order[ends - 1],
            "length": ends - starts,
            "whole": ~np.isin(starts, bounds) & ~np.isin(ends, bounds),
        }
    )


def transition_table(matrices: Array, level: float) -> pd.DataFrame:
    """From posterior draws (draws, directions, K, K)."""
    mean = matrices.mean(axis=0)
    return _summarised(
        matrices, level, ["direction", "from", "to"], mean / mean.sum(axis=-1, keepdims=True)
    )


def dwell_table(matrices: Array, level: float) -> pd.DataFrame:
    """The median, since the mean of 1 / (1 - p) need not exist."""
    with np.errstate(divide="ignore"):
        times = 1 / (1 - np.diagonal(matrices, axis1=2, axis2=3))
    middle = np.quantile(times, 0.5, axis=0, method="nearest")
    return _summarised(times, level, ["direction", "state"], middle)


def _summarised(draws: Array, level: float, axes: list[str], estimate: Array) -> pd.DataFrame:
    if not 0 < level < 1:
        raise InputError(f"level must be between 0 and 1, as in 0.9, not {level!r}.")
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="nearest")
    index = pd.MultiIndex.from_product(list(map(range, estimate.shape)), names=axes)
    columns = {"estimate": estimate.ravel(), "low": low.ravel(), "high": high.ravel()}
    table = pd.DataFrame(columns, index)
    return table.droplevel("direction") if len(estimate) == 1 else table
