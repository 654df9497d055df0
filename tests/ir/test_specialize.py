import numpy as np
import pytest

from tensorkiln import ops
from tensorkiln.base.errors import ArgumentError, InvalidValueError, ShapeError
from tensorkiln.ir import Graph, interpret
from tensorkiln.ir.leaves import input
from tensorkiln.ir.specialize import specialize

x, bias = input("x", ("n", "m")), input("bias", "m")
GRAPH = Graph([x, bias], {"y": ops.flatten(x + bias)[1:]})


@pytest.mark.parametrize(
    ("shapes", "text"),
    [
        ({"n": 2, "m": 3}, "float32[5]"),
        ({"x": (2, 3)}, "float32[5]"),
        ({"bias": (4,), "n": "batch"}, "float32[max(4*batch - 1, 0)]"),
    ],
    ids=str,
)
def test_shapes(shapes, text):
    assert str(specialize(GRAPH, shapes, {}).outputs["y"].type) == text


def test_a_constant_removes_its_input_and_fixes_its_sizes():
    graph = specialize(GRAPH, {}, {"bias": [1, 2]})
    assert [str(node.type) for node in graph.inputs] == ["float32[n, 2]"]
    assert interpret(graph, {"x": np.zeros((2, 2), np.float32)})["y"].tolist() == [2, 1, 2]


def test_a_shape_completes_a_partial_type():
    unranked = input("x", None, "int8")
    outputs = {
        "sum": ops.sum(unranked, axis=-1),
        "all": ops.reduce(unranked, "max"),
        "joined": ops.concat([unranked, unranked], axis=-1),
    }
    graph = specialize(Graph([unranked], outputs), {"x": (2, "n")}, {})
    assert [str(y.type) for y in graph.outputs.values()] == ["int64[2]", "int8[1, 1]", "int8[2, 2*n]"]
    assert interpret(graph, {"x": np.full((2, 3), 100, np.int8)})["sum"].tolist() == [300, 300]


def test_a_size_from_data_survives():
    graph = specialize(Graph([bias], {"y": bias[bias > 0]}), {"m": 3}, {})
    assert interpret(graph, {"bias": np.array([1, -2, 3], np.float32)})["y"].tolist() == [1, 3]


@pytest.mark.parametrize(
    ("shapes", "constants", "error"),
    [
        ({"k": 3}, {}, InvalidValueError),
        ({"x": 3}, {}, InvalidValueError),
        ({"n": -1}, {}, ShapeError),
        ({"x": (2,)}, {}, ShapeError),
        ({"x": (2, 3), "bias": (4,)}, {}, ShapeError),
        ({}, {"weight": 1}, InvalidValueError),
        ({}, {"bias": np.zeros(2, np.int32)}, ArgumentError),
        ({"m": 3}, {"bias": [1, 2]}, ShapeError),
    ],
    ids=str,
)
def test_refusals(shapes, constants, error):
    with pytest.raises(error):
        specialize(GRAPH, shapes, constants)
