"""The one pass that programs run before `build`."""

from collections.abc import Callable

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.tvm._functions import IRModule

__all__ = ["LegalizeOps"]
__getattr__ = not_offered(__name__)


def LegalizeOps() -> Callable[[IRModule], IRModule]:
    """A pass that leaves the module as it is, since `build` compiles operators directly."""
    return lambda module: module
