"""The graph: types, immutable nodes, operator records, a text form and a NumPy interpreter."""

from tensorkiln.ir.graph import Graph
from tensorkiln.ir.interpreter import interpret
from tensorkiln.ir.node import Node, Value
from tensorkiln.ir.operator import Operator
from tensorkiln.ir.structure import structurally_equal
from tensorkiln.ir.types import FunctionType, Rank, ShapeType, ShapeVariable, TensorType, TupleType

__all__ = [
    "FunctionType",
    "Graph",
    "Node",
    "Operator",
    "Rank",
    "ShapeType",
    "ShapeVariable",
    "TensorType",
    "TupleType",
    "Value",
    "interpret",
    "structurally_equal",
]
