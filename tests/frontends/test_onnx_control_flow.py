"""Branches, loops, recurrent layers and sequences, compiled once and run at several sizes."""

import pickle

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import tensorkiln as tk
from tensorkiln import onnx_backend
from tests.frontends.onnx_models import assert_runs_like_onnxruntime, floats, parse

BRANCHES = """(bool c, float[n, 3] x, int64[m] i) => (float[?, 3] y) {
    doubled = Add(x, x)
    y = If(c) <then_branch = a () => (float[?, 3] t) { t = Gather(doubled, i) },
               else_branch = b () => (float[?, 3] e) { e = Concat<axis = 0>(doubled, x) }> }"""


def test_only_the_branch_that_is_taken_runs():
    good, bad, x = np.array([1, 0]), np.array([99]), floats(4, 3)
    feeds = [{"c": np.array(c), "x": x, "i": i} for c, i in [(True, good), (False, bad), (True, good[:0])]]
    engine = assert_runs_like_onnxruntime(parse(BRANCHES), *feeds)
    with pytest.raises(IndexError, match=r"(?s)index 99.*Gather node.*If node"):
        engine(np.array(True), x, bad)


def test_bodies_survive_an_engine_file(tmp_path):
    engine, feeds = tk.compile(parse(BRANCHES)), (np.array(False), floats(4, 3), np.array([1]))
    engine.save(tmp_path / "a.kiln")
    for copy in (tk.load(tmp_path / "a.kiln", recompile=True), pickle.loads(pickle.dumps(engine))):
        assert tk.ir.structurally_equal(copy._graph, engine._graph)
        np.testing.assert_array_equal(copy(*feeds), engine(*feeds))


SQUEEZE = """(float[n, t] x) => (float[?] y) <int64 one = {1}, int64[1] last = {1}> {
    shape = Shape(x)
    t = Gather(shape, one)
    is_one = Equal(t, one)
    z = If(is_one) <then_branch = a () => (float[?] s) { s = Squeeze(x, last) },
                    else_branch = b () => (float[?, ?] k) { k = Neg(x) }>
    %s }"""


def test_a_rank_may_depend_on_a_size():
    model = parse(SQUEEZE % "flat = Constant<value_ints = [-1]>()\n y = Reshape(z, flat)")
    assert_runs_like_onnxruntime(model, {"x": floats(3, 1)}, {"x": floats(3, 2)})


def test_a_branch_after_which_the_model_cannot_run_is_refused_when_taken():
    engine = assert_runs_like_onnxruntime(
        parse(SQUEEZE % "y = Transpose<perm = [0]>(z)"), {"x": floats(3, 1)}
    )
    with pytest.raises(tk.Error, match="axis 1 is 2, not 1"):
        engine(floats(3, 2))


def test_an_output_of_either_rank_has_the_one_that_it_declares():
    engine = assert_runs_like_onnxruntime(model := parse(SQUEEZE % "y = Abs(z)"), {"x": floats(3, 1)})
    with pytest.raises(tk.Error):
        engine(floats(3, 2))
    model.graph.output[0].type.tensor_type.ClearField("shape")
    with pytest.raises(tk.Error, match=r"rank.*depends on the branch"):
        tk.compile(model)


def test_a_loop_grows_a_tensor_until_its_data_say_stop():
    model = parse("""(float[1, d] x, float limit, int64 most) => (float[?, d] y, float[?] totals) {
        yes = Constant<value = bool {1}>()
        y, totals = Loop(most, yes, x) <body = step (int64 i, bool go, float[?, d] v)
            => (bool on, float[?, d] w, float total) {
            row = Abs(x)
            w = Concat<axis = 0>(v, row)
            total = ReduceSum<keepdims = 0>(w)
            on = Less(total, limit) }> }""")
    cases = [(3, 20, 99), (5, 0, 99), (2, 1e9, 40)]
    feeds = [
        {"x": floats(1, d), "limit": np.array(top, np.float32), "most": np.array(n)} for d, top, n in cases
    ]
    engine = assert_runs_like_onnxruntime(model, *feeds)
    assert [x.shape for x in engine(floats(1, 3), np.float32(9), np.array(-1))] == [(1, 3), (0,)]


def test_nested_loops_see_their_counters_and_sizes_read_outside():
    model = parse("""(float[n] x, int64 trips) => (float[?] y) <bool yes = {1}, float zero = {0}> {
        positive = Greater(x, zero)
        kept = Compress(x, positive)
        y = Loop(trips, yes, kept) <body = outer (int64 i, bool go, float[?] v) => (bool on, float[?] w) {
            on = Identity(go)
            w = Loop(i, yes, v) <body = inner (int64 j, bool go2, float[?] a) => (bool on2, float[?] b) {
                on2 = Identity(go2)
                count = Size(kept)
                both = Add(j, count)
                term = Cast<to = 1>(both)
                b = Add(a, term) }> }> }""")
    assert_runs_like_onnxruntime(
        model, *({"x": floats(n), "trips": np.array(k)} for n, k in [(9, 4), (20, 35)])
    )


