"""Logarithms. All write x as 2**n (1 + f) with f small, so that log(x) is n log(2) plus a polynomial."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction

from tensorkiln.base import dtypes
from tensorkiln.program.math.coefficients import ATANH_TAIL, LOG1P
from tensorkiln.program.math.constants import LN2, LN10, split
from tensorkiln.program.math.double_word import (
    DoubleWord,
    exact_ordered_sum,
    exact_product,
    ordered_sum,
    product,
)
from tensorkiln.program.math.floats import bits_of, encoding, exponent_bias, fraction_bits, unless_tiny
from tensorkiln.program.math.polynomial import polynomial
from tensorkiln.program.scalar import Scalar, rarely, where


def log(x: Scalar) -> Scalar:
    return _logarithm(x, _natural)


def log2(x: Scalar) -> Scalar:
    return _logarithm(x, _binary)


def log10(x: Scalar) -> Scalar:
    return _logarithm(x, _decimal)


def log1p(x: Scalar) -> Scalar:
    rounded = 1 + x
    lost = x - (rounded - 1)
    result = _natural(*_decompose_normal(rounded)) + lost / rounded  # the first term of Taylor's series
    return unless_tiny(x, _with_special_values(rounded, result))


def log_of_normal(x: Scalar) -> Scalar:
    """`log`, where x is known not to be subnormal."""
    return _with_special_values(x, _natural(*_decompose_normal(x)))


def precise_log(x: Scalar) -> DoubleWord:
    """The logarithm of a float64 to about 64 bits, from log(1 + f) = 2 atanh(f / (2 + f))."""
    n, f = _decompose(x)
    denominator = exact_ordered_sum(f.like(2), f)
    ratio = f / denominator.high
    s = DoubleWord(ratio, (-ratio).fma(denominator.low, (-ratio).fma(denominator.high, f)) / denominator.high)

    # atanh(s) = s + s**3 (1/3 + s**2 P(s**2)), where only P is small enough for single words.
    square = product(s, s)
    third = DoubleWord(*map(x.like, split(Fraction(1, 3), x.dtype, 2)))
    tail = exact_product(square.high, polynomial(square.high, ATANH_TAIL[x.dtype]))
    atanh = ordered_sum(s, product(product(square, s), ordered_sum(third, tail)))

    ln2_high, ln2_low = split(LN2, x.dtype, 2)
    whole, whole_low = exact_product(n, ln2_high)
    octaves = DoubleWord(whole, n.fma(ln2_low, whole_low))
    high, low = ordered_sum(octaves, DoubleWord(2 * atanh.high, 2 * atanh.low))
    return DoubleWord(_with_special_values(x, high), low)


def _logarithm(x: Scalar, combine: Callable[[Scalar, Scalar], Scalar]) -> Scalar:
    careful = _with_special_values(x, combine(*_decompose(x)))
    return rarely(_is_unusual(x), careful, combine(*_decompose_normal(x)))


def _natural(n: Scalar, f: Scalar) -> Scalar:
    return n.fma(float(LN2), _log1p_near_zero(f))


def _binary(n: Scalar, f: Scalar) -> Scalar:
    return _log1p_near_zero(f).fma(float(1 / LN2), n)


def _decimal(n: Scalar, f: Scalar) -> Scalar:
    # Two words of log10(2) make the powers of ten come out whole.
    high, low = split(LN2 / LN10, n.dtype, 2)
    return n.fma(high, _log1p_near_zero(f).fma(float(1 / LN10), n * low))


def _log1p_near_zero(f: Scalar) -> Scalar:
    return (f * f).fma(polynomial(f, LOG1P[f.dtype]), f)


def _decompose_normal(x: Scalar) -> tuple[Scalar, Scalar]:
    """n and f. Measuring the bits from those of sqrt(1/2) puts 1 + f between that and sqrt(2)."""
    width, origin = fraction_bits(x.dtype), encoding(math.sqrt(0.5), x.dtype)
    distance = bits_of(x) - origin
    n = (distance >> width).convert(dtypes.int32)  # AVX2 can't convert int64 to a float
    mantissa = (distance & ((1 << width) - 1)) + origin
    return n.convert(x.dtype), mantissa.bitcast(x.dtype) - 1


def _decompose(x: Scalar) -> tuple[Scalar, Scalar]:
    width = fraction_bits(x.dtype)
    subnormal = x < 2.0 ** (1 - exponent_bias(x.dtype))
    n, f = _decompose_normal(where(subnormal, x * 2.0**width, x))
    return where(subnormal, n - width, n), f


def _is_unusual(x: Scalar) -> Scalar:
    """Whether x is anything but a positive normal float.

    Adding 1 to the exponent field makes infinity and NaN negative, and wraps -infinity round to zero.
    """
    step = 1 << fraction_bits(x.dtype)
    return bits_of(x) + step < 2 * step


def _with_special_values(x: Scalar, result: Scalar) -> Scalar:
    not_positive = where(x.equal(0), -math.inf, x.like(math.nan))
    return where(x > 0, where(x < math.inf, result, x), not_positive)
