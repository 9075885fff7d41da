"""The compiled search for similar patches, in a picture or across planes. Values are float32."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hdphmt_core import Array, compiled, jit
from hdphmt_plugins.restore.groups.kernels import GROUP
from hdphmt_plugins.restore.vector_code import (
    CORRELATED_ROWS,
    LANES,
    TILE,
    aligned_zeros,
    bits_above,
    correlate_4,
    correlate_8,
    count_above,
    maxima,
    sum_16,
)

# Windows are scored in whole tiles, which may read this far under a plane and beside it. The spare
# columns also keep rows of 512 pixels from competing for the same sets of the cache.
SPARE = CORRELATED_ROWS, TILE
# Runs this far apart put different columns of a window in each lane. Near patches often share one.
_SKEW = LANES + 3


@compiled
def match_patches(
    guide: Array, biases: Array, references: Array, offsets: Array, n_rows: int, n_columns: int
) -> Array:
    """For each of `references` (G, 3), the corners of the 32 nearest patches, (G, 32).

    They are sought in windows of `n_rows` by `n_columns` corners, at `offsets` (P, 3) from the
    reference and moved inside the plane. One of them holds the reference. `biases` are minus half
    the sums of squares of all patches of `guide` (C, Z, H, W), so the two shapes give the patch's.
    Its side is 4 or 8. The last `SPARE` rows and columns lie in no window, and a corner is a flat
    place in the planes without them.
    """
    (channels, count, height, width), (n_planes, tall, wide) = guide.shape, biases.shape
    depth, side = count - n_planes + 1, width - wide + 1
    rows, pitch = -(-n_rows // CORRELATED_ROWS) * CORRELATED_ROWS, -(-n_columns // TILE) * TILE
    area, n_windows = rows * pitch, len(offsets)
    own_height, own_width = height - SPARE[0], width - SPARE[1]
    # The product with the reference, plus the bias, falls as the distance grows.
    scores, beyond = (
        aligned_zeros(n_windows * area // LANES).ravel(),
        aligned_zeros(area // LANES).ravel(),
    )
    window_of, step_of = np.empty(scores.size, np.uint32), np.empty(scores.size, np.uint32)
    for row in range(rows):
        for column in range(pitch):
            beyond[row * pitch + column] = 0 if row < n_rows and column < n_columns else -np.inf
            for window in range(n_windows):
                at = window * area + row * pitch + column
                window_of[at], step_of[at] = window, row * own_width + column
    values, places = aligned_zeros(3), np.zeros((3, LANES), np.uint32)
    members, corners = np.empty((len(references), GROUP), np.int64), np.empty(n_windows, np.int64)
    for group in range(len(references)):
        z, y, x = references[group, 0], references[group, 1], references[group, 2]
        for window in range(n_windows):
            first, table = z + offsets[window, 0], window * area
            top = max(min(y + offsets[window, 1], tall - SPARE[0] - n_rows), 0)
            left = max(min(x + offsets[window, 2], wide - SPARE[1] - n_columns), 0)
            corners[window] = (first * own_height + top) * own_width + left
            for row in range(rows):
                at, start = row * pitch, (first * tall + top + row) * wide + left
                for column in range(0, pitch, TILE):
                    sum_16(scores, table + at + column, biases, start + column, beyond, at + column)
            for layer in range(channels * depth):
                plane = layer // depth * count + layer % depth
                patch = ((plane + z) * height + y) * width + x
                for row in range(0, rows, CORRELATED_ROWS):
                    at = table + row * pitch
                    start = ((plane + first) * height + top + row) * width + left
                    for step in range(0, pitch, TILE):
                        if side == 8:
                            correlate_8(scores, at + step, pitch, guide, patch, start + step, width)
                        else:
                            correlate_4(scores, at + step, pitch, guide, patch, start + step, width)
            if first == z:
                scores[table + (y - top) * pitch + x - left] = np.inf
        _find_greatest(scores, values, places)
        for member in range(GROUP):
            place = places[0, member]
            members[group, member] = corners[window_of[place]] + step_of[place]
    return members


@jit
def _find_greatest(scores: Array, values: Array, places: Array) -> None:
    """Start `places` (3, 64) with those of the 32 greatest `scores`. `values` are scratch."""
    # The maxima of disjoint sets give a bound that few other scores pass.
    maxima(values, scores, _SKEW, (len(scores) - LANES) // _SKEW + 1)
    bound, size = _keep_greatest(values, places, LANES), 0
    bound = np.nextafter(bound, np.float32(-np.inf))
    for start in range(0, len(scores), LANES):
        bits = bits_above(scores, start, bound)
        while bits:
            place, bits = np.uint64(start + trailing_zeros(bits)), bits & (bits - 1)
            values[0, size], places[0, size] = scores[place], place
            size += 1
            if size == LANES:
                bound, size = _keep_greatest(values, places, size), GROUP
    _keep_greatest(values, places, size)


@jit
def _keep_greatest(values: Array, places: Array, size: int) -> np.float32:
    """Put the greatest 32 of `size` entries first, in order, and return the least of those.

    Each entry's rank is counted, since a sort's branches would be coin tosses.
    """
    count_above(values, 2 * LANES, values, size)
    for rank in range(places.shape[1]):
        places[2, rank] = rank  # the next free slot among those that tie
    for at in range(size):
        tie = np.uint32(values[2, at])
        slot = places[2, tie]
        values[1, slot], places[1, slot], places[2, tie] = values[0, at], places[0, at], slot + 1
    for at in range(GROUP):
        values[0, at], places[0, at] = values[1, at], places[1, at]
    return np.float32(values[0, GROUP - 1])
