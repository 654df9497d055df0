"""CINN's targets, and which of ours each stands for."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field

from tensorkiln.base.errors import ArgumentError, InvalidValueError
from tensorkiln.compat._targets import gpu_target, has_gpu


@dataclass
class Target:
    class OS(enum.Enum):
        Unk = -1
        Linux = 0
        Windows = 1

    class Arch(enum.Enum):
        Unk = -1
        X86 = 0
        ARM = 1
        NVGPU = 2

    class Bit(enum.Enum):
        Unk = -1
        k32 = 0
        k64 = 1

    class Feature(enum.Enum):
        JIT = 0
        Debug = 1

    os: OS = OS.Unk
    arch: Arch = Arch.Unk
    bits: Bit = Bit.Unk
    features: list[Feature] = field(default_factory=list)

    def defined(self) -> bool:
        return "Unk" not in (self.os.name, self.arch.name, self.bits.name)


def DefaultHostTarget() -> Target:
    return Target(Target.OS.Linux, Target.Arch.X86, Target.Bit.k64)


def DefaultNVGPUTarget() -> Target:
    return Target(Target.OS.Linux, Target.Arch.NVGPU, Target.Bit.k64)


def DefaultTarget() -> Target:
    return DefaultNVGPUTarget() if has_gpu() else DefaultHostTarget()


def is_compiled_with_cuda() -> bool:
    """Whether programs for `DefaultNVGPUTarget()` can run here."""
    return has_gpu()


def is_compiled_with_cudnn() -> bool:
    """Whether convolution and pooling can run on `DefaultNVGPUTarget()`. Ours need no library."""
    return has_gpu()


_chosen: Target | None = None


def get_target() -> Target:
    return _chosen or DefaultTarget()


def set_target(target: Target) -> None:
    global _chosen
    _chosen = target


def native_target(target: Target) -> str:
    """What to give `tk.compile`. Programs run at once, so any processor means this machine's."""
    if not isinstance(target, Target):
        raise ArgumentError(f"the target must be a Target, such as DefaultHostTarget(), not {target!r}")
    if target.arch is Target.Arch.Unk:
        raise InvalidValueError("the target's arch is not set")
    return gpu_target() if target.arch is Target.Arch.NVGPU else "cpu"
