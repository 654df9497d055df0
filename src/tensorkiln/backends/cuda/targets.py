"""The GPUs that code can be built for."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorkiln.base.errors import InvalidValueError
from tensorkiln.program.target import Target

INTERPRETER = "cuda:interpreter"
TF32 = "+tf32"  # after any GPU target, it lets float32 products use tensor cores
OLDEST = 80


class Card(NamedTuple):
    capability: int
    processors: int  # of the usual card of that capability; it only steers the choice of tiles
    shared_bytes: int  # the most that one block may use
    allows_tf32: bool = False


_CARDS = {80: Card(80, 108, 163 << 10), 90: Card(90, 132, 227 << 10)}


def named_target(name: str) -> Target:
    found = re.fullmatch(r"cuda:sm_(\d{2,3})", name.removesuffix(TF32))
    if not is_interpreted(Target(name)) and (not found or int(found[1]) < OLDEST):
        raise InvalidValueError(
            f"there is no target {name!r}; the GPU targets are cuda, {INTERPRETER}, "
            f"and cuda:sm_{OLDEST} or later, such as cuda:sm_90; any may end in {TF32}"
        )
    return Target(name)


def is_interpreted(target: Target) -> bool:
    return target.name.removesuffix(TF32) == INTERPRETER


def card_of(target: Target) -> Card:
    """The interpreter runs the kernels that an H100 would."""
    capability = (
        90 if is_interpreted(target) else int(target.name.removeprefix("cuda:sm_").removesuffix(TF32))
    )
    card = _CARDS.get(capability, Card(capability, 128, 99 << 10))
    return card._replace(allows_tf32=target.name.endswith(TF32))
