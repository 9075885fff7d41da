"""The compiled loops that filter groups of similar patches, and pixels. Values are float32."""

import numpy as np

from hdphmt_core import Array, compiled, jit
from hdphmt_plugins.restore.vector_code import (
    BLOCK_ROWS,
    LANES,
    TILE,
    add_4,
    add_8,
    add_product,
    add_product_half,
    add_rows,
    add_rows_half,
    aligned_zeros,
    copy_4,
    copy_8,
    dot_5_by_20,
    multiply,
    transpose,
)

# A group's scatter and its right-hand sides then fill one row of lanes together.
GROUP = LANES // 2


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

    `members` (G, 32) are the groups' flat corners. The mean moves from the pilot's towards the
    noisy one by `mean_gains` (G,). The covariance is the scatter of the pilot plus `leak` of the
    residual, over `ridge`. The noise has unit variance and `precision` (64, 64), which is empty if
    it is white. Returns the weighted sums of the estimates and the sums of the weights, (2, H, W).
    A patch takes the `rows` (R,) below its corner, which lie in several planes if those are set one
    above the other. `window` (R, 4 or 8) weights its pixels.
    """
    side, area, width = window.shape[1], window.size, noisy.shape[1]
    sums = np.zeros((2, noisy.shape[0], width), np.float32)
    basis, patches, system = aligned_zeros(GROUP), aligned_zeros(GROUP), aligned_zeros(GROUP)
    solved, columns, means = aligned_zeros(GROUP), aligned_zeros(LANES), aligned_zeros(3)
    whitened = aligned_zeros(GROUP) if len(precision) else basis
    lines = rows * width
    taper, weights = window.ravel(), np.zeros(LANES, np.float32)
    flat_pilot, flat_noisy, flat_sums = pilot.ravel(), noisy.ravel(), sums.reshape(2, -1)
    totals, total_weights, flat_patches = flat_sums[0], flat_sums[1], patches.reshape(patches.size)
    for group in range(len(members)):
        starts = members[group]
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
            else:
                copy_4(patches, target, flat, source)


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
            else:
                add_4(flat, target, patches, source)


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


# A class's filter reads 5 x 5 pixels of four planes, and 3 x 3 of two more, this far apart.
NEAR_REACH, NEAR_TAPS, FAR_STEP = 2, 100, 4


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
