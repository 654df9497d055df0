"""Defining a Relax operator by its translation onto `tensorkiln.ops`.

The translation has the signature that Relax documents. It serves three times: its annotations turn a
call's arguments into a `Call`, inference applies it to stand-ins, and compiling applies it for real.
"""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Annotated, Any

from tensorkiln.base.errors import ArgumentError, located
from tensorkiln.compat.tvm._conventions import Conventions
from tensorkiln.compat.tvm._expr import Call, Op
from tensorkiln.compat.tvm._inference import infer
from tensorkiln.compat.tvm._parameters import PLAIN_ATTRIBUTES, Attribute, Operand
from tensorkiln.compat.tvm._types import Type


class Definition:
    def __init__(self, name: str, translate: Callable[..., Any], conventions: Conventions) -> None:
        self.translate, self.conventions = translate, conventions
        self._signature = inspect.signature(translate)
        hints = typing.get_type_hints(translate, include_extras=True)
        self._optional = {name for name, hint in hints.items() if type(None) in typing.get_args(hint)}
        self._kinds = {name: _kind_of(hints[name]) for name in self._signature.parameters}
        self.operands = {name: kind for name, kind in self._kinds.items() if isinstance(kind, Operand)}
        self.attributes = {name: kind for name, kind in self._kinds.items() if isinstance(kind, Attribute)}
        self.op = Op(f"relax.{name}", self)

    def call(self, *args: Any, **kwargs: Any) -> Call:
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise ArgumentError(f"{self.op}({', '.join(self._kinds)}): {error}") from None
        bound.apply_defaults()
        arguments = SimpleNamespace()
        for name, value in bound.arguments.items():
            with located(f"argument {name!r} of {self.op}"):
                is_absent = value is None and name in self._optional
                setattr(arguments, name, None if is_absent else self._kinds[name].convert(value))
        with located(self.op.name):
            self.conventions.prepare(arguments)
        given = vars(arguments)
        operands = [given[name] for name in self.operands if given[name] is not None]
        return Call(self.op, operands, {name: given[name] for name in self.attributes} or None)

    def name_arguments(self, operands: Sequence[Any], call: Call) -> dict[str, Any]:
        """Every parameter's argument, given what the call's operands stand for."""
        named = dict(zip(self.operands, operands, strict=False)) | (vars(call.attrs) if call.attrs else {})
        if len(operands) > len(self.operands) or self._kinds.keys() - named.keys() - self._optional:
            raise ArgumentError(f"the call {call} doesn't fit {self.op}({', '.join(self._kinds)})")
        return dict.fromkeys(self._kinds) | named

    def result_type(self, call: Call) -> Type:
        arguments = self.name_arguments(call.args, call)
        for operand in call.args:
            operand.ty  # noqa: B018  An operand's refusal is its own, so it comes before ours.
        with located(self.op.name):
            return infer(self, arguments)


def _kind_of(hint: Any) -> Operand | Attribute:
    if typing.get_origin(hint) is Annotated:
        kind: Operand | Attribute = hint.__metadata__[-1]
        return kind
    return PLAIN_ATTRIBUTES[hint] if hint in PLAIN_ATTRIBUTES else _kind_of(typing.get_args(hint)[0])


def define(name: str, translate: Callable[..., Any], **conventions: Any) -> None:
    Definition(name, translate, Conventions(**conventions))


def operator(namespace: str = "", **conventions: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Define the operator that is named like the translation. `conventions` are fields of `Conventions`."""

    def decorate(translate: Callable[..., Any]) -> Callable[..., Any]:
        define(f"{namespace}.{translate.__name__}".lstrip("."), translate, **conventions)
        return translate

    return decorate


def functions_in(namespace: str) -> Mapping[str, Callable[..., Call]]:
    """The function that makes a call, for each operator whose name is in a namespace such as "relax.nn"."""
    names = {
        name.rpartition(".")[2]: op for name, op in Op._all.items() if name.rpartition(".")[0] == namespace
    }
    return {name: _public_function(name, op._definition) for name, op in names.items()}


def _public_function(name: str, definition: Definition) -> Callable[..., Call]:
    @functools.wraps(definition.translate, assigned=("__doc__",))
    def function(*args: Any, **kwargs: Any) -> Call:
        return definition.call(*args, **kwargs)

    function.__name__ = function.__qualname__ = name
    return function
