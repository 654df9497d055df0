import numpy as np
import pytest

from tensorkiln import ops
from tensorkiln.base.errors import ArgumentError, OutOfRangeError, ShapeError
from tensorkiln.ir import Graph, interpret
from tensorkiln.ir.leaves import input
from tensorkiln.ir.node import attribute_to

x, y = input("x", ("n", 2)), input("y", ("m", 2))


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("feeds", "error", "words"),
    [
        ({"x": zeros(3, 2)}, ArgumentError, "'y' is missing"),
        ({"x": np.zeros((3, 2)), "y": zeros(3, 2)}, ArgumentError, "must be float32, not float64"),
        ({"x": zeros(3), "y": zeros(3, 2)}, ShapeError, "must have rank 2"),
        ({"x": zeros(3, 5), "y": zeros(3, 2)}, ShapeError, "axis 1 is 5, not 2"),
        (
            {"x": zeros(3, 2), "y": zeros(4, 2)},
            ShapeError,
            "m = 4, n = 3\nadd: sizes n and m don't broadcast",
        ),
    ],
)
def test_bad_feeds(feeds, error, words):
    with pytest.raises(error, match=words):
        interpret(Graph([x, y], {"z": x + y}), feeds)


def test_the_checks_of_a_composite_outlive_its_expansion():
    with pytest.raises(ShapeError, match="an empty axis has no argmax"):
        interpret(Graph([x], {"z": ops.argmax(x, axis=0)}), {"x": zeros(0, 2)})


def test_a_refusal_names_the_place_in_the_model():
    picked = x[[5]]
    attribute_to("Gather node 'pick'", [picked])
    with pytest.raises(OutOfRangeError, match=r"index 5 .* size 3\nin Gather node 'pick'"):
        interpret(Graph([x], {"z": picked}), {"x": zeros(3, 2)})


def test_a_size_from_data_may_depend_on_another():
    values = input("values", "n", "int64")
    large = values[values > 2]
    graph = Graph([values], {"z": large[large % 2 == 0]})
    assert interpret(graph, {"values": np.arange(9)})["z"].tolist() == [4, 6, 8]


def test_a_size_from_data_cannot_be_negative():
    count = input("count", (), "int32")
    with pytest.raises(ShapeError, match="negative: -1"):
        interpret(Graph([count], {"z": ops.iota(ops.read_size(count))}), {"count": np.int32(-1)})


def test_outputs_do_not_alias_feeds():
    feed = zeros(3, 2)
    assert not np.shares_memory(interpret(Graph([x], {"z": x.T}), {"x": feed})["z"], feed)
