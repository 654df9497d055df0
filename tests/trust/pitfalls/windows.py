"""Convolution, pooling and resize."""

import numpy as np

from tests.trust.pitfalls.table import CLOSE, case, conv2d, f32, lit, mixed, ramp, windows

x = -1 - ramp(1, 1, 3, 3)
padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
for op, reduce, why in [
    ("MaxPool", np.max, "Zero padding was folded into MaxPool, whose own padding never wins the maximum."),
    (
        "AveragePool",
        np.mean,
        "Zero padding was folded into AveragePool, which then left it out of the divisor.",
    ),
]:
    case(
        f"zero_pad_then_{op.lower()}",
        why,
        f"""(float[1,1,3,3] x) => (float[1,1,4,4] y) <int64[8] p = {{0, 0, 1, 1, 0, 0, 1, 1}}> {{
            t = Pad(x, p)
            y = {op}<kernel_shape = [2, 2]>(t) }}""",
        {"x": x},
        [reduce(windows(padded, 2), axis=(4, 5))],
        opset=19,
        **CLOSE,
    )

x, w = mixed(1, 1, 4, 4), mixed(1, 1, 2, 2, seed=1)
case(
    "negative_pad_then_conv",
    "A cropping Pad was folded into Conv, which has no negative padding.",
    f"""(float[1,1,4,4] x) => (float[1,1,2,4] y)
        <int64[8] p = {{0, 0, -1, 1, 0, 0, 0, 0}}, float[1,1,2,2] w = {lit(w)}> {{
        t = Pad(x, p)
        y = Conv(t, w) }}""",
    {"x": x},
    [conv2d(np.pad(x[:, :, 1:], [(0, 0), (0, 0), (0, 0), (1, 0)]), w)],
    **CLOSE,
)

case(
    "maxpool_ceil_window_in_padding",
    "ceil_mode added a last window that lies wholly in the padding.",
    """(float[1,1,5] x) => (float[1,1,?] y) {
        y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x) }""",
    {"x": f32([[[-5, -1, -4, -3, -2]]])},
    [f32([[[-5, -1, -2]]])],
    opset=22,
)

case(
    "maxpool_same_symbolic_width",
    "auto_pad needed a concrete size and failed on a symbolic one.",
    """(float[1,1,W] x) => (float[1,1,?] up, float[1,1,?] low) {
        up = MaxPool<kernel_shape = [2], strides = [2], auto_pad = "SAME_UPPER">(x)
        low = MaxPool<kernel_shape = [2], strides = [2], auto_pad = "SAME_LOWER">(x) }""",
    {"x": f32([[[-5, -1, -4, -3, -2]]])},
    [f32([[[-1, -3, -2]]]), f32([[[-5, -1, -2]]])],
)

case(
    "conv_same_with_dilation",
    "SAME padding with a dilation was refused, and only once inference ran.",
    """(float[1,1,5] x) => (float[1,1,5] y) <float[1,1,3] w = {100, 10, 1}> {
        y = Conv<auto_pad = "SAME_UPPER", dilations = [2]>(x, w) }""",
    {"x": f32([[[1, 2, 3, 4, 5]]])},
    [f32([[[13, 24, 135, 240, 350]]])],
    **CLOSE,
)

x, w = mixed(1, 4, 3), mixed(4, 2, 2, seed=1)
y = np.einsum("gcl,gcok->golk", x.reshape(2, 2, 3), w.reshape(2, 2, 2, 2)).reshape(1, 4, 6)
g, b, mean, var = f32([[1, -2, 3, 0.5], [0, 1, 2, 3], [1, 0, -1, 2], [3, 0, 8, 15]])[:, :, None]
case(
    "grouped_deconv_batchnorm",
    "Folding batch norm into a grouped ConvTranspose ignored the weight layout per group.",
    f"""(float[1,4,3] x) => (float[1,4,6] y) <float[4,2,2] w = {lit(w)}, float[4] g = {lit(g)},
        float[4] b = {lit(b)}, float[4] m = {lit(mean)}, float[4] v = {lit(var)}> {{
        t = ConvTranspose<group = 2, strides = [2]>(x, w)
        y = BatchNormalization<epsilon = 1.0>(t, g, b, m, v) }}""",
    {"x": x},
    [(y - mean) / np.sqrt(var + 1) * g + b],
    **CLOSE,
)

case(
    "conv_result_also_an_output",
    "A value inside a fused pattern was also a graph output and vanished.",
    """(float[1,1,3] x) => (float[1,1,2] t, float[1,1,2] y) <float[1,1,2] w = {1, 2},
        float[1] g = {-4}, float[1] b = {1}, float[1] m = {2}, float[1] v = {3}> {
        t = Conv(x, w)
        y = BatchNormalization<epsilon = 1.0>(t, g, b, m, v) }""",
    {"x": f32([[[1, 2, 3]]])},
    [f32([[[5, 8]]]), f32([[[-5, -11]]])],
    **CLOSE,
)

case(
    "resize_nearest_ties",
    "Nearest Resize ignored the requested rule for coordinates halfway between two pixels.",
    """(float[1,1,1,6] x) => (float[1,1,1,3] lo, float[1,1,1,3] hi) <float[4] s = {1, 1, 1, 0.5}> {
        lo = Resize<mode = "nearest", nearest_mode = "round_prefer_floor">(x, , s)
        hi = Resize<mode = "nearest", nearest_mode = "round_prefer_ceil">(x, , s) }""",
    {"x": ramp(1, 1, 1, 6)},
    [f32([[[[0, 2, 4]]]]), f32([[[[1, 3, 5]]]])],
)

x, i = f32([0, 10, 40, 20]), np.arange(10)
case(
    "resize_linear_coordinate_modes",
    "Linear Resize used the asymmetric mapping where half-pixel was meant.",
    """(float[1,1,1,4] x) => (float[1,1,1,10] h, float[1,1,1,10] c, float[1,1,1,10] a)
        <float[4] s = {1, 1, 1, 2.5}> {
        h = Resize<mode = "linear">(x, , s)
        c = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, , s)
        a = Resize<mode = "linear", coordinate_transformation_mode = "asymmetric">(x, , s) }""",
    {"x": x.reshape(1, 1, 1, 4)},
    [f32([[[np.interp(at, range(4), x)]]]) for at in [(i + 0.5) / 2.5 - 0.5, i / 3, i / 2.5]],
    rtol=1e-5,
    atol=1e-4,
)


case(
    "padding_comes_after_the_producer",
    "Work fused into a window's loads must not touch its padding.",
    """(float[1,1,3] x) => (float[1,1,3] y) <float one = {1}, float[1,1,3] w = {1, 1, 1}> {
        a = Add(x, one)  y = Conv<pads = [1, 1]>(a, w) }""",
    {"x": ramp(1, 1, 3)},
    [f32([[[3, 6, 5]]])],
    **CLOSE,
)

case(
    "negative_scale_before_maxpool",
    "A scale moves past a maximum only if it is positive.",
    """(float[1,1,4] x) => (float[1,1,2] y) <float k = {-2}> {
        s = Mul(x, k)  y = MaxPool<kernel_shape = [2], strides = [2]>(s) }""",
    {"x": ramp(1, 1, 4)},
    [f32([[[0, -4]]])],
)
