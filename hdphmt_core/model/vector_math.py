"""Arithmetic for kernels without branches or libm calls, so that it runs on vector units."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# The entries that `run_sum` and `run_search` take at once.
RUN = 16
# The entries that `mask_at_least` takes at once.
MASK = 64
# The columns that `sum_strip` takes at once: as many as stay in the registers of AVX2.
STRIP = 112


class _Format(NamedTuple):
    bits: int
    mantissa: int
    bias: int
    exp_degree: int
    log_terms: int
    # Results below exp(cutoff) are flushed to zero: times the least transition probability they
    # would be denormal, which is slow, and beside a belief of one they change nothing.
    cutoff: float


_FORMATS = {32: _Format(32, 23, 127, 5, 4, -55.0), 64: _Format(64, 52, 1023, 11, 9, -600.0)}


def _horner(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = x.type(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        product = builder.fmul(total, x, flags=["contract"])
        total = builder.fadd(product, x.type(coefficient), flags=["contract"])
    return total


def _emit_exp(builder: Any, x: Any, form: _Format) -> Any:
    """2^whole * 2^fraction, the first from its bits and the second from a Chebyshev fit."""
    real, integer = x.type, _integers_like(x, form.bits)
    vanishes = builder.fcmp_ordered("<", x, real(form.cutoff))
    power = builder.fmul(builder.select(vanishes, real(0.0), x), real(1 / math.log(2)))
    lanes = f"v{real.count}" if isinstance(real, ir.VectorType) else ""
    rint = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(real, [real]), f"llvm.rint.{lanes}f{form.bits}"
    )
    whole = builder.call(rint, [power])
    fit = np.polynomial.Chebyshev.interpolate(np.exp2, form.exp_degree, domain=[-0.5, 0.5])
    coefficients = fit.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()
    fractional = _horner(builder, builder.fsub(power, whole), coefficients)
    # Through 32 bits, because AVX2 cannot convert to 64-bit integers.
    exponent = builder.sext(builder.fptosi(whole, _integers_like(x, 32)), integer)
    bits = builder.shl(builder.add(exponent, integer(form.bias)), integer(form.mantissa))
    return builder.select(
        vanishes, real(0.0), builder.fmul(fractional, builder.bitcast(bits, real))
    )


def _emit_log(builder: Any, x: Any, form: _Format) -> Any:
    """exponent * log 2 + 2 artanh((m - 1) / (m + 1)), with the mantissa m within sqrt(2) of one."""
    real, integer = x.type, ir.IntType(form.bits)
    bits = builder.bitcast(x, integer)
    offset = builder.sub(bits, builder.bitcast(real(math.sqrt(0.5)), integer))
    exponent = builder.ashr(offset, integer(form.mantissa))
    scaled = builder.sub(bits, builder.shl(exponent, integer(form.mantissa)))
    mantissa = builder.bitcast(scaled, real)
    ratio = builder.fdiv(builder.fsub(mantissa, real(1.0)), builder.fadd(mantissa, real(1.0)))
    series = [2 / (2 * term + 1) for term in range(form.log_terms)]
    artanh = builder.fmul(ratio, _horner(builder, builder.fmul(ratio, ratio), series))
    whole = builder.sitofp(builder.trunc(exponent, ir.IntType(32)), real)
    return builder.fadd(builder.fmul(whole, real(math.log(2))), artanh)


def _integers_like(x: Any, bits: int) -> Any:
    is_vector = isinstance(x.type, ir.VectorType)
    return ir.VectorType(ir.IntType(bits), x.type.count) if is_vector else ir.IntType(bits)


def _as_intrinsic(emit: Callable[[Any, Any, _Format], Any]) -> Callable[[Any], Any]:
    def typer(_context: Any, x: Any) -> Any:
        def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return emit(builder, arguments[0], _FORMATS[x.bitwidth])

        return x(x), generate

    function: Callable[[Any], Any] = intrinsic(typer)
    return function


def _extreme(name: str) -> Callable[[Any, Any], Any]:
    def typer(_context: Any, first: Any, second: Any) -> Any:
        def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            real = arguments[0].type
            llvm = builder.module.declare_intrinsic(name, [real], ir.FunctionType(real, [real] * 2))
            return builder.call(llvm, arguments, fastmath=["nnan", "nsz"])

        return first(first, first), generate

    function: Callable[[Any, Any], Any] = intrinsic(typer)
    return function


def _type_wide(_context: Any) -> Any:
    def generate(target: Any, builder: Any, _signature: Any, _arguments: Any) -> Any:
        # Past llvmlite's own `add`, which knows only the attributes that have no value.
        builder.function.attributes.update(['"prefer-vector-width"="512"'])
        return target.get_dummy_value()

    return types.void(), generate


def _run_at(target: Any, builder: Any, signature: Any, arguments: Any, position: int) -> Any:
    """LLVM unrolls a loop over a run before it would vectorise it, so the vectors are spelt out."""
    vector = ir.VectorType(target.get_value_type(signature.args[position].dtype), RUN)
    array = target.make_array(signature.args[position])(target, builder, arguments[position])
    return builder.bitcast(builder.gep(array.data, [arguments[position + 1]]), vector.as_pointer())


def _run_products(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    runs = (_run_at(target, builder, signature, arguments, place) for place in (0, 2))
    return builder.fmul(*(builder.load(run, align=4) for run in runs))


def _lanes(builder: Any, first: Any, second: Any, chosen: range) -> Any:
    """The `chosen` lanes of two vectors that are laid end to end."""
    numbers = ir.VectorType(ir.IntType(32), len(chosen))(list(chosen))
    return builder.shuffle_vector(first, second, numbers)


def _type_run_sum(_context: Any, first: Any, first_at: Any, second: Any, second_at: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        terms = _run_products(target, builder, signature, arguments)
        while half := terms.type.count // 2:
            halves = range(half), range(half, 2 * half)
            terms = builder.fadd(*(_lanes(builder, terms, terms, part) for part in halves))
        return builder.extract_element(terms, ir.IntType(32)(0))

    return first.dtype(first, types.intp, first, types.intp), generate


def _type_run_search(
    _context: Any, first: Any, first_at: Any, second: Any, second_at: Any, limit: Any
) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums = _run_products(target, builder, signature, arguments)
        zeros = sums.type(None)
        for shift in (1 << power for power in range(RUN.bit_length() - 1)):
            shifted = _lanes(builder, zeros, sums, range(RUN - shift, 2 * RUN - shift))
            sums = builder.fadd(sums, shifted)
        limits = _repeated(builder, arguments[4], RUN)
        within = builder.bitcast(builder.fcmp_ordered("<=", sums, limits), ir.IntType(RUN))
        return builder.zext(builder.ctpop(within), target.get_value_type(types.intp))

    return types.intp(first, types.intp, first, types.intp, first.dtype), generate


def _type_mask(_context: Any, values: Any, at: Any, limit: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(arguments[2].type, MASK)
        array = target.make_array(signature.args[0])(target, builder, arguments[0])
        start = builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())
        limits = _repeated(builder, arguments[2], MASK)
        reached = builder.fcmp_ordered(">=", builder.load(start, align=4), limits)
        return builder.bitcast(reached, ir.IntType(MASK))

    return types.int64(values, types.intp, values.dtype), generate


def _type_strip(
    _context: Any,
    matrix: Any,
    at: Any,
    rows: Any,
    weights: Any,
    first: Any,
    last: Any,
    out: Any,
    to: Any,
) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        matrix, rows, weights, out = (
            target.make_array(signature.args[place])(target, builder, arguments[place])
            for place in (0, 2, 3, 6)
        )
        vector, stride = ir.VectorType(ir.FloatType(), RUN), builder.extract_value(matrix.shape, 1)
        totals = [cgutils.alloca_once_value(builder, vector(None)) for _ in range(STRIP // RUN)]

        def run(start: Any, number: int) -> Any:
            return builder.bitcast(
                builder.gep(start, [stride.type(RUN * number)]), vector.as_pointer()
            )

        with cgutils.for_range(builder, arguments[5], arguments[4]) as loop:
            row, weight = (builder.load(builder.gep(a.data, [loop.index])) for a in (rows, weights))
            offset = builder.add(arguments[1], builder.mul(builder.zext(row, stride.type), stride))
            start, weights_run = builder.gep(matrix.data, [offset]), _repeated(builder, weight, RUN)
            for number, total in enumerate(totals):
                term = builder.fmul(
                    weights_run, builder.load(run(start, number), align=4), flags=["contract"]
                )
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for number, total in enumerate(totals):
            builder.store(
                builder.load(total), run(builder.gep(out.data, [arguments[7]]), number), align=4
            )
        return target.get_dummy_value()

    index = types.intp
    return types.void(matrix, index, rows, weights, index, index, out, index), generate


def _type_run_exp(_context: Any, source: Any, source_at: Any, out: Any, out_at: Any) -> Any:
    def generate(target: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        logs, results = (_run_at(target, builder, signature, arguments, place) for place in (0, 2))
        builder.store(
            _emit_exp(builder, builder.load(logs, align=4), _FORMATS[32]), results, align=4
        )
        return target.get_dummy_value()

    return types.void(source, types.intp, out, types.intp), generate


def _repeated(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


# For use inside kernels, on float32 or float64. fast_exp must not overflow; fast_log takes only
# positive normal numbers.
fast_exp = _as_intrinsic(_emit_exp)
fast_log = _as_intrinsic(_emit_log)
fast_max, fast_min = _extreme("llvm.maxnum"), _extreme("llvm.minnum")
# Lets the calling kernel use AVX-512, which LLVM avoids on Intel processors unless it is asked.
use_widest_vectors: Callable[[], None] = intrinsic(_type_wide)
# Of the products a.flat[i : i + RUN] * b.flat[j : j + RUN] of two C-ordered arrays of one type,
# with no check of bounds: run_sum(a, i, b, j) is their sum, and run_search(a, i, b, j, limit)
# counts their running sums that are at most `limit`.
run_sum: Callable[[Any, int, Any, int], Any] = intrinsic(_type_run_sum)
run_search: Callable[[Any, int, Any, int, Any], int] = intrinsic(_type_run_search)
# run_exp(a, i, b, j) sets b[j : j + RUN] to the exponentials of a[i : i + RUN], in float32.
run_exp: Callable[[Any, int, Any, int], None] = intrinsic(_type_run_exp)
# mask_at_least(a, i, limit) has a bit for each of a[i : i + MASK], set if it reaches `limit`.
mask_at_least: Callable[[Any, int, Any], int] = intrinsic(_type_mask)
# sum_strip(matrix, i, rows, weights, first, last, out, j) sets out[j : j + STRIP] to a sum over n
# from first to last: weights[n] times the STRIP float32 entries rows[n] rows below matrix.flat[i].
sum_strip: Callable[..., None] = intrinsic(_type_strip)
