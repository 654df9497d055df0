"""Defining an operator by a plain function, which leaves only the nodes that it makes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from tensorkiln.base.errors import ArgumentError, Error
from tensorkiln.ir.node import Value
from tensorkiln.ir.operator import Arguments, Operator
from tensorkiln.ops._operands import known_dtype, known_shape
from tensorkiln.ops._rules import TypeRule

P = ParamSpec("P")
R = TypeVar("R")


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Put the function's name on its refusals, and make a refusal of a call that doesn't fit it."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        try:
            return function(*args, **kwargs)
        except Error as error:
            raise type(error)(f"{function.__name__}: {error}") from None
        except (TypeError, ValueError) as error:
            parameters = ", ".join(inspect.signature(function).parameters)
            raise ArgumentError(f"{function.__name__}({parameters}): {error}") from error

    return call


def deferrable(*, infer: TypeRule) -> Callable[[Callable[P, Value]], Callable[P, Value]]:
    """Inline a function of one tensor if that tensor's type is complete.

    Otherwise the function can't run yet, so the call stays one node, whose type comes from `infer`.
    """

    def define(function: Callable[P, Value]) -> Callable[P, Value]:
        signature = inspect.signature(function)

        def bind(*args: Any, **kwargs: Any) -> Arguments:
            bound = signature.bind(*args, **kwargs)
            bound.apply_defaults()
            x = bound.arguments.pop("x")
            return Arguments(x, **{name: _hashable(value) for name, value in bound.arguments.items()})

        record = Operator(function.__name__, bind, infer, body=function)
        inline = inlined(function)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> Value:
            is_partial = bool(args) and isinstance(args[0], Value) and _is_partial(args[0])
            return record(*args, **kwargs) if is_partial else inline(*args, **kwargs)

        return call

    return define


def _is_partial(x: Value) -> bool:
    return known_dtype(x) is None or known_shape(x) is None


def _hashable(attribute: Any) -> Any:
    return tuple(attribute) if isinstance(attribute, list) else attribute
