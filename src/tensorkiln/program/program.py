"""A program: buffers, kernels, and the stages that launch the kernels on the buffers."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import Any

from tensorkiln.base.dtypes import DType
from tensorkiln.program.kernel import Kernel
from tensorkiln.symbolic import Check, Size, Symbol


class Role(enum.Enum):
    INPUT = "input"
    OUTPUT = "output"
    WEIGHT = "weight"
    TEMPORARY = "temporary"
    STATUS = "status"  # one int64: zero, or an index that a kernel found to be out of range


@dataclass(frozen=True)
class Buffer:
    """A dense row-major tensor. Inputs and outputs have the user's name; a status has its node's place."""

    role: Role
    dtype: DType
    shape: tuple[Size, ...]
    name: str = ""
    limit: Size = 0  # for a status, the size of the axis that is indexed


@dataclass(frozen=True)
class Launch:
    kernel: int
    buffers: tuple[int, ...]
    sizes: tuple[Size, ...]
    origins: tuple[str, ...]  # the user's nodes that it computes


@dataclass(frozen=True)
class HostStep:
    """A call of an operator's NumPy function, which the runtime is given under the operator's name."""

    operator: str
    attributes: tuple[tuple[str, Any], ...]
    operands: tuple[int, ...]  # buffers, none of them a weight
    result: int  # a temporary that no kernel writes
    place: str  # the user's node, for errors


@dataclass(frozen=True)
class Stage:
    """Launches whose sizes are all known at the start. They run with no return to Python."""

    checks: tuple[Check, ...]
    launches: tuple[Launch, ...]
    reads: tuple[tuple[Symbol, int], ...] = ()  # sizes for later stages, each with the buffer that holds it
    host_step: HostStep | None = None  # follows the launches


@dataclass(frozen=True)
class Program:
    """Inputs, outputs and weights are the buffers of those roles, in order."""

    buffers: tuple[Buffer, ...]
    kernels: tuple[Kernel, ...]
    stages: tuple[Stage, ...]
    updated: tuple[int, ...] = ()  # the inputs that a run overwrites

    def having(self, role: Role) -> list[int]:
        return [number for number, buffer in enumerate(self.buffers) if buffer.role is role]
