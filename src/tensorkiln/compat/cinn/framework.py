"""The data that programs read and write."""

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.cinn._tensors import Scope, Tensor

__all__ = ["Scope", "Tensor"]
__getattr__ = not_offered(__name__)
