"""Claims about sizes, which are proved when compiling or checked when running."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

from tensorkiln.base.errors import ShapeError
from tensorkiln.symbolic.expr import Atom, Call, Size, Symbol, is_nonnegative, symbols_of
from tensorkiln.symbolic.substitution import evaluate, substitute


@dataclass(frozen=True)
class Comparison:
    left: Size
    relation: str  # "==" or ">="
    right: Size

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"


@dataclass(frozen=True)
class Condition:
    """At least one of some comparisons holds."""

    choices: tuple[Comparison, ...]

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(symbols_of(c.left) | symbols_of(c.right) for c in self.choices))

    def holds(self, values: Mapping[Symbol, int]) -> bool:
        gaps = ((c.relation, evaluate(c.left, values) - evaluate(c.right, values)) for c in self.choices)
        return any(gap == 0 or (gap > 0 and relation == ">=") for relation, gap in gaps)

    def substitute(self, replacements: Mapping[Symbol, Size] | Mapping[Atom, Size]) -> Condition:
        return Condition(
            tuple(
                Comparison(substitute(c.left, replacements), c.relation, substitute(c.right, replacements))
                for c in self.choices
            )
        )

    @property
    def is_impossible(self) -> bool:
        return all(
            is_nonnegative(c.right - c.left - 1)
            or (c.relation == "==" and is_nonnegative(c.left - c.right - 1))
            for c in self.choices
        )

    def __bool__(self) -> NoReturn:
        raise ShapeError(f"whether {self} is not known until the engine runs, so Python can't branch on it")

    def __str__(self) -> str:
        return " or ".join(map(_plainly, self.choices))


def _plainly(comparison: Comparison) -> str:
    """`min(512, n) == n` reads better as `n <= 512`."""
    for call, other in [(comparison.left, comparison.right), (comparison.right, comparison.left)]:
        if comparison.relation == "==" and isinstance(call, Call) and call.function == "min":
            limits = [operand for operand in call.operands if operand != other]
            if len(limits) == 1:
                return f"{other} <= {limits[0]}"
    return str(comparison)


def equal(a: Size, b: Size) -> Condition:
    return Condition((Comparison(a, "==", b),))


def at_least(a: Size, b: Size) -> Condition:
    return Condition((Comparison(a, ">=", b),))


def any_of(*conditions: Condition) -> Condition:
    possible = [condition for condition in conditions if not condition.is_impossible] or conditions[:1]
    return Condition(tuple(choice for condition in possible for choice in condition.choices))


def provably(condition: Condition | bool) -> bool:
    """True if the condition holds whatever its symbols are. False says nothing.

    It takes a bool too, because that is what comparing two sizes gives when both are plain integers.
    """
    if isinstance(condition, bool):
        return condition
    return any(
        is_nonnegative(c.left - c.right) and (c.relation == ">=" or is_nonnegative(c.right - c.left))
        for c in condition.choices
    )


@dataclass(frozen=True)
class Check:
    """A condition that is left for run time, with what to say if it fails."""

    condition: Condition
    complaint: str

    def enforce(self, values: Mapping[Symbol, int]) -> None:
        if not self.condition.holds(values):
            sizes = sorted(f"{symbol} = {values[symbol]}" for symbol in self.condition.symbols)
            raise ShapeError(f"{self.condition} must hold, but {', '.join(sizes)}\n{self.complaint}")
