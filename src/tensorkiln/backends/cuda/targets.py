"""The GPUs that code can be built for."""

from __future__ import annotations

import re
from typing import NamedTuple

from tensorkiln.base.errors import InvalidValueError
from tensorkiln.program.target import Target

INTERPRETER = "cuda:interpreter"
OLDEST = 80


class Card(NamedTuple):
    capability: int
    processors: int  # of the usual card of that capability; it only steers the choice of tiles
    shared_bytes: int  # the most that one block may use


_CARDS = {80: Card(80, 108, 163 << 10), 90: Card(90, 132, 227 << 10)}


def named_target(name: str) -> Target:
    found = re.fullmatch(r"cuda:sm_(\d{2,3})", name)
    if name != INTERPRETER and (not found or int(found[1]) < OLDEST):
        raise InvalidValueError(
            f"there is no target {name!r}; the GPU targets are cuda, {INTERPRETER}, "
            f"and cuda:sm_{OLDEST} or later, such as cuda:sm_90"
        )
    return Target(name)


def card_of(target: Target) -> Card:
    """The interpreter runs the kernels that an H100 would."""
    capability = 90 if target.name == INTERPRETER else int(target.name.removeprefix("cuda:sm_"))
    return _CARDS.get(capability, Card(capability, 128, 99 << 10))
