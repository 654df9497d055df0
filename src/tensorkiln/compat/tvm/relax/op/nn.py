"""Relax's operators for neural networks."""

from __future__ import annotations

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.tvm._expr import Call, Expr, prim_value
from tensorkiln.compat.tvm._operators import functions_in

_functions = functions_in("relax.nn")
globals().update(_functions)
__all__ = ["attention_bias", "relu6"]
__all__ += _functions
__getattr__ = not_offered(__name__)

attention_bias = _functions["attention"]


def relu6(data: Expr) -> Call:
    return Call("relax.clip", [data, prim_value(0), prim_value(6)])
