"""TensorRT's dtypes and shapes, and what they are in tensorkiln."""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import Enum
from typing import Any

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType
from tensorkiln.base.errors import UnsupportedError
from tensorkiln.symbolic import Size


class DataType(Enum):
    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    FP8 = 6
    BF16 = 7
    INT64 = 8
    INT4 = 9
    FP4 = 10

    def __int__(self) -> int:
        return self.value

    @property
    def itemsize(self) -> int:
        return as_native(self).itemsize


_NATIVE = {
    DataType.FLOAT: dtypes.float32,
    DataType.HALF: dtypes.float16,
    DataType.BF16: dtypes.bfloat16,
    DataType.INT8: dtypes.int8,
    DataType.UINT8: dtypes.uint8,
    DataType.INT32: dtypes.int32,
    DataType.INT64: dtypes.int64,
    DataType.BOOL: dtypes.bool_,
}
_FROM_NATIVE = {native: dtype for dtype, native in _NATIVE.items()}


def as_native(dtype: DataType) -> DType:
    if dtype not in _NATIVE:
        raise UnsupportedError(f"tensorkiln doesn't offer the dtype {dtype}")
    return _NATIVE[dtype]


def from_native(dtype: DType) -> DataType:
    if dtype not in _FROM_NATIVE:
        raise UnsupportedError(f"TensorRT has no dtype {dtype}")
    return _FROM_NATIVE[dtype]


def nptype(trt_type: DataType) -> type[Any]:
    return as_native(trt_type).type


class Dims(tuple[int, ...]):
    """A shape, in which -1 is a size that isn't known yet. It equals a list of the same sizes too."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return super().__hash__()


def as_dims(shape: Iterable[Size]) -> Dims:
    return Dims(size if isinstance(size, int) else -1 for size in shape)


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)
