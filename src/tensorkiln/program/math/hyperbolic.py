"""Hyperbolic functions and their inverses, from expm1 and log1p so that nothing cancels near zero."""

from __future__ import annotations

import math

from tensorkiln.program.math.coefficients import EXPM1
from tensorkiln.program.math.constants import LN2
from tensorkiln.program.math.exponential import quarter_expm1
from tensorkiln.program.math.extrema import at_most
from tensorkiln.program.math.floats import (
    exponent_bias,
    fraction_bits,
    nearest_multiple,
    power_of_two,
    unless_tiny,
    with_sign_of,
)
from tensorkiln.program.math.logarithm import log1p
from tensorkiln.program.math.polynomial import polynomial
from tensorkiln.program.scalar import Scalar, where

_TANH_IS_ONE = 20  # from here on, even in float64


def sinh(x: Scalar) -> Scalar:
    # With e = expm1(x), sinh(x) is (e + e / (e + 1)) / 2.
    quarter = quarter_expm1(abs(x))
    return unless_tiny(x, with_sign_of(x, quarter.fma(2, 0.5 * (quarter / (quarter + 0.25)))))


def cosh(x: Scalar) -> Scalar:
    quarter_exp = quarter_expm1(abs(x)) + 0.25
    return quarter_exp.fma(2, 0.125 / quarter_exp)


def tanh(x: Scalar) -> Scalar:
    # With h = expm1(2x) / 2, tanh(x) is h / (h + 1). That all but cancels the error of a large h, so this
    # expm1 gets by with one word of log(2). Its doubling and halving are folded into the constants.
    size = at_most(abs(x), _TANH_IS_ONE)
    n, biased = nearest_multiple(size, LN2 / 2, exponent_bias(x.dtype))
    r = n.fma(float(-LN2 / 2), size)
    coefficients = [2 ** (power + 1) * value for power, value in enumerate(EXPM1[x.dtype])]
    scale = power_of_two(biased, x.dtype)
    h = scale.fma((r * r).fma(polynomial(r, coefficients), r), scale.fma(0.5, -0.5))
    return with_sign_of(x, h / (h + 1))


def asinh(x: Scalar) -> Scalar:
    size = abs(x)
    excess = size.fma(size / (1 + size.fma(size, 1).apply("sqrt")), size)
    return with_sign_of(x, _log1p_or_log_of_double(excess, size))


def acosh(x: Scalar) -> Scalar:
    above = x - 1
    excess = above + above.fma(above, 2 * above).apply("sqrt")
    return where(x < 1, math.nan, _log1p_or_log_of_double(excess, x))


def atanh(x: Scalar) -> Scalar:
    size = abs(x)
    return with_sign_of(x, 0.5 * log1p(2 * size / (1 - size)))


def _log1p_or_log_of_double(excess: Scalar, x: Scalar) -> Scalar:
    """log(1 + excess), which tends to log(2x). The limit takes over before `excess` overflows."""
    huge = x > 2.0 ** fraction_bits(x.dtype)
    logarithm = log1p(where(huge, x, excess))
    return where(huge, logarithm + float(LN2), logarithm)
