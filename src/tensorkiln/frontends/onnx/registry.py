"""Converters: functions that translate one ONNX operator onto `ops`.

A converter's signature says how it is called. Positional parameters are the node's inputs, and
keyword-only ones its attributes. An input that older opsets gave as an attribute has that
attribute's name, so one converter serves both. The annotation says what an input is turned into:

    Value               a graph value
    Ints, int, Floats   numbers that decide the graph's structure, so they must be known now
    Sizes, Size         sizes; those that depend on data are read when the engine runs
    Offsets             the same, but they may be negative
    Elements            sizes where they are known, and scalar values where they depend on data

Two more keywords are there for the asking. `output_count` is the number of the node's outputs, and
`read_size` turns a scalar that the converter has computed into a size. A converter with optional
outputs yields them, so that those which no one asks for are never built.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias, TypeVar

from tensorkiln.ir import Value
from tensorkiln.symbolic import Size

Ints: TypeAlias = Sequence[int]
Floats: TypeAlias = Sequence[float]
Sizes: TypeAlias = Sequence[Size]
Offsets: TypeAlias = Sequence[Size]
Elements: TypeAlias = Sequence["Size | Value"]
ReadSize: TypeAlias = Callable[[Value], Size]

Translate: TypeAlias = Callable[..., Value | Iterable[Value]]
F = TypeVar("F", bound=Translate)


class Converter:
    def __init__(self, translate: Translate) -> None:
        self.translate = translate
        parameters = inspect.signature(translate).parameters.values()
        self.annotations = {each.name: str(each.annotation).removesuffix(" | None") for each in parameters}
        self.inputs = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        self.is_variadic = any(each.kind is each.VAR_POSITIONAL for each in parameters)


CONVERTERS: dict[str, dict[int, Converter]] = {}  # by operator, then by first opset


def converts(*operators: str, since: int = 1) -> Callable[[F], F]:
    """Use the function from opset `since` on, until a converter with a later `since` takes over."""

    def register(translate: F) -> F:
        for operator in operators:
            CONVERTERS.setdefault(operator, {})[since] = Converter(translate)
        return translate

    return register


def find_converter(operator: str, opset: int) -> Converter | None:
    versions = CONVERTERS.get(operator, {})
    return versions.get(max((since for since in versions if since <= opset), default=0))
