"""NaN, infinity and large arguments."""

import math

import numpy as np

from tests.trust.pitfalls.table import (
    CLOSE,
    case,
    f32,
    i64,
    inf,
    lanes,
    layer_norm,
    nan,
    ramp,
)

case(
    "activations_keep_nan",
    "Relu and Sign turned NaN into 0; other clamping activations are open to the same fault.",
    """(float[37] x) => (float[37] r, float[37] s, float[37] c, float[37] h)
        <float lo = {-1}, float hi = {1}> {
        r = Relu(x)
        s = Sign(x)
        c = Clip(x, lo, hi)
        h = HardSigmoid<alpha = 0.25, beta = 0.5>(x) }""",
    {"x": lanes([nan, -inf, inf, 0, -1])},
    [
        lanes([nan, 0, inf, 0, 0]),
        lanes([nan, -1, 1, 0, -1]),
        lanes([nan, -1, 1, 0, -1]),
        lanes([nan, 0, 1, 0.5, 0.25]),
    ],
)

x = ramp(4, 37)
x[0, 0] = x[1, 17] = x[2, 36] = nan
case(
    "reduce_max_nan_any_position",
    "Whether ReduceMax returned NaN depended on where in the row it stood.",
    "(float[4,37] x) => (float[4] y) <int64[1] ax = {1}> { y = ReduceMax<keepdims = 0>(x, ax) }",
    {"x": x},
    [f32([nan, nan, nan, 147])],
)

case(
    "argmax_first_nan",
    "ArgMax skipped a NaN that came before the largest number.",
    "(float[4,37] x) => (int64[4] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }",
    {"x": x},
    [i64([0, 17, 36, 36])],
)

case(
    "softmax_all_masked",
    "A row of -inf came back as a believable uniform distribution; the formula gives NaN.",
    "(float[2,4] x) => (float[2,4] y) { y = Softmax(x) }",
    {"x": f32([[-inf] * 4, [1] * 4])},
    [f32([[nan] * 4, [0.25] * 4])],
    **CLOSE,
)

case(
    "softmax_after_huge_scale",
    "Softmax fused with a very large multiplier gave NaN for finite scores.",
    """(float[2,3] x) => (float[2,3] y) <float k = {3.3e13}> {
        s = Mul(x, k)
        y = Softmax(s) }""",
    {"x": f32([[0.1, 0.7, 0.3], [-1.3, -0.9, -0.2]])},
    [f32([[0, 1, 0], [0, 0, 1]])],
    **CLOSE,
)

x = np.array([[900, -700, 300, -500]], np.float16)
case(
    "layernorm_fp16_squares",
    "Squares overflowed in a half-precision layer norm; stash_type asks for float32.",
    "(float16[1,4] x, float16[4] g) => (float16[1,4] y) { y = LayerNormalization(x, g) }",
    {"x": x, "g": np.ones(4, np.float16)},
    [layer_norm(x).astype(np.float16)],
    rtol=2e-3,
    atol=2e-3,
)

case(
    "logsumexp_large",
    "ReduceLogSumExp did not subtract the maximum and overflowed.",
    """(float[3,2] x) => (float[3] y) <int64[1] ax = {1}> {
        y = ReduceLogSumExp<keepdims = 0>(x, ax) }""",
    {"x": f32([[500, 500], [-500, -500], [-inf, 3]])},
    [f32([500 + math.log(2), -500 + math.log(2), 3])],
    **CLOSE,
)

case(
    "saturating_functions_large",
    "tanh built from exp overflowed to NaN inside Gelu; Sigmoid and Exp need the same care.",
    """(float[37] x) => (float[37] g, float[37] t, float[37] s, float[37] e) {
        g = Gelu<approximate = "tanh">(x)
        t = Tanh(x)
        s = Sigmoid(x)
        e = Exp(x) }""",
    {"x": lanes([120, -120, 1e15, -1e15, inf])},
    [
        lanes([120, 0, 1e15, 0, inf]),
        lanes([1, -1, 1, -1, 1]),
        lanes([1, 0, 1, 0, 1]),
        lanes([inf, 0, inf, 0, inf]),
    ],
    **CLOSE,
)

x = lanes([1e3, 131071, -3e6, 5e8, 2e15, 1e30])
case(
    "sin_cos_large",
    "cos computed as a shifted sin lost its phase for large arguments.",
    """(float[37] x) => (float[37] s, float[37] c) {
        s = Sin(x)
        c = Cos(x) }""",
    {"x": x},
    [f32(np.sin(x.astype(np.float64))), f32(np.cos(x.astype(np.float64)))],
    **CLOSE,
)

x = lanes([1e-10, -2e-18, 1e-4, 0.5, 30])
case(
    "erf_tiny",
    "Erf returned exactly zero for tiny arguments.",
    "(float[37] x) => (float[37] y) { y = Erf(x) }",
    {"x": x},
    [f32([math.erf(v) for v in x])],
    rtol=1e-4,
    atol=0,
)


case(
    "select_ignores_the_other_side",
    "Blending by arithmetic lets NaN leak from the side not chosen.",
    "(bool[37] c, float[37] a, float[37] b) => (float[37] y) { y = Where(c, a, b) }",
    {"c": lanes([1, 0], bool), "a": lanes([1, nan]), "b": lanes([inf, 2])},
    [lanes([1, 2])],
)

case(
    "softplus_large",
    "log(1 + exp(x)) overflows long before its result does.",
    "(float[37] x) => (float[37] y) { y = Softplus(x) }",
    {"x": lanes([200, -200, inf, -inf])},
    [lanes([200, 0, inf, 0])],
    **CLOSE,
)

x = f32([ramp(37) + 1e6])
case(
    "layernorm_large_mean",
    "The mean of squares less the square of the mean cancels.",
    "(float[1,37] x, float[37] g) => (float[1,37] y) { y = LayerNormalization(x, g) }",
    {"x": x, "g": lanes([1])},
    [f32(layer_norm(x))],
    atol=2e-2,
)

case(
    "long_float16_sum",
    "A float16 total stops growing at 2048.",
    "(float16[N] x) => (float16[1] y) { y = ReduceSum(x) }",
    {"x": np.ones(40000, np.float16)},
    [np.array([40000], np.float16)],
)
