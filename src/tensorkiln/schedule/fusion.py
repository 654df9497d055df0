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
from collections.abc import Iterable
from typing import NamedTuple

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.ir import Graph, Node
from tensorkiln.ir.leaves import parameter
from tensorkiln.ir.rewrite import Declined
from tensorkiln.ir.traits import Trait
from tensorkiln.ops.host import field, field_size
from tensorkiln.ops.primitives import (
    attention,
    attention_gradients,
    attention_logsumexp,
    attention_scores,
    from_panels,
    sliding_windows,
    transform_tiles,
)
from tensorkiln.program.kernel import Kind
from tensorkiln.schedule.groups import ANCHORS, OWN_LOOPS, Group, operands_of
from tensorkiln.schedule.in_place import maps_in_place, scatters_in_place
from tensorkiln.schedule.index_maps import axes_for, divides_index, index_of, source_index
from tensorkiln.schedule.statics import is_static_if_operands_are
from tensorkiln.schedule.weights import selection_of
from tensorkiln.symbolic import Symbol, flatten, product, provably, stride_along
from tensorkiln.symbolic.expr import terms_of

_ONE_INSTRUCTION = {
    *("add", "subtract", "multiply", "negative", "abs", "maximum", "minimum", "where", "astype"),
    *("equal", "not_equal", "less", "less_equal", "bitwise_and", "bitwise_or", "bitwise_xor"),
    *("bitcast", "bitwise_left_shift", "bitwise_right_shift"),
}
_COSTLY = 8  # the work of any other operator, in instructions
_WORTH_REPEATING = 2
_WORTH_HOISTING = 16  # for a scalar, which its readers compute outside their inner loops
_MOST_INLINED_WORK = 256
_DEEPEST_INLINING = 48  # lowering recurses this far
_MOST_DIVISIONS = 3
_MOST_INLINED_PIECES = 4
_MOST_WORK_IN_PIECES = 12
_FEW_REPEATS = 64

# Why a node is stored. Each completes a sentence about it.
_AN_OUTPUT = "is an output"
_AN_UPDATE = "updates an input"
_A_SIZE = "gives a size, which the runtime must read"
_A_HOST_OPERAND = "is an operand of a branch, a loop or a host step"
_A_PRODUCT_OPERAND = "is an operand of a product, which reads each element many times"
_A_FOREST_OPERAND = "is an operand of a forest, which reads it in any order"
_A_LONG_CHAIN = "ends a chain that is too long to compute inside its readers"


class _Inlined(NamedTuple):
    """What reading one element of a node involves."""

    latest: int = -1  # the last group that must have run
    work: int = 0
    depth: int = 0
    divisions: int = 0  # reshapes on the way that divide the index. Each one multiplies its formula's length.
    scores: Node | None = None  # the attention product that it modifies

    @property
    def is_too_long(self) -> bool:
        is_deep = self.depth > _DEEPEST_INLINING or self.divisions > _MOST_DIVISIONS
        return is_deep or self.work > _MOST_INLINED_WORK


class Barrier(NamedTuple):
    """Why a node is not in the latest group that it depends on."""

    group: int
    node: Node  # the one that could not join: itself, or one on the way to it
    reason: Declined  # completes a sentence about that node


