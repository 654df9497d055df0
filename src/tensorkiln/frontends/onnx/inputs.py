"""A model's inputs, with a symbol for each size that it leaves open."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import onnx

from tensorkiln.base.errors import ModelError, ShapeError
from tensorkiln.frontends.onnx.tensors import dtype_of
from tensorkiln.ir import TensorType, Value
from tensorkiln.ir.specialize import narrow_inputs
from tensorkiln.symbolic import Size, Symbol

# Exporters write these for "unknown". Two sizes that share such a name need not be equal.
_NO_NAME = re.compile(r"|[?#*].*|None|-?\d+")


def declare_inputs(
    graph: onnx.GraphProto, shapes: Mapping[str, Any], constants: Mapping[str, Any]
) -> dict[str, Value]:
    """An input that has an initializer is a weight, unless one of the options names it."""
    weights = {tensor.name for tensor in graph.initializer} - {*shapes, *constants}
    inputs = [each for each in graph.input if each.name not in weights]
    taken = {dim.dim_param for each in inputs for dim in each.type.tensor_type.shape.dim}
    types: dict[str, TensorType] = {}
    for each in inputs:
        if each.name in types:
            raise ModelError(f"two inputs are named {each.name!r}")
        types[each.name] = _declared_type(each, taken)
    values, _ = narrow_inputs(types, shapes, constants)
    for name, value in values.items():
        if isinstance(value.type, TensorType) and value.type.rank is None:
            raise ShapeError(f"input {name!r} has no declared rank: give it with shapes={{{name!r}: (...)}}")
    return values


def _declared_type(declared: onnx.ValueInfoProto, taken: set[str]) -> TensorType:
    tensor = declared.type.tensor_type
    dtype = dtype_of(tensor.elem_type)
    if not tensor.HasField("shape"):
        return TensorType(dtype)
    dims = enumerate(tensor.shape.dim)
    return TensorType(dtype, tuple(_size(dim, f"{declared.name}_{axis}", taken) for axis, dim in dims))


def _size(dim: onnx.TensorShapeProto.Dimension, spare_name: str, taken: set[str]) -> Size:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return int(dim.dim_value)
    # "past + 1" stays a mere name: exporters write it for sizes that are really past + length.
    if not _NO_NAME.fullmatch(str(dim.dim_param)):
        return Symbol(str(dim.dim_param))
    while spare_name in taken:
        spare_name += "_"
    taken.add(spare_name)
    return Symbol(spare_name)
