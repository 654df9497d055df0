"""Graphs: their signature, text, structural equality and rewriting."""

import numpy as np
import pytest

from tensorkiln import ops
from tensorkiln.base.errors import ArgumentError, InternalError, InvalidValueError, ShapeError
from tensorkiln.ir import Graph, interpret, structurally_equal
from tensorkiln.ir.leaves import input
from tensorkiln.ir.rewrite import rewrite, rule
from tensorkiln.ir.specialize import specialize


def layer(name="x", size="n", *, axis=-1, shift=0.0, weight=1.0):
    x = input(name, (size, 4))
    y = ops.softmax(x @ np.full((4, 600), weight, np.float32) + shift, axis)
    return Graph([x], {"y": ops.reshape(y, (600, size))})


def test_text():
    assert str(layer()).splitlines() == [
        "graph(%x: float32[n, 4]):",
        "  %0: float32[4, 600] = constant(value=...)",
        "  %1: float32[n, 600] = matmul(%x, %0)",
        "  %2: float32[] = constant(value=0.0)",
        "  %3: float32[n, 600] = add(%1, %2)",
        "  %4: float32[n, 600] = softmax(%3, axis=1)",
        "  %5: float32[600, n] = reshape(%4, shape=(600, n))",
        "  return y=%5",
    ]


def test_text_of_updates_and_sizes_from_data():
    count = input("the count", (), "int64")
    size = ops.read_size(count)
    text = str(Graph([count], {"y": ops.iota(size)}, {count: -count}))
    assert f"size {size} = %'the count'" in text
    assert "update %'the count' = %1" in text


def test_names_do_not_count_for_structure():
    assert structurally_equal(layer(), layer("other", "batch"))


@pytest.mark.parametrize("change", [{"size": 3}, {"axis": 0}, {"shift": -0.0}, {"weight": 2.0}], ids=str)
def test_everything_else_counts_for_structure(change):
    assert not structurally_equal(layer(), layer(**change))


def test_the_order_of_inputs_counts_for_structure():
    a, b = input("a", 3), input("b", 3)
    assert structurally_equal(Graph([a, b], {"y": a - b}), Graph([b, a], {"y": b - a}))
    assert not structurally_equal(Graph([a, b], {"y": a - b}), Graph([b, a], {"y": a - b}))


def test_lone_nodes_must_share_their_inputs():
    x = input("x", 3)
    assert structurally_equal(x + 1, x + 1)
    assert not structurally_equal(x + 1, input("x", 3) + 1)
    assert not structurally_equal(x, x.type)


def test_bad_signatures():
    x, y = input("x", 3), input("y", 3)
    with pytest.raises(InvalidValueError, match="reads 'y'"):
        Graph([x], {"z": x + y})
    with pytest.raises(InvalidValueError, match="2 inputs are named 'x'"):
        Graph([x, input("x", 4)], {})
    with pytest.raises(ArgumentError, match="must come from"):
        Graph([x + 1], {})
    with pytest.raises(ArgumentError, match="must be a dict"):
        Graph([x], [x])
    with pytest.raises(ArgumentError, match="can't update 'x'"):
        Graph([x], {}, {x: ops.sum(x)})
    with pytest.raises(ShapeError, match="negative size"):
        input("x", (-1, 3))


def test_a_constant_does_not_follow_its_array():
    array = np.zeros(3, np.float32)
    node = ops.constant(array)
    array += 1
    assert not interpret(Graph([], {"y": node}), {})["y"].any()


def test_rewriting_merges_equal_nodes_and_repeats_until_done():
    @rule(on=ops.negative)
    def cancel(node):
        return node.args[0].args[0] if node.args[0].op is ops.negative else None

    x = twisted = input("x", 3)
    for _ in range(4):
        twisted = -twisted
    graph = rewrite(Graph([x], {"y": ops.exp(twisted) + ops.exp(x)}), [cancel])
    assert [node.op.name for node in graph.nodes] == ["input", "exp", "add"]


def test_a_rule_that_changes_a_type_is_our_bug():
    x = input("x", 3)
    with pytest.raises(InternalError):
        rewrite(Graph([x], {"y": -x}), [rule(on=ops.negative)(lambda node: ops.isnan(node.args[0]))])


def test_graphs_may_be_deeper_than_the_stack():
    def chain():
        x = y = input("x", "n", "int64")
        for _ in range(10_000):
            y = y + x
        return Graph([x], {"y": y})

    graph = chain()
    assert structurally_equal(graph, chain())
    assert len(str(graph).splitlines()) == 10_002
    assert interpret(specialize(graph, {"n": 1}, {}), {"x": np.array([2])})["y"] == 20_002