class StageEnd(NamedTuple):
    """The runtime steps in, to read a size or to work out a hosted node."""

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
        self.barriers: dict[Node, Barrier] = {}
        self._inlined: dict[Node, _Inlined] = {}
        self._reread = _read_repeatedly(graph)
        self._transposed_tiles = _transposed_tiles(graph)
        self._dequantized: set[Node] = set()  # stored only on request, since their codes are smaller
        self._first_open = 0
        self._reductions: dict[tuple[Node, tuple[int, ...]], Node] = {}
        self._ends: dict[Node | Symbol, StageEnd] = {}

        waiting = list(reversed(graph._sizes.items()))
        taken: set[Node] = set()
        stored: dict[Node, Node] = {}
        unread = set(graph.outputs.values()).difference(*(node.args for node in graph.nodes))
        for node in graph.nodes:
            self._place(node)
            if node in unread and self._inlined[node].latest >= 0:  # at once, so that its operands can go
                stored[node] = self._store_apart(node, taken, _AN_OUTPUT)
            while waiting and waiting[-1][1] in self._inlined:
                symbol, source = waiting.pop()
                if source.op is field_size:
                    self._ends[source.args[0]].measures.append((symbol, source))
                else:
                    self._end_stage(symbol, [self._store_apart(source, set(), _A_SIZE)])
        self.outputs = {
            name: stored.pop(node) if node in stored else self._store_apart(node, taken, _AN_OUTPUT)
            for name, node in graph.outputs.items()
        }
        staged = {old: self._store_apart(new, set(), _AN_UPDATE) for old, new in graph.updates.items()}
        kept = {*self.outputs.values(), *(operand for end in self.stage_ends for operand in end.operands)}
        self.in_place = scatters_in_place(self.groups, self.is_in_memory, kept, staged)
        for old in filter(self.home.__contains__, self.in_place):
            self.home[old].stored[old] = None
        direct = {*self.in_place, *maps_in_place(self.groups, self.is_in_memory, kept, staged)}
        # Other inputs are overwritten last, when nothing reads them any more.
        self.updates = {
            old: new if old in direct else self._copy(new, _AN_UPDATE) for old, new in staged.items()
        }

    def _place(self, node: Node) -> None:
        if node.op is parameter or self._is_static(node):
            self._inlined[node] = _Inlined()
            return
        if Trait.HOST in node.op.traits:
            if node.op is field:
                self._ends[node.args[0]].fields.append(node)
            elif node.op is not field_size:
                self._end_stage(
                    node,
                    [
                        x if self._is_given(x) else self._store_apart(x, set(), _A_HOST_OPERAND)
                        for x in node.args
                    ],
                )
            self._inlined[node] = _Inlined()
            return
        if node.op is attention_logsumexp:
            group = self.home[node] = self.home[node.args[1]]
            group.positions[node] = (*group.positions[group.anchor][:-1], 0)
            self._inlined[node] = _Inlined(group.number)
            return
        if node.op is from_panels:
            self._store(node.args[0], _A_PRODUCT_OPERAND)
            self._inlined[node] = self._inlined[node.args[0]]
            return
        if self._is_dequantized(node):
            self._dequantized.add(node)
        if ANCHORS.get(node.op) is Kind.CONTRACTION:
            self._prepare_operands(node)
        for operand in node.args if ANCHORS.get(node.op) is Kind.TREES else ():
            self._store(operand, _A_FOREST_OPERAND)
        reads = [self._inlined[arg] for arg in _operands_read(node)]
        inlined = self._inlined[node] = _Inlined(
            max((read.latest for read in reads), default=-1),
            sum(read.work for read in reads) + _work_of(node),
            max((read.depth for read in reads), default=0) + 1,
            max((read.divisions for read in reads), default=0) + divides_index(node),
            node
            if node.op is attention_scores
            else next((e.scores for e in reads if e.scores is not None), None),
        )
        if inlined.scores is not None and node.op is not attention:
            return
        if self._join_sibling(node):
            return
        if not self._join(node, inlined.latest) and (purpose := self._why_not_float(node)):
            group = self._start(node, purpose)
            if Trait.VIEW in node.op.traits:
                group.stored[node] = None

    def _is_dequantized(self, node: Node) -> bool:
        """Whether it is 8-bit codes that are widened, less a zero point, times a scale, or part of that."""
        if node.op is ops.astype:
            return node.args[0].dtype in (dtypes.int8, dtypes.uint8) and node.dtype.itemsize > 1
        if node.op not in (ops.subtract, ops.multiply) or node.args[0] not in self._dequantized:
            return False
        is_early = node.args[0].op is ops.astype or (node.op, node.args[0].op) == (ops.multiply, ops.subtract)
        return is_early and node.args[1] in self.static and not node.args[1].shape

    def _join_sibling(self, node: Node) -> bool:
        """Reductions of one stored operand, such as its least and greatest element, share a pass over it."""
        if (
            node.op is not ops.reduce
            or (sibling := self._reductions.setdefault((node.args[0], node.attrs["axes"]), node)) is node
        ):
            return False
        group = self.home[sibling]
        if group.anchor is not sibling or group.number < max(
            self._first_open, self._inlined[node].latest + 1
        ):
            return False
        group.positions[node] = group.positions[sibling]
        self.home[node], self._inlined[node] = group, _Inlined(group.number)
        return True

    def _why_not_float(self, node: Node) -> Declined | None:
        inlined = self._inlined[node]
        if node.op in ANCHORS:
            return OWN_LOOPS
        if self._is_piecewise(node):
            return "has many or costly pieces, which are written one at a time"
        if node in self._transposed_tiles:
            return "is transposed, and read in overlapping tiles"
        if node in self._reread and _repeats_elements(node):
            return "repeats each element a few times, so its readers could not load vectors"
        affordable = _WORTH_REPEATING if node.ndim else _WORTH_HOISTING
        if node in self._reread and inlined.work > affordable and Trait.VIEW not in node.op.traits:
            return "is read more than once, and costs too much to compute each time"
        return _A_LONG_CHAIN if inlined.is_too_long else None

    def _is_piecewise(self, node: Node) -> bool:
        """Whether it is a concat that is best written piece by piece. Inlined, it would evaluate every piece
        for every element."""
        if node.op is not ops.concat:
            return False
        pieces = max(len(node.args), len(terms_of(node.shape[node.attrs["axis"]])))
        work = sum(self._inlined[piece].work for piece in node.args)
        return pieces > _MOST_INLINED_PIECES or work > _MOST_WORK_IN_PIECES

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
        if latest < 0:
            return False
        if barrier := self._admit(node, group := self.groups[latest]):
            self.barriers[node] = barrier
            return False
        self.home[node] = group
        # A view among the members is stored only on request, so readers may inline a chain of them.
        chain = self._inlined[node] if Trait.VIEW in node.op.traits else _Inlined()
        self._inlined[node] = _Inlined(latest, depth=chain.depth, divisions=chain.divisions)
        if self._inlined[node].is_too_long:
            self._store(node, _A_LONG_CHAIN)
        return True

    def _admit(self, node: Node, group: Group) -> Barrier | None:
        if group.number < self._first_open:
            return Barrier(group.number, node, "comes after the end of a stage")
        for arg in node.args:
            if self._inlined[arg].latest == group.number and arg not in group.positions:
                own = Barrier(group.number, node, OWN_LOOPS)
                return (
                    own if node.op in ANCHORS and node.op is not ops.reduce else self.barriers.get(arg, own)
                )
        reason = group.admit(node)
        return Barrier(group.number, node, reason) if reason else None

    def _start(self, node: Node, purpose: str) -> Group:
        group = Group.starting_at(node, len(self.groups), self._inlined[node].scores, purpose)
        group.is_piecewise = self._is_piecewise(node)
        self.groups.append(group)
        self.home[node], self._inlined[node] = group, _Inlined(group.number)
        return group

    def _store(self, node: Node, purpose: str) -> None:
        """See to it that `node` is in memory, dense and row-major."""
        if self._is_given(node) or node in self.static:
            return
        group = self.home.get(node)
        if group is None or not group.is_contiguous(group.positions[node]):
            if group is not None:
                self.barriers[node] = Barrier(
                    group.number, node, "is stored in another order than it is made"
                )
            group = self._start(node, purpose)
        group.stored[node] = None
        self._inlined[node] = _Inlined(group.number)

    def _store_apart(self, node: Node, taken: set[Node], purpose: str) -> Node:
        """`node`, or a copy of it, in a buffer that a kernel writes and that is none of those `taken`."""
        if node in taken and node in self.home:  # its kernel can store it twice
            self._place(node := ops.reshape(node, node.shape))
        elif self._is_given(node) or node in self.static or node in taken:
            return self._copy(node, purpose)
        taken.add(node)
        self._store(node, purpose)
        return node

    def _copy(self, node: Node, purpose: str) -> Node:
        copy = ops.reshape(node, node.shape)
        self._inlined[copy] = _Inlined()
        self._store(copy, f"{purpose}, and needs a copy of its own")
        return copy

    def _prepare_operands(self, node: Node) -> None:
        """A contraction reads each element many times, so it takes them straight from memory."""
        # The right operand is packed into panels, except that a depthwise filter is read where it lies.
        is_depthwise = node.op is ops.conv_channels_last and node.args[1].shape[-2] == 1
        for operand, needs_unit_stride in zip(operands_of(node), (True, is_depthwise), strict=True):
            if operand.op is from_panels:
                continue
            selection = selection_of(operand) if node.op is ops.matmul and not needs_unit_stride else None
            if selection and selection[0] in self.static and not self.is_in_memory(operand):
                self._store(selection[1], _A_PRODUCT_OPERAND)  # the kernel reads the chosen matrices in place
                self._inlined[operand] = self._inlined[selection[1]]
                continue
            if operand.op is sliding_windows:  # they overlap, so a copy of them would be larger
                self._store(operand.args[0], _A_PRODUCT_OPERAND)
            axes = axes_for(operand.shape, "i")
            source, index = operand, index_of(axes)
            while not self.is_in_memory(source) and Trait.VIEW in source.op.traits:
                source, index = source.args[0], source_index(source, index)
            strides = [stride_along(flatten(index, source.shape), axis) for axis in axes]
            is_strided = None not in strides[-2:] and (
                strides[-1] == 1 or axes[-1].extent == 1 or not needs_unit_stride
            )
            is_strided |= None not in strides[-2:] and strides[-2:-1] == [1] and self._transposes_rows(node)
            is_literal = source in self.static and not source.shape
            if not (self.is_in_memory(source) and is_strided) or is_literal:
                self._store(operand, _A_PRODUCT_OPERAND)

    def _transposes_rows(self, product: Node) -> bool:
        """Whether the kernel can take a left operand that lies column by column."""
        lhs, rhs = product.args
        is_plain = product.op is ops.matmul and lhs.shape[:-2] == rhs.shape[:-2] and not selection_of(rhs)
        return is_plain and rhs not in self.static and product.dtype in (dtypes.float32, dtypes.float64)

    def is_in_memory(self, node: Node) -> bool:
        """Whether a later kernel loads `node`, rather than working it out from its operands."""
        if self._is_given(node) or node in self.static:
            return True
        is_recomputed = Trait.VIEW in node.op.traits or node in self._dequantized
        return node in self.home and (not is_recomputed or node in self.home[node].stored)


