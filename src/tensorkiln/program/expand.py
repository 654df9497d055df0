"""Rewriting a kernel so that it uses only the basic scalar operations."""

from __future__ import annotations

from dataclasses import replace

from tensorkiln.program import math
from tensorkiln.program.kernel import Kernel
from tensorkiln.program.scalar import Body, Scalar


def expand_math(kernel: Kernel) -> Kernel:
    body = Body()
    values: list[Scalar] = []
    for each in kernel.body:
        args = [values[arg] for arg in each.args]
        if each.op in math.ELEMENTWISE and args:
            values.append(math.define(each.op, each.dtype, *args))
        else:
            values.append(body.emit(each.op, each.dtype, *args, index=each.index, attr=each.attr))
    return replace(kernel, body=tuple(body.instructions))
