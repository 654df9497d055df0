"""The CPU back end: explicit vector code through LLVM, run by a pool of native threads."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

from tensorkiln.backends.cpu import llvm, targets
from tensorkiln.backends.cpu.attention import attention_tiles, emit_attention
from tensorkiln.backends.cpu.code import Module
from tensorkiln.backends.cpu.contraction import contraction_tiles, emit_contraction
from tensorkiln.backends.cpu.device import POOL_UNIT, CpuDevice
from tensorkiln.backends.cpu.frame import Frame
from tensorkiln.backends.cpu.ordered import emit_scan, emit_scatter, emit_sort
from tensorkiln.backends.cpu.pool_code import pool_module
from tensorkiln.backends.cpu.rows import emit_rows
from tensorkiln.program.kernel import Kernel, Kind
from tensorkiln.program.protocols import Device
from tensorkiln.program.target import Target

_EMITTERS = {
    Kind.MAP: emit_rows,
    Kind.ROWS: emit_rows,
    Kind.CONTRACTION: emit_contraction,
    Kind.ATTENTION: emit_attention,
    Kind.SCAN: emit_scan,
    Kind.SORT: emit_sort,
    Kind.SCATTER: emit_scatter,
}
_TILES = {Kind.CONTRACTION: contraction_tiles, Kind.ATTENTION: attention_tiles}


def _kind_of(kernel: Kernel) -> Kind:
    """A depthwise convolution has no operand to reuse in a register tile: it is a weighted pooling."""
    return Kind.ROWS if kernel.kind is Kind.CONTRACTION and kernel.is_depthwise else kernel.kind


class CpuBackend:
    parallel_builds = 1  # llvmlite lets one thread into LLVM at a time

    def __init__(self, target: str | Target) -> None:
        self.target = targets.find_target(target) if isinstance(target, str) else target

    def modules(self, kernels: Sequence[Kernel]) -> dict[str, Callable[[], Module]]:
        modules: dict[str, Callable[[], Module]] = {POOL_UNIT: functools.partial(pool_module, self.target)}
        for kernel in kernels:
            modules[kernel.name] = functools.partial(self._module_of, kernel)
            if tiles := _TILES.get(_kind_of(kernel)):
                modules |= {function.name: function.define for function in tiles(kernel, self.target)}
        return modules

    def _module_of(self, kernel: Kernel) -> Module:
        module = Module()
        _EMITTERS[_kind_of(kernel)](Frame(module, kernel, self.target))
        return module

    def units(self, kernels: Sequence[Kernel]) -> dict[str, Callable[[], bytes]]:
        def build(module: Callable[[], Module]) -> bytes:
            return llvm.object_code(module(), self.target)

        return {name: functools.partial(build, module) for name, module in self.modules(kernels).items()}

    def obstacle(self) -> str | None:
        return targets.obstacle(self.target)

    def open(self, kernels: Sequence[Kernel], code: Mapping[str, bytes], threads: int | None) -> Device:
        return CpuDevice(kernels, code, threads)