def _operands_read(node: Node) -> Iterable[Node]:
    """A repeated operand is read once, except by a concat, which reads it at another place each time."""
    return node.args if node.op is ops.concat else dict.fromkeys(node.args)


def _repeats_elements(node: Node) -> bool:
    """Whether it merges a short broadcast axis into its innermost, as for a group norm's means."""
    if node.op is not ops.reshape or (source := node.args[0]).op is not ops.broadcast_to:
        return False
    own = (1,) * (source.ndim - source.args[0].ndim) + source.args[0].shape
    size, repeats = next(
        ((a, b) for a, b in zip(own[::-1], source.shape[::-1], strict=True) if b != 1), (0, 0)
    )
    innermost = next((size for size in reversed(node.shape) if size != 1), 1)
    return size == 1 and innermost != repeats and provably(repeats < _FEW_REPEATS)


def _work_of(node: Node) -> int:
    if Trait.VIEW in node.op.traits or not node.args:
        return 0
    if node.op.name in _ONE_INSTRUCTION:
        return 1
    return len(node.args) if Trait.MOVES in node.op.traits else _COSTLY


def _transposed_tiles(graph: Graph) -> set[Node]:
    """The permutations that would turn every load of a tile transform into a gather."""
    found = set()
    for source in (node.args[0] for node in graph.nodes if node.op is transform_tiles):
        while Trait.VIEW in source.op.traits or source.op is ops.constant_pad:
            if source.op is ops.permute_dims and source.attrs["axes"][-1] != source.ndim - 1:
                found.add(source)
                break
            source = source.args[0]
    return found


