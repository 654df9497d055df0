"""What the facades' operators share, and `tensorkiln.ops` lacks."""

from __future__ import annotations

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType
from tensorkiln.base.errors import ShapeError
from tensorkiln.ir import Value


def check_rank(x: Value, rank: int, role: str) -> None:
    if x.ndim != rank:
        raise ShapeError(f"{role} must have rank {rank}, but is {x.type}")


def converted(x: Value, dtype: DType) -> Value:
    return ops.asarray(x, dtype=dtype)


def divide_as_in_c(a: Value, b: Value) -> Value:
    """A quotient of integers is an integer, rounded towards zero."""
    return ops.trunc_divide(a, b) if {a.dtype, b.dtype} <= dtypes.INTEGERS else ops.divide(a, b)
