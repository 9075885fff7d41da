"""The compiled search for similar patches across planes. Values are float32."""

import numpy as np

from hdphmt_core import Array, compiled
from hdphmt_plugins.restore.add_rows import add_rows
from hdphmt_plugins.restore.group_kernels import GROUP, smallest
from hdphmt_plugins.restore.lanes import LANES


@compiled
def match_across_planes(
    guide: Array, energies: Array, references: Array, origins: Array, n_rows: int, n_columns: int
) -> Array:
    """For each of `references` (G, 3), the corners of the 32 nearest patches, (G, 32, 3).

    They are sought in windows of `n_rows` by `n_columns` corners at `origins` (G, P, 3), one of
    which holds the reference. `energies` are the sums of squares of all patches of `guide`
    (C, Z, H, W), so the two shapes give the patch's.
    """
    channels = len(guide)
    depth, side = guide.shape[1] - energies.shape[0] + 1, guide.shape[2] - energies.shape[1] + 1
    # A window is copied out with short rows, so that one row of lanes covers several of them.
    stride, height = n_columns + side - 1, n_rows + side - 1
    length = ((n_rows - 1) * stride + n_columns + LANES - 1) // LANES * LANES
    region = np.zeros(length + side * stride + LANES, np.float32)
    products = np.empty(length, np.float32)
    weights = np.empty((channels, depth, side, side), np.float32)
    area = n_rows * n_columns
    # Squared distances less the reference's energy, which is the same for all candidates.
    distances = np.full((origins.shape[1] * area + GROUP - 1) // GROUP * GROUP, np.inf, np.float32)
    members = np.empty((len(references), GROUP, 3), np.int64)
    for group in range(len(references)):
        z, y, x = references[group, 0], references[group, 1], references[group, 2]
        for channel, plane, row, column in np.ndindex(channels, depth, side, side):
            weights[channel, plane, row, column] = (
                -2 * guide[channel, z + plane, y + row, x + column]
            )
        for window in range(origins.shape[1]):
            first, top, left = (
                origins[group, window, 0],
                origins[group, window, 1],
                origins[group, window, 2],
            )
            products[:] = 0
            for channel, plane in np.ndindex(channels, depth):
                source = guide[channel, first + plane]
                for row in range(height):
                    for column in range(stride):
                        value = source[np.uint64(top + row), np.uint64(left + column)]
                        region[np.uint64(row * stride + column)] = value
                for start in range(0, length, LANES):
                    for line in range(side):
                        at = ((channel * depth + plane) * side + line) * side
                        add_rows(
                            products, start, weights, at, 1, region, start + line * stride, 1, side
                        )
            source = energies[first]
            for row in range(n_rows):
                for column in range(n_columns):
                    energy = source[np.uint64(top + row), np.uint64(left + column)]
                    distances[np.uint64(window * area + row * n_columns + column)] = (
                        energy + products[np.uint64(row * stride + column)]
                    )
            if first == z:
                distances[window * area + (y - top) * n_columns + x - left] = -np.inf
        nearest = smallest(distances, -energies[z, y, x])
        for member in range(GROUP):
            window, place = divmod(nearest[member], area)
            members[group, member, 0] = origins[group, window, 0]
            members[group, member, 1] = origins[group, window, 1] + place // n_columns
            members[group, member, 2] = origins[group, window, 2] + place % n_columns
    return members
