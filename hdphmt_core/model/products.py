"""Many rows times a small matrix, with the sums in registers.

That is up to a quarter quicker than the BLAS, which first packs both factors; and twice as quick
where the BLAS does not use the widest vectors.
"""

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from hdphmt_core.arrays import Array
from hdphmt_core.runtime.compiler import jit
from hdphmt_core.runtime.instructions import Code, instruction
from hdphmt_core.runtime.kernels import compiled

# Twelve sums, two columns' vectors and a row's value fit the 16 registers of AVX2.
_ROWS = 6


def _lanes(code: Code) -> int:
    return code.register_bytes // (4 if code.real == ir.FloatType() else 8)


def _emit_block(n_vectors: int, code: Code, *arguments: Any) -> None:
    out, rows, matrix, top, left, depth, width, used = arguments
    lanes = _lanes(code)
    sums = {at: code.variable(code.zeros(lanes)) for at in np.ndindex(_ROWS, n_vectors)}
    with cgutils.for_range(code.builder, used) as loop:
        line = code.at(matrix, (loop.index, width), left)
        vectors = [code.load(code.at(line, n * lanes), lanes) for n in range(n_vectors)]
        for row in range(_ROWS):
            value = code.broadcast(code.at(rows, (top, depth), (row, depth), loop.index), lanes)
            for n, vector in enumerate(vectors):
                code.multiply_add(sums[row, n], value, vector)
    for (row, n), total in sums.items():
        place = code.at(out, (top, width), (row, width), left, n * lanes)
        code.store(place, code.builder.load(total))


_narrow_block, _wide_block = (instruction(partial(_emit_block, count)) for count in (1, 2))
_lanes_of = instruction(lambda code, _array: cgutils.intp_t(_lanes(code)), int)


@jit
def multiply(rows: Array, matrix: Array, out: Array, is_triangular: bool) -> None:
    """Within a kernel, set `out` (n, K) to `rows` (n, F) times `matrix` (F, K), all in C order.

    In a triangular matrix, each column has zeros under the diagonal that ends in the last corner.
    """
    (count, depth), width, lanes = rows.shape, matrix.shape[1], _lanes_of(out)
    if len(matrix) != depth:
        raise ValueError("the rows' length is not the matrix's height.")
    if count == 1:  # a matrix-vector product skips the packing
        np.dot(rows[0], matrix, out[0])
        return
    if count < _ROWS or width < lanes:
        np.dot(rows, matrix, out)
        return
    for start in range(0, count, 8 * _ROWS):  # rows that stay in cache for all the columns
        left = 0
        while left < width:
            is_wide = width - left > lanes and width >= 2 * lanes
            step = 2 * lanes if is_wide else lanes
            left = min(left, width - step)  # the last block overlaps the one before it
            used = depth - (width - left - step) * is_triangular
            for row in range(start, min(start + 8 * _ROWS, count), _ROWS):
                top = min(row, count - _ROWS)
                if is_wide:
                    _wide_block(out, rows, matrix, top, left, depth, width, used)
                else:
                    _narrow_block(out, rows, matrix, top, left, depth, width, used)
            left += step


def product(rows: Array, matrix: Array) -> Array:
    """`rows` (n, F) times a small `matrix` (F, K), in the rows' precision: float32 or float64."""
    return matrix_product(np.ascontiguousarray(rows), np.ascontiguousarray(matrix, rows.dtype))


@compiled
def matrix_product(rows: Array, matrix: Array) -> Array:
    out = np.empty((len(rows), matrix.shape[1]), rows.dtype)
    multiply(rows, matrix, out, False)
    return out
