"""Integers and rounding."""

import numpy as np

from tests.trust.pitfalls.table import I32_MAX, I32_MIN, I64_MAX, I64_MIN, case, f32, i32, i64, lanes, ramp

case(
    "int_div_truncates",
    "Two implementations split on floor against truncation; the spec now says truncation.",
    """(int32[5] a, int32[5] b) => (int32[5] q, int32[5] r) <int32 four = {4}> {
        q = Div(a, b)
        r = Div(a, four) }""",
    {"a": i32([-9, 9, -9, -1, I32_MAX]), "b": i32([2, -2, -2, 5, 7])},
    [i32([-4, -4, 4, 0, 306783378]), i32([-2, 2, -2, 0, 536870911])],
)

case(
    "mod_signs_folded_and_live",
    "The constant folder had the two sign rules of Mod swapped while the kernel was right.",
    """(int64[4] a, float[2] f) => (int64[4] m0, int64[4] m1, float[2] f0, float[2] f1)
        <int64[4] ca = {-7, 7, -7, -8}, int64[4] b = {4, -4, -4, 4},
         float[2] cf = {-7.5, 7.5}, float[2] g = {2, -2}> {
        m0 = Mod(ca, b)
        m1 = Mod(a, b)
        f0 = Mod<fmod = 1>(cf, g)
        f1 = Mod<fmod = 1>(f, g) }""",
    {"a": i64([-7, 7, -7, -8]), "f": f32([-7.5, 7.5])},
    [i64([1, -1, -3, 0])] * 2 + [f32([-1.5, 1.5])] * 2,
)

case(
    "mod_int_min_by_minus_one",
    "Dividing INT_MIN by -1 killed the process; the remainder uses the same instruction and is 0.",
    "(int32[2] a, int32[2] b) => (int32[2] y) { y = Mod(a, b) }",
    {"a": i32([I32_MIN, 5]), "b": i32([-1, 3])},
    [i32([0, 2])],
)

case(
    "uint8_wraps_between_ops",
    "uint8 addition saturated; it should wrap, also when the sum stays inside a fused kernel.",
    """(uint8[37] a, uint8[37] b) => (uint8[37] y) <uint8 two = {2}> {
        s = Add(a, b)
        y = Div(s, two) }""",
    {"a": lanes([250, 128, 3], np.uint8), "b": lanes([20, 128, 5], np.uint8)},
    [lanes([7, 0, 4], np.uint8)],
)

case(
    "int32_matmul_exact",
    "An integer MatMul ran in float32 and was inexact above 2**24.",
    "(int32[1,2] a, int32[2,1] b) => (int32[1,1] y) { y = MatMul(a, b) }",
    {"a": i32([[30001, 7]]), "b": i32([[30001], [2]])},
    [i32([[30001 * 30001 + 14]])],
)

case(
    "range_times_large_constant",
    "An int64 Range was treated as a 32-bit loop index and the product wrapped.",
    """(int64[6] x) => (int64[6] y)
        <int64 lo = {0}, int64 hi = {6}, int64 step = {1}, int64 k = {2000000000}> {
        r = Range(lo, hi, step)
        m = Mul(r, k)
        y = Add(m, x) }""",
    {"x": np.ones(6, np.int64)},
    [i64([2 * 10**9 * n + 1 for n in range(6)])],
)

case(
    "round_ties_to_even",
    "Round sent halves away from zero.",
    "(float[37] x) => (float[37] y) { y = Round(x) }",
    {"x": lanes([0.5, 1.5, 2.5, -2.5, 0.49999997, 8388609, -1e20])},
    [lanes([0, 2, 2, -2, 0, 8388609, -1e20])],
)


x = lanes([2**53 + 1, I64_MAX, I64_MIN + 1], np.int64)
case(
    "int64_never_through_floats",
    "Above 2**53 a detour through float64 loses the last bits.",
    """(int64[37] x) => (int64[37] a, int64[37] q, int64[1] m) <int64 one = {1}> {
        a = Abs(x)  q = Div(x, one)  m = ReduceMin(x) }""",
    {"x": x},
    [abs(x), x, i64([I64_MIN + 1])],
)

x = lanes([2**63, 1, 2**64 - 1], np.uint64)
case(
    "unsigned_top_bit",
    "Signed instructions misread an unsigned number with its top bit set.",
    """(uint64[37] x) => (bool[37] g, uint64[37] q, float[37] f) <uint64 two = {2}> {
        g = Greater(x, two)  q = Div(x, two)  f = Cast<to = 1>(x) }""",
    {"x": x},
    [x > 2, x // 2, f32(x)],
)

case(
    "size_arithmetic_truncates",
    "A negative difference of sizes divides toward zero, like any integer.",
    """(float[N] x) => (int64[1] q) <int64[1] ten = {10}, int64[1] four = {4}> {
        n = Shape(x)  d = Sub(n, ten)  q = Div(d, four) }""",
    {"x": ramp(3)},
    [i64([-1])],
)
