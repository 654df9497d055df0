"""Powers and roots of floats."""

from __future__ import annotations

import math

from tensorkiln.base import dtypes
from tensorkiln.program.math.double_word import DoubleWord, exact_product
from tensorkiln.program.math.exponential import exp, precise_exp
from tensorkiln.program.math.extrema import at_least
from tensorkiln.program.math.floats import exponent_bias, signbit, with_sign_of
from tensorkiln.program.math.integer import power_by_squaring
from tensorkiln.program.math.logarithm import log_of_normal, precise_log
from tensorkiln.program.scalar import Scalar, where


def power(x: Scalar, y: Scalar) -> Scalar:
    if y.literal is not None and math.isfinite(y.literal):
        return _constant_power(x, y)
    # These are 1 even where y * log|x| is NaN.
    one = y.equal(0) | x.equal(1) | (x.equal(-1) & abs(y).equal(math.inf))
    magnitude = where(one, 1, _power_of_magnitude(x, y))
    whole = _is_whole(y)
    odd = whole & ~_is_whole(y * 0.5)
    signed = where(odd & signbit(x), -magnitude, magnitude)
    return where(_is_finite_negative(x) & ~whole, math.nan, signed)


def hypot(x: Scalar, y: Scalar) -> Scalar:
    # Scaling by a power of two is exact, and keeps the larger square in range.
    bias = exponent_bias(x.dtype)
    limit, step = 2.0 ** (2 * bias // 5), 2.0 ** (3 * bias // 4)
    larger = at_least(abs(x), abs(y))
    scale = where(larger > limit, 1 / step, where(larger < 1 / limit, step, x.like(1)))
    a, b = x * scale, y * scale
    length = a.fma(a, b * b).apply("sqrt") / scale
    return where(abs(x).equal(math.inf) | abs(y).equal(math.inf), math.inf, length)  # even beside a NaN


def _constant_power(x: Scalar, y: Scalar) -> Scalar:
    exponent = float(y.literal)
    if exponent in (0, 1, 2, 3, 4):  # longer chains of products round too often
        return power_by_squaring(x, int(exponent))
    if exponent == -1:
        return 1 / x
    if exponent in (0.5, -0.5):
        root = where(x.equal(-math.inf), math.inf, abs(x.apply("sqrt")))
        return root if exponent > 0 else 1 / root
    magnitude = _power_of_magnitude(x, y)
    if not exponent.is_integer():
        return where(_is_finite_negative(x), math.nan, magnitude)
    return with_sign_of(x, magnitude) if exponent % 2 else magnitude


def _power_of_magnitude(x: Scalar, y: Scalar) -> Scalar:
    """exp(y log|x|). The product's absolute error becomes a relative one, so it needs extra precision."""
    if x.dtype == dtypes.float32:
        logarithm = log_of_normal(abs(x).convert(dtypes.float64))
        return exp(y.convert(dtypes.float64) * logarithm).convert(x.dtype)
    log_high, log_low = precise_log(abs(x))
    high, low = exact_product(y, log_high)
    return precise_exp(DoubleWord(high, y.fma(log_low, low)))


def _is_whole(x: Scalar) -> Scalar:
    return x.apply("trunc").equal(x)


def _is_finite_negative(x: Scalar) -> Scalar:
    return (x < 0) & (x > -math.inf)
