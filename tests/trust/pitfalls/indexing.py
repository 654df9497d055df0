"""Indexing."""

import numpy as np

from tests.trust.pitfalls.table import I64_MAX, I64_MIN, case, f32, i64, lanes, ramp

case(
    "negative_indices",
    "Legal negative indices were used as raw offsets by the gather and scatter family.",
    """(float[2,3] x, int64[2,2] i, float[2] u)
        => (float[2,2,2] g, float[2,2] e, float[2] n, float[2,3] s) {
        g = Gather<axis = 1>(x, i)
        e = GatherElements<axis = 1>(x, i)
        n = GatherND(x, i)
        s = ScatterND(x, i, u) }""",
    {"x": ramp(2, 3), "i": i64([[-1, -3], [0, -1]]), "u": f32([70, 80])},
    [
        f32([[[2, 0], [0, 2]], [[5, 3], [3, 5]]]),
        f32([[2, 0], [3, 5]]),
        f32([3, 2]),
        f32([[0, 1, 80], [70, 4, 5]]),
    ],
)

case(
    "gather_past_the_end",
    "An index outside the tensor read foreign memory without any message.",
    "(float[4,2] x, int64[2] i) => (float[2,2] y) { y = Gather(x, i) }",
    {"x": ramp(4, 2), "i": i64([1, 4])},
    refused=True,
)

case(
    "slice_backwards",
    "Slices with a negative step picked shifted elements.",
    """(float[11] x) => (float[3] y) <int64[1] s = {9}, int64[1] e = {1}, int64[1] a = {0},
        int64[1] k = {-3}> { y = Slice(x, s, e, a, k) }""",
    {"x": ramp(11)},
    [f32([9, 6, 3])],
)

case(
    "slice_extreme_bounds",
    "A start far below -size was not clamped; ends at the int64 limits must not overflow either.",
    f"""(float[N] x) => (float[?] a, float[?] b, float[?] c)
        <int64[1] top = {{{I64_MAX}}}, int64[1] bottom = {{{I64_MIN}}}, int64[1] far = {{-99}},
         int64[1] ax = {{0}}, int64[1] two = {{2}}, int64[1] back = {{-2}}> {{
        a = Slice(x, far, top, ax, two)
        b = Slice(x, top, bottom, ax, back)
        c = Slice(x, two, far) }}""",
    {"x": ramp(5)},
    [f32([0, 2, 4]), f32([4, 2, 0]), f32([])],
)

case(
    "reverse_after_repeat",
    "Reversing a repeated tensor of symbolic length produced a negative address.",
    f"""(float[N,1] x) => (float[?] y) <int64[2] reps = {{1, 3}}, int64[1] m = {{-1}},
        int64[1] e = {{{I64_MIN}}}, int64[1] a = {{0}}> {{
        t = Tile(x, reps)
        f = Reshape(t, m)
        y = Slice(f, m, e, a, m) }}""",
    {"x": ramp(3, 1)},
    [f32([2, 2, 2, 1, 1, 1, 0, 0, 0])],
)

case(
    "argmin_of_transposed",
    "After a fused transpose ArgMin reported the position in memory, not the logical one.",
    """(float[2,3] x) => (int64 y) <float one = {1}, int64[1] flat = {-1}> {
        t = Transpose(x)
        a = Add(t, one)
        f = Reshape(a, flat)
        y = ArgMin<keepdims = 0>(f) }""",
    {"x": f32([[4, 5, -9], [-9, 7, 8]])},
    [i64(1)],
)


for operator, operands in [("GatherElements", "x, i"), ("ScatterElements", "x, i, x")]:
    for index in (2, -3, 2**32):
        case(
            f"{operator}_at_{index}",
            "Every index is checked, at both ends and in all its bits.",
            f"(float[2] x, int64[2] i) => (float[2] y) {{ y = {operator}({operands}) }}",
            {"x": ramp(2), "i": i64([0, index])},
            refused=True,
        )

case(
    "scatter_repeats_an_index",
    "Lanes that add to one place must all count.",
    """(float[2] x, int64[37] i, float[37] u) => (float[2] y) {
        y = ScatterElements<reduction = "add">(x, i, u) }""",
    {"x": ramp(2), "i": lanes([0, 1], np.int64), "u": lanes([1])},
    [f32([19, 19])],
)

case(
    "scatter_leaves_its_operand",
    "Writing in place spoils a tensor that is read afterwards.",
    """(float[2] x) => (float[2] y) <int64[1] i = {0}, float[1] u = {9}> {
        n = Neg(x)  s = ScatterElements(n, i, u)  y = Add(s, n) }""",
    {"x": f32([1, 2])},
    [f32([8, -4])],
)
