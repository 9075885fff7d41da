"""Vector operations on flat positions in float32 arrays, for the denoiser's kernels.

Small products keep their sums in registers. LLVM would store them after each row, and the BLAS
takes longer to start than these products take to run.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import cgutils

from hdphmt_core import Array, Code, instruction, jit

LANES = 64
# The side of the squares that `transpose` takes, which is also a cache line of float32.
TILE = 16


def _move(width: int, adds: bool) -> Callable[..., None]:
    def emit(code: Code, out: Any, out_at: Any, source: Any, source_at: Any) -> None:
        target, values = code.at(out, out_at), code.load(code.at(source, source_at), width)
        code.store(target, code.builder.fadd(code.load(target, width), values) if adds else values)

    return instruction(emit)


def _emit_transpose(code: Code, out: Any, out_at: Any, source: Any, source_at: Any) -> None:
    rows = [code.load(code.at(source, source_at, row * LANES), TILE) for row in range(TILE)]
    half = TILE // 2
    zips = [[start + lane // 2 + lane % 2 * TILE for lane in range(TILE)] for start in (0, half)]
    for _ in range(TILE.bit_length() - 1):  # as many perfect shuffles transpose a square
        rows = [code.shuffle(rows[n], rows[n + half], lanes) for n in range(half) for lanes in zips]
    for row, values in enumerate(rows):
        code.store(code.at(out, out_at, row * LANES), values)


def _emit_bits(code: Code, values: Any, at: Any, limit: Any) -> Any:
    return code.bits(code.load(code.at(values, at), LANES), ">", limit)


def _emit_count(code: Code, out: Any, out_at: Any, values: Any, size: Any) -> None:
    own, counts, builder = code.load(values, LANES), code.variable(code.zeros(LANES)), code.builder
    with cgutils.for_range(builder, size) as loop:
        is_above = builder.fcmp_ordered(
            ">", code.broadcast(code.at(values, loop.index), LANES), own
        )
        before = builder.load(counts)
        builder.store(builder.select(is_above, builder.fadd(before, own.type(1.0)), before), counts)
    code.store(code.at(out, out_at), builder.load(counts))


# f(out, out_at, source, source_at) copies or adds 8 or 4 values,
copy_8, copy_4, add_8, add_4 = (_move(width, adds) for adds in (False, True) for width in (8, 4))
# or transposes a square of `TILE` between arrays whose rows are 64 long.
transpose = instruction(_emit_transpose)
# f(values, at, limit) compares 64 values with a limit, and gives one bit for each.
bits_above = instruction(_emit_bits, int)
# f(out, at, values, size) counts, for each of 64 values, those of the first `size` that exceed it.
count_above = instruction(_emit_count)


@jit
def aligned_zeros(n_rows: int) -> Array:
    """(n_rows, 64), starting on a cache line: a vector that straddles two takes twice as long."""
    memory = np.zeros(n_rows * LANES + TILE, np.float32)
    start = -np.int64(memory.ctypes.data // 4) % TILE
    return memory[start : start + n_rows * LANES].reshape(n_rows, LANES)


# The rows that `multiply` and `add_product` fill at once, and that `correlate_*` do.
BLOCK_ROWS, CORRELATED_ROWS = 4, 8


def _product(code: Code, n_rows: int, n_lanes: int, adds: bool, *arguments: Any) -> None:
    out, out_at, weights, weights_at, weights_row, weights_step, *rest = arguments
    rows, rows_at, rows_step, count = rest
    width = min(n_lanes, code.sum_lanes // n_rows)
    for lane in range(0, n_lanes, width):
        targets = [code.at(out, out_at, row * LANES + lane) for row in range(n_rows)]
        sums = [
            code.variable(code.load(at, width) if adds else code.zeros(width)) for at in targets
        ]
        with cgutils.for_range(code.builder, count) as loop:
            values = code.load(code.at(rows, rows_at, lane, (loop.index, rows_step)), width)
            for row, total in enumerate(sums):
                at = code.at(weights, weights_at, (row, weights_row), (loop.index, weights_step))
                code.multiply_add(total, code.broadcast(at, width), values)
        for at, total in zip(targets, sums, strict=True):
            code.store(at, code.builder.load(total))


def _block(n_lanes: int, adds: bool) -> Callable[..., None]:
    return instruction(lambda code, *values: _product(code, BLOCK_ROWS, n_lanes, adds, *values))


def _single(n_lanes: int) -> Callable[..., None]:
    return instruction(
        lambda code, *values: _product(code, 1, n_lanes, True, *values[:4], 0, *values[4:])
    )


def _correlation(side: int) -> Callable[..., None]:
    def emit(code: Code, *arguments: Any) -> None:
        out, out_at, out_step, plane, patch_at, plane_at, step = arguments
        width = min(TILE, code.sum_lanes // CORRELATED_ROWS)
        with code.loop(TILE // width) as part:
            rows = range(CORRELATED_ROWS)
            targets = [code.at(out, out_at, (row, out_step), (part.index, width)) for row in rows]
            sums = [code.variable(code.load(at, width)) for at in targets]
            with code.loop(side) as column:
                taps = [
                    code.broadcast(code.at(plane, patch_at, (line, step), column.index), width)
                    for line in range(side)
                ]
                # Each row of the plane is read once, for all the sums that it is part of.
                for row in range(CORRELATED_ROWS + side - 1):
                    place = (row, step), (part.index, width), column.index
                    values = code.load(code.at(plane, plane_at, *place), width)
                    for line in range(max(0, row - CORRELATED_ROWS + 1), min(side, row + 1)):
                        code.multiply_add(sums[row - line], taps[line], values)
            for at, total in zip(targets, sums, strict=True):
                code.store(at, code.builder.load(total))

    return instruction(emit)


def _lanewise(operation: str, width: int) -> Callable[..., None]:
    def emit(code: Code, out: Any, out_at: Any, *terms: Any) -> None:
        both = (code.load(code.at(*pair), width) for pair in (terms[:2], terms[2:]))
        code.store(code.at(out, out_at), getattr(code.builder, operation)(*both))

    return instruction(emit)


def _emit_maxima(code: Code, out: Any, values: Any, step: Any, count: Any) -> None:
    most = code.variable(code.load(values, LANES))
    with cgutils.for_range(code.builder, count) as loop:
        pair = code.load(code.at(values, (loop.index, step)), LANES), code.builder.load(most)
        code.builder.store(code.builder.select(code.builder.fcmp_ordered(">", *pair), *pair), most)
    code.store(out, code.builder.load(most))


def _emit_taps(code: Code, out: Any, out_at: Any, values: Any, at: Any, *taps: Any) -> None:
    (offsets, weights, count), total = taps, code.variable(code.zeros(LANES))
    with cgutils.for_range(code.builder, count) as loop:
        source = code.at(values, at, code.builder.load(code.at(offsets, loop.index)))
        weight = code.broadcast(code.at(weights, loop.index), LANES)
        code.multiply_add(total, weight, code.load(source, LANES))
    code.store(code.at(out, out_at), code.builder.load(total))


_sum_64_taps = instruction(_emit_taps)


@jit
def sum_taps(out: Array, values: Array, start: int, offsets: Array, weights: Array) -> None:
    """Set `out[n]` to the weighted sum of `values[start + n + offsets]`, in either precision."""
    if len(out) >= LANES:
        for first in range(0, len(out), LANES):
            at = min(first, len(out) - LANES)  # the last run overlaps the one before it
            _sum_64_taps(out, at, values, start + at, offsets, weights, len(weights))
        return
    for at in range(len(out)):
        total = out.dtype.type(0)
        for tap in range(len(weights)):
            total += weights[tap] * values[np.uint64(start + at + offsets[tap])]
        out[at] = total


def _emit_dot(code: Code, taps: Any, taps_at: Any, plane: Any, plane_at: Any, step: Any) -> Any:
    sums = []
    for lane, width in (0, 16), (16, 4):
        sums.append(code.variable(code.zeros(width)))
        for row in range(5):
            pair = (
                code.at(taps, taps_at, 20 * row + lane),
                code.at(plane, plane_at, (row, step), lane),
            )
            code.multiply_add(sums[-1], *(code.load(at, width) for at in pair))
    return code.builder.fadd(*(code.total(code.builder.load(one)) for one in sums))


# Products. `_half` is on 32 columns.
#   for i in range(count):
#       weight = weights[weights_at + i * weights_step]
#       out[out_at:][:64] += weight * rows[rows_at + i * rows_step :][:64]
add_rows, add_rows_half = _single(LANES), _single(LANES // 2)
# The same for four rows of `out`, 64 apart, whose weights are `weights_row` apart. `multiply`
# starts from zero.
multiply, add_product = _block(LANES, adds=False), _block(LANES, adds=True)
add_product_half = _block(LANES // 2, adds=True)
# Add to 8 rows of 16 in `out` the correlation of a plane with its own patch of side 8 or 4.
correlate_8, correlate_4 = _correlation(8), _correlation(4)
# f(out, at, first, at, second, at) sets a run to the sums, or the products, of two others.
sum_16, multiply_64 = _lanewise("fadd", TILE), _lanewise("fmul", LANES)
# f(out, values, step, count) gives the maxima of `count` runs of 64 that start `step` apart.
maxima = instruction(_emit_maxima)
# The sum of 100 taps times 5 rows of 20 values of a plane, whose rows are `step` apart.
dot_5_by_20 = instruction(_emit_dot, float)
