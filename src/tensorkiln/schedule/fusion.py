"""Deciding which nodes share a kernel.

One walk over the graph puts each node in one of four states:

    static    it depends only on constants, and is worked out once, when the engine is made
    hosted    the runtime works it out, after the stage that stores its operands
    member    it belongs to a group, whose kernel computes each of its elements once
    floating  it has no kernel: each reader computes the elements that it needs

A node joins the latest group that it depends on, if it can. All else that it reads is then ready
before that group runs, so groups never form a cycle. Otherwise it floats, unless its readers would
repeat real work; then it starts a group.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from tensorkiln import ops
from tensorkiln.ir import Graph, Node
from tensorkiln.ir.leaves import parameter
from tensorkiln.ir.operator import Trait
from tensorkiln.ops._products import attention, attention_scores
from tensorkiln.ops._results import field, field_size
from tensorkiln.ops._views import sliding_windows
from tensorkiln.program.kernel import Kind
from tensorkiln.schedule.groups import ANCHORS, Group, is_piecewise, operands_of
from tensorkiln.schedule.in_place import scatters_in_place
from tensorkiln.schedule.index_maps import axes_for, index_of, source_index
from tensorkiln.schedule.statics import is_static_if_operands_are
from tensorkiln.symbolic import Symbol, flatten, product, stride_along

_ONE_INSTRUCTION = {
    *("add", "subtract", "multiply", "negative", "abs", "maximum", "minimum", "where", "astype"),
    *("equal", "not_equal", "less", "less_equal", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("bitcast", "bitwise_left_shift", "bitwise_right_shift"),
}
_COSTLY = 8  # the work of any other operator, in instructions
_WORTH_REPEATING = 2
_MOST_INLINED_WORK = 256
_DEEPEST_INLINING = 48  # lowering recurses this far


class _Inlined(NamedTuple):
    """What reading one element of a node involves."""

    latest: int = -1  # the last group that must have run
    work: int = 0
    depth: int = 0
    scores: Node | None = None  # the attention product that it modifies


class StageEnd(NamedTuple):
    """Python steps in, to read a size or to work out a hosted node."""

    groups: int  # how many come before
    result: Symbol | Node
    operands: tuple[Node, ...]  # in memory
    fields: list[Node]  # the nodes that take a tuple apart,
    measures: list[tuple[Symbol, Node]]  # and the sizes that are read off it


class Fusion:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.groups: list[Group] = []
        self.home: dict[Node, Group] = {}
        self.static: set[Node] = set()
        self.stage_ends: list[StageEnd] = []
        self._inlined: dict[Node, _Inlined] = {}
        self._reread = _read_repeatedly(graph)
        self._first_open = 0
        self._ends: dict[Node | Symbol, StageEnd] = {}

        waiting = list(reversed(graph._sizes.items()))
        for node in graph.nodes:
            self._place(node)
            while waiting and waiting[-1][1] in self._inlined:
                symbol, source = waiting.pop()
                if source.op is field_size:
                    self._ends[source.args[0]].measures.append((symbol, source))
                else:
                    self._end_stage(symbol, [self._store_apart(source, set())])
        taken: set[Node] = set()
        self.outputs = {name: self._store_apart(node, taken) for name, node in graph.outputs.items()}
        staged = {old: self._store_apart(new, set()) for old, new in graph.updates.items()}
        kept = {*self.outputs.values(), *(operand for end in self.stage_ends for operand in end.operands)}
        self.in_place = scatters_in_place(self.groups, self.is_in_memory, kept, staged)
        for old in self.in_place.keys() & self.home.keys():
            self.home[old].stored[old] = None
        # Other inputs are overwritten last, when nothing reads them any more.
        self.updates = {old: new if old in self.in_place else self._copy(new) for old, new in staged.items()}

    def _place(self, node: Node) -> None:
        if node.op is parameter or self._is_static(node):
            self._inlined[node] = _Inlined()
            return
        if Trait.HOST in node.op.traits:
            if node.op is field:
                self._ends[node.args[0]].fields.append(node)
            elif node.op is not field_size:
                self._end_stage(
                    node, [x if self._is_given(x) else self._store_apart(x, set()) for x in node.args]
                )
            self._inlined[node] = _Inlined()
            return
        if ANCHORS.get(node.op) is Kind.CONTRACTION:
            self._prepare_operands(node)
        reads = [self._inlined[arg] for arg in dict.fromkeys(node.args)]
        inlined = self._inlined[node] = _Inlined(
            max((each.latest for each in reads), default=-1),
            sum(each.work for each in reads) + _work_of(node),
            max((each.depth for each in reads), default=0) + 1,
            node
            if node.op is attention_scores
            else next((e.scores for e in reads if e.scores is not None), None),
        )
        if inlined.scores is not None and node.op is not attention:
            return
        if self._join(node, inlined.latest):
            return
        repeats_work = (
            node in self._reread and inlined.work > _WORTH_REPEATING and Trait.VIEW not in node.op.traits
        )
        too_large = inlined.work > _MOST_INLINED_WORK or inlined.depth > _DEEPEST_INLINING
        if node.op in ANCHORS or is_piecewise(node) or repeats_work or too_large:
            group = self._start(node)
            if Trait.VIEW in node.op.traits:
                group.stored[node] = None

    def _end_stage(self, result: Symbol | Node, operands: list[Node]) -> None:
        self._first_open = len(self.groups)
        self._ends[result] = StageEnd(len(self.groups), result, tuple(operands), [], [])
        self.stage_ends.append(self._ends[result])

    def _is_given(self, node: Node) -> bool:
        """Whether the runtime supplies `node` as a tensor of its own, which no kernel writes."""
        return node.op is parameter or (Trait.HOST in node.op.traits and node not in self.static)

    def _is_static(self, node: Node) -> bool:
        if self.static.issuperset(node.args) and is_static_if_operands_are(node):
            self.static.add(node)
        return node in self.static

    def _join(self, node: Node, latest: int) -> bool:
        if latest < self._first_open:
            return False
        group = self.groups[latest]
        if any(self._inlined[arg].latest == latest and arg not in group.positions for arg in node.args):
            return False
        if not group.admit(node):
            return False
        self.home[node] = group
        # A view among the members is stored only on request, so readers may inline a chain of them.
        depth = self._inlined[node].depth if Trait.VIEW in node.op.traits else 0
        self._inlined[node] = _Inlined(latest, depth=depth)
        if depth > _DEEPEST_INLINING:
            self._store(node)
        return True

    def _start(self, node: Node) -> Group:
        group = Group.starting_at(node, len(self.groups), self._inlined[node].scores)
        self.groups.append(group)
        self.home[node], self._inlined[node] = group, _Inlined(group.number)
        return group

    def _store(self, node: Node) -> None:
        """See to it that `node` is in memory, dense and row-major."""
        if self._is_given(node) or node in self.static:
            return
        group = self.home.get(node)
        if group is None or not group.is_contiguous(group.positions[node]):
            group = self._start(node)
        group.stored[node] = None
        self._inlined[node] = _Inlined(group.number)

    def _store_apart(self, node: Node, taken: set[Node]) -> Node:
        """`node`, or a copy of it, in a buffer that a kernel writes and that is none of those `taken`."""
        if self._is_given(node) or node in self.static or node in taken:
            return self._copy(node)
        taken.add(node)
        self._store(node)
        return node

    def _copy(self, node: Node) -> Node:
        copy = ops.reshape(node, node.shape)
        self._inlined[copy] = _Inlined()
        self._store(copy)
        return copy

    def _prepare_operands(self, node: Node) -> None:
        """A contraction reads each element many times, so it takes them straight from memory."""
        for operand, needs_unit_stride in zip(operands_of(node), (True, False), strict=True):
            axes = axes_for(operand.shape, "i")
            source, index = operand, index_of(axes)
            while not self.is_in_memory(source) and Trait.VIEW in source.op.traits:
                source, index = source.args[0], source_index(source, index)
            strides = [stride_along(flatten(index, source.shape), axis) for axis in axes]
            is_strided = None not in strides[-2:] and (
                strides[-1] == 1 or axes[-1].extent == 1 or not needs_unit_stride
            )
            is_literal = source in self.static and not source.shape
            if not (self.is_in_memory(source) and is_strided) or is_literal:
                self._store(operand)

    def is_in_memory(self, node: Node) -> bool:
        """Whether a later kernel loads `node`, rather than working it out from its operands."""
        if self._is_given(node) or node in self.static:
            return True
        return node in self.home and (Trait.VIEW not in node.op.traits or node in self.home[node].stored)


def _work_of(node: Node) -> int:
    if Trait.VIEW in node.op.traits or not node.args:
        return 0
    return (
        1
        if node.op.name in _ONE_INSTRUCTION
        else len(node.args)
        if Trait.MOVES in node.op.traits
        else _COSTLY
    )


def _read_repeatedly(graph: Graph) -> set[Node]:
    """The nodes that have elements which are needed more than once."""
    ends = [*graph.outputs.values(), *graph.updates.values(), *graph._sizes.values()]
    readers = Counter([*ends, *(arg for node in graph.nodes for arg in set(node.args))])
    found = {node for node, count in readers.items() if count > 1}
    for node in reversed(graph.nodes):
        if node.op in (ops.window_reduce, sliding_windows, ops.argsort, attention, attention_scores):
            found.update(node.args)
        elif node.op is ops.advanced_index:
            found.update(arg for arg in node.args if arg is node.args[0] or arg.shape != node.shape)
        elif Trait.ELEMENTWISE in node.op.traits or node.op is ops.broadcast_to:
            found.update(arg for arg in node.args if product(arg.shape) != product(node.shape))
        if Trait.VIEW in node.op.traits and node in found:
            found.update(node.args)
    return found
