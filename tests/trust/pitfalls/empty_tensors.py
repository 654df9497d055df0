"""Empty tensors, scalars and broadcasting."""

import numpy as np

from tests.trust.pitfalls.table import case, f32, i64, inf, lit, ramp

case(
    "matmul_empty_inner_dim",
    "With nothing to add up, the output buffer was never written.",
    "(float[3,0] a, float[0,2] b) => (float[3,2] y) { y = MatMul(a, b) }",
    {"a": ramp(3, 0), "b": ramp(0, 2)},
    [np.zeros((3, 2), np.float32)],
)

case(
    "reduce_dynamic_dim_is_zero",
    "Generated dispatch code for a dynamic reduction covered only sizes from 1 up.",
    """(float[N,2] x) => (float[2] s, float[2] m, float[2] p) <int64[1] ax = {0}> {
        s = ReduceSum<keepdims = 0>(x, ax)
        m = ReduceMax<keepdims = 0>(x, ax)
        p = ReduceProd<keepdims = 0>(x, ax) }""",
    {"x": ramp(0, 2)},
    [f32([0, 0]), f32([-inf, -inf]), f32([1, 1])],
)

case(
    "scalar_gains_rank_before_matmul",
    "Folding a one-element factor into MatMul forgot that it also raised a scalar to rank 1.",
    """(float x) => (float[3] y) <float[1] k = {2}, float[1,3] w = {1, 2, 3}> {
        v = Mul(x, k)
        y = MatMul(v, w) }""",
    {"x": f32(1.5)},
    [f32([3, 6, 9])],
)

case(
    "expand_changes_only_rank",
    "Expand was dropped as a no-op when it only added axes; also a target of ones or of rank 0.",
    """(float[N] x, float s) => (float[1,1,N] a, float[2,N] b, float c)
        <int64[3] ta = {1, 1, 3}, int64[2] tb = {2, 1}, int64[0] tc = {}> {
        a = Expand(x, ta)
        b = Expand(x, tb)
        c = Expand(s, tc) }""",
    {"x": ramp(3), "s": f32(4)},
    [ramp(1, 1, 3), f32([[0, 1, 2]] * 2), f32(4)],
)

for n, want in [(2, [30, 40]), (1, [])]:
    case(
        f"broadcast_n_with_n_minus_1_at_{n}",
        "The symbolic broadcast of N with N-1 was simplified to one side; it is 2 at N=2, 0 at N=1.",
        """(float[N] x) => (float[?] y) <int64[1] lo = {1}, int64[1] hi = {1000}> {
            t = Slice(x, lo, hi)
            y = Add(x, t) }""",
        {"x": f32([10, 20][:n])},
        [f32(want)],
    )

case(
    "reshape_zero_copies_dim",
    "The constant folder did not know that 0 in a shape copies the input dimension.",
    f"""(float[N,3,2] x) => (float[2,6] folded, float[N,6] live)
        <float[2,3,2] c = {lit(ramp(12))}, int64[2] s = {{0, -1}}> {{
        folded = Reshape(c, s)
        live = Reshape(x, s) }}""",
    {"x": ramp(4, 3, 2)},
    [ramp(2, 6), ramp(4, 6)],
)

case(
    "noop_reduce_still_squares",
    "With noop_with_empty_axes the input came back untouched; the elementwise part still applies.",
    """(float[3] x) => (float[3] sq, float[3] l1) <int64[0] ax = {}> {
        sq = ReduceSumSquare<noop_with_empty_axes = 1>(x, ax)
        l1 = ReduceL1<noop_with_empty_axes = 1>(x, ax) }""",
    {"x": f32([-3, 2, 0.5])},
    [f32([9, 4, 0.25]), f32([3, 2, 0.5])],
)


case(
    "empty_pieces",
    "An empty tensor may be joined to others, padded, or used as indices.",
    """(float[N,2] e, float[1,2] x, int64[N] i) => (float[?,2] c, float[?,2] p, float[N,2] g)
        <int64[4] widths = {1, 0, 0, 0}> {
        c = Concat<axis = 0>(e, x, e)  p = Pad(e, widths)  g = Gather(x, i) }""",
    {"e": ramp(0, 2), "x": ramp(1, 2), "i": i64([])},
    [ramp(1, 2), f32([[0, 0]]), ramp(0, 2)],
)

case(
    "nothing_found",
    "Kernels after a size read from data must cope when that size is 0.",
    """(float[3] x) => (int64[1,?] i, int64[1,1] s) { i = NonZero(x)  s = ReduceSum(i) }""",
    {"x": f32([0, -0.0, 0])},
    [i64([[]]), i64([[0]])],
)
