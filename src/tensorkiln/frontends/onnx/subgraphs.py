"""The graphs that If, Loop and Scan hold as attributes. They read their surroundings by name."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from onnx import AttributeProto, GraphProto, NodeProto

from tensorkiln import ops
from tensorkiln.base.errors import ShapeError, UnsupportedError
from tensorkiln.frontends.onnx.items import Item, outline, refill, tensors_in
from tensorkiln.frontends.shape_tensors.folding import Folder
from tensorkiln.ir import Value
from tensorkiln.ops._control import choose
from tensorkiln.ops._requirements import requiring
from tensorkiln.symbolic import Size, equal, symbols_of

Trace = Callable[[], Sequence[Item]]


@dataclass(frozen=True)
class Subgraph:
    convert: Callable[[Sequence[Item]], list[Item]]  # from its inputs to its outputs
    surroundings: list[Value]


def subgraphs_of(node: NodeProto) -> Iterator[GraphProto]:
    return (each.g for each in node.attribute if each.type == AttributeProto.GRAPH)


def names_read(node: NodeProto) -> list[str]:
    """Its inputs, and what its subgraphs take from around it."""
    inner = (name for graph in subgraphs_of(node) for name in free_names(graph))
    return [name for name in (*node.input, *inner) if name]


def free_names(graph: GraphProto) -> list[str]:
    own = {each.name for each in (*graph.input, *graph.initializer)}
    own.update(each.values.name for each in graph.sparse_initializer)
    own.update(name for node in graph.node for name in node.output)
    read = [
        *(name for node in graph.node for name in names_read(node)),
        *(each.name for each in graph.output),
    ]
    return [name for name in dict.fromkeys(read) if name not in own]


class Diverged(Exception):
    """The two sides of a branch differ in a rank or in a sequence's length, so they can't be joined yet.

    Exporters write this for `squeeze`. The importer then converts the rest of the graph once for each side.
    """

    def __init__(self, taken: Size, sides: Sequence[Sequence[Item]], surroundings: Sequence[Value]) -> None:
        self.taken, self.sides, self.surroundings = taken, sides, surroundings


def either(taken: Size, traces: Sequence[Trace], surroundings: Sequence[Value]) -> list[Item]:
    """The results of `traces[taken]`, of two. A side whose shapes don't fit becomes an error at run time."""
    if isinstance(taken, int):
        return list(traces[taken]())
    sides, failures = {}, []
    for number, trace in enumerate(traces):
        try:
            sides[number] = trace()
        except ShapeError as error:
            failures.append(error)
    if not sides:
        raise failures[-1]
    if failures:
        [(number, side)] = sides.items()
        complaint = f"these inputs take a branch that can't run: {failures[0]}"
        return refill(side, (requiring(x, equal(taken, number), complaint) for x in tensors_in(side)))
    choices = [tensors_in(side) for side in sides.values()]
    if outline(sides[0]) != outline(sides[1]) or any(a.ndim != b.ndim for a, b in zip(*choices, strict=True)):
        raise Diverged(taken, list(sides.values()), surroundings)
    return refill(sides[0], choose(taken, choices, surroundings))


def rejoin(
    fork: Diverged, rest: Callable[[Sequence[Item]], Sequence[Item]], around: list[Value]
) -> list[Item]:
    """The graph's outputs, given what converts the `rest` of it after either side."""
    try:
        traces = [functools.partial(rest, side) for side in fork.sides]
        return either(fork.taken, traces, [*around, *fork.surroundings])
    except Diverged:
        if any(symbol.source is not None for symbol in symbols_of(fork.taken)):
            Folder().read(ops.size_value(fork.taken), "int", "condition")  # names the inputs to fix
        raise UnsupportedError(
            "an output's rank, or a sequence's length, depends on the branch that is taken: "
            "fix the sizes with shapes={...}"
        ) from None
