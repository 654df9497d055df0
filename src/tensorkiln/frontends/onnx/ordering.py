"""Putting nodes in an order in which each comes after those that it reads."""

from __future__ import annotations

import graphlib
from collections.abc import Container, Sequence

import onnx

from tensorkiln.base.errors import ModelError
from tensorkiln.frontends.onnx.subgraphs import names_read


def describe(node: onnx.NodeProto) -> str:
    """Many exporters name no nodes. A node's output identifies it just as well."""
    if node.name or not node.output:
        return f"{node.op_type} node {node.name!r}"
    return f"{node.op_type} node with output {node.output[0]!r}"


def in_order(nodes: Sequence[onnx.NodeProto], given: Container[str]) -> list[onnx.NodeProto]:
    """`given` holds the names that no node has to define."""
    makers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in given:
                raise ModelError(f"{describe(node)} defines {name!r}, which is already defined")
            makers[name] = place
    needs: dict[int, list[int]] = {}
    for place, node in enumerate(nodes):
        names = [name for name in names_read(node) if name not in given]
        for name in names:
            if name not in makers:
                raise ModelError(f"{describe(node)} reads {name!r}, which nothing defines")
        needs[place] = [makers[name] for name in names]
    try:
        return [nodes[place] for place in graphlib.TopologicalSorter(needs).static_order()]
    except graphlib.CycleError as error:
        cycle = " -> ".join(describe(nodes[place]) for place in error.args[1][:8])
        raise ModelError(f"the graph has a cycle: {cycle}") from None
