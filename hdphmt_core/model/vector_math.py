"""Arithmetic for kernels without branches or libm calls, so that it runs on vector units."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from hdphmt_core.runtime.instructions import Code, instruction

# The entries that `run_sum` and `run_search` take at once.
RUN = 16
# The entries that `mask_at_least` takes at once.
MASK = 64
# The columns that `sum_strip` takes at once: as many as stay in the registers of AVX2.
STRIP = 112
# Narrower strips, for the few states of a chain.
NARROW_STRIP, MIDDLE_STRIP = 8, 32


class _Format(NamedTuple):
    bits: int
    mantissa: int
    bias: int
    exp_degree: int
    log_terms: int
    # Results below exp(cutoff) are flushed to zero: times the least transition probability they
    # would be denormal, which is slow, and beside a belief of one they change nothing.
    cutoff: float


_FORMATS = {
    ir.FloatType(): _Format(32, 23, 127, 5, 4, -55.0),
    ir.DoubleType(): _Format(64, 52, 1023, 11, 9, -600.0),
}


def _horner(builder: Any, x: Any, coefficients: list[float]) -> Any:
    total = x.type(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        product = builder.fmul(total, x, flags=["contract"])
        total = builder.fadd(product, x.type(coefficient), flags=["contract"])
    return total


def _emit_exp(code: Code, x: Any) -> Any:
    """2^whole * 2^fraction, the first from its bits and the second from a Chebyshev fit."""
    builder, form = code.builder, _FORMATS[code.real]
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


def _emit_log(code: Code, x: Any) -> Any:
    """exponent * log 2 + 2 artanh((m - 1) / (m + 1)), with the mantissa m within sqrt(2) of one."""
    builder, form = code.builder, _FORMATS[code.real]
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


def _extreme(name: str) -> Callable[..., Any]:
    def emit(code: Code, *pair: Any) -> Any:
        kind = ir.FunctionType(code.real, [code.real] * 2)
        llvm = code.builder.module.declare_intrinsic(name, [code.real], kind)
        return code.builder.call(llvm, pair, fastmath=["nnan", "nsz"])

    return instruction(emit, float)


def _products(code: Code, first: Any, first_at: Any, second: Any, second_at: Any) -> Any:
    """LLVM unrolls a loop over a run before it would vectorise it, so the vectors are spelt out."""
    starts = code.at(first, first_at), code.at(second, second_at)
    return code.builder.fmul(*(code.load(start, RUN) for start in starts))


def _emit_search(code: Code, *arguments: Any) -> Any:
    *runs, limit = arguments
    sums = _products(code, *runs)
    for shift in (1 << power for power in range(RUN.bit_length() - 1)):
        shifted = code.shuffle(code.zeros(RUN), sums, range(RUN - shift, 2 * RUN - shift))
        sums = code.builder.fadd(sums, shifted)
    return code.builder.ctpop(code.bits(sums, "<=", limit))


def _emit_strip(width: int, code: Code, *arguments: Any) -> None:
    matrix, at, stride, rows, weights, first, last, out, out_at = arguments
    lanes = min(width, RUN)
    zeros = code.load(code.at(out, out_at), lanes).type(None)
    totals = {column: code.variable(zeros) for column in range(0, width, lanes)}
    with cgutils.for_range(code.builder, last, first) as loop:
        row = code.builder.zext(code.builder.load(code.at(rows, loop.index)), stride.type)
        weight = code.broadcast(code.at(weights, loop.index), lanes)
        for column, total in totals.items():
            values = code.load(code.at(matrix, at, (row, stride), column), lanes)
            code.multiply_add(total, weight, values)
    for column, total in totals.items():
        code.store(code.at(out, out_at, column), code.builder.load(total))


def _emit_mask(code: Code, values: Any, at: Any, limit: Any) -> Any:
    return code.bits(code.load(code.at(values, at), MASK), ">=", limit)


# For use inside kernels, on float32 or float64. fast_exp must not overflow; fast_log takes only
# positive normal numbers.
fast_exp = instruction(_emit_exp, float)
fast_log = instruction(_emit_log, float)
fast_max, fast_min = _extreme("llvm.maxnum"), _extreme("llvm.minnum")
# Any instruction lets its kernel use AVX-512, and this one does nothing else.
use_widest_vectors = instruction(lambda code: None)
# Of the products a.flat[i : i + RUN] * b.flat[j : j + RUN] of two C-ordered arrays of one type,
# with no check of bounds: run_sum(a, i, b, j) is their sum, and run_search(a, i, b, j, limit)
# counts their running sums that are at most `limit`.
run_sum = instruction(lambda code, *runs: code.total(_products(code, *runs)), float)
run_search = instruction(_emit_search, int)
# mask_at_least(a, i, limit) has a bit for each of a[i : i + MASK], set if it reaches `limit`.
mask_at_least = instruction(_emit_mask, int)
count_bits = instruction(lambda code, bits: code.builder.ctpop(bits), int)
# sum_strip(matrix, i, stride, rows, weights, first, last, out, j) sets out[j : j + STRIP] to a sum
# over n from first to last: weights[n] times the entries from matrix.flat[i + rows[n] * stride].
sum_strip = instruction(partial(_emit_strip, STRIP))
sum_narrow_strip = instruction(partial(_emit_strip, NARROW_STRIP))
sum_middle_strip = instruction(partial(_emit_strip, MIDDLE_STRIP))
