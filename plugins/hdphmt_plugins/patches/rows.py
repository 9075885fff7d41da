"""A vector times a matrix of 64 float32 columns, with the sums held in registers.

Every small product, factorisation and search in this package is built on it. LLVM would store
the sums after each row, and the BLAS takes longer to start than these products take to run.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 64


def _generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    out, out_at, weights, weights_at, weights_step, rows, rows_at, rows_step, count = (
        context.make_array(kind)(context, builder, value).data
        if isinstance(kind, types.Array)
        else context.cast(builder, value, kind, types.intp)
        for kind, value in zip(signature.args, arguments, strict=True)
    )
    vector = ir.VectorType(ir.FloatType(), LANES)
    first_lane = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)

    def element(array: Any, start: Any, step: Any, index: Any) -> Any:
        return builder.gep(array, [builder.add(start, builder.mul(step, index))])

    def load_lanes(address: Any) -> Any:
        return builder.load(builder.bitcast(address, vector.as_pointer()), align=4)

    target = builder.gep(out, [out_at])
    total = cgutils.alloca_once_value(builder, load_lanes(target))
    with cgutils.for_range(builder, count) as loop:
        weight = builder.load(element(weights, weights_at, weights_step, loop.index))
        weight = builder.insert_element(ir.Constant(vector, None), weight, ir.IntType(32)(0))
        weight = builder.shuffle_vector(weight, weight, first_lane)
        row = load_lanes(element(rows, rows_at, rows_step, loop.index))
        product = builder.fmul(weight, row, flags=["contract"])
        builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
    builder.store(builder.load(total), builder.bitcast(target, vector.as_pointer()), align=4)
    return context.get_dummy_value()


def _typer(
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
    if not all(
        array.layout == "C" and array.dtype == types.float32 for array in (out, weights, rows)
    ):
        return None
    arguments = out, out_at, weights, weights_at, weights_step, rows, rows_at, rows_step, count
    return types.void(*arguments), _generate


# For kernels, on the flat positions of C-ordered arrays, with no check of bounds:
#   for i in range(count):
#       weight = weights[weights_at + i * weights_step]
#       out[out_at:][:64] += weight * rows[rows_at + i * rows_step :][:64]
add_rows: Callable[..., None] = intrinsic(_typer)
