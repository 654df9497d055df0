"""The error function."""

from __future__ import annotations

from tensorkiln.program.math.coefficients import LOG_ERFC
from tensorkiln.program.math.exponential import quarter_expm1
from tensorkiln.program.math.extrema import at_most
from tensorkiln.program.math.floats import copysign
from tensorkiln.program.math.polynomial import polynomial
from tensorkiln.program.scalar import Scalar


def erf(x: Scalar) -> Scalar:
    size = at_most(abs(x), 6 if x.dtype.itemsize == 8 else 4)
    return copysign(4 * quarter_expm1(size * polynomial(size, LOG_ERFC[x.dtype])), x)
