"""The table of rules."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from tensorkiln.ir import Node, Operator

# Given a node, the cotangent of its value and the number of an operand, that operand's share, or None
# for zero. The share may have any float dtype, and any shape that the operand broadcasts to.
Rule: TypeAlias = Callable[[Node, Node, int], Node | None]

# Every primitive with a float result needs one. A composite has one only if its body's gradient would
# be slow, or NaN where the true one is finite.
RULES: dict[Operator[...], Rule] = {}


def gradient_of(op: Operator[...]) -> Callable[[Rule], Rule]:
    return lambda rule: RULES.setdefault(op, rule)
