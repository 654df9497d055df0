"""TIR's scalar expressions, of which symbolic sizes are made. Its statements and functions aren't offered."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.tvm._expr import Expr, FloatImm, IntImm, StringImm, Var, prim_value, scalar_operation

__all__ = [
    "EQ",
    "GE",
    "GT",
    "LE",
    "LT",
    "NE",
    "Add",
    "Cast",
    "Div",
    "FloatImm",
    "FloorDiv",
    "FloorMod",
    "IntImm",
    "Max",
    "Min",
    "Mod",
    "Mul",
    "Select",
    "SizeVar",
    "StringImm",
    "Sub",
    "Var",
    "atan2",
    "ceil",
    "ceildiv",
    "const",
    "div",
    "floor",
    "floordiv",
    "floormod",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "max",
    "min",
    "pow",
    "truncdiv",
    "truncmod",
]
__getattr__ = not_offered(__name__)


def _binary(operation: str) -> Callable[[Any, Any], Expr]:
    return lambda a, b: scalar_operation(operation, a, b)


SizeVar = Var
Add, Sub, Mul = _binary("add"), _binary("subtract"), _binary("multiply")
Div = div = truncdiv = _binary("divide")
Mod = truncmod = _binary("mod")
FloorDiv = floordiv = indexdiv = _binary("floor_divide")
FloorMod = floormod = indexmod = _binary("floor_mod")
Min = min = _binary("minimum")
Max = max = _binary("maximum")
pow, atan2 = _binary("power"), _binary("atan2")
EQ, NE = _binary("equal"), _binary("not_equal")
LT, LE, GT, GE = _binary("less"), _binary("less_equal"), _binary("greater"), _binary("greater_equal")


def ceildiv(a: Any, b: Any) -> Expr:
    return floordiv(a + b - 1, b)


def ceil(x: Any) -> Expr:
    return scalar_operation("ceil", x)


def floor(x: Any) -> Expr:
    return scalar_operation("floor", x)


def if_then_else(cond: Any, t: Any, f: Any) -> Expr:
    return scalar_operation("select", cond, t, f)


Select = if_then_else


def Cast(dtype: Any, value: Any) -> Expr:
    return prim_value(value).astype(dtype)


def const(value: Any, dtype: Any = None) -> Expr:
    """A number with a dtype, which by default has 32 bits."""
    return prim_value(value, dtype or {int: "int32", float: "float32"}.get(type(value)))
