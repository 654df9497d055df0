"""Choosing a back end. Each is imported only when it is asked for."""

from __future__ import annotations

from tensorkiln.base.errors import Error, InvalidValueError
from tensorkiln.program.protocols import Backend
from tensorkiln.program.target import Target


def backend_for(target: str | Target) -> Backend:
    """`target` is "cpu" for this machine, a name such as "cpu:neon", or the record from an engine file."""
    name = target.name if isinstance(target, Target) else target
    if isinstance(name, str) and name.partition(":")[0] == "cpu":
        from tensorkiln.backends.cpu import CpuBackend

        return CpuBackend(target)
    if isinstance(name, str) and name.partition(":")[0] in ("cuda", "cuda+tf32"):
        from tensorkiln.backends.cuda import CudaBackend

        return CudaBackend(target)
    raise InvalidValueError(f'target must be "cpu", "cuda" or a name such as "cpu:avx2", not {name!r}')


def on_this_machine(name: str) -> str:
    """The target to rebuild for: the same kind, with the same arithmetic, on whatever processor is here."""
    if name.startswith("cuda:interpreter"):
        return name
    return name.partition(":")[0] + "+tf32" * name.endswith("+tf32")


def can_run(target: str) -> bool:
    try:
        return backend_for(target).obstacle() is None
    except Error:
        return False
