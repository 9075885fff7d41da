"""The compiled loops that find and filter groups of similar patches. Values are float32."""

import numpy as np

from hdphmt_core import Array, compiled, jit
from hdphmt_plugins.patches.rows import LANES, add_rows

# A group's scatter and its right-hand sides then fill one row of lanes together.
GROUP = LANES // 2
# Patches are sought in a window of this many rows and `LANES` columns.
SEARCH_ROWS = 56
_BISECTIONS = 16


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
    distances = np.empty(n_rows * LANES, np.float32)
    weights = np.empty((channels, side, side), np.float32)
    for group in range(len(references)):
        y, x = references[group, 0], references[group, 1]
        top = min(max(y - n_rows // 2, 0), energies.shape[0] - n_rows)
        left = min(max(x - n_columns // 2, 0), energies.shape[1] - n_columns)
        for channel, row, column in np.ndindex(channels, side, side):
            weights[channel, row, column] = -2 * guide[channel, y + row, x + column]
        for row in range(n_rows):
            target, source = distances[row * LANES :], energies[top + row, left:]
            for column in range(n_columns):
                target[column] = source[column]
            target[n_columns:LANES] = np.inf
            for channel in range(channels):
                for line in range(side):
                    start = (channel * height + top + row + line) * stride + left
                    at = (channel * side + line) * side
                    add_rows(distances, row * LANES, weights, at, 1, guide, start, 1, side)
        distances[(y - top) * LANES + x - left] = -np.inf
        nearest = _nearest(distances, -energies[y, x])
        for member in range(GROUP):
            members[group, member, 0] = top + nearest[member] // LANES
            members[group, member, 1] = left + nearest[member] % LANES
    return members


@jit
def _nearest(distances: Array, low: float) -> Array:
    """Positions of the 32 least `distances`, most of which are over `low`, the least first."""
    # The minima of 32 disjoint sets bound the answer, and bisection then needs only to count.
    minima = np.full(GROUP, np.inf, np.float32)
    sets = distances.reshape(-1, GROUP)
    for row in range(len(sets)):
        for column in range(sets.shape[1]):
            value = sets[row, column]
            minima[column] = value if value < minima[column] else minima[column]
    high, found = minima.max(), len(distances)
    for _ in range(_BISECTIONS):
        middle, count = np.float32(0.3 * low + 0.7 * high), np.int32(0)
        for position in range(len(distances)):
            count = np.int32(count + (distances[position] <= middle))
        if count < GROUP:
            low = float(middle)
        else:
            high, found = middle, int(count)
        if found < GROUP + 12:
            break
    # An insertion sort of the few that are left, in which the last slot is scratch.
    positions, values = np.zeros(GROUP + 1, np.int64), np.full(GROUP + 1, np.inf, np.float32)
    size = 0
    for position in range(len(distances)):
        if distances[position] <= high:
            slot, size = size, min(size + 1, GROUP)
            while slot > 0 and values[slot - 1] > distances[position]:
                positions[slot], values[slot] = positions[slot - 1], values[slot - 1]
                slot -= 1
            positions[slot], values[slot] = position, distances[position]
    return positions[:GROUP]


@compiled
def filter_groups(
    noisy: Array,
    pilot: Array,
    members: Array,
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
    estimates and the sums of the weights, (2, H, W). `window` (side, side) weights the pixels.
    """
    side, area = len(window), window.size
    sums = np.zeros((2, noisy.shape[0], noisy.shape[1]), np.float32)
    basis, centre = np.zeros((GROUP, LANES), np.float32), np.zeros(LANES, np.float32)
    patches, system = np.zeros_like(basis), np.zeros_like(basis)
    whitened = np.zeros_like(basis) if len(precision) else basis
    columns = np.empty((LANES, LANES), np.float32)
    for group in range(len(members)):
        _gather(pilot, members[group], side, basis)
        _gather(noisy, members[group], side, patches)
        _centre(basis, patches, centre, mean_gains[group], leak)
        if len(precision):
            whitened[:] = 0
            for at in range(0, GROUP * LANES, LANES):
                add_rows(whitened, at, basis, at, 1, precision, 0, LANES, area)
        # By Woodbury's identity the estimates are combinations of the basis, found in 32 unknowns.
        for member in range(GROUP):
            for pixel in range(area):
                columns[pixel, member] = basis[member, pixel]
                columns[pixel, GROUP + member] = patches[member, pixel]
        system[:] = 0
        for at in range(0, GROUP * LANES, LANES):
            add_rows(system, at, whitened, at, 1, columns, 0, LANES, area)
        trust = window / np.float32(1 + _solve(system, ridge))
        for member in range(GROUP):
            for pixel in range(LANES):
                patches[member, pixel] = centre[pixel]
            add_rows(patches, member * LANES, system, GROUP + member, LANES, basis, 0, LANES, GROUP)
        for member in range(GROUP):
            top, left = members[group, member, 0], members[group, member, 1]
            for row in range(side):
                for column in range(side):
                    y, x, weight = (
                        np.uint64(top + row),
                        np.uint64(left + column),
                        trust[row, column],
                    )
                    sums[0, y, x] += weight * patches[member, np.uint64(row * side + column)]
                    sums[1, y, x] += weight
    return sums


@jit
def _gather(plane: Array, corners: Array, side: int, patches: Array) -> None:
    for member in range(GROUP):
        top, left = corners[member, 0], corners[member, 1]
        for row in range(side):
            for column in range(side):
                value = plane[np.uint64(top + row), np.uint64(left + column)]
                patches[member, np.uint64(row * side + column)] = value


@jit
def _centre(basis: Array, patches: Array, centre: Array, mean_gain: float, leak: float) -> None:
    """Set `centre` to the group's mean, and turn both sets of patches into deviations."""
    means = np.zeros((2, LANES), np.float32)
    share = np.full(1, 1 / GROUP, np.float32)
    add_rows(means, 0, share, 0, 0, basis, 0, LANES, GROUP)
    add_rows(means, LANES, share, 0, 0, patches, 0, LANES, GROUP)
    for pixel in range(LANES):
        centre[pixel] = means[0, pixel] + mean_gain * (means[1, pixel] - means[0, pixel])
    for member in range(GROUP):
        for pixel in range(len(centre)):
            smooth = basis[member, pixel] - means[0, pixel]
            residual = patches[member, pixel] - means[1, pixel] - smooth
            basis[member, pixel] = smooth + np.float32(leak) * residual
            patches[member, pixel] -= centre[pixel]


@jit
def _solve(system: Array, ridge: float) -> float:
    """Turn [A | B] (32, 64) into [. | (A + ridge I)^-1 B]; return about its effective rank."""
    factors, inverse_pivots = np.empty(GROUP, np.float32), np.empty(GROUP, np.float32)
    freedom = 0.0
    for row in range(GROUP):
        # Rounding in A grows with its entries, and must not be left to outweigh the ridge.
        least = ridge + 1e-5 * system[row, row]
        system[row, row] += least
        for above in range(row):
            factors[above] = -system[above, row] * inverse_pivots[above]
        add_rows(system, row * LANES, factors, 0, 1, system, 0, LANES, row)
        inverse_pivots[row] = 1 / max(system[row, row], least)
        freedom += 1 - ridge * inverse_pivots[row]
    for row in range(GROUP - 1, -1, -1):
        for below in range(GROUP):
            factors[below] = -system[row, below]
        add_rows(
            system,
            row * LANES,
            factors,
            row + 1,
            1,
            system,
            (row + 1) * LANES,
            LANES,
            GROUP - 1 - row,
        )
        scale = inverse_pivots[row]
        for column in range(GROUP):
            system[row, column] = 0
            system[row, GROUP + column] *= scale
    return freedom
