"""Vector operations on float32 arrays that LLVM does not find by itself, for kernels."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hdphmt_core import Array, jit

LANES = 64
# The side of the squares that `transpose` takes, which is also a cache line of float32.
TILE = 16


class Code:
    """Writes vector instructions into the kernel that is being compiled."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.builder = builder
        # The running sums that fit in half of the processor's registers.
        self.sum_lanes = 256 if "+avx512f" in context.codegen().magic_tuple()[2] else 64
        # The kernel's plain loops should be as wide as these, which LLVM avoids unless asked.
        builder.function.attributes.update(['"prefer-vector-width"="512"'])

    def at(self, array: Any, *terms: Any) -> Any:
        """The address of the element at a sum of terms, each a number or a pair to multiply."""
        for term in terms:
            pair = term if isinstance(term, tuple) else (term, 1)
            first, second = (cgutils.intp_t(x) if isinstance(x, int) else x for x in pair)
            array = self.builder.gep(array, [self.builder.mul(first, second)])
        return array

    def loop(self, count: int) -> Any:
        return cgutils.for_range(self.builder, cgutils.intp_t(count))

    def zeros(self, width: int) -> Any:
        return ir.Constant(ir.VectorType(ir.FloatType(), width), None)

    def load(self, address: Any, width: int) -> Any:
        pointer = self.builder.bitcast(address, self.zeros(width).type.as_pointer())
        return self.builder.load(pointer, align=4)

    def store(self, address: Any, vector: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(address, vector.type.as_pointer()), align=4)

    def shuffle(self, first: Any, second: Any, lanes: list[int]) -> Any:
        numbers = ir.VectorType(ir.IntType(32), len(lanes))(lanes)
        return self.builder.shuffle_vector(first, second, numbers)

    def repeat(self, value: Any, width: int) -> Any:
        vector = self.builder.insert_element(self.zeros(width), value, ir.IntType(32)(0))
        return self.shuffle(vector, vector, [0] * width)

    def broadcast(self, address: Any, width: int) -> Any:
        return self.repeat(self.builder.load(address), width)

    def variable(self, value: Any) -> Any:
        return cgutils.alloca_once_value(self.builder, value)

    def multiply_add(self, variable: Any, first: Any, second: Any) -> None:
        product = self.builder.fmul(first, second, flags=["contract"])
        total = self.builder.fadd(self.builder.load(variable), product, flags=["contract"])
        self.builder.store(total, variable)


def generated(emit: Callable[..., Any], kinds: tuple[Any, ...], result: Any = types.void) -> Any:
    """An intrinsic's signature and code. `emit` gets a `Code`, then pointers and numbers."""
    arrays = [kind for kind in kinds if isinstance(kind, types.Array)]
    if not all(array.layout == "C" and array.dtype == types.float32 for array in arrays):
        return None

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def unpacked(kind: Any, value: Any) -> Any:
            if isinstance(kind, types.Array):
                return context.make_array(kind)(context, builder, value).data
            wanted = types.float32 if isinstance(kind, types.Float) else types.intp
            return context.cast(builder, value, kind, wanted)

        found = emit(Code(context, builder), *map(unpacked, signature.args, arguments))
        return context.get_dummy_value() if found is None else found

    return result(*kinds), generate


def _move(width: int, adds: bool) -> Callable[..., None]:
    def emit(code: Code, out: Any, out_at: Any, source: Any, source_at: Any) -> None:
        target, values = code.at(out, out_at), code.load(code.at(source, source_at), width)
        code.store(target, code.builder.fadd(code.load(target, width), values) if adds else values)

    function: Callable[..., None] = intrinsic(
        lambda _context, out, out_at, source, at: generated(emit, (out, out_at, source, at))
    )
    return function


def _emit_transpose(code: Code, out: Any, out_at: Any, source: Any, source_at: Any) -> None:
    rows = [code.load(code.at(source, source_at, row * LANES), TILE) for row in range(TILE)]
    half = TILE // 2
    zips = [[start + lane // 2 + lane % 2 * TILE for lane in range(TILE)] for start in (0, half)]
    for _ in range(TILE.bit_length() - 1):  # as many perfect shuffles transpose a square
        rows = [code.shuffle(rows[n], rows[n + half], lanes) for n in range(half) for lanes in zips]
    for row, values in enumerate(rows):
        code.store(code.at(out, out_at, row * LANES), values)


def _comparison(sign: str) -> Callable[..., Any]:
    def emit(code: Code, values: Any, at: Any, limit: Any) -> Any:
        pair = code.load(code.at(values, at), LANES), code.repeat(limit, LANES)
        return code.builder.bitcast(code.builder.fcmp_ordered(sign, *pair), ir.IntType(LANES))

    function: Callable[..., Any] = intrinsic(
        lambda _context, values, at, limit: generated(emit, (values, at, limit), types.int64)
    )
    return function


# All take flat positions in C-ordered arrays, and check no bounds.
# f(out, out_at, source, source_at) copies or adds 8 or 4 values,
copy_8, copy_4, add_8, add_4 = (_move(width, adds) for adds in (False, True) for width in (8, 4))
# or transposes a square of `TILE` between arrays whose rows are 64 long.
transpose: Callable[..., None] = intrinsic(
    lambda _context, out, out_at, source, at: generated(_emit_transpose, (out, out_at, source, at))
)
# f(values, at, limit) compares 64 values with a limit, and gives one bit for each.
bits_above, bits_at_most = _comparison(">"), _comparison("<=")
count_bits: Callable[[int], int] = intrinsic(
    lambda _context, bits: generated(lambda code, x: code.builder.ctpop(x), (bits,), types.int64)
)


@jit
def lowest_bit(bits: int) -> int:
    return count_bits(~bits & (bits - 1))


@jit
def aligned_zeros(n_rows: int) -> Array:
    """(n_rows, 64), starting on a cache line: a vector that straddles two takes twice as long."""
    memory = np.zeros(n_rows * LANES + TILE, np.float32)
    start = -np.int64(memory.ctypes.data // 4) % TILE
    return memory[start : start + n_rows * LANES].reshape(n_rows, LANES)


def aligned_copy(values: Array) -> Array:
    """In float32, starting on a cache line."""
    memory = np.empty(values.size + TILE, np.float32)
    start = -(memory.ctypes.data // 4) % TILE
    copy = memory[start : start + values.size].reshape(values.shape)
    copy[...] = values
    return copy
