"""Mathematical constants as fractions, precise enough to be split into several floats."""

from __future__ import annotations

import decimal
from fractions import Fraction

import numpy as np

from tensorkiln.base.dtypes import DType

# Reducing the largest float64 by multiples of pi uses about 1,200 bits of it.
_PI_BITS = 1400


def _atan_of_reciprocal(n: int) -> Fraction:
    """Taylor's series in fixed point."""
    total, power, order = 0, (1 << _PI_BITS) // n, 1
    while power:
        total += power // order if order % 4 == 1 else -(power // order)
        power //= n * n
        order += 2
    return Fraction(total, 1 << _PI_BITS)


PI = 16 * _atan_of_reciprocal(5) - 4 * _atan_of_reciprocal(239)  # Machin's formula
LN2 = Fraction(decimal.Context(prec=50).ln(2))
LN10 = Fraction(decimal.Context(prec=50).ln(10))


def split(value: Fraction, dtype: DType, count: int) -> list[float]:
    """Floats of `dtype` whose sum is nearly `value`, largest first. All have its sign."""
    parts = []
    for _ in range(count):
        part = dtype.type(float(value))
        if abs(Fraction(float(part))) > abs(value):
            part = np.nextafter(part, dtype.type(0))
        parts.append(float(part))
        value -= Fraction(parts[-1])
    return parts
