"""What ONNX's own cases leave out, against ONNX Runtime: symbolic sizes, old opsets and odd attributes."""

import itertools

import numpy as np
import pytest

from tensorkiln import ops
from tensorkiln.frontends.onnx import import_model
from tests.frontends.onnx_models import assert_matches_onnxruntime, floats, parse


def listed(array):
    return "{" + ", ".join(map(str, np.ravel(array))) + "}"


def check_on_images(body, constants="", opset=21):
    """One graph with symbolic sizes, on an odd and an even image."""
    constants = f"<{constants}>" if constants else ""
    model = parse(f"(float[n,4,h,w] x) => (y) {constants} {{ {body} }}", opset)
    for shape in [(2, 4, 5, 7), (1, 4, 8, 6)]:
        assert_matches_onnxruntime(model, x=floats(*shape))


@pytest.mark.parametrize(
    ("opset", "body", "constants"),
    [
        (7, "y = Clip<min = -0.5>(x)", ""),
        (7, "y = Upsample<scales = [1.0, 1.0, 2.0, 1.5]>(x)", ""),
        (7, 'y = Upsample<mode = "linear", scales = [1.0, 1.0, 2.0, 3.0]>(x)', ""),
        (9, "y = Slice<starts = [1, -3], ends = [100, -1], axes = [2, 3]>(x)", ""),
        (9, "y, i = TopK<k = 2, axis = 1>(x)", ""),
        (10, "y = Resize(x, s)", "float[4] s = {1, 1, 0.5, 2}"),
        (10, "y = Pad<pads = [0, 0, 1, -1, 0, 1, 2, 0], value = 3.0>(x)", ""),
        (11, "y = Softmax(x)", ""),
        (11, "y = LogSoftmax<axis = 2>(x)", ""),
        (11, "y = Hardmax<axis = -2>(x)", ""),
        (11, "a, y = Split<axis = 1, split = [1, 3]>(x)", ""),
        (11, "u = Unsqueeze<axes = [-1, 1]>(x)  y = Squeeze<axes = [1]>(u)", ""),
        (13, "y = ReduceL2<axes = [1, -1], keepdims = 0>(x)", ""),
        (18, "a, b, y = Split<axis = 2, num_outputs = 3>(x)", ""),
        (18, "y = GroupNormalization<num_groups = 2>(x, g, g)", "float[2] g = {2, 3}"),
        (21, "y = LRN<size = 3, alpha = 0.5>(x)", ""),
        (21, "y = Flatten<axis = -1>(x)", ""),
        (21, "y = DepthToSpace<blocksize = 2>(x)", ""),
        (21, "y = GlobalLpPool<p = 3>(x)", ""),
        (21, "y = ArgMax<axis = 2, select_last_index = 1>(x)", ""),
        (21, "y = CumSum<exclusive = 1, reverse = 1>(x, a)", "int64 a = {-1}"),
        (21, "y = Gather<axis = 2>(x, i)", "int64 i = {-2}"),
        (21, "y = Tile(x, r)", "int64[4] r = {2, 1, 1, 3}"),
        (21, "y = Trilu<upper = 0>(x, k)", "int64 k = {1}"),
        (21, "y = LayerNormalization<axis = 1>(x, g)", "float[4,1,1] g = {1, 2, 3, 4}"),
        (21, 'y = Pad<mode = "reflect">(x, p)', "int64[8] p = {0, 0, 2, 1, 0, 0, 1, 3}"),
        (
            21,
            "y = Slice(x, s, e, a, k)",
            "int64[1] s = {-6}, int64[1] e = {-99}, int64[1] a = {2}, int64[1] k = {-1}",
        ),
        (23, "y = Attention<is_causal = 1>(x, x, x)", ""),
    ],
)
def test_operator_on_symbolic_sizes(opset, body, constants):
    check_on_images(body, constants, opset)


@pytest.mark.parametrize("operator", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "padding",
    ['auto_pad = "SAME_UPPER"', 'auto_pad = "SAME_LOWER"', 'auto_pad = "VALID"', "pads = [1, 0, 2, 1]"],
)
def test_windows(operator, padding):
    attributes = f"kernel_shape = [3, 2], strides = [2, 2], {padding}"
    if operator.endswith("Pool"):
        for ceil_mode in (0, 1) if padding.startswith("pads") else (0,):
            check_on_images(f"y = {operator}<{attributes}, ceil_mode = {ceil_mode}>(x)")
    else:
        weight = f"float[4,2,3,2] k = {listed(floats(48))}"
        check_on_images(f"y = {operator}<{attributes}, group = 2>(x, k)", weight)


@pytest.mark.parametrize(
    ("mode", "coordinates"),
    list(
        itertools.product(
            ["nearest", "linear", "cubic"],
            ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"],
        )
    ),
)
def test_resize(mode, coordinates):
    attributes = f'mode = "{mode}", coordinate_transformation_mode = "{coordinates}"'
    check_on_images(f"y = Resize<{attributes}>(x, , s)", "float[4] s = {1, 1, 2, 0.75}")
    sizes = "kept = Shape<end = 2>(x)  s = Concat<axis = 0>(kept, t)"
    check_on_images(f"{sizes}  y = Resize<{attributes}>(x, , , s)", "int64[2] t = {16, 4}")


def test_resize_rounds_a_decimal_scale_as_it_was_meant():
    graph = import_model(parse("(float[10] x) => (y) <float[1] s = {0.7}> { y = Resize(x, , s) }"))
    assert graph.outputs["y"].shape == (7,)


def test_softmax_and_isnan_stay_whole_for_the_attention_pass():
    graph = import_model(parse("(float[n,4] x) => (p, m) { p = Softmax(x)  m = IsNaN(p) }", opset=11))
    assert graph.outputs["p"].op is ops.softmax
    assert graph.outputs["m"].op is ops.isnan(graph.outputs["p"]).op


def test_local_functions_take_attributes_defaults_and_optional_inputs():
    functions = """
        <domain: "local", opset_import: ["" : 21]>
        Leaky <slope: float = 0.5> (x, cap) => (y) {
            r = LeakyRelu<alpha: float = @slope>(x)
            y = Clip(r, , cap) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Twice <outer> (x) => (y) {
            t = local.Leaky<slope: float = @outer>(x)
            y = local.Leaky(t) }"""
    text = "(float[n] x, float c) => (y, z) { y = local.Twice<outer = 0.25>(x)  z = local.Leaky(x, c) }"
    assert_matches_onnxruntime(parse(text, functions=functions), x=floats(9), c=np.array(0.1, np.float32))
