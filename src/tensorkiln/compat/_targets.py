"""Where the facades run what their systems would run on a GPU.

That is the GPU, and never silently the CPU. Only the launcher's `--cpu` option changes it. Ask when a
program compiles or tests a gate, not on import.
"""

from __future__ import annotations

from tensorkiln.driver.backends import can_run

_cpu_stands_in = False


def let_cpu_stand_in() -> None:
    """Turn `--cpu` on, for the rest of the process."""
    global _cpu_stands_in
    _cpu_stands_in = True


def cpu_stands_in() -> bool:
    return _cpu_stands_in


def gpu_target() -> str:
    """The `target` to give `tk.compile` for a system's GPU: "cuda", or "cpu" under `--cpu`."""
    return "cpu" if _cpu_stands_in else "cuda"


def has_gpu() -> bool:
    """Whether work meant for a GPU can run: the machine has one, or `--cpu` is on. CUDA gates ask this."""
    return _cpu_stands_in or can_run("cuda")


def machine_target() -> str:
    """A TensorRT program names no target: it builds for the machine that it runs on."""
    return gpu_target() if has_gpu() else "cpu"