def test_a_sequence_may_grow_for_any_number_of_iterations():
    model = parse("""(float[n, 2] x, int64 trips) => (float[?, 2] y) <bool yes = {1}> {
        empty = SequenceEmpty()
        all = Loop(trips, yes, empty) <body = step (int64 i, bool go, seq(float) s)
            => (bool on, seq(float) t) {
            on = Identity(go)
            factor = Cast<to = 1>(i)
            item = Mul(x, factor)
            t = SequenceInsert(s, item) }>
        y = ConcatFromSequence<axis = 0>(all) }""")
    assert_runs_like_onnxruntime(
        model, *({"x": floats(n, 2), "trips": np.array(k)} for n, k in [(1, 1), (3, 5)])
    )


@pytest.mark.parametrize("width", [3, 4], ids=["one by one", "in bursts"])
def test_a_scan_swaps_its_state_and_stacks_backwards(width):
    model = parse(f"""(float[{width}] a, float[{width}] b, float[{width}, t] x)
        => (float[?] c, float[?] d, float[?, ?] y) {{
        c, d, y = Scan(a, b, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_directions = [1],
            body = step (float[?] p, float[?] q, float[?] row) => (float[?] r, float[?] s, float[?] out) {{
            r = Identity(q)
            s = Sub(row, p)
            out = Mul(p, row) }}> }}""")
    feeds = [{"a": floats(width), "b": -floats(width), "x": floats(width, t)} for t in (1, 2, 32, 33, 70)]
    engine = assert_runs_like_onnxruntime(model, *feeds)
    assert engine(floats(width), floats(width), floats(width, 0))[2].shape == (0, width)
    assert len(engine.profile(feeds[2], runs=1).launches) > len(engine.profile(feeds[1], runs=1).launches)


@pytest.mark.parametrize(
    ("operator", "gates", "attributes"),
    [
        ("RNN", 1, {"direction": "reverse", "activations": ["LeakyRelu"], "activation_alpha": [0.3]}),
        ("RNN", 1, {"direction": "bidirectional", "activations": ["Relu", "Tanh"]}),
        ("GRU", 3, {"direction": "bidirectional"}),
        ("GRU", 3, {"linear_before_reset": 1, "clip": 0.7}),
        ("LSTM", 4, {"direction": "bidirectional"}),
        ("LSTM", 4, {"input_forget": 1}),
    ],
)
def test_recurrent_layers_stop_at_each_sequences_length(operator, gates, attributes):
    ways, hidden = 1 + (attributes.get("direction") == "bidirectional"), 8
    weights = {
        "w": (ways, gates * hidden, 5),
        "r": (ways, gates * hidden, hidden),
        "b": (ways, 2 * gates * hidden),
    }
    outputs = ["y", "h", "c"][: 2 + (operator == "LSTM")]
    graph = helper.make_graph(
        [
            helper.make_node(
                operator, ["x", *weights, "lengths", "first"], outputs, hidden_size=hidden, **attributes
            )
        ],
        "layer",
        [
            helper.make_tensor_value_info("x", TensorProto.FLOAT, ["t", "n", 5]),
            helper.make_tensor_value_info("lengths", TensorProto.INT32, ["n"]),
            helper.make_tensor_value_info("first", TensorProto.FLOAT, [ways, "n", hidden]),
        ],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs],
        [numpy_helper.from_array(floats(*shape) / 4, name) for name, shape in weights.items()],
    )
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    feeds = [
        {
            "x": floats(max(given), len(given), 5),
            "lengths": np.int32(given),
            "first": floats(ways, len(given), hidden),
        }
        for given in ([1], [40, 3, 0])
    ]
    assert_runs_like_onnxruntime(model, *feeds)


def test_both_branches_share_one_packed_weight():
    model = parse("""(bool c, float[n, 64] x) => (float[n, 64] y) {
        y = If(c) <then_branch = a () => (float[n, 64] t) { t = MatMul(x, w) },
                   else_branch = b () => (float[n, 64] e) { p = MatMul(x, w)  e = Relu(p) }> }""")
    model.graph.initializer.append(numpy_helper.from_array(floats(64, 64), "w"))
    engine = assert_runs_like_onnxruntime(
        model, *({"c": np.array(c), "x": floats(2, 64)} for c in (True, False))
    )
    assert len(engine._build.weights.outputs) == 1


def test_the_backend_compiles_again_only_when_a_structural_input_changes():
    model = parse("(float[n, m] x, int64[1] axes) => (float[?] y) { y = ReduceSum<keepdims = 0>(x, axes) }")
    prepared = onnx_backend.prepare(model)
    for axis, x in [(0, floats(2, 3)), (1, floats(2, 3)), (0, floats(5, 4))]:
        np.testing.assert_allclose(prepared.run([x, np.array([axis])])["y"], x.sum(axis), 1e-5)
    assert prepared._runner._compiled.cache_info().currsize == 2
    [y] = onnx_backend.run_node(helper.make_node("Neg", ["x"], ["y"]), [floats(3)])
    np.testing.assert_array_equal(y, -floats(3))
    assert onnx_backend.is_compatible(model)
    assert not onnx_backend.is_compatible(parse("(float[n] x) => (float[n] y) { y = local.Mystery(x) }"))
