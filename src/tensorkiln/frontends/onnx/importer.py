"""Walking a model's nodes, and turning each into graph values."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto

from tensorkiln import ops
from tensorkiln.base.errors import ModelError, UnsupportedError, located
from tensorkiln.frontends.onnx.functions import LocalFunctions, instantiate
from tensorkiln.frontends.onnx.inputs import declare_inputs
from tensorkiln.frontends.onnx.loading import load
from tensorkiln.frontends.onnx.ordering import describe, in_order
from tensorkiln.frontends.onnx.registry import Converter, find_converter
from tensorkiln.frontends.onnx.schemas import find_schema, opsets_of
from tensorkiln.frontends.onnx.support import node_gaps, require_support
from tensorkiln.frontends.onnx.tensors import TensorReader, dtype_of
from tensorkiln.frontends.shape_tensors.folding import Folder
from tensorkiln.ir import Graph, Value
from tensorkiln.ir.leaves import parameter
from tensorkiln.ir.node import attribute_to

Scope = dict[str, Value | None]  # None is an optional input that a function's caller left out
Inputs = Sequence[Value | None]
Opsets = Mapping[str, int]


def import_model(
    model: str | os.PathLike[str] | onnx.ModelProto,
    shapes: Mapping[str, Any] | None = None,
    constants: Mapping[str, Any] | None = None,
) -> Graph:
    """The graph of an ONNX model. `shapes` fixes or renames input sizes, and `constants` fixes inputs.

    All types are inferred anew from the inputs', since the annotations in files are often wrong.
    """
    source = load(model)
    graph, functions = source.model.graph, LocalFunctions(source.model.functions)
    require_support(source, functions)
    tensors = TensorReader(source.folder)
    with located(source.name):
        inputs = declare_inputs(graph, shapes or {}, constants or {})
        weights = {each.name: ops.constant(tensors.read(each)) for each in graph.initializer}
    attribute_to(None, [*inputs.values(), *weights.values()])
    names = [output.name for output in graph.output]
    outputs = _Importer(tensors, functions).convert_nodes(
        graph.node, {**weights, **inputs}, names, opsets_of(source.model.opset_import), source.name
    )
    parameters = [value for value in inputs.values() if value.op is parameter]
    return Graph(parameters, dict(zip(names, outputs, strict=True)))


class _Importer:
    def __init__(self, tensors: TensorReader, functions: LocalFunctions) -> None:
        self._tensors = tensors
        self._functions = functions
        self._folder = Folder()

    def convert_nodes(
        self,
        nodes: Sequence[NodeProto],
        scope: Scope,
        outputs: Sequence[str],
        opsets: Opsets,
        owner: str | None,
    ) -> list[Value]:
        """The values of `outputs`. ONNX's own bodies have no `owner`: their nodes mean nothing to users."""
        with located(owner or ""):
            ordered = in_order(list(nodes), scope)
        for node in ordered:
            place = f"{describe(node)} of {owner}" if owner else ""
            with located(place):
                results = self._convert(node, [scope.get(name) for name in node.input], opsets)
                values = self._name_results(node, results)
            if place:
                attribute_to(place, values.values())
            scope.update(values)
        for name in outputs:
            if scope.get(name) is None:
                raise ModelError(f"nothing defines the output {name!r} of {owner}")
        return [value for name in outputs if (value := scope[name]) is not None]

    def _name_results(self, node: NodeProto, results: Iterable[Value]) -> dict[str, Value]:
        values = {name: value for name, value in zip(node.output, results, strict=False) if name}
        for name in node.output:
            if name and name not in values:
                raise UnsupportedError(f"the output {name!r} is not supported")
        return {name: self._folder.fold(value) for name, value in values.items()}

    def _convert(self, node: NodeProto, inputs: Inputs, opsets: Opsets) -> Iterable[Value]:
        if (function := self._functions.called_by(node)) is not None:
            return self._call(function, node, inputs, node.attribute, opsets, f"function {function.name!r}")
        schema = find_schema(node.op_type, opsets[""])
        assert schema is not None
        schema.check_call(node, inputs, node.attribute)
        if (converter := find_converter(node.op_type, opsets[""])) is not None:
            return self._translate(converter, node, inputs)
        body = schema.body(node, inputs)
        for inner in body.node:
            for gap in node_gaps(inner, {**opsets, **opsets_of(body.opset_import)}):
                raise UnsupportedError(f"its definition needs {gap}, which is not supported")
        return self._call(body, node, inputs, [*schema.defaults(), *node.attribute], opsets, None)

    def _call(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Inputs,
        attributes: Iterable[AttributeProto],
        opsets: Opsets,
        owner: str | None,
    ) -> list[Value]:
        if len(inputs) > len(function.input) or len(node.output) > len(function.output):
            raise ModelError(
                f"{function.name!r} has {len(function.input)} inputs and {len(function.output)} outputs, "
                f"not {len(inputs)} and {len(node.output)}"
            )
        scope: Scope = dict(itertools.zip_longest(function.input, inputs))
        # A body may leave out the outputs that the caller skips. Any other stands in for those.
        pairs = list(zip(function.output, node.output, strict=False))
        wanted = [inner for inner, outer in pairs if outer]
        outputs = [inner if outer else wanted[0] for inner, outer in pairs] if wanted else []
        opsets = {**opsets, **opsets_of(function.opset_import)}
        return self.convert_nodes(instantiate(function, attributes), scope, outputs, opsets, owner)

    def _translate(self, converter: Converter, node: NodeProto, inputs: Inputs) -> Iterable[Value]:
        if len(inputs) > len(converter.inputs) and not converter.is_variadic:
            raise UnsupportedError(f"at most {len(converter.inputs)} inputs are supported, not {len(inputs)}")
        annotations = converter.annotations
        named = {each.name: self._attribute(each, annotations[each.name]) for each in node.attribute}
        extras = {"output_count": len(node.output), "read_size": self._folder.read_size}
        named |= {name: extra for name, extra in extras.items() if name in annotations}
        for name, value in zip(converter.inputs, inputs, strict=False):
            if value is not None:
                named[name] = self._folder.read(value, annotations[name], name)
        results = converter.translate(*inputs[len(converter.inputs) :], **named)
        wanted = max((place + 1 for place, name in enumerate(node.output) if name), default=0)
        return [results] if isinstance(results, Value) else itertools.islice(results, wanted)

    def _attribute(self, attribute: AttributeProto, annotation: str) -> Any:
        if attribute.ref_attr_name:
            raise ModelError(f"the attribute {attribute.name!r} refers to another, outside any function")
        value = onnx.helper.get_attribute_value(attribute)
        if annotation == "DType":
            return dtype_of(value)
        if isinstance(value, onnx.TensorProto):
            return self._tensors.read(value)
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        return tuple(value) if isinstance(value, list) else value
