"""A graph that remembers what each of its tensors held in several trials, and its form as an ONNX model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 23
Size = tuple[int, ...]  # what one axis measures in each trial. It is symbolic if they differ.


@dataclass(eq=False)
class Tensor:
    name: str
    arrays: list[np.ndarray]  # one a trial. ONNX Runtime computed those of a node.
    exact: bool = True  # whether all correct engines agree to the bit, so that a comparison may read it
    constant: bool = False
    node: onnx.NodeProto | None = None
    operands: list[Tensor] = field(default_factory=list)  # with the tensors that the node's bodies capture
    inner: list[Tensor] = field(default_factory=list)  # the tensors of the node's bodies

    @property
    def dtype(self) -> np.dtype:
        return self.arrays[0].dtype

    @property
    def ndim(self) -> int:
        return self.arrays[0].ndim

    @property
    def shape(self) -> list[Size]:
        return list(zip(*(array.shape for array in self.arrays), strict=True))

    def declared(self, with_sizes: bool = False) -> onnx.ValueInfoProto:
        dims = [_dimension(size) if with_sizes else None for size in self.shape]
        return helper.make_tensor_value_info(self.name, helper.np_dtype_to_tensor_dtype(self.dtype), dims)


@dataclass(frozen=True)
class Case:
    """The part of a graph that leads to `outputs`. Tensors in `cuts` are fed, not computed."""

    outputs: tuple[Tensor, ...]
    trials: tuple[int, ...]
    cuts: frozenset[Tensor] = frozenset()

    def tensors(self) -> list[Tensor]:
        return list(ancestors(self.outputs, self.cuts))

    def computed(self) -> list[Tensor]:
        return [x for x in self.tensors() if x.node and x not in self.cuts]

    def inputs(self) -> list[Tensor]:
        return [x for x in self.tensors() if x in self.cuts or not (x.node or x.constant)]

    def feeds(self, trial: int) -> dict[str, np.ndarray]:
        return {x.name: x.arrays[trial].copy() for x in self.inputs()}

    def model(self) -> onnx.ModelProto:
        weights = [numpy_helper.from_array(x.arrays[0], x.name) for x in self.tensors() if x.constant]
        inputs = [x.declared(with_sizes=True) for x in self.inputs()]
        return model_of(nodes_of(self.computed()), inputs, [y.declared() for y in self.outputs], weights)

    def __str__(self) -> str:
        with np.printoptions(threshold=24, edgeitems=6, linewidth=200):
            feeds = [
                f"{name}: {list(x.shape)} = {x.ravel()}" for name, x in self.feeds(self.trials[0]).items()
            ]
        return "\n".join([onnx.printer.to_text(self.model()), *feeds])


def ancestors(roots: Sequence[Tensor], leaves=(), seen: set[Tensor] | None = None) -> Iterator[Tensor]:
    """Each tensor after its operands."""
    seen = set() if seen is None else seen
    for x in roots:
        if x not in seen:
            seen.add(x)
            yield from ancestors([] if x in leaves else x.operands, leaves, seen)
            yield x


def nodes_of(tensors: Sequence[Tensor]) -> list[onnx.NodeProto]:
    """A node with several outputs is listed once. Those that are not asked for get other names."""
    names, nodes = {x.name for x in tensors}, {}
    for x in tensors:
        node = nodes.setdefault(x.node.output[0], onnx.NodeProto())
        node.CopyFrom(x.node)
        node.output[:] = [name if name in names else f"{name}_unused" for name in node.output]
    return list(nodes.values())


def model_of(nodes, inputs, outputs, weights=()) -> onnx.ModelProto:
    graph = helper.make_graph(nodes, "fuzz", inputs, outputs, weights)
    return helper.make_model(graph, ir_version=11, opset_imports=[helper.make_opsetid("", OPSET)])


def _dimension(size: Size) -> int | str:
    return size[0] if len(set(size)) == 1 else "s" + "_".join(map(str, size))
