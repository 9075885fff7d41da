"""`exp`, `log` and `max` without branches or libm calls, so that LLVM vectorises their loops."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic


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
    real, integer = x.type, ir.IntType(form.bits)
    vanishes = builder.fcmp_ordered("<", x, real(form.cutoff))
    power = builder.fmul(builder.select(vanishes, real(0.0), x), real(1 / math.log(2)))
    whole = builder.call(
        builder.module.declare_intrinsic("llvm.rint", [real], _unary(real)), [power]
    )
    fit = np.polynomial.Chebyshev.interpolate(np.exp2, form.exp_degree, domain=[-0.5, 0.5])
    coefficients = fit.convert(kind=np.polynomial.Polynomial).coef.astype(float).tolist()
    fractional = _horner(builder, builder.fsub(power, whole), coefficients)
    # Through 32 bits, because AVX2 cannot convert to 64-bit integers.
    exponent = builder.sext(builder.fptosi(whole, ir.IntType(32)), integer)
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


def _unary(real: Any) -> Any:
    return ir.FunctionType(real, [real])


def _as_intrinsic(emit: Callable[[Any, Any, _Format], Any]) -> Callable[[Any], Any]:
    def typer(_context: Any, x: Any) -> Any:
        def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            return emit(builder, arguments[0], _FORMATS[x.bitwidth])

        return x(x), generate

    function: Callable[[Any], Any] = intrinsic(typer)
    return function


def _type_max(_context: Any, first: Any, second: Any) -> Any:
    def generate(_target: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        real = arguments[0].type
        maximum = builder.module.declare_intrinsic(
            "llvm.maxnum", [real], ir.FunctionType(real, [real, real])
        )
        return builder.call(maximum, arguments, fastmath=["nnan", "nsz"])

    return first(first, first), generate


# For use inside kernels, on float32 or float64. fast_exp must not overflow; fast_log takes only
# positive normal numbers.
fast_exp = _as_intrinsic(_emit_exp)
fast_log = _as_intrinsic(_emit_log)
fast_max: Callable[[Any, Any], Any] = intrinsic(_type_max)
