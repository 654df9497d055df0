"""Initializers that are also inputs."""

import pickle

import ml_dtypes
import numpy as np
import onnx
import pytest

import tensorkiln as tk
from tests.frontends.onnx_models import floats, parse

SHIFT = """(float[2] x, float[2] k = {3, 4}, float[2] m = {1, 2}) => (y) {
    n = Neg(k)  s = Add(x, n)  y = Mul(s, m) }"""


def reloaded(engine, folder, **options):
    engine.save(folder / "saved.kiln")
    return tk.load(folder / "saved.kiln", **options)


def test_a_feed_overrides_a_default_in_every_copy_of_an_engine(tmp_path):
    first, x, k = tk.compile(parse(SHIFT)), floats(2), np.float32([10, 20])
    copies = [pickle.loads(pickle.dumps(first)), reloaded(first, tmp_path)]
    for engine in [first, *copies, reloaded(copies[1], tmp_path, recompile=True)]:
        assert list(engine.inputs) == ["x"]
        np.testing.assert_allclose(engine.run({"x": x, "k": k})["y"], (x - k) * [1, 2], rtol=1e-6)
        np.testing.assert_allclose(engine.run({"m": k, "k": x, "x": k})["y"], (k - x) * k, rtol=1e-6)
        np.testing.assert_allclose(engine(x), (x - [3, 4]) * [1, 2], rtol=1e-6)
    with pytest.raises(TypeError, match="input 'k' must be float32"):
        first.run({"x": x, "k": np.ones(2)})
    with pytest.raises(TypeError, match="there is no input 'q'"):
        first.run({"x": x, "k": k, "q": k})


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, ml_dtypes.bfloat16, np.float64])
def test_any_dtype_and_a_size_that_is_left_open(dtype):
    model = parse("(float[n] k) => (y) { y = Concat<axis = 0>(k, k) }")
    model.graph.initializer.append(default := onnx.numpy_helper.from_array(np.ones(2, dtype), "k"))
    model.graph.input[0].type.tensor_type.elem_type = default.data_type
    engine = tk.compile(model)
    assert engine.run({"k": np.array([0, 1, 0], dtype)})["y"].tolist() == [0, 1, 0] * 2
    assert engine.output_types({"k": (5,)})["y"].shape == (10,)
    assert engine().tolist() == [1] * 4


def test_one_that_decides_the_structure_stays_fixed(tmp_path):
    inputs = "float[n,4] x, int64[1] axes = {1}, int64[1] width = {1}, float k = {2}, int64[1] at = {0}"
    body = """s = ReduceSum(x, axes)  rows = Shape<end = 1>(x)  shape = Concat<axis = 0>(width, rows)
        r = Reshape(s, shape)  g = Gather<axis = 1>(r, at)  y = Mul(g, k)"""
    engine, x = reloaded(tk.compile(parse(f"({inputs}) => (y) {{ {body} }}")), tmp_path), floats(3, 4)
    got = engine.run({"x": x, "k": np.float32(3), "at": np.array([2])})["y"]
    np.testing.assert_allclose(got, [[3 * x[2].sum()]], rtol=1e-5)
    for name in ("axes", "width"):
        with pytest.raises(tk.Error, match=f"structure.* constants={{'{name}'"):
            engine.run({"x": x, name: np.array([0])})


def test_a_condition_and_a_trip_count():
    text = """(float[2] x, bool flip = {0}, int64 trips = {2}) => (y) {
        z = If(flip) <then_branch = a () => (t) { t = Neg(x) }, else_branch = b () => (e) { e = Identity(x) }>
        y = Loop(trips, , z) <body = c (i, go, v) => (go, w) { w = Add(v, v) }> }"""
    engine, x = tk.compile(parse(text)), np.float32([1, 2])
    assert engine(x).tolist() == [4, 8]
    assert engine.run({"x": x, "flip": np.array(True), "trips": np.array(3)})["y"].tolist() == [-8, -16]


def test_listing_weights_as_inputs_costs_neither_kernels_nor_space(tmp_path):
    engines = []
    for inputs in ("", ", float[256,256] w"):
        model = parse(f"(float[n,256] x{inputs}) => (y) {{ t = Transpose(w)  y = MatMul(x, t) }}")
        model.graph.initializer.append(onnx.numpy_helper.from_array(floats(256, 256), "w"))
        engines.append(tk.compile(model))
    assert engines[0].kernels == engines[1].kernels
    assert len(pickle.dumps(engines[1])) < len(pickle.dumps(engines[0])) + 4096
    x, w = floats(3, 256), floats(256, 256)[::-1]
    np.testing.assert_allclose(engines[1].run({"x": x, "w": w})["y"], x @ w.T, atol=1e-3)
