"""The compiled search for similar patches, and the correction's filters. Values are float32."""

import numpy as np

from hdphmt_core import Array, compiled
from hdphmt_plugins.restore.groups.filter_kernels import GROUP, smallest
from hdphmt_plugins.restore.lanes import (
    CORRELATED_ROWS,
    LANES,
    add_rows,
    aligned_zeros,
    correlate_4,
    correlate_8,
    dot_5_by_20,
)

# Patches are sought in a window of this many rows and `LANES` columns.
SEARCH_ROWS = 56
# A class's filter reads 5 x 5 pixels of four planes, and 3 x 3 of two more, this far apart.
NEAR_REACH, NEAR_TAPS, FAR_STEP = 2, 100, 4


@compiled
def match_patches(guide: Array, energies: Array, references: Array, side: int) -> Array:
    """For each of `references` (G, 2), the corners of the 32 nearest patches, (G, 32, 2).

    `energies` (h, w) are the sums of squares of all patches, and `guide` (C, H, W + 64) has spare
    columns to read past its end. The reference itself is always among the results.
    """
    channels, height, stride = guide.shape
    n_rows, n_columns = min(SEARCH_ROWS, energies.shape[0]), min(LANES, energies.shape[1])
    members = np.empty((len(references), GROUP, 2), np.int64)
    # Squared distances less the reference's energy, which is the same for all candidates.
    table = aligned_zeros(n_rows)
    distances = table.reshape(table.size)
    blocked = n_rows // CORRELATED_ROWS * CORRELATED_ROWS if side in (4, 8) else 0
    weights = np.empty((channels, side, side), np.float32)
    for group in range(len(references)):
        y, x = references[group, 0], references[group, 1]
        top = min(max(y - n_rows // 2, 0), energies.shape[0] - n_rows)
        left = min(max(x - n_columns // 2, 0), energies.shape[1] - n_columns)
        for channel, row, column in np.ndindex(channels, side, side):
            weights[channel, row, column] = -2 * guide[channel, y + row, x + column]
        for row in range(n_rows):
            for column in range(n_columns):
                table[row, column] = energies[np.uint64(top + row), np.uint64(left + column)]
            for column in range(n_columns, LANES):
                table[row, column] = np.inf
        for channel in range(channels):
            at, start = channel * side * side, (channel * height + top) * stride + left
            for row in range(0, blocked, CORRELATED_ROWS):
                if side == 8:
                    correlate_8(
                        table, row * LANES, weights, at, guide, start + row * stride, stride
                    )
                else:
                    correlate_4(
                        table, row * LANES, weights, at, guide, start + row * stride, stride
                    )
            for row in range(blocked, n_rows):
                for line in range(side):
                    source = start + (row + line) * stride
                    add_rows(
                        table, row * LANES, weights, at + line * side, 1, guide, source, 1, side
                    )
        distances[(y - top) * LANES + x - left] = -np.inf
        nearest = smallest(distances, -energies[y, x])
        for member in range(GROUP):
            members[group, member, 0] = top + nearest[member] // LANES
            members[group, member, 1] = left + nearest[member] % LANES
    return members


@compiled
def filter_by_class(near: Array, far: Array, classes: Array, filters: Array) -> Array:
    """Each pixel's own filter, (H, W), on 5 x 5 of `near` and a sparse 3 x 3 of `far`.

    Those are (H + 4, W + 4, 4) and (H + 8, W + 8, 2). The filters' first channel is taken less its
    middle value, so that brightness has no say.
    """
    height, width = classes.shape
    near_row, far_row, n_taps = 4 * near.shape[1], 2 * far.shape[1], filters.shape[1]
    found, sparse = np.empty((height, width), np.float32), far.ravel()
    offsets = filters[:, :NEAR_TAPS:4].sum(axis=1) + filters[:, NEAR_TAPS::2].sum(axis=1)
    for y in range(height):
        for x in range(width):
            number = classes[y, x]
            total = dot_5_by_20(filters, number * n_taps, near, y * near_row + 4 * x, near_row)
            for row in range(3):
                start = (y + FAR_STEP * row) * far_row + 2 * x
                for lane in range(6):
                    place = np.uint64(start + lane // 2 * 2 * FAR_STEP + lane % 2)
                    total += filters[number, NEAR_TAPS + 6 * row + lane] * sparse[place]
            found[y, x] = total - offsets[number] * near[y + NEAR_REACH, x + NEAR_REACH, 0]
    return found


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
