"""A variable is a graph value with a name."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import cast

import tensorkiln as tk
from tensorkiln.base.errors import InvalidValueError
from tensorkiln.compat.cinn._types import Type, as_dtype

_name_numbers = itertools.count()
_input_numbers = itertools.count()


def reset_name_id() -> None:
    """Number the variables that are given no name from 0 again."""
    global _name_numbers
    _name_numbers = itertools.count()


def sizes_of(value: tk.Value) -> list[int]:
    """The shape as plain numbers: CINN has no symbolic sizes."""
    return cast(list[int], list(value.shape))


class Variable:
    """A result of a `NetBuilder`, or an input that is described by `set_type` and `set_shape`."""

    def __init__(self, id: str | Variable = "") -> None:
        if isinstance(id, Variable):
            self._id: str = id._id
            self._value: tk.Value = id._value
        else:
            self._id = id or f"var_{next(_name_numbers)}"
            self._declare([], "float32")

    @staticmethod
    def _of(value: tk.Value, name: str) -> Variable:
        variable = Variable.__new__(Variable)
        variable._id, variable._value = name or f"var_{next(_name_numbers)}", value
        return variable

    def _declare(self, shape: Sequence[int], type: Type | str) -> None:
        if any(isinstance(size, str) or size < 0 for size in shape):
            raise InvalidValueError(f"the sizes of {self._id} must be known, but are {list(shape)}")
        # CINN lets names repeat, and a graph doesn't.
        self._value = tk.input(f"{self._id}#{next(_input_numbers)}", tuple(shape), as_dtype(type))

    def id(self) -> str:
        return self._id

    def name(self) -> str:
        return self._id

    def shape(self) -> list[int]:
        return sizes_of(self._value)

    def type(self) -> str:
        return self._value.dtype.name

    def set_shape(self, shape: Sequence[int]) -> Variable:
        self._declare(shape, self.type())
        return self

    def set_type(self, type: Type | str) -> Variable:
        self._declare(self.shape(), type)
        return self

    def __str__(self) -> str:
        return self._id

    def __repr__(self) -> str:
        return f"{self._id}: {self._value.type}"


class Placeholder(Variable):
    """An input of a program."""

    def __init__(self, type: Type | str, shape: Sequence[int], id: str = "") -> None:
        self._id = id or f"placeholder_{next(_name_numbers)}"
        self._declare(shape, type)
