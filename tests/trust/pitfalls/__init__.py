"""Tiny ONNX graphs, each of a kind on which compilers give wrong answers or crash."""

from tests.trust.pitfalls import (
    empty_tensors,
    fusions,
    indexing,
    integers,
    rewrites,
    special_values,
    structure,
    undefined,
    windows,
)
from tests.trust.pitfalls.table import PITFALLS

__all__ = [
    "PITFALLS",
    "empty_tensors",
    "fusions",
    "indexing",
    "integers",
    "rewrites",
    "special_values",
    "structure",
    "undefined",
    "windows",
]