def _is_cached(node: Node, depth: int = 8) -> bool:
    """Whether keys or values are only gathered, widened and scaled. A stored copy would be slower to read."""
    if node.op is ops.advanced_index:
        return True
    is_cheap = Trait.VIEW in node.op.traits or node.op in (ops.astype, ops.multiply)
    return is_cheap and depth > 0 and all(_is_cached(arg, depth - 1) for arg in node.args)


def _read_repeatedly(graph: Graph) -> set[Node]:
    """The nodes that have elements which are needed more than once."""
    ends = [*graph.outputs.values(), *graph.updates.values(), *graph._sizes.values()]
    readers = Counter([*ends, *(arg for node in graph.nodes for arg in _operands_read(node))])
    found = {node for node, count in readers.items() if count > 1}
    for node in reversed(graph.nodes):
        if node.op in (ops.window_reduce, sliding_windows, attention_gradients):
            found.update(node.args)
        elif node.op in (attention, attention_scores):
            found.update(arg for arg in node.args if arg is not node.args[1] or not _is_cached(arg))
        elif node.op is ops.advanced_index:
            found.update(arg for arg in node.args if arg is node.args[0] or arg.shape != node.shape)
        elif Trait.ELEMENTWISE in node.op.traits or node.op is ops.broadcast_to:
            found.update(arg for arg in node.args if product(arg.shape) != product(node.shape))
        if Trait.VIEW in node.op.traits and node in found:
            found.update(node.args)
    return found
