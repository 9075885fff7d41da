"""Writing vector instructions into kernels, where LLVM does not find them by itself."""

from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


class Code:
    """Writes into the kernel that is being compiled. Its vectors are of the LLVM type `real`."""

    def __init__(self, context: Any, builder: Any, real: Any) -> None:
        self.builder, self.real = builder, real
        self.register_bytes = 64 if "+avx512f" in context.codegen().magic_tuple()[2] else 32
        # The running sums that fit in half of the processor's registers.
        self.sum_lanes = 256 if self.register_bytes == 64 else 64
        # Lets the whole kernel use AVX-512, which LLVM avoids on Intel processors unless asked.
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
        return ir.Constant(ir.VectorType(self.real, width), None)

    def load(self, address: Any, width: int) -> Any:
        pointer = self.builder.bitcast(address, self.zeros(width).type.as_pointer())
        return self.builder.load(pointer, align=4)

    def store(self, address: Any, vector: Any) -> None:
        self.builder.store(vector, self.builder.bitcast(address, vector.type.as_pointer()), align=4)

    def shuffle(self, first: Any, second: Any, lanes: Iterable[int]) -> Any:
        """The chosen `lanes` of two vectors that are laid end to end."""
        chosen = list(lanes)
        numbers = ir.VectorType(cgutils.int32_t, len(chosen))(chosen)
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

    def total(self, vector: Any) -> Any:
        while half := vector.type.count // 2:
            halves = range(half), range(half, 2 * half)
            vector = self.builder.fadd(*(self.shuffle(vector, vector, part) for part in halves))
        return self.builder.extract_element(vector, cgutils.int32_t(0))

    def bits(self, vector: Any, sign: str, limit: Any) -> Any:
        """An int64 with a bit for each lane, which is set if that compares so with `limit`."""
        count = vector.type.count
        holds = self.builder.fcmp_ordered(sign, vector, self.repeat(limit, count))
        return self.builder.zext(self.builder.bitcast(holds, ir.IntType(count)), ir.IntType(64))


def instruction(emit: Callable[..., Any], gives: type | None = None) -> Callable[..., Any]:
    """Make a function for kernels to call, which `gives` an int, a float or nothing.

    `emit` gets a `Code`, then the arguments as pointers and numbers. Arrays must be in C order, and
    their floats of one type. No bounds are checked.
    """

    def typer(_context: Any, *kinds: Any) -> Any:
        arrays = [kind for kind in kinds if isinstance(kind, types.Array)]
        scalars = [array.dtype for array in arrays] or kinds
        reals = [kind for kind in scalars if isinstance(kind, types.Float)] or [types.float32]
        if any(array.layout != "C" for array in arrays) or (arrays and len(set(reals)) > 1):
            return None

        def generate(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            def unpacked(kind: Any, value: Any) -> Any:
                if isinstance(kind, types.Array):
                    return context.make_array(kind)(context, builder, value).data
                wanted = reals[0] if isinstance(kind, types.Float) else types.intp
                return context.cast(builder, value, kind, wanted)

            code = Code(context, builder, context.get_value_type(reals[0]))
            found = emit(code, *map(unpacked, kinds, cgutils.unpack_tuple(builder, arguments[0])))
            return found if gives else context.get_dummy_value()

        result = reals[0] if gives is float else types.int64 if gives else types.void
        return result(types.StarArgTuple.from_types(kinds)), generate

    function: Callable[..., Any] = intrinsic(typer)
    return function
