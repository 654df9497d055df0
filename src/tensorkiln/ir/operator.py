"""The operator record, and the registry that finds one by name."""

from __future__ import annotations

import enum
import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

from tensorkiln.base.errors import ArgumentError, Error, InvalidValueError
from tensorkiln.ir.node import Node
from tensorkiln.ir.types import Type
from tensorkiln.symbolic import Check

P = ParamSpec("P")
R = TypeVar("R")


class Trait(enum.Flag):
    """What passes may assume of an operator."""

    NONE = 0
    # Each element comes from the same place in the broadcast operands. For a primitive, the
    # operator's name is also that of the scalar operation.
    ELEMENTWISE = enum.auto()
    MOVES = enum.auto()  # elements are copied from the operands, never computed
    VIEW = enum.auto()  # ... from its one operand, at a place that depends on nothing but the index
    READS_BITS = enum.auto()  # so a float16 or bfloat16 operand can't be handed over as a float32
    # It has no kernel. Between two stages the runtime calls its NumPy reference, or runs its `bodies`.
    # That reference returns just the dtypes and ranks that its type gives.
    HOST = enum.auto()


class Inferred(NamedTuple):
    type: Type
    checks: tuple[Check, ...] = ()


class Arguments:
    """A call's operands and attributes, in canonical form."""

    def __init__(self, *operands: Node, **attrs: Any) -> None:
        self.operands, self.attrs = operands, attrs


@dataclass(eq=False, repr=False)
class Operator(Generic[P]):
    """A primitive has a NumPy `reference`; a composite has a `body` made of other operators.

    `infer` takes the operands' types, and the other two the operands; all take the attributes by name.
    `bind` has the signature that users see. It converts what they pass into `Arguments`.
    """

    name: str
    bind: Callable[P, Arguments]
    infer: Callable[..., Inferred]
    reference: Callable[..., Any] | None = None
    body: Callable[..., Node] | None = None
    traits: Trait = Trait.NONE

    def __post_init__(self) -> None:
        if REGISTRY.setdefault(self.name, self) is not self:
            raise InvalidValueError(f"there is already an operator named {self.name!r}")
        functools.update_wrapper(self, self.bind, assigned=("__doc__", "__module__"))

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Node:
        arguments = call_naming_refusals(self.name, self.bind, args, kwargs)
        return self.apply(arguments.operands, arguments.attrs)

    def apply(self, operands: Sequence[Node], attrs: Mapping[str, Any]) -> Node:
        """The node for arguments that are already canonical."""
        types = [operand.type for operand in operands]
        try:
            result, checks = self.infer(*types, **attrs)
        except Error as error:
            raise type(error)(self._explain(str(error), types)) from None
        checks = tuple(Check(check.condition, self._explain(check.complaint, types)) for check in checks)
        return Node(self, tuple(operands), attrs, result, checks)

    def _explain(self, complaint: str, types: Sequence[Type]) -> str:
        return f"{self.name}: {complaint}" + (f": {', '.join(map(str, types))}" if types else "")

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def call_naming_refusals(
    name: str, function: Callable[..., R], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> R:
    """Put an operator's name on its refusals, and make a refusal of a call that doesn't fit it."""
    try:
        return function(*args, **kwargs)
    except Error as error:
        raise type(error)(f"{name}: {error}") from None
    except (TypeError, ValueError) as error:
        raise ArgumentError(
            f"{name}({', '.join(inspect.signature(function).parameters)}): {error}"
        ) from error


REGISTRY: dict[str, Operator[...]] = {}


def primitive(
    *, infer: Callable[..., Inferred], reference: Callable[..., Any], traits: Trait = Trait.NONE
) -> Callable[[Callable[P, Arguments]], Operator[P]]:
    """Make a primitive of the function that binds its arguments."""
    return lambda bind: Operator(bind.__name__, bind, infer, reference=reference, traits=traits)
