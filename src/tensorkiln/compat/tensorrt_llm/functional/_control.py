"""Assertions and branches."""

from __future__ import annotations

from typing import Any

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.compat.tensorrt_llm._common import default_net
from tensorkiln.compat.tensorrt_llm._refusals import expect
from tensorkiln.compat.tensorrt_llm._tensor import Tensor
from tensorkiln.compat.tensorrt_llm.functional._layer import layer, shape_of, single, sizes
from tensorkiln.ir import Value
from tensorkiln.symbolic import product


@layer
def assertion(condition: Value, message: str = "") -> None:
    """Refuse to build, or else to run, unless every element is true."""
    expect(condition.dtype == dtypes.bool_, f"the condition must be bool: {condition.type}")
    default_net()._assertions.append((condition, f"an assertion failed: {message or 'it has no message'}"))


class Conditional:
    """Both branches are computed, and the condition picks one's result."""

    def __init__(self, condition: Tensor) -> None:
        self._condition = condition.view([])

    def add_input(self, input: Tensor) -> Tensor:
        return input

    def add_output(self, true_value: Tensor, false_value: Tensor) -> Any:
        return _either(self._condition, true_value, false_value)


@layer
def _either(condition: Value, a: Value, b: Value) -> Value:
    if a.shape == b.shape:
        return ops.where(condition, a, b)
    expect(a.ndim == b.ndim, f"the branches differ in rank: {a.type} and {b.type}")
    shape = sizes(ops.where(condition, shape_of(a), shape_of(b)), "shape")
    start = single(sizes(ops.where(condition, 0, ops.size_value(product(a.shape))), "start"), "start")
    both = ops.concat([ops.flatten(a), ops.flatten(b)])
    return ops.reshape(ops.strided_slice(both, [start], [1], [product(shape)]), shape)
