"""Linear algebra."""

from __future__ import annotations

from tensorkiln import ops
from tensorkiln.base.errors import Error
from tensorkiln.compat._common import check_rank
from tensorkiln.compat.tvm._definition import operator
from tensorkiln.compat.tvm._operators.common import in_dtype
from tensorkiln.compat.tvm._parameters import AnyRanked, Ranked, ResultDType, Tensor, Tensors
from tensorkiln.compat.tvm.error import InternalError
from tensorkiln.ir import Value


@operator(if_unproved="rank only", about="broadcast", mixes_bool=True)
def matmul(x1: Tensor, x2: Tensor, out_dtype: ResultDType | None = None) -> Value:
    """The operands are converted to `out_dtype` first."""
    return ops.matmul(in_dtype(x1, out_dtype), in_dtype(x2, out_dtype or x1.dtype))


@operator(compares_unknown_dtypes=True)
def einsum(operands: Tensors, subscripts: str) -> Value:
    try:
        return ops.einsum(subscripts, *operands)
    except Error as error:
        raise InternalError(str(error)) from None


@operator()
def outer(x1: Ranked, x2: AnyRanked) -> Value:
    check_rank(x1, 1, "x1")
    check_rank(x2, 1, "x2")
    return x1[:, None] * in_dtype(x2, x1.dtype)
