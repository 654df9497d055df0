"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.compat.tensorrt_llm.functional._layer import layer, with_rank
from tensorkiln.ir import Value


@layer
def matmul(
    input: Value, mat2: Value, transa: bool = False, transb: bool = False, use_fp32_acc: bool = True
) -> Value:
    """A vector counts as one row on either side. Sums are in float32, whatever `use_fp32_acc` says."""
    a, b = with_rank(input, 2), with_rank(mat2, 2)
    return ops.matmul(a.mT if transa else a, b.mT if transb else b)


@layer
def einsum(einsum_eq: str, inputs: Sequence[Value]) -> Value:
    return ops.einsum(einsum_eq, *inputs)


@layer
def outer(input: Value, vec2: Value) -> Value:
    return ops.einsum("i,j->ij", input, vec2)
