"""Running a program's stages on the caller's arrays."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tensorkiln.base.dtypes import Array, int64
from tensorkiln.base.errors import (
    ArgumentError,
    Error,
    InvalidValueError,
    OutOfMemoryError,
    OutOfRangeError,
    ShapeError,
    located,
)
from tensorkiln.program.program import Buffer, HostStep, Program, Role
from tensorkiln.program.protocols import Device, Pieces, Tensor, aligned
from tensorkiln.runtime.plan import ARENA, STATUS, Plan, Planner, concrete_shape
from tensorkiln.runtime.timing import Timed, timed_launches
from tensorkiln.symbolic import Symbol, bind_shapes, evaluate

_KEPT_PLANS = 256
Shapes = tuple[tuple[int, ...], ...]
HostFunctions = Mapping[str, Callable[..., Any]]  # by operator name


def bind_sizes(program: Program, shapes: Shapes) -> dict[Symbol, int]:
    inputs = [program.buffers[number] for number in program.having(Role.INPUT)]
    names = [buffer.name for buffer in inputs]
    return bind_shapes(
        {buffer.name: buffer.shape for buffer in inputs}, dict(zip(names, shapes, strict=True))
    )


class Executor:
    """Thread-safe: each run borrows an arena and a status tensor that no other is using."""

    def __init__(
        self, program: Program, device: Device, weights: Iterable[Pieces], host_functions: HostFunctions
    ) -> None:
        self._program, self.device, self._host_functions = program, device, host_functions
        constants = [program.buffers[number] for number in program.having(Role.WEIGHT)]
        total = sum(aligned(math.prod(concrete_shape(each, {})) * each.dtype.itemsize) for each in constants)
        planner = Planner(program, device, device.place_weights(weights, total))
        self._inputs = [(program.buffers[n], n in program.updated) for n in program.having(Role.INPUT)]
        self._outputs = {program.buffers[n].name: planner.slots[n] for n in program.having(Role.OUTPUT)}
        self._statuses = [program.buffers[n] for n in program.having(Role.STATUS)]
        self._slots = planner.slots
        self._unfilled: list[Any] = [None] * (len(planner.slots) - len(self._inputs))
        self._idle: list[list[Tensor]] = []

        @functools.lru_cache(maxsize=_KEPT_PLANS)
        def plan(stage: int, shapes: Shapes, read: tuple[tuple[Symbol, int], ...]) -> Plan:
            return planner.plan(stage, bind_sizes(program, shapes) | dict(read))

        self._plan = plan
        first_output = STATUS + 1 + len(self._inputs)
        self._results = slice(first_output, first_output + len(self._outputs))

    def run(self, feeds: Sequence[Any], out: Mapping[str, Any] | None = None) -> list[Any]:
        """The outputs for the inputs, both in order. Outputs named in `out` go into those arrays.

        On a small model this function is most of a run's time, so it avoids comprehensions and calls.
        """
        device = self.device
        shapes: Shapes = ()
        read: tuple[tuple[Symbol, int], ...] = ()
        inputs = []
        for number, (buffer, is_updated) in enumerate(self._inputs):
            inputs.append(tensor := self._adopt(feeds[number], buffer, "input", is_updated))
            shapes += (tensor.shape,)
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = [device.arena(0), device.arena(8 * len(self._statuses))]
        tensors = workspace + inputs + self._unfilled
        written = self._adopt_targets(tensors, feeds, out or {}) if out or self._program.updated else ()
        try:
            for number, stage in enumerate(self._program.stages):
                self._run_stage(self._plan(number, shapes, read), tensors)
                for symbol, holder in stage.reads:
                    read += ((symbol, self._read_size(tensors[self._slots[holder]])),)
                if stage.host_step:
                    self._run_host_step(stage.host_step, tensors)
        except MemoryError as error:
            raise OutOfMemoryError(f"out of memory for inputs of shapes {list(shapes)}: {error}") from None
        results = device.finish(tensors[self._results], feeds, written)
        self._idle.append(tensors[: STATUS + 1])  # not after an error, which may have left a status set
        if out:
            return list(map(out.get, self._outputs, results))
        return results

    def timed(self, log: list[Timed]) -> Executor:
        """A twin that makes each call alone, and logs how long it took."""

        @functools.cache
        def plan(*key: Any) -> Plan:
            usual = self._plan(*key)
            return replace(usual, launch=timed_launches(self.device, usual.calls, log))

        twin = copy.copy(self)
        twin._plan = plan
        return twin

    def _run_stage(self, plan: Plan, tensors: list[Any]) -> None:
        if tensors[ARENA].shape[0] < plan.arena_bytes:
            tensors[ARENA] = self.device.arena(plan.arena_bytes)
        for slot, shape, dtype in plan.fresh:
            if tensors[slot] is None:
                tensors[slot] = self.device.empty(shape, dtype)
            elif tensors[slot].shape != shape:
                name = next(name for name, output in self._outputs.items() if output == slot)
                raise ShapeError(f"output {name!r} has shape {list(shape)}, not {list(tensors[slot].shape)}")
        plan.launch(tensors)
        if self._statuses:
            self._raise_bad_index(self.device.read(tensors[STATUS]), plan)

    def _run_host_step(self, step: HostStep, tensors: list[Any]) -> None:
        operands = [self.device.read(tensors[self._slots[buffer]]) for buffer in step.operands]
        with located(step.place), np.errstate(all="ignore"):
            result = self._host_functions[step.operator](*operands, **dict(step.attributes))
        array = np.asarray(result, self._program.buffers[step.result].dtype)
        tensors[self._slots[step.result]] = self.device.adopt(array, False)

    def _raise_bad_index(self, status: Array, plan: Plan) -> None:
        # Statuses are numbered from the last kernel back, and the first failure may have caused the others.
        for buffer, index in zip(reversed(self._statuses), status.view(int64)[::-1].tolist(), strict=True):
            if index:
                size = evaluate(buffer.limit, plan.sizes)
                raise OutOfRangeError(
                    f"index {index} is out of range for an axis of size {size} in {buffer.name}"
                )

    def _read_size(self, tensor: Tensor) -> int:
        if (size := int(self.device.read(tensor))) < 0:
            raise ShapeError(f"a size read from data is negative: {size}")
        return size

    def _adopt(self, value: Any, buffer: Buffer, role: str, writable: bool) -> Tensor:
        try:
            tensor = self.device.adopt(value, writable)
        except Error as error:
            raise type(error)(f"{role} {buffer.name!r}: {error}") from None
        if tensor.dtype is not buffer.dtype and tensor.dtype != buffer.dtype:
            raise ArgumentError(f"{role} {buffer.name!r} must be {buffer.dtype}, not {tensor.dtype}")
        return tensor

    def _adopt_targets(
        self, tensors: list[Any], feeds: Sequence[Any], out: Mapping[str, Any]
    ) -> list[tuple[Tensor, Any]]:
        """The tensors that this run writes for the caller, each with the caller's array."""
        targets = {
            slot: (buffer.name, feed)
            for slot, (feed, (buffer, is_updated)) in enumerate(
                zip(feeds, self._inputs, strict=True), STATUS + 1
            )
            if is_updated
        }
        outputs = {
            self._program.buffers[n].name: self._program.buffers[n] for n in self._program.having(Role.OUTPUT)
        }
        for name, array in out.items():
            if name not in outputs:
                raise InvalidValueError(f"out has {name!r}, but the outputs are {list(outputs)}")
            tensors[self._outputs[name]] = self._adopt(array, outputs[name], "output", writable=True)
            targets[self._outputs[name]] = (name, array)
        for slot, (name, _) in targets.items():
            others = (each for n, each in enumerate(tensors) if n > STATUS and n != slot and each is not None)
            if any(self.device.overlap(tensors[slot], other) for other in others):
                raise InvalidValueError(
                    f"the array for {name!r} is written to, but shares memory with another"
                )
        return [(tensors[slot], array) for slot, (_, array) in targets.items()]
