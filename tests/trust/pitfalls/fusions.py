"""Matmul and attention fusion."""

import numpy as np

from tests.trust.pitfalls.table import CLOSE, case, f32, lit, mixed, softmax

w = mixed(3, 2)

x, b = mixed(1, 3, seed=1), mixed(4, 1, seed=2)
case(
    "bias_larger_than_matmul",
    "MatMul and Add became Gemm although the addend broadcasts the product to a larger shape.",
    f"""(float[1,3] x) => (float[4,2] y) <float[3,2] w = {lit(w)}, float[4,1] b = {lit(b)}> {{
        m = MatMul(x, w)
        y = Add(m, b) }}""",
    {"x": x},
    [x @ w + b],
    **CLOSE,
)

q, k, v = (mixed(1, 3, 3, 3, seed=s) for s in (0, 1, 2))
for name, perm, axis, why in [
    (
        "attention_other_key_layout",
        [0, 2, 3, 1],
        -1,
        "The attention matcher took any permutation of K for a swap of the last two axes.",
    ),
    (
        "attention_other_softmax_axis",
        [0, 1, 3, 2],
        2,
        "The attention matcher did not look at the axis of the softmax.",
    ),
]:
    case(
        name,
        why,
        f"""(float[1,3,3,3] q, float[1,3,3,3] k, float[1,3,3,3] v) => (float[1,3,3,3] y)
            <float c = {{0.5}}> {{
            kt = Transpose<perm = {perm}>(k)
            s = MatMul(q, kt)
            z = Mul(s, c)
            p = Softmax<axis = {axis}>(z)
            y = MatMul(p, v) }}""",
        {"q": q, "k": k, "v": v},
        [f32(softmax(q @ k.transpose(perm) * 0.5, axis) @ v)],
        rtol=1e-5,
        atol=1e-5,
    )

x = mixed(3, 3)
case(
    "rms_norm_scale_per_row",
    "Norm fusion took the following Mul as its scale without checking which axis it runs along.",
    """(float[3,3] x) => (float[3,3] y)
        <float two = {2}, float eps = {0.25}, int64[1] ax = {-1}, float[3,1] g = {1, 10, 100}> {
        p = Pow(x, two)
        m = ReduceMean(p, ax)
        e = Add(m, eps)
        r = Sqrt(e)
        n = Div(x, r)
        y = Mul(n, g) }""",
    {"x": x},
    [x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.25) * f32([[1], [10], [100]])],
    **CLOSE,
)


q, k, v = (mixed(3, 3, seed=s) for s in (0, 1, 2))
case(
    "attention_weights_also_an_output",
    "Fused attention never stores its weights, but here they are wanted.",
    """(float[3,3] q, float[3,3] k, float[3,3] v) => (float[3,3] p, float[3,3] y) {
        s = MatMul(q, k)  p = Softmax(s)  y = MatMul(p, v) }""",
    {"q": q, "k": k, "v": v},
    [f32(softmax(q @ k, -1)), f32(softmax(q @ k, -1) @ v)],
    rtol=1e-5,
    atol=1e-5,
)

case(
    "epilogue_reads_the_transpose",
    "An epilogue may read a product only at the place being computed.",
    "(float[3,3] q, float[3,3] k) => (float[3,3] y) { p = MatMul(q, k)  t = Transpose(p)  y = Sub(p, t) }",
    {"q": q, "k": k},
    [q @ k - (q @ k).T],
)
