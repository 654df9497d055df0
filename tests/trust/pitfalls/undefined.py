"""Undefined, but must not crash."""

import numpy as np

from tests.trust.pitfalls.table import I32_MIN, case, i32, inf, lanes, nan, ramp

for name, op, a, b, why in [
    ("int_div_by_zero", "Div", 5, 0, "Integer division by zero killed the process."),
    ("int_mod_by_zero", "Mod", 5, 0, "Integer Mod by zero is checked on one device only."),
    (
        "int_min_div_minus_one",
        "Div",
        I32_MIN,
        -1,
        "INT_MIN / -1 killed the process (NumPy wraps to INT_MIN).",
    ),
]:
    case(
        name,
        why,
        f"(int32[2] a, int32[2] b) => (int32[2] y) {{ y = {op}(a, b) }}",
        {"a": i32([a, 6]), "b": i32([b, 3])},
    )

case(
    "dim_value_zero_fed_three",
    "Converters wrote invalid sizes for dynamic dimensions; 0 may mean that, or an empty axis.",
    "(float[0,2] x) => (float[0,2] y) { y = Neg(x) }",
    {"x": ramp(3, 2)},
)

case(
    "reflect_pad_after_crop",
    "Cropping one side and reflecting the other read outside the buffer; the order is unspecified.",
    '(float[6] x) => (float[6] y) <int64[2] p = {-4, 4}> { y = Pad<mode = "reflect">(x, p) }',
    {"x": ramp(6)},
)


case(
    "float_too_large_for_an_integer",
    "LLVM calls this conversion poison, and may drop what depends on it.",
    "(float[37] x, float[4] t) => (float[37] y) { i = Cast<to = 7>(x)  y = Gather(t, i) }",
    {"x": lanes([nan, inf, -1e30]), "t": ramp(4)},
)

case(
    "shift_past_the_width",
    "Shifting by the width or more is undefined in LLVM.",
    '(uint8[37] x, uint8[37] n) => (uint8[37] y) { y = BitShift<direction = "LEFT">(x, n) }',
    {"x": lanes([255], np.uint8), "n": lanes([8, 200], np.uint8)},
)
