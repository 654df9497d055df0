"""Timing a program launch by launch, and counting the work that each launch does."""

from __future__ import annotations

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tensorkiln.program.kernel import Kernel, extent
from tensorkiln.program.program import Launch
from tensorkiln.program.protocols import Call, Device, Tensor
from tensorkiln.symbolic import Symbol, evaluate

_FREE = frozenset({"load", "store", "constant", "index", "holds", "bitcast"})


class Timed(NamedTuple):
    launch: Launch
    call: Call
    seconds: float


def timed_launches(
    device: Device, launches: Sequence[Launch], calls: Sequence[Call], log: list[Timed]
) -> Callable[[Sequence[Tensor]], None]:
    """Like `device.bind`, but each call is made alone and logged, less the time that making none takes."""
    bound, idle = [device.bind([call]) for call in calls], device.bind([])

    def seconds(launch: Callable[[Sequence[Tensor]], None], tensors: Sequence[Tensor]) -> float:
        start = time.perf_counter()
        launch(tensors)
        device.wait()
        return time.perf_counter() - start

    def run(tensors: Sequence[Tensor]) -> None:
        overhead = min(seconds(idle, tensors) for _ in range(3))
        for launch, call, make in zip(launches, calls, bound, strict=True):
            log.append(Timed(launch, call, max(seconds(make, tensors) - overhead, 1e-8)))

    return run


def work_of(kernel: Kernel, call: Call) -> tuple[int, int]:
    """A call's arithmetic operations, with a math function as one, and the fewest bytes that it must move."""
    sizes: Mapping[Symbol, int] = dict(zip(kernel.sizes, call.sizes, strict=True))
    corners = [_corner(kernel, sizes, last) for last in (False, True)]
    operations, accessed, reached = 0, Counter[int](), defaultdict[int, list[int]](list)
    for position in kernel.cone(kernel.find("store"), usual=True):
        each = kernel.body[position]
        axes = kernel.varies[position].union(*(kernel.varies[arg] for arg in each.args))
        count = math.prod(evaluate(extent(axis), sizes) for axis in axes)
        if each.op in ("load", "store"):
            accessed[each.attr] += count
            reached[each.attr] += [evaluate(each.index, corner) for corner in corners]
        elif each.op not in _FREE:
            operations += count * (2 if each.op in ("dot", "attend", "fma") else 1)
    # Windows overlap, so the stretch of a buffer that is reached may be less than the number of accesses.
    elements = {
        slot: min(count, max(reached[slot]) - min(reached[slot]) + 1) for slot, count in accessed.items()
    }
    sizes_of: list[float] = [dtype.itemsize for dtype in kernel.buffers]
    if kernel.encoding:
        weights = kernel.body[kernel.body[kernel.find("dot")[0]].args[1]]
        sizes_of[weights.attr] = kernel.encoding.unit_bytes / kernel.encoding.unit
    return operations, round(sum(count * sizes_of[slot] for slot, count in elements.items()))


def _corner(kernel: Kernel, sizes: Mapping[Symbol, int], last: bool) -> dict[Symbol, int]:
    indices = [*kernel.loops.axes, *(kernel.body[position].attr[0] for position in kernel.find("checked"))]
    return {**sizes, **{index: max(evaluate(extent(index), sizes) - 1, 0) * last for index in indices}}
