"""The operators of `NetBuilder`: functions of graph values with CINN's signatures, one file a family."""

from tensorkiln.compat.cinn._operators import (  # noqa: F401  (importing a family enters it in the table)
    convolution,
    creation,
    elementwise,
    indexing,
    layout,
    norms,
    pooling,
    products,
    reductions,
)
from tensorkiln.compat.cinn._operators.table import OPERATORS, Translation

__all__ = ["OPERATORS", "Translation"]
