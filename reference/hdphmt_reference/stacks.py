"""The kernel of the pass over neighbouring planes, by its definition."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hdphmt_reference import Array
from hdphmt_reference.patches import GROUP


def match_across_planes(
    guide: Array, energies: Array, references: Array, origins: Array, n_rows: int, n_columns: int
) -> Array:
    """The corners of the patches nearest to each reference, within its windows."""
    sides = np.array(guide.shape[1:]) - energies.shape + 1
    patches = sliding_window_view(np.moveaxis(guide, 0, -1).astype(float), sides, (0, 1, 2))
    steps = np.array(list(np.ndindex(1, n_rows, n_columns)))
    members = np.empty((len(references), GROUP, 3), np.int64)
    for group, reference in enumerate(references):
        corners = (origins[group, :, None] + steps).reshape(-1, 3)
        distances = ((patches[*corners.T] - patches[*reference]) ** 2).sum(axis=(1, 2, 3, 4))
        distances[(corners == reference).all(axis=1)] = -1
        members[group] = corners[np.argsort(distances, kind="stable")[:GROUP]]
    return members
