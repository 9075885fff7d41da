"""The compiled loops that find groups of similar patches and filter them. Values are float32."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from hdphmt_core import Array, compiled, jit
from hdphmt_plugins.restore.vector_code import (
    BLOCK_ROWS,
    CORRELATED_ROWS,
    LANES,
    TILE,
    add_4,
    add_8,
    add_product,
    add_product_half,
    add_rows,
    add_rows_half,
    aligned_zeros,
    bits_at_most,
    copy_4,
    copy_8,
    correlate_4,
    correlate_8,
    count_bits,
    dot_5_by_20,
    multiply,
    transpose,
)

# A group's scatter and its right-hand sides then fill one row of lanes together.
GROUP = LANES // 2
_BISECTIONS = 16


@jit
def smallest(distances: Array, low: float) -> Array:
    """Positions of the 32 least `distances`, most of which are over `low`, the least first."""
    whole = len(distances) // LANES * LANES
    # The minima of 32 disjoint sets bound the answer, and bisection then needs only to count.
    minima = np.full(GROUP, np.inf, np.float32)
    sets = distances.reshape(-1, GROUP)
    for row in range(len(sets)):
        for column in range(sets.shape[1]):
            value = sets[row, column]
            minima[column] = value if value < minima[column] else minima[column]
    high, found = minima[0], len(distances)
    for least in minima:
        high = least if least > high else high
    for _ in range(_BISECTIONS):
        middle, count = np.float32(0.3 * low + 0.7 * high), 0
        for start in range(0, whole, LANES):
            count += count_bits(bits_at_most(distances, start, middle))
        if count < GROUP:
            low = float(middle)
        else:
            high, found = middle, count
        if found < GROUP + 8:
            break
    # An insertion sort of the few that are left, in which the last slot is scratch.
    positions, values = np.zeros(GROUP + 1, np.int64), np.full(GROUP + 1, np.inf, np.float32)
    size = 0
    for start in range(0, len(distances), LANES):
        bits = bits_at_most(distances, start, high) if start < whole else (1 << GROUP) - 1
        while bits:
            position, bits = start + trailing_zeros(bits), bits & (bits - 1)
            value, slot, size = distances[position], size, min(size + 1, GROUP)
            while slot > 0 and values[slot - 1] > value:
                positions[slot], values[slot] = positions[slot - 1], values[slot - 1]
                slot -= 1
            positions[slot], values[slot] = position, value
    return positions[:GROUP]


@compiled
def filter_groups(
    noisy: Array,
    pilot: Array,
    members: Array,
    rows: Array,
    window: Array,
    precision: Array,
    mean_gains: Array,
    leak: float,
    ridge: float,
) -> Array:
    """Wiener-filter each group of `noisy` (H, W) with a Gaussian fitted to it in `pilot`.

    The mean moves from the pilot's towards the noisy one by `mean_gains` (G,). The covariance is
    the scatter of the pilot plus `leak` of the residual, over `ridge`. The noise has unit variance
    and `precision` (64, 64), which is empty if it is white. Returns the weighted sums of the
    estimates and the sums of the weights, (2, H, W). A patch takes the `rows` (R,) below its
    corner, which lie in several planes if those are set one above the other, and `window` (R, side)
    weights its pixels.
    """
    side, area, width = window.shape[1], window.size, noisy.shape[1]
    sums = np.zeros((2, noisy.shape[0], width), np.float32)
    basis, patches, system = aligned_zeros(GROUP), aligned_zeros(GROUP), aligned_zeros(GROUP)
    solved, columns, means = aligned_zeros(GROUP), aligned_zeros(LANES), aligned_zeros(3)
    whitened = aligned_zeros(GROUP) if len(precision) else basis
    starts, lines = np.empty(GROUP, np.int64), rows * width
    taper, weights = window.ravel(), np.zeros(LANES, np.float32)
    flat_pilot, flat_noisy, flat_sums = pilot.ravel(), noisy.ravel(), sums.reshape(2, -1)
    totals, total_weights, flat_patches = flat_sums[0], flat_sums[1], patches.reshape(patches.size)
    for group in range(len(members)):
        for member in range(GROUP):
            starts[member] = members[group, member, 0] * width + members[group, member, 1]
        _gather(flat_pilot, starts, lines, side, basis)
        _gather(flat_noisy, starts, lines, side, patches)
        _centre(basis, patches, means, mean_gains[group], leak)
        # By Woodbury's identity the estimates are combinations of the basis, found in 32 unknowns.
        for pixel in range(0, area, TILE):
            for member in range(0, GROUP, TILE):
                transpose(columns, pixel * LANES + member, basis, member * LANES + pixel)
                transpose(columns, pixel * LANES + GROUP + member, patches, member * LANES + pixel)
        for at in range(0, GROUP * LANES, BLOCK_ROWS * LANES):
            if len(precision):
                multiply(whitened, at, basis, at, LANES, 1, precision, 0, LANES, area)
            multiply(system, at, whitened, at, LANES, 1, columns, 0, LANES, area)
        share = np.float32(1 / (1 + _solve(system, solved, ridge)))
        for member in range(0, GROUP, BLOCK_ROWS):
            at = GROUP + member
            multiply(patches, member * LANES, solved, at, 1, LANES, basis, 0, LANES, GROUP)
        for pixel in range(area):
            weights[pixel] = share * taper[pixel]
        for member in range(GROUP):
            for pixel in range(len(weights)):
                patches[member, pixel] = weights[pixel] * (means[2, pixel] - patches[member, pixel])
        _scatter(totals, starts, lines, side, flat_patches, LANES)
        _scatter(total_weights, starts, lines, side, weights, 0)
    return sums


@jit
def _gather(flat: Array, starts: Array, lines: Array, side: int, patches: Array) -> None:
    for row in range(len(lines)):
        line = lines[row]
        for member in range(GROUP):
            target, source = member * LANES + row * side, starts[member] + line
            if side == 8:
                copy_8(patches, target, flat, source)
            elif side == 4:
                copy_4(patches, target, flat, source)
            else:
                for column in range(side):
                    patches[member, row * side + column] = flat[source + column]


@jit
def _scatter(
    flat: Array, starts: Array, lines: Array, side: int, patches: Array, step: int
) -> None:
    """Add to a plane each member's patch, which starts `step` after the last one's."""
    for member in range(GROUP):
        start = starts[member]
        for row in range(len(lines)):
            target, source = start + lines[row], member * step + row * side
            if side == 8:
                add_8(flat, target, patches, source)
            elif side == 4:
                add_4(flat, target, patches, source)
            else:
                for column in range(side):
                    flat[target + column] += patches[source + column]


@jit
def _centre(basis: Array, patches: Array, means: Array, mean_gain: float, leak: float) -> None:
    """Turn both sets of patches into deviations. `means` (3, 64) gets theirs, and the group's."""
    share = np.full(1, 1 / GROUP, np.float32)
    means[:2] = 0
    add_rows(means, 0, share, 0, 0, basis, 0, LANES, GROUP)
    add_rows(means, LANES, share, 0, 0, patches, 0, LANES, GROUP)
    for pixel in range(means.shape[1]):
        means[2, pixel] = means[0, pixel] + mean_gain * (means[1, pixel] - means[0, pixel])
    for member in range(GROUP):
        for pixel in range(means.shape[1]):
            smooth = basis[member, pixel] - means[0, pixel]
            residual = patches[member, pixel] - means[1, pixel] - smooth
            basis[member, pixel] = smooth + np.float32(leak) * residual
            patches[member, pixel] -= means[2, pixel]


