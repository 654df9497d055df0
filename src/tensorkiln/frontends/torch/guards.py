"""What an exported program needs of its inputs' sizes. It was traced down a path that may hold only then."""

from __future__ import annotations

import ast
import functools
import math
import operator
import re
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from tensorkiln.base.errors import UnsupportedError
from tensorkiln.frontends.torch.numbers import FUNCTIONS, as_condition
from tensorkiln.frontends.torch.sizes import Sizes
from tensorkiln.symbolic import Condition, at_least

_SMALLEST_TRACED = 2  # PyTorch states this bound for every size, yet runs its programs at 0 and 1 too
_LARGEST_BOUND = 2**62
_SYNTAX = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.Not: torch.sym_not,
    ast.And: operator.and_,
    ast.Or: operator.or_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_CALLS = {
    "max": torch.sym_max,
    "min": torch.sym_min,
    "abs": operator.abs,
    "float": torch.sym_float,
    "torch.sym_float": torch.sym_float,
    "torch._sym_sqrt": torch._sym_sqrt,  # type: ignore[attr-defined]
    "math.floor": math.floor,
    "math.ceil": math.ceil,
    "math.trunc": math.trunc,
}


def ranges(program: ExportedProgram, sizes: Sizes) -> Iterator[tuple[Condition, str]]:
    complaint = "the program was exported for that range"
    for expression, bounds in program.range_constraints.items():
        if (size := sizes.known.get(expression)) is not None:
            if bounds.lower.is_Integer and bounds.lower > _SMALLEST_TRACED:
                yield at_least(size, int(bounds.lower)), complaint
            if bounds.upper.is_Integer and bounds.upper < _LARGEST_BOUND:
                yield at_least(int(bounds.upper), size), complaint


def _argument(arguments: Mapping[str, Any], source: str) -> Any:
    """What is `L['args'][0]` to a guard is `L['args_0']` to the signature, if it was written `*args`."""
    starred = re.sub(r"^L\['(\w+)'\]\[(\d+)\]", r"L['\1_\2']", source)
    return arguments[source if source in arguments else starred]


def guards(program: ExportedProgram, arguments: Mapping[str, Any]) -> Iterator[tuple[Condition, str]]:
    """PyTorch keeps these as Python source, such as `L['x'].size()[0] % 2 == 0`. It is read, never run."""

    def read(tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value):
                return value
            case ast.Subscript(ast.Call(ast.Attribute(tensor, "size")), ast.Constant(int(axis))):
                return _argument(arguments, ast.unparse(tensor)).shape[axis]
            case ast.UnaryOp(op, operand):
                return FUNCTIONS[_SYNTAX[type(op)]](read(operand))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                return FUNCTIONS[_SYNTAX[type(op)]](read(left), read(right))
            case ast.BoolOp(op, operands):
                return functools.reduce(FUNCTIONS[_SYNTAX[type(op)]], map(read, operands))
            case ast.Call(function, [operand]):
                return FUNCTIONS[_CALLS[ast.unparse(function)]](read(operand))
            case ast.Call(function, operands):
                return functools.reduce(FUNCTIONS[_CALLS[ast.unparse(function)]], map(read, operands))
        raise LookupError(tree)

    for source in program._guards_code:
        try:
            claim = read(ast.parse(source, mode="eval").body)
        except (LookupError, SyntaxError):
            raise UnsupportedError(f"the program's guard is not supported: {source}") from None
        yield as_condition(claim), f"the program was exported on the condition {source}"
