"""Element types. A dtype is NumPy's, with bfloat16 from `ml_dtypes`."""

from __future__ import annotations

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

from tensorkiln.base.errors import ArgumentError

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

bool_: DType = np.dtype("bool")
int8: DType = np.dtype("int8")
int16: DType = np.dtype("int16")
int32: DType = np.dtype("int32")
int64: DType = np.dtype("int64")
uint8: DType = np.dtype("uint8")
uint16: DType = np.dtype("uint16")
uint32: DType = np.dtype("uint32")
uint64: DType = np.dtype("uint64")
float16: DType = np.dtype("float16")
bfloat16: DType = np.dtype(ml_dtypes.bfloat16)
float32: DType = np.dtype("float32")
float64: DType = np.dtype("float64")

BOOL = frozenset({bool_})
SIGNED = frozenset({int8, int16, int32, int64})
UNSIGNED = frozenset({uint8, uint16, uint32, uint64})
HALVES = frozenset({float16, bfloat16})
FLOATS = HALVES | {float32, float64}
INTEGERS = SIGNED | UNSIGNED
NUMBERS = INTEGERS | FLOATS
BITS = INTEGERS | BOOL
ALL = NUMBERS | BOOL

_BY_NAME = {dtype.name: dtype for dtype in ALL}


def as_dtype(spelling: DTypeLike) -> DType:
    """The supported dtype that a name, a NumPy dtype or a scalar type stands for."""
    try:
        return _BY_NAME[np.dtype(spelling).name if spelling is not None else ""]
    except (TypeError, ValueError, KeyError):
        raise ArgumentError(f"dtype {spelling!r} is not one of {describe(ALL)}") from None


def describe(dtypes: frozenset[DType]) -> str:
    ordered = sorted(dtypes, key=lambda dtype: (dtype in FLOATS, dtype.kind, dtype.itemsize))
    return ", ".join(dtype.name for dtype in ordered)


def computed_as(dtype: DType) -> DType:
    """float16 and bfloat16 only store values: arithmetic on them is done in float32."""
    return float32 if dtype in HALVES else dtype


def signed_like(dtype: DType) -> DType:
    return np.dtype(f"i{dtype.itemsize}")


def unsigned_like(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def promote(a: DType, b: DType) -> DType:
    """The Array API's promotion. Between kinds, where it is silent, the higher kind wins as in PyTorch."""
    if a == b:
        return a
    if (a in FLOATS) != (b in FLOATS):
        return a if a in FLOATS else b
    if a in FLOATS:
        return float64 if float64 in (a, b) else float32
    if (common := np.promote_types(a, b)) in FLOATS:
        raise ArgumentError(f"no integer dtype holds both {a} and {b}; convert one with astype")
    return common


def reduction_identity(kind: str, dtype: DType) -> bool | int | float:
    """The result of a "sum", "prod", "max" or "min" over no elements."""
    if kind in ("sum", "prod"):
        return int(kind == "prod")
    if dtype in FLOATS:
        return -np.inf if kind == "max" else np.inf
    if dtype == bool_:
        return kind == "min"
    return int(np.iinfo(dtype).min if kind == "max" else np.iinfo(dtype).max)
