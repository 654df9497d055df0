"""What a model is made of, in the terms of its own format."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tensorkiln import ops
from tensorkiln.ir import Graph, Node
from tensorkiln.ir.leaves import parameter


class Weight(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    nbytes: int

    @property
    def elements(self) -> int:
        return math.prod(self.shape)


class Gap(NamedTuple):
    """Something that is unsupported, and every place that uses it."""

    feature: str
    places: list[str]


class Census(NamedTuple):
    format: str
    inputs: dict[str, str]  # their declared types
    outputs: dict[str, str]
    operators: Counter[str]
    weights: list[Weight]


def census_of_graph(graph: Graph, format: str) -> Census:
    operators, weights = Counter[str](), dict[int, Weight]()
    for node in nodes_with_bodies(graph):
        if node.op is ops.constant:
            if (value := node.attrs["value"]).ndim:
                weights[id(value)] = Weight("", value.dtype.name, value.shape, value.nbytes)
        elif node.op is not parameter:
            operators[node.op.name] += 1
    inputs = {node.attrs["name"]: str(node.type) for node in graph.inputs}
    outputs = {name: str(node.type) for name, node in graph.outputs.items()}
    return Census(format, inputs, outputs, operators, list(weights.values()))


def nodes_with_bodies(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        for body in node.attrs.get("bodies", ()):
            yield from nodes_with_bodies(body)
