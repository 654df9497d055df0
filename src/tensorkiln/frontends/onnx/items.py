"""What a name in a model can stand for. Sequences and optionals end here: a graph holds only tensors.

An optional that is present is simply its contents.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorkiln.ir import Value


@dataclass(frozen=True, eq=False)
class Listed:
    """A sequence whose length is known now."""

    elements: tuple[Value, ...]


@dataclass(frozen=True, eq=False)
class Stacked:
    """A sequence of any length, whose elements have one shape: the rows of a tensor."""

    rows: Value


class Absent:
    """An optional that holds nothing."""


Tensors: TypeAlias = Listed | Stacked
Item: TypeAlias = Value | Tensors | Absent


def named_tensors(name: str, item: Item) -> Iterator[tuple[str, Value]]:
    """An item's tensors, under the names that they have among an engine's inputs and outputs."""
    match item:
        case Listed(elements):
            yield from ((f"{name}[{number}]", each) for number, each in enumerate(elements))
        case Stacked(rows):
            yield f"{name}[:]", rows
        case Value():
            yield name, item


def tensors_in(items: Iterable[Item | None]) -> list[Value]:
    return [value for item in items if item is not None for _, value in named_tensors("", item)]


def outline(items: Iterable[Item]) -> list[str]:
    """Equal for items whose tensors can stand in for each other."""
    return [f"{type(item).__name__} of {len(tensors_in([item]))}" for item in items]


def refill(items: Sequence[Item], tensors: Iterable[Value]) -> list[Item]:
    """The inverse of `tensors_in`: items like these, of other tensors."""
    supply = iter(tensors)

    def like(item: Item) -> Item:
        if isinstance(item, Listed):
            return Listed(tuple(next(supply) for _ in item.elements))
        if isinstance(item, Stacked):
            return Stacked(next(supply))
        return item if isinstance(item, Absent) else next(supply)

    return list(map(like, items))
