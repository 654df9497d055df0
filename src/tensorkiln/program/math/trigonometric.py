"""Sine, cosine and tangent: take off a multiple of pi or pi/2, then evaluate one odd polynomial."""

from __future__ import annotations

from fractions import Fraction

from tensorkiln.base import dtypes
from tensorkiln.program.math.coefficients import SIN, TAN
from tensorkiln.program.math.constants import PI, split
from tensorkiln.program.math.extrema import clamp
from tensorkiln.program.math.floats import bits_of, nearest_multiple, rounder, unless_tiny
from tensorkiln.program.math.huge_angles import quarter_turns
from tensorkiln.program.math.polynomial import odd_series, polynomial
from tensorkiln.program.scalar import Scalar, rarely, where

# Up to here three words of pi are enough, and the rounded 1/pi keeps an angle where its polynomial fits.
_LARGEST_ORDINARY = {dtypes.float32: 2.0**18, dtypes.float64: 2.0**40}


def sin(x: Scalar) -> Scalar:
    # sin(x) = (-1)**n sin(x - n pi)
    n, low_bits = nearest_multiple(x, PI)
    angle = _negate_if_odd(_reduce(x, n, PI), low_bits)
    return _sine(rarely(_is_huge(x), _fold_huge(x, phase=0), angle))


def cos(x: Scalar) -> Scalar:
    # cos(x) = (-1)**n sin(x - (n - 1/2) pi)
    shifted = x.fma(float(1 / PI), 0.5) + rounder(x.dtype)
    angle = _negate_if_odd(_reduce(x, shifted - rounder(x.dtype) - 0.5, PI), bits_of(shifted))
    return _sine(rarely(_is_huge(x), _fold_huge(x, phase=1), angle))


def tan(x: Scalar) -> Scalar:
    n, low_bits = nearest_multiple(x, PI / 2)
    ordinary = _tangent(_reduce(x, n, PI / 2), low_bits)
    quadrant, fraction = quarter_turns(x)
    huge = _tangent((fraction * float(PI / 2)).convert(x.dtype), quadrant)
    return rarely(_is_huge(x), huge, unless_tiny(x, ordinary))


def _is_huge(x: Scalar) -> Scalar:
    return abs(x) > _LARGEST_ORDINARY[x.dtype]


def _reduce(x: Scalar, n: Scalar, period: Fraction) -> Scalar:
    """x - n * period (Cody and Waite). The parts are all positive, so -0 stays -0."""
    for part in split(period, x.dtype, 3):
        x = n.fma(-part, x)
    return x


def _negate_if_odd(x: Scalar, n: Scalar) -> Scalar:
    return (bits_of(x) ^ (n << (8 * x.dtype.itemsize - 1))).bitcast(x.dtype)


def _fold_huge(x: Scalar, phase: int) -> Scalar:
    """The angle within pi/2 of zero that has the sine of x + phase * pi/2."""
    quadrant, fraction = quarter_turns(x)
    if phase:
        quadrant += phase
    folded = where((quadrant & 1).equal(0), fraction, 1 - abs(fraction))
    return (_negate_if_odd(folded, quadrant >> 1) * float(PI / 2)).convert(x.dtype)


def _sine(angle: Scalar) -> Scalar:
    # A product keeps the sign of zero. Rounding could carry the peaks just past 1.
    return clamp(angle * polynomial(angle * angle, (1, *SIN[angle.dtype])), -1, 1)


def _tangent(angle: Scalar, quadrant: Scalar) -> Scalar:
    tangent = odd_series(angle, TAN[angle.dtype])
    return where((quadrant & 1).equal(0), tangent, -1 / tangent)