@jit
def _solve(system: Array, solved: Array, ridge: float) -> float:
    """From [A | B] (32, 64), which is spent, make `solved` [. | -(A + ridge I)^-1 B], by a blocked
    LDL factorisation. Returns about the effective rank of A."""
    freedom = 0.0
    for first in range(0, GROUP, BLOCK_ROWS):
        for row in range(first, first + BLOCK_ROWS):
            # Rounding in A grows with its entries, and must not be left to outweigh the ridge.
            solved[row, 0] = ridge + 1e-5 * system[row, row]
        add_product(system, first * LANES, solved, first, 1, LANES, system, 0, LANES, first)
        for row in range(first, first + BLOCK_ROWS):
            done = first * LANES
            add_rows(
                system, row * LANES, solved, done + row, LANES, system, done, LANES, row - first
            )
            scale = np.float32(-1) / (max(system[row, row], np.float32(0)) + solved[row, 0])
            freedom += 1 + ridge * scale
            for column in range(system.shape[1]):
                solved[row, column] = scale * system[row, column]
    for end in range(GROUP, 0, -BLOCK_ROWS):
        at, done = (end - BLOCK_ROWS) * LANES, end * LANES + GROUP
        count = GROUP - end
        add_product_half(solved, at + GROUP, solved, at + end, LANES, 1, solved, done, LANES, count)
        for below in range(end - 1, end - BLOCK_ROWS, -1):
            at, done = (below - 1) * LANES, below * LANES + GROUP
            add_rows_half(
                solved, at + GROUP, solved, at + below, 1, solved, done, LANES, end - below
            )
    return freedom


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
    offsets = np.zeros(len(filters), np.float32)
    for number in range(len(filters)):
        for tap in range(0, n_taps, 2):
            offsets[number] += filters[number, tap] * (tap >= NEAR_TAPS or tap % 4 == 0)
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
