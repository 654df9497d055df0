"""All that touches LLVM: IR to object code, and object code into the process."""

from __future__ import annotations

import functools
import itertools
import threading
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

from tensorkiln.backends.cpu.code import Module
from tensorkiln.program.target import Target

_lock = threading.RLock()  # a target machine is not safe to share between threads
_library_numbers = itertools.count()


@functools.cache
def _initialize() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()


def host() -> tuple[str, frozenset[str]]:
    """This process's triple, and its processor's features."""
    _initialize()
    return llvm.get_process_triple(), frozenset(
        name for name, on in llvm.get_host_cpu_features().items() if on
    )


@functools.cache
def _machine(target: Target) -> Any:
    _initialize()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.processor, target.features, opt=2, reloc="pic", codemodel="small"
    )


def _prepared(module: Module, target: Target) -> Any:
    """The emitters write the loops that they want, so the only work left is to put variables in registers."""
    machine = _machine(target)
    parsed = llvm.parse_assembly(str(module), llvm.create_context())
    parsed.triple, parsed.data_layout = target.triple, str(machine.target_data)
    parsed.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_new_gvn_pass()
    passes.add_simplify_cfg_pass()
    passes.run(parsed, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return parsed


def object_code(module: Module, target: Target) -> bytes:
    with _lock:
        return bytes(_machine(target).emit_object(_prepared(module, target)))


def assembly(module: Module, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_prepared(module, target)))


@functools.cache
def _jit() -> Any:
    _initialize()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library:
    """Object files linked into the process. The code is unloaded when this object dies."""

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        with _lock:
            self._tracker = builder.link(_jit(), f"library{next(_library_numbers)}")

    def address(self, name: str) -> int:
        return int(self._tracker[name])

    def keep_for_ever(self) -> None:
        self._tracker.detach()
