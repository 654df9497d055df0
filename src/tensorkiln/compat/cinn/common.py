"""Element types and targets."""

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.cinn._targets import (
    DefaultHostTarget,
    DefaultNVGPUTarget,
    DefaultTarget,
    Target,
    get_target,
    is_compiled_with_cuda,
    is_compiled_with_cudnn,
    set_target,
)
from tensorkiln.compat.cinn._types import BFloat16, Bool, Float, Float16, Int, Type, UInt, type_of
from tensorkiln.compat.cinn._variables import reset_name_id

__all__ = [
    "BFloat16",
    "Bool",
    "DefaultHostTarget",
    "DefaultNVGPUTarget",
    "DefaultTarget",
    "Float",
    "Float16",
    "Int",
    "Target",
    "Type",
    "UInt",
    "get_target",
    "is_compiled_with_cuda",
    "is_compiled_with_cudnn",
    "reset_name_id",
    "set_target",
    "type_of",
]
__getattr__ = not_offered(__name__)
