"""Where Relax's inference differs from what the core can tell: mostly, when it settles for less."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Literal, TypeAlias

from tensorkiln.base.errors import ShapeError
from tensorkiln.compat.tvm._expr import Expr
from tensorkiln.compat.tvm._tensors import TensorType, revealed
from tensorkiln.ir import Value

# A call's operands, as expressions, and its attributes, by name.
Arguments: TypeAlias = SimpleNamespace


@dataclass(frozen=True)
class Conventions:
    """By default, a result has sizes only if every operand's type lists its own, and otherwise a rank."""

    # For each result, the operand whose shape it has, however little is known of that.
    like: tuple[str, ...] = ()
    # Whether a result that has the shape of all its operands keeps their shape variable.
    keeps_variable: bool = False
    # When the result has its sizes if they are known, in place of the default.
    is_exact: Callable[[Arguments], bool] | None = None
    # When a result that has no sizes has no rank either.
    is_rankless: Callable[[Arguments], bool] = lambda arguments: False
    # What comes of a condition on sizes that can be neither proved nor refuted ...
    if_unproved: Literal["trust", "rank only", "refuse"] = "trust"
    # ... and whose complaint has this word in it.
    about: str = ""
    # Whether an unknown dtype differs from every known one.
    compares_unknown_dtypes: bool = False
    # Whether bool goes with any dtype. The result then has the first operand's.
    mixes_bool: bool = False
    # Whether any operand's unknown dtype makes the result's unknown, even one that the call requests.
    spreads_unknown_dtype: bool = False
    # The operands that decide the result's device, if not those that decide its dtype.
    device_of: tuple[str, ...] = ()
    # Whether operands on different devices are refused. Otherwise the result's device is unknown.
    needs_one_device: bool = False
    # Completes the arguments, or refuses them, when the call is made.
    prepare: Callable[[Arguments], None] = lambda arguments: None
    # Refuses what the core would accept, when the call is normalised.
    check: Callable[[Arguments], None] = lambda arguments: None


class UndeterminedError(ShapeError):
    """The translation depends on the value of a symbolic size. A function is then compiled for each."""

    def __init__(self, message: str, likeness: Value | None = None) -> None:
        super().__init__(message)
        self.likeness = likeness  # a value of the result's type, if that is known nonetheless


def lists_sizes(expr: Expr) -> bool:
    return isinstance(expr.ty, TensorType) and isinstance(expr.ty._core.shape, tuple)


def reveals_sizes(expr: Expr) -> bool:
    """Whether this is a scalar, or a tensor whose sizes are in its own type or its shape variable's."""
    return not isinstance(expr.ty, TensorType) or isinstance(revealed(expr.ty._core.shape), tuple)


def ndim_of(tensor: Expr) -> int:
    """The rank, or -1 if it is unknown."""
    return tensor.ty.ndim if isinstance(tensor.ty, TensorType) else -1


def sized_as(name: str) -> dict[str, Any]:
    """The conventions of a result that is as well known as one operand, but keeps no shape variable."""
    return {
        "is_exact": lambda arguments: lists_sizes(getattr(arguments, name)),
        "is_rankless": lambda arguments: ndim_of(getattr(arguments, name)) < 0,
    }


def always(arguments: Arguments) -> bool:
    return True
