"""Graph structure, names and dimensions."""

import numpy as np

from tests.trust.pitfalls.table import CLOSE, case, f32, inf, mixed, ramp, softmax

case(
    "output_listed_twice",
    "A value listed twice among the outputs came back once.",
    "(float[2] x) => (float[2] y, float[2] y) { y = Neg(x) }",
    {"x": f32([1, -2])},
    [f32([-1, 2])] * 2,
)

case(
    "input_and_initializer_as_outputs",
    "An initializer used only as an output was removed as dead; an input can be an output too.",
    """(float[2] x, float[2] unused) => (float[2] c, float[2] x, float[2] y) <float[2] c = {7, 8}> {
        y = Abs(x) }""",
    {"x": f32([1, -2]), "unused": ramp(2)},
    [f32([7, 8]), f32([1, -2]), f32([1, 2])],
)

for name, more, want in [("overridden", {"k": f32([10, 20])}, [-9, -18]), ("default", {}, [-2, -2])]:
    case(
        f"initializer_input_{name}",
        "An initializer that is also an input is a default value, but was folded as a constant.",
        """(float[2] x, float[2] k = {3, 4}) => (float[2] y) {
            n = Neg(k)
            y = Add(x, n) }""",
        {"x": f32([1, 2])} | more,
        [f32(want)],
    )

x = mixed(2, 2, 3)
case(
    "softmax_opset_11",
    "Before opset 13 Softmax flattens from axis 1; the importer used the newer meaning.",
    "(float[2,2,3] x) => (float[2,2,3] y) { y = Softmax(x) }",
    {"x": x},
    [f32(softmax(x, (1, 2)))],
    opset=11,
    **CLOSE,
)

case(
    "reduce_axes_attribute_opset_13",
    "At opset 13 only ReduceSum takes axes as an input; the others lost their attribute.",
    """(float[2,2] x) => (float[2,1] a, float[2,1] s) <int64[1] ax = {1}> {
        a = ReduceL1<axes = [1]>(x)
        s = ReduceSum(x, ax) }""",
    {"x": f32([[1, -2], [-4, 8]])},
    [f32([[3], [12]]), f32([[-1], [4]])],
    opset=13,
)

case(
    "dim_value_minus_one",
    "An exporter wrote -1 for dynamic sizes, and shape inference did arithmetic with it.",
    """(float[-1,-1] x) => (float[-1,-1] y) {
        c = Concat<axis = 0>(x, x)
        y = Transpose(c) }""",
    {"x": ramp(2, 3)},
    [np.concatenate([ramp(2, 3)] * 2).T.copy()],
)

for name, dim in [("question_mark", '"?"'), ("none", "None"), ("reused", "seq")]:
    case(
        f"dim_name_{name}",
        "One dimension name stood for different sizes, and buffers were shared on the strength of it.",
        f"""(float[{dim},2] a, float[{dim},2] b) => (float[{dim},2] y) {{
            p = Neg(a)
            q = Abs(b)
            y = Concat<axis = 0>(p, q) }}""",
        {"a": ramp(1, 2), "b": ramp(3, 2)},
        [np.concatenate([-ramp(1, 2), ramp(3, 2)])],
        may_refuse=name == "reused",
    )

case(
    "dim_names_are_expressions",
    "Dimension names such as 'past + seq' were new symbols unrelated to their parts.",
    """(float[batch,past] a, float[batch,seq] b, float[batch,"past + seq"] m)
        => (float["batch*2","past + seq"] y) {
        c = Concat<axis = 1>(a, b)
        s = Add(c, m)
        y = Concat<axis = 0>(s, m) }""",
    {"a": f32([[1, 2]]), "b": f32([[3]]), "m": f32([[10, 20, 30]])},
    [f32([[11, 22, 33], [10, 20, 30]])],
)


EXTERNAL = """(float[2] x) => (float[2] y)
    <float[2] w = ["location": "%s", "offset": "8", "length": "8"]> { y = Add(x, w) }"""
case(
    "external_data_missing",
    "A weight file that could not be opened ended in unrelated internal errors.",
    EXTERNAL % "absent.bin",
    {"x": ramp(2)},
    refused=True,
)


case(
    "external_data_beside_model",
    "A bare file name was not looked up in the model's folder; run this from another folder.",
    EXTERNAL % "w.bin",
    {"x": ramp(2)},
    [f32([30, 41])],
    files={"w.bin": f32([10, 20, 30, 40]).tobytes()},
)


case(
    "equal_nodes_as_two_outputs",
    "Merged nodes must still give the caller two arrays.",
    "(float[2] x) => (float[2] a, float[2] b) { a = Neg(x)  b = Neg(x) }",
    {"x": f32([1, -2])},
    [f32([-1, 2])] * 2,
)

case(
    "zeros_of_either_sign",
    "0.0 == -0.0, but merging the two constants changes a quotient's sign.",
    """(float[1] x) => (float[1] a, float[1] b) <float plus = {0.0}, float minus = {-0.0}> {
        a = Div(x, plus)  b = Div(x, minus) }""",
    {"x": f32([1])},
    [f32([inf]), f32([-inf])],
)

case(
    "failure_in_a_branch_not_taken",
    "The checks of a branch apply only when it runs.",
    """(bool c, float[N] x) => (float[?] y) <int64[1] five = {5}> { y = If(c) <
        then_branch = yes () => (float[?] a) { a = Reshape(x, five) },
        else_branch = no () => (float[?] b) { b = Neg(x) }> }""",
    {"c": np.array(False), "x": f32([1, 2])},
    [f32([-1, -2])],
)
