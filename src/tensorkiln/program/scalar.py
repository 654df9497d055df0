"""The inside of a kernel: a list of scalar instructions, each of which names earlier ones by position.

Basic operations, which every back end implements (`BASIC`):

    constant                      attr: the value's bytes
    add subtract multiply         integers wrap around
    negative                      integers and floats
    divide fma fmod sqrt abs      floats only; fma(a, b, c) is a * b + c, rounded once
    floor ceil trunc round        floats only; round sends halves to even
    quotient rest                 integers only, truncating; the division must neither trap nor overflow
    shift_left shift_right        the count must be below the width; signed values shift arithmetically
    bitwise_and _or _xor          integers and bool
    equal not_equal less less_equal
    where                         (condition, then, otherwise)
    rarely                        `where`, but `then` is worth a branch that skips computing it
    convert                       between numbers, or from bool; a float that no integer of the dtype
                                  equals once truncated gives an arbitrary one
    bitcast                       between dtypes of one width

Any other elementwise operation is defined from these in `program.math`. float16 and bfloat16 values
are only loaded, stored, selected, converted and bitcast.

Operations that use `index`, an expression over the kernel's loop axes and sizes:

    index                         its value, as int64
    holds                         whether it is >= 0
    load    ([guard])             element `index` of buffer `attr`; zero where the guard is false
    store   (value)               likewise
    checked (position, [guard])   a position read from data, along an axis of size `index`. Negative ones
                                  count from the end. One out of range is written to a status buffer and
                                  replaced by 0. attr: (the symbol that later indices know it by, that buffer)

Operations that span a loop are described with the kernel kinds in `program.kernel`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType
from tensorkiln.base.errors import InternalError
from tensorkiln.symbolic import Size

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})
BASIC = COMPARISONS | {
    *("constant", "add", "subtract", "multiply", "negative", "divide", "fma", "fmod", "sqrt", "abs"),
    *("floor", "ceil", "trunc", "round", "quotient", "rest", "shift_left", "shift_right"),
    *("bitwise_and", "bitwise_or", "bitwise_xor", "where", "rarely", "convert", "bitcast"),
}


@dataclass(frozen=True)
class Instruction:
    op: str
    dtype: DType
    args: tuple[int, ...] = ()
    index: Size = 0
    attr: Any = None

    @property
    def literal(self) -> Any:
        """A constant's value, as a NumPy scalar."""
        return np.frombuffer(self.attr, self.dtype)[0]


class Body:
    """Collects instructions, merging equal ones."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._positions: dict[Instruction, int] = {}

    def emit(self, op: str, dtype: DType, *args: Scalar, index: Size = 0, attr: Any = None) -> Scalar:
        instruction = Instruction(op, dtype, tuple(arg.position for arg in args), index, attr)
        position = self._positions.setdefault(instruction, len(self.instructions))
        if position == len(self.instructions):
            self.instructions.append(instruction)
        return Scalar(self, position)

    def constant(self, value: Any, dtype: DType) -> Scalar:
        # Bytes, because as numbers 0.0 equals -0.0 and NaN doesn't equal itself.
        return self.emit("constant", dtype, attr=np.array(value, dtype).tobytes())


ScalarLike: TypeAlias = "Scalar | bool | int | float"


@dataclass(frozen=True, eq=False)
class Scalar:
    """The result of an instruction. Python numbers in its arithmetic take its dtype."""

    body: Body
    position: int

    @property
    def instruction(self) -> Instruction:
        return self.body.instructions[self.position]

    @property
    def dtype(self) -> DType:
        return self.instruction.dtype

    @property
    def literal(self) -> Any:
        """The value if this is a constant, else None."""
        return self.instruction.literal if self.instruction.op == "constant" else None

    def like(self, value: ScalarLike) -> Scalar:
        if not isinstance(value, Scalar):
            return self.body.constant(value, self.dtype)
        if value.dtype != self.dtype:
            raise InternalError(f"a scalar operation mixes {self.dtype} and {value.dtype}")
        return value

    def apply(self, op: str, *others: ScalarLike) -> Scalar:
        dtype = dtypes.bool_ if op in COMPARISONS else self.dtype
        return self.body.emit(op, dtype, self, *map(self.like, others))

    def convert(self, dtype: DType) -> Scalar:
        return self if dtype == self.dtype else self.body.emit("convert", dtype, self)

    def bitcast(self, dtype: DType) -> Scalar:
        return self if dtype == self.dtype else self.body.emit("bitcast", dtype, self)

    def fma(self, factor: ScalarLike, addend: ScalarLike) -> Scalar:
        return self.apply("fma", factor, addend)

    def equal(self, other: ScalarLike) -> Scalar:
        return self.apply("equal", other)

    def not_equal(self, other: ScalarLike) -> Scalar:
        return self.apply("not_equal", other)

    def __add__(self, other: ScalarLike) -> Scalar:
        return self.apply("add", other)

    def __sub__(self, other: ScalarLike) -> Scalar:
        return self.apply("subtract", other)

    def __rsub__(self, other: ScalarLike) -> Scalar:
        return self.like(other) - self

    def __mul__(self, other: ScalarLike) -> Scalar:
        return self.apply("multiply", other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, other: ScalarLike) -> Scalar:
        return self.apply("divide", other)

    def __rtruediv__(self, other: ScalarLike) -> Scalar:
        return self.like(other) / self

    def __neg__(self) -> Scalar:
        return self.apply("negative")

    def __abs__(self) -> Scalar:
        return self.apply("abs")

    def __and__(self, other: ScalarLike) -> Scalar:
        return self.apply("bitwise_and", other)

    def __or__(self, other: ScalarLike) -> Scalar:
        return self.apply("bitwise_or", other)

    def __xor__(self, other: ScalarLike) -> Scalar:
        return self.apply("bitwise_xor", other)

    def __invert__(self) -> Scalar:
        return self ^ self.body.constant(~np.zeros((), self.dtype), self.dtype)

    def __lshift__(self, count: ScalarLike) -> Scalar:
        return self.apply("shift_left", count)

    def __rshift__(self, count: ScalarLike) -> Scalar:
        return self.apply("shift_right", count)

    def __lt__(self, other: ScalarLike) -> Scalar:
        return self.apply("less", other)

    def __le__(self, other: ScalarLike) -> Scalar:
        return self.apply("less_equal", other)

    def __gt__(self, other: ScalarLike) -> Scalar:
        return self.like(other) < self

    def __ge__(self, other: ScalarLike) -> Scalar:
        return self.like(other) <= self

    def __bool__(self) -> bool:
        raise InternalError("a scalar has no value while its kernel is being built")


def where(condition: Scalar, then: ScalarLike, otherwise: ScalarLike, *, op: str = "where") -> Scalar:
    """One of the two choices must be a `Scalar`, to give the dtype."""
    model = then if isinstance(then, Scalar) else otherwise
    assert isinstance(model, Scalar)
    return model.body.emit(op, model.dtype, condition, model.like(then), model.like(otherwise))


def rarely(condition: Scalar, then: Scalar, otherwise: Scalar) -> Scalar:
    return where(condition, then, otherwise, op="rarely")
