"""Unsound rewrites."""

import numpy as np

from tests.trust.pitfalls.table import CLOSE, case, f32, i32, inf, lanes, nan, ramp

case(
    "mul_by_zero",
    "x*0 became a zero fill, which hides NaN and infinity.",
    "(float[37] x) => (float[37] y) <float zero = {0}> { y = Mul(x, zero) }",
    {"x": lanes([3, inf, nan, -inf, -2])},
    [lanes([0, nan, nan, nan, 0])],
)

case(
    "div_self_then_bool",
    "A computed NaN (x/x among others) was cast to False; x/x must not fold to 1 either.",
    """(float[37] x) => (float[37] q, bool[37] b) {
        q = Div(x, x)
        b = Cast<to = 9>(q) }""",
    {"x": lanes([0, inf, -7, nan, 0.5])},
    [lanes([nan, nan, 1, nan, 1]), np.ones(37, bool)],
)

case(
    "add_zero_clears_sign",
    "Dropping '+0' kept a negative zero, so a later reciprocal had the wrong sign.",
    """(float[37] x) => (float[37] y) <float zero = {0}> {
        s = Add(x, zero)
        y = Reciprocal(s) }""",
    {"x": lanes([-0.0, 0.0, -4])},
    [lanes([inf, inf, -0.25])],
)

case(
    "constants_not_reassociated",
    "Constants added on either side of x were merged, which changes the rounding.",
    """(float[37] x) => (float[37] y) <float up = {12582912}, float down = {-12582912}> {
        a = Add(x, up)
        y = Add(a, down) }""",
    {"x": lanes([0.3, 1.7, -2.6, 4.5, 5.5])},
    [lanes([0, 2, -3, 4, 6])],
)

case(
    "div_by_constant_is_not_mul",
    "x/c became x*(1/c); one unit in the last place is a whole step after Floor.",
    """(float[37] x) => (float[37] y) <float c = {41}> {
        q = Div(x, c)
        y = Floor(q) }""",
    {"x": ramp(37) * 41},
    [ramp(37)],
)

case(
    "cast_through_narrow_type",
    "Round trips through a narrower or unsigned type were treated as identities.",
    """(float[4] x, int32[4] n) => (float[4] y, int32[4] m) {
        h = Cast<to = 10>(x)
        y = Cast<to = 1>(h)
        u = Cast<to = 2>(n)
        m = Cast<to = 6>(u) }""",
    {"x": f32([2049, 2051, 70000, 1e-9]), "n": i32([-1, 256, 300, 7])},
    [f32([2048, 2052, inf, 0]), i32([255, 0, 44, 7])],
)

case(
    "pow_negative_base",
    "Pow gave NaN for a negative base with a whole-number exponent.",
    """(float[6] x, float[6] e) => (float[6] cube, float[6] p) <float three = {3}> {
        cube = Pow(x, three)
        p = Pow(x, e) }""",
    {"x": f32([-2, -3, -2, 0, -4, 0]), "e": f32([5, 2, -1, 0, 0.5, -1])},
    [f32([-8, -27, -8, 0, -64, 0]), f32([-32, 9, -0.5, 1, nan, inf])],
    **CLOSE,
)

case(
    "crossed_clamp_bounds",
    "Min and Max were fused into one clamp although the bounds were crossed and order matters.",
    """(float[3] x) => (float[3] y, float[3] z) <float lo = {4}, float hi = {2}> {
        t = Min(x, hi)
        y = Max(t, lo)
        z = Clip(x, lo, hi) }""",
    {"x": f32([-1, 3, 9])},
    [f32([4, 4, 4]), f32([2, 2, 2])],
)


case(
    "difference_with_itself",
    "x - x is NaN where x is not finite, and x == x is false for NaN.",
    "(float[37] x) => (float[37] d, bool[37] e) { d = Sub(x, x)  e = Equal(x, x) }",
    {"x": lanes([1, inf, nan])},
    [lanes([0, nan, nan]), lanes([True, True, False], bool)],
)

case(
    "negated_comparison",
    "Not(x < y) is not x >= y where either is NaN.",
    "(float[37] x, float[37] y) => (bool[37] z) { less = Less(x, y)  z = Not(less) }",
    {"x": lanes([nan, 1, 0]), "y": lanes([0, nan, 1])},
    [lanes([True, True, False], bool)],
)

case(
    "inverse_functions",
    "Exp does not undo Log, nor squaring Sqrt, for a negative number.",
    """(float[37] x) => (float[37] a, float[37] b) {
        l = Log(x)  a = Exp(l)  r = Sqrt(x)  b = Mul(r, r) }""",
    {"x": lanes([-4, 1])},
    [lanes([nan, 1])] * 2,
)

case(
    "zero_minus_is_not_negation",
    "0 - 0 is 0, but -0 is not.",
    "(float[37] x) => (float[37] y) <float zero = {0}> { s = Sub(zero, x)  y = Reciprocal(s) }",
    {"x": lanes([0.0, -0.0, 2])},
    [lanes([inf, inf, -0.5])],
)

case(
    "product_not_fused_into_sum",
    "A fused multiply-add rounds once, and so gives another answer.",
    "(float[37] x, float[37] c) => (float[37] y) { p = Mul(x, x)  y = Sub(p, c) }",
    {"x": lanes([4097]), "c": lanes([4097]) ** 2},
    [lanes([0])],
)
