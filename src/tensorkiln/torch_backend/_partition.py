"""Cutting a graph into pieces for engines, and a Python function that calls them.

That function also runs what can't be converted, and repeats the nodes that compute nothing: arithmetic on
sizes, and views. So an engine's outputs are always whole tensors, and a result that is a view in PyTorch
shares its memory here too.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx

from tensorkiln.autodiff import pull_back
from tensorkiln.base.errors import Error
from tensorkiln.frontends.torch.importer import ASSERTIONS, SYMBOLIC, Importer
from tensorkiln.frontends.torch.sizes import is_size
from tensorkiln.frontends.torch.tensors import fills_its_storage
from tensorkiln.ir.leaves import input
from tensorkiln.torch_backend._saving import prefer_channels_last
from tensorkiln.torch_backend._segments import segments_of

MakePiece = Callable[[fx.GraphModule, Sequence[int]], Callable[..., Any]]  # also given its weights' positions
FallBack = Callable[[str, Error], None]
WRITE = torch.ops.aten.copy_.default  # AOTAutograd ends a graph with one for each input that it changes


def partition(
    module: fx.GraphModule,
    weights: Collection[fx.Node],
    make_piece: MakePiece,
    fall_back: FallBack,
    is_backward: bool,
) -> Callable[[list[Any]], Any]:
    """The function empties its list of arguments, so that each is freed after its last use."""
    refusals = _refusals(module)
    writes = module.graph.find_nodes(op="call_function", target=WRITE)
    if refusals.keys() == set(writes) and _can_write_in_place(module, writes):
        refusals = {}
    for node, error in refusals.items():
        if not _is_free(node) and node.target not in (operator.getitem, WRITE):
            is_wrapped = node.args and isinstance(
                node.args[0], torch._ops.OpOverload
            )  # as one that writes is
            fall_back(str(node.args[0] if is_wrapped else node.target), error)
    parts = _Partition(module, refusals.keys(), segments_of(module.graph, _is_free) if is_backward else {})
    if module.graph.find_nodes(op="call_function", target=torch.ops.aten.convolution_backward.default):
        for node in filter(parts.is_between_engines, module.graph.nodes):
            prefer_channels_last(node)
    outer, copies = fx.Graph(), dict[fx.Node, fx.Node]()
    for step in sorted({parts.steps[node] for node in parts.outside}):
        nodes = [node for node in module.graph.nodes if parts.steps[node] == step and node in parts.outside]
        if results := [node for node in nodes if parts.is_in_engine(node)]:
            inner, inputs = parts.piece(results)
            piece = make_piece(inner, [position for position, node in enumerate(inputs) if node in weights])
            call = outer.call_function(piece.__call__, tuple(copies[node] for node in inputs))  # type: ignore[operator]
            for number, node in enumerate(result for result in results if result.target is not WRITE):
                copies[node] = outer.call_function(operator.getitem, (call, number))
        for node in nodes:
            if node not in copies and node not in results:
                copies[node] = outer.node_copy(node, copies.__getitem__)
    outer.set_codegen(fx.graph._BoxedCodeGen())
    return fx.GraphModule(module, outer).forward


def _can_write_in_place(module: fx.GraphModule, writes: Sequence[Any]) -> bool:
    """Whether it is one engine that can't fail half way, as an optimiser's step is."""

    def is_dense_input(node: fx.Node) -> bool:
        example = node.meta["val"]
        return (
            node.op == "placeholder"
            and example.is_cpu
            and fills_its_storage(example)
            and not example.is_neg()
        )

    def is_simple(node: fx.Node) -> bool:
        if not isinstance(example := node.meta.get("val"), torch.Tensor):
            return node.op == "output"
        return example.is_floating_point() or example.dtype is torch.bool  # so there is no index

    results = module.graph.output_node().all_input_nodes
    return (
        not results
        and all(is_dense_input(write.args[0]) for write in writes)
        and all(map(is_simple, module.graph.nodes))
    )


def _refusals(module: fx.GraphModule) -> dict[fx.Node, Error]:
    importer = Importer(pull_back, input("seed", (), "int64"))
    inputs = module.graph.find_nodes(op="placeholder")
    importer.walk(module, [importer.stand_in(node.name, node.meta.get("val")) for node in inputs])
    refusals = importer.refusals
    for node in list(refusals):
        if str(node.target).startswith("aten.as_strided"):
            refusals = dict.fromkeys(_strided_producers(node), refusals[node]) | refusals
    return refusals


def _strided_producers(node: Any) -> Iterator[fx.Node]:
    """The nodes that give `node`'s operand the gaps in its memory. An engine's result would have none."""
    while node.all_input_nodes and (node := node.all_input_nodes[0]).op == "call_function":
        example = node.meta.get("val")
        if is_size(example) or (isinstance(example, torch.Tensor) and fills_its_storage(example)):
            return
        yield node


def _is_free(node: fx.Node) -> bool:
    """Whether repeating it costs next to nothing."""
    target = (node.all_input_nodes[0] if node.target is operator.getitem else node).target
    if isinstance(target, torch._ops.OpOverload):
        return target.is_view or str(target).startswith(("aten.sym_", "aten._local_scalar_dense"))
    is_number = isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))
    return node.op == "get_attr" or (is_number and not isinstance(target, torch._ops.HigherOrderOperator))


def _integer_arithmetic(module: fx.GraphModule) -> set[fx.Node]:
    """Arithmetic on integer arguments other than sizes. It stays in Python, where nothing wraps around."""
    integers = {node for node in module.graph.nodes if isinstance(node.meta.get("val"), torch.SymInt)}
    known = integers.intersection(module.graph.find_nodes(op="placeholder"))
    unbounded = {node for node in known if not is_size(node.meta["val"])}
    for node in module.graph.nodes:
        if node in integers and node.op == "call_function" and known.issuperset(node.all_input_nodes):
            known.add(node)
            if not unbounded.isdisjoint(node.all_input_nodes):
                unbounded.add(node)
    return unbounded


def _next_even(step: int) -> int:
    return step + step % 2


def _next_odd(step: int) -> int:
    return step + 1 - step % 2


class _Partition:
    """Where each node runs. Steps take turns: an even one runs in PyTorch, and an odd one is an engine."""

    def __init__(
        self, module: fx.GraphModule, refused: Iterable[fx.Node], segments: Mapping[fx.Node, int]
    ) -> None:
        self._module, self._in_pytorch = module, {*refused, *_integer_arithmetic(module)}
        self.steps: dict[fx.Node, int] = {}
        latest = 0  # PyTorch's nodes keep their order, since they may draw random numbers or have effects
        for node in module.graph.nodes:
            sources = node.all_input_nodes
            is_tuple_element = node.target is operator.getitem and sources[0] in self._in_pytorch
            if is_tuple_element or node.op in ("placeholder", "output") or node.target in ASSERTIONS:
                self._in_pytorch.add(node)
            step = max((self.steps[source] for source in sources), default=0)
            if node not in self._in_pytorch:
                step = step if _is_free(node) else _next_odd(max(step, 2 * segments.get(node, 0)))
            elif is_tuple_element or _is_free(node) or node.op == "placeholder":
                step = _next_even(step)
            else:
                comes_last = node.target is WRITE or node.op == "output"
                step = max(self.steps.values(), default=0) if comes_last else step
                step = latest = max(latest, _next_even(step))
            self.steps[node] = step
        self.outside = self._needed_outside()

    def is_in_engine(self, node: fx.Node) -> bool:
        return node not in self._in_pytorch and not _is_free(node)

    def is_between_engines(self, node: fx.Node) -> bool:
        return node in self.outside and all(map(self.is_in_engine, [node, *node.users]))

    def _needed_outside(self) -> set[fx.Node]:
        """The nodes whose values the Python function holds. An engine's step is known once later ones are."""
        needed = {*self._in_pytorch, *self._module.graph.find_nodes(op="call_function", target=WRITE)}
        for step in sorted(set(self.steps.values()), reverse=True):
            nodes = [node for node in reversed(self._module.graph.nodes) if self.steps[node] == step]
            for node in nodes:
                if node in needed and not self.is_in_engine(node):
                    needed.update(node.all_input_nodes)
            needed.update(
                self._piece_nodes([node for node in nodes if node in needed and self.is_in_engine(node)])[1]
            )
        return needed

    def _piece_nodes(self, results: Sequence[fx.Node]) -> tuple[list[fx.Node], list[fx.Node]]:
        """The nodes of the piece that computes `results`, and its inputs."""
        wanted, inside, inputs = set(results), [], []
        for node in reversed(self._module.graph.nodes):
            if node not in wanted:
                continue
            if node in self._in_pytorch or not (_is_free(node) or self.steps[node] == self.steps[results[0]]):
                inputs.append(node)
            else:
                inside.append(node)
                wanted.update(node.all_input_nodes)
        return inside[::-1], inputs[::-1]

    def piece(self, results: Sequence[fx.Node]) -> tuple[fx.GraphModule, list[fx.Node]]:
        graph, copies = fx.Graph(), dict[fx.Node, fx.Node]()
        inside, inputs = self._piece_nodes(results)
        for node in inputs:
            copies[node] = graph.placeholder(node.name)
            copies[node].meta = node.meta
        for node in inside:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        graph.output([copies[node] for node in results])
        return fx.GraphModule(self._module, graph), inputs
