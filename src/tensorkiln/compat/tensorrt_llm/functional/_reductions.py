"""Reductions, running sums and the largest elements. Results keep their dtype; positions are int32."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.compat._common import converted, mean_as_in_c
from tensorkiln.compat.tensorrt import ReduceOperation
from tensorkiln.compat.tensorrt_llm.functional._layer import as_axis, layer, single, sizes
from tensorkiln.ir import Value

_REDUCTIONS: dict[ReduceOperation, Callable[..., Value]] = {
    ReduceOperation.SUM: ops.sum,
    ReduceOperation.PROD: ops.prod,
    ReduceOperation.MAX: ops.max,
    ReduceOperation.MIN: ops.min,
    ReduceOperation.AVG: mean_as_in_c,
}


@layer
def reduce(input: Value, op: ReduceOperation, dim: int | Sequence[int], keepdim: bool = False) -> Value:
    return converted(_REDUCTIONS[op](input, axis=dim, keepdims=keepdim), input.dtype)


def _reduction(op: ReduceOperation) -> Callable[..., object]:
    return lambda input, dim, keepdim=False: reduce(input, op, dim, keepdim)


sum, prod = _reduction(ReduceOperation.SUM), _reduction(ReduceOperation.PROD)
max, min = _reduction(ReduceOperation.MAX), _reduction(ReduceOperation.MIN)
mean = _reduction(ReduceOperation.AVG)


@layer
def cumsum(input: Value, dim: int, prefer_plugin: bool = True) -> Value:
    # Added one by one in float32, a vocabulary's worth of terms drifts further than TensorRT-LLM's tree does.
    wide = dtypes.float64 if input.dtype == dtypes.float32 else None
    return converted(ops.cumulative_sum(input, axis=as_axis(dim, input), dtype=wide), input.dtype)


@layer
def argmax(input: Value, dim: int, keepdim: bool = False) -> Value:
    return ops.astype(ops.argmax(input, axis=dim, keepdims=keepdim), dtypes.int32)


@layer
def topk(
    input: Value, k: Value | int, dim: int, largest: bool = True, prefer_plugin: bool = True
) -> tuple[Value, Value]:
    values, positions = ops.topk(input, single(sizes(k, "k"), "k"), dim, largest)
    return values, ops.astype(positions, dtypes.int32)
