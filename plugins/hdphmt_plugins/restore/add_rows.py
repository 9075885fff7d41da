"""Small float32 products with their sums held in registers, for kernels.

Every small product, factorisation and search on patches is built on them. LLVM would store the
sums after each row, and the BLAS takes longer to start than these products take to run.
"""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hdphmt_plugins.restore.lanes import LANES, Code, generated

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
    def typer(
        _context: Any,
        out: Any,
        out_at: Any,
        weights: Any,
        weights_at: Any,
        weights_row: Any,
        weights_step: Any,
        rows: Any,
        rows_at: Any,
        rows_step: Any,
        count: Any,
    ) -> Any:
        kinds = out, out_at, weights, weights_at, weights_row, weights_step
        return generated(
            lambda code, *values: _product(code, BLOCK_ROWS, n_lanes, adds, *values),
            (*kinds, rows, rows_at, rows_step, count),
        )

    function: Callable[..., None] = intrinsic(typer)
    return function


def _single(n_lanes: int) -> Callable[..., None]:
    def typer(
        _context: Any,
        out: Any,
        out_at: Any,
        weights: Any,
        weights_at: Any,
        weights_step: Any,
        rows: Any,
        rows_at: Any,
        rows_step: Any,
        count: Any,
    ) -> Any:
        return generated(
            lambda code, *values: _product(code, 1, n_lanes, True, *values[:4], 0, *values[4:]),
            (out, out_at, weights, weights_at, weights_step, rows, rows_at, rows_step, count),
        )

    function: Callable[..., None] = intrinsic(typer)
    return function


def _correlation(side: int) -> Callable[..., None]:
    def emit(code: Code, *arguments: Any) -> None:
        out, out_at, weights, weights_at, plane, plane_at, plane_step = arguments
        width = code.sum_lanes // CORRELATED_ROWS
        with code.loop(LANES // width) as part:
            targets = [
                code.at(out, out_at, row * LANES, (part.index, width))
                for row in range(CORRELATED_ROWS)
            ]
            sums = [code.variable(code.load(at, width)) for at in targets]
            with code.loop(side) as column:
                taps = [
                    code.broadcast(code.at(weights, weights_at, line * side, column.index), width)
                    for line in range(side)
                ]
                # Each row of the plane is read once, for all the sums that it is part of.
                for row in range(CORRELATED_ROWS + side - 1):
                    place = (row, plane_step), (part.index, width), column.index
                    values = code.load(code.at(plane, plane_at, *place), width)
                    for line in range(max(0, row - CORRELATED_ROWS + 1), min(side, row + 1)):
                        code.multiply_add(sums[row - line], taps[line], values)
            for at, total in zip(targets, sums, strict=True):
                code.store(at, code.builder.load(total))

    def typer(
        _context: Any,
        out: Any,
        out_at: Any,
        weights: Any,
        weights_at: Any,
        plane: Any,
        plane_at: Any,
        plane_step: Any,
    ) -> Any:
        return generated(emit, (out, out_at, weights, weights_at, plane, plane_at, plane_step))

    function: Callable[..., None] = intrinsic(typer)
    return function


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
    wide, total = map(code.builder.load, sums)
    for lane in range(0, 16, 4):
        total = code.builder.fadd(total, code.shuffle(wide, wide, list(range(lane, lane + 4))))
    for lanes in [2, 3, 0, 1], [1, 0, 3, 2]:
        total = code.builder.fadd(total, code.shuffle(total, total, lanes))
    return code.builder.extract_element(total, cgutils.int32_t(0))


# All take flat positions in C-ordered arrays, and check no bounds. `_half` is on 32 columns.
#   for i in range(count):
#       weight = weights[weights_at + i * weights_step]
#       out[out_at:][:64] += weight * rows[rows_at + i * rows_step :][:64]
add_rows, add_rows_half = _single(LANES), _single(LANES // 2)
# The same for four rows of `out`, 64 apart, whose weights are `weights_row` apart. `multiply`
# starts from zero.
multiply, add_product = _block(LANES, adds=False), _block(LANES, adds=True)
add_product_half = _block(LANES // 2, adds=True)
# Add to `out` (8, 64) the correlation of a plane with square `weights` of side 8 or 4.
correlate_8, correlate_4 = _correlation(8), _correlation(4)
# The sum of 100 taps times 5 rows of 20 values of a plane, whose rows are `step` apart.
dot_5_by_20: Callable[..., float] = intrinsic(
    lambda _context, taps, taps_at, plane, plane_at, step: generated(
        _emit_dot, (taps, taps_at, plane, plane_at, step), types.float32
    )
)
