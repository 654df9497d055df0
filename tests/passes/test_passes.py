import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln import ops, passes
from tensorkiln.ir import structurally_equal
from tests.support import assert_close, graph_of, noise, softmax

SHAPE = ("n", 3, 4)


def simplified(function):
    return passes.expand(graph_of(function, SHAPE))


@pytest.mark.parametrize(
    "before, after",
    [
        (lambda x: ops.exp(x) + ops.exp(x), lambda x: (y := ops.exp(x)) + y),
        (lambda x: x * (ops.constant(2.0) + 1), lambda x: x * 3.0),
        (lambda x: x * np.full((3, 4), 2, np.float32), lambda x: x * 2.0),
        (lambda x: x.mT.mT * 1, lambda x: x),
        (lambda x: ops.reshape(ops.reshape(x, (-1, 12)), (-1, 2)), lambda x: ops.reshape(x, (-1, 2))),
        (lambda x: x / 4, lambda x: x * 0.25),
        (lambda x: x**2, lambda x: x * x),
        (lambda x: 1 + ops.erf(x / 2**0.5), lambda x: ops.erf(x * 0.5**0.5) + 1),
        (
            lambda x: ops.where(ops.arange(x.shape[0])[:, None, None] >= 0, x, 0),
            lambda x: ops.where(True, x, 0),
        ),
    ],
)
def test_rewrites(before, after):
    assert structurally_equal(simplified(before), graph_of(after, SHAPE))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 0,
        lambda x: x * 0,
        lambda x: x / x,
        lambda x: x / 41,
        lambda x: ops.erf(x / 2**0.5),
        lambda x: x + 1e7 - 1e7,
        lambda x: ops.astype(ops.astype(x, "float16"), "float32"),
    ],
)
def test_what_would_change_a_result_is_left(function):
    assert structurally_equal(simplified(function), graph_of(function, SHAPE))


def test_equal_sizes_become_one():
    graph = passes.settle_sizes(
        graph_of(lambda a, b, c: ops.concat([a @ b, c]), ("m", "k"), ("j", 5), ("p", "q"))
    )
    assert [str(node.type) for node in graph.inputs] == ["float32[m, k]", "float32[k, 5]", "float32[p, 5]"]
    assert not graph._checks


def test_a_table_of_positions_limits_the_length():
    table = noise(512, 4)
    engine = tk.compile(graph_of(lambda x: x + ops.constant(table)[: x.shape[0]], ("length", 4)))
    with pytest.raises(tk.Error, match="length must be at most 512, got 600"):
        engine(noise(600, 4))
    np.testing.assert_array_equal(engine(x := noise(512, 4)), x + table)


def test_a_check_outlives_the_node_that_needed_it():
    engine = tk.compile(graph_of(lambda x: ops.reshape(ops.reshape(x, (-1, 4)), x.shape), ("n",)))
    with pytest.raises(tk.Error, match="n must be a multiple of 4, got 6"):
        engine(noise(6))


def test_an_input_of_known_rank_compiles_and_one_of_unknown_rank_does_not():
    x = tk.input("x", tk.ir.Rank(2))
    np.testing.assert_array_equal(tk.compile(tk.Graph([x], {"y": -x}))(noise(2, 3)), -noise(2, 3))
    x = tk.input("x", None)
    with pytest.raises(tk.Error, match="input 'x' is float32"):
        tk.compile(tk.Graph([x], {"y": -x}))


def test_a_softmax_over_queries_is_not_attention():
    graph = graph_of(lambda x: ops.softmax(x @ x.mT, axis=-2) @ x, SHAPE)
    assert structurally_equal(passes.recognize_attention(graph), graph)


@pytest.mark.parametrize(
    "keys, weights, values",
    [
        ("float32", "float64", "float64"),
        ("float64", "float32", "float32"),
        ("float64", "float16", "float16"),
        ("float64", "float64", "float16"),
        ("int32", "float32", "float32"),
        ("float32", "float32", "int16"),
    ],
)
def test_attention_whose_parts_differ_in_dtype(keys, weights, values, target):
    def attend(k, v):
        return ops.astype(ops.softmax(ops.astype(k @ k.mT, weights) * 0.125), values) @ v

    k, v = noise(20, 16, dtype=keys), noise(20, 16, dtype=values, seed=1)
    engine = tk.compile(graph_of(attend, (k.shape, keys), (v.shape, values)), target=target)
    assert_close(engine(k, v), softmax(k @ k.T * 0.125).astype(values) @ v, tolerance=3e-3)
