"""TVMScript's `I`."""

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.tvm.script._parser import refuse_to_parse as ir_module

__all__ = ["ir_module"]
__getattr__ = not_offered(__name__)
