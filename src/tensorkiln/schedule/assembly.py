"""Putting the program together: buffers, distinct kernels, and stages of launches."""

from __future__ import annotations

from dataclasses import replace

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType
from tensorkiln.ir import Graph, Node
from tensorkiln.ir.operator import Trait
from tensorkiln.ir.rewrite import Rewriter
from tensorkiln.ir.types import Shape
from tensorkiln.program.kernel import Kernel
from tensorkiln.program.program import Buffer, HostStep, Launch, Program, Role, Stage
from tensorkiln.program.target import Target
from tensorkiln.schedule.fusion import Fusion, StageEnd
from tensorkiln.schedule.legalize import legalize
from tensorkiln.schedule.loops import make_canonical, tidy_loops
from tensorkiln.schedule.lowering import Draft, lower
from tensorkiln.symbolic import Check, Size, product

_COPIED_FOR_A_VIEW = 1 << 18  # elements. A view of a larger constant is read in place.


class _Memory:
    """Hands out buffers as the groups are lowered, last group first.

    So by the time a group's turn comes, it is known which of its members anything loads.
    """

    def __init__(self, fusion: Fusion) -> None:
        self._fusion = fusion
        self.buffers: list[Buffer] = []
        self.weights: list[Node] = []
        self.current = 0  # the number of the group that is being lowered
        self.numbers = {node: self._new(Role.INPUT, node, node.attrs["name"]) for node in fusion.graph.inputs}
        self.numbers |= {node: self._new(Role.OUTPUT, node, name) for name, node in fusion.outputs.items()}
        self.numbers |= {new: self.numbers[old] for old, new in fusion.updates.items()}

    def _add(self, buffer: Buffer) -> int:
        self.buffers.append(buffer)
        return len(self.buffers) - 1

    def _new(self, role: Role, node: Node, name: str = "") -> int:
        return self._add(Buffer(role, node.dtype, node.shape, name))

    def is_static(self, node: Node) -> bool:
        return node in self._fusion.static

    def buffer_of(self, node: Node) -> int | None:
        if self.is_static(node):
            is_view = Trait.VIEW in node.op.traits and product(node.args[0].shape) > _COPIED_FOR_A_VIEW
            return None if is_view else self.weight(node)
        if not self._fusion.is_in_memory(node):
            return None
        if (home := self._fusion.home.get(node)) is not None:
            if home.number >= self.current:
                return None
            home.stored[node] = None
        return self.destination(node)

    def weight(self, node: Node) -> int:
        if node not in self.numbers:
            self.numbers[node] = self._new(Role.WEIGHT, node)
            self.weights.append(node)
        return self.numbers[node]

    def is_overwritten(self, node: Node, scatter: Node) -> bool:
        return self._fusion.in_place.get(node) is scatter

    def destination(self, node: Node) -> int:
        if node not in self.numbers and node in self._fusion.in_place:  # its scatter was lowered before
            self.numbers[node] = self.numbers[self._fusion.in_place[node]]
        if node not in self.numbers:
            self.numbers[node] = self._new(Role.TEMPORARY, node)
        return self.numbers[node]

    def result(self, node: Node, place: str) -> int:
        number = self.destination(node)
        self.buffers[number] = replace(self.buffers[number], name=place)
        return number

    def spare(self, dtype: DType, shape: Shape) -> int:
        return self._add(Buffer(Role.TEMPORARY, dtype, shape))

    def status(self, node: Node, limit: Size) -> int:
        operator = "gather" if node.op is ops.advanced_index else "scatter"
        place = f"a {operator} of {node.args[0].type}" + (f"\nin {node.origin}" if node.origin else "")
        return self._add(Buffer(Role.STATUS, dtypes.int64, (), place, limit))


def _with_checks(stages: list[Stage], checks: tuple[Check, ...]) -> list[Stage]:
    """Each is made in the first stage that knows all its sizes."""
    known_in = {symbol: number + 1 for number, stage in enumerate(stages) for symbol in stage.new_sizes}
    due: list[list[Check]] = [[] for _ in stages]
    for check in checks:
        due[max((known_in.get(symbol, 0) for symbol in check.condition.symbols), default=0)].append(check)
    return [replace(stage, checks=tuple(own)) for stage, own in zip(stages, due, strict=True)]


class Assembly:
    """A program and the bodies of its branches and loops share equal kernels and equal weights."""

    def __init__(self, target: Target) -> None:
        self.kernels: dict[Kernel, int] = {}
        self.weights: dict[Node, int] = {}
        self._target, self._merger = target, Rewriter([])

    def program_of(self, graph: Graph) -> Program:
        fusion = Fusion(legalize(graph, self._target))
        memory = _Memory(fusion)
        drafts: list[list[Draft]] = [[] for _ in fusion.groups]
        for group in reversed(fusion.groups):
            if group.stored:
                memory.current = group.number
                drafts[group.number] = list(lower(group, memory, self._target))
        stages: list[Stage] = []
        start = 0
        for end in [*fusion.stage_ends, None]:
            stop = len(drafts) if end is None else end.groups
            stage = Stage((), tuple(self._launch(draft) for each in drafts[start:stop] for draft in each))
            stages.append(stage if end is None else self._with_ending(stage, end, memory))
            start = stop
        stages = _with_checks(stages, fusion.graph._checks)
        updated = tuple(memory.numbers[node] for node in fusion.updates)
        weights = tuple(
            self.weights.setdefault(self._merger.visit(node), len(self.weights)) for node in memory.weights
        )
        return Program(tuple(memory.buffers), (), tuple(stages), updated, weights)

    def _launch(self, draft: Draft) -> Launch:
        kernel, buffers, offsets, sizes = make_canonical(tidy_loops(draft.kernel))
        number = self.kernels.setdefault(kernel, len(self.kernels))
        return Launch(number, buffers, offsets, sizes, draft.origins)

    def _with_ending(self, stage: Stage, end: StageEnd, memory: _Memory) -> Stage:
        operands = tuple(map(memory.destination, end.operands))
        if not isinstance(node := end.result, Node):
            return replace(stage, reads=((node, operands[0]),))
        place = node.origin or f"a {node.op.name}"
        if not node.is_tuple:
            place = f"a {node.op.name} of {node.args[0].type}" + (
                f"\nin {node.origin}" if node.origin else ""
            )
        results = [(each.attrs["index"], each) for each in end.fields] if node.is_tuple else [(0, node)]
        step = HostStep(
            node.op.name,
            tuple(item for item in node.attrs.items() if item[0] != "bodies"),
            operands,
            tuple((index, memory.result(each, place)) for index, each in results),
            place,
            tuple((symbol, size.attrs["index"], size.attrs["axis"]) for symbol, size in end.measures),
            tuple(map(self.program_of, node.attrs.get("bodies", ()))),
        )
        return replace(stage, host_step=step)
