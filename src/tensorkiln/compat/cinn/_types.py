"""CINN's element types, each a name for one of our dtypes."""

from __future__ import annotations

from dataclasses import dataclass

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType
from tensorkiln.base.errors import UnsupportedError

_OTHER_SPELLINGS = {
    "bf16": "bfloat16",
    "half": "float16",
    "fp16": "float16",
    "float": "float32",
    "fp32": "float32",
    "double": "float64",
    "fp64": "float64",
    "int": "int32",
    "uint": "uint32",
}


@dataclass(frozen=True, repr=False)
class Type:
    _dtype: DType

    def is_bool(self) -> bool:
        return self._dtype in dtypes.BOOL

    def is_float(self, bits: int = -1) -> bool:
        return self._is_among(dtypes.FLOATS, bits)

    def is_float16(self) -> bool:
        return self._dtype == dtypes.float16

    def is_bfloat16(self) -> bool:
        return self._dtype == dtypes.bfloat16

    def is_int(self, bits: int = -1) -> bool:
        return self._is_among(dtypes.SIGNED, bits)

    def is_uint(self, bits: int = -1) -> bool:
        return self._is_among(dtypes.UNSIGNED, bits)

    def _is_among(self, family: frozenset[DType], bits: int) -> bool:
        return self._dtype in family and bits in (-1, 8 * self._dtype.itemsize)

    def __str__(self) -> str:
        return self._dtype.name

    def __repr__(self) -> str:
        return f"<Type: {self}>"


def as_dtype(spelling: Type | str) -> DType:
    if isinstance(spelling, Type):
        return spelling._dtype
    if isinstance(spelling, str):
        spelling = _OTHER_SPELLINGS.get(spelling, spelling.removesuffix("_t"))
    return dtypes.as_dtype(spelling)


def type_of(dtype: str) -> Type:
    return Type(as_dtype(dtype))


def _scalar_type(name: str, lanes: int) -> Type:
    if lanes != 1:
        raise UnsupportedError(f"a tensor's elements must be scalars, not vectors of {lanes} lanes")
    return type_of(name)


def Bool(lanes: int = 1) -> Type:
    return _scalar_type("bool", lanes)


def Int(bits: int, lanes: int = 1) -> Type:
    return _scalar_type(f"int{bits}", lanes)


def UInt(bits: int, lanes: int = 1) -> Type:
    return _scalar_type("bool" if bits == 1 else f"uint{bits}", lanes)


def Float(bits: int, lanes: int = 1) -> Type:
    return _scalar_type(f"float{bits}", lanes)


def Float16(lanes: int = 1) -> Type:
    return _scalar_type("float16", lanes)


def BFloat16(lanes: int = 1) -> Type:
    return _scalar_type("bfloat16", lanes)
