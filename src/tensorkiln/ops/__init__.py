"""Every operator. Names and arguments follow the Python Array API where it has them, else PyTorch.

Each family's file says in its own `__all__` which of its operators are public.
"""

# ruff: noqa: F403

import typing as _typing

from tensorkiln.ir.leaves import constant as constant
from tensorkiln.ops import _control, _methods, _serial  # noqa: F401 (engine files name its operators)
from tensorkiln.ops._activations import *
from tensorkiln.ops._attention import *
from tensorkiln.ops._axes import *
from tensorkiln.ops._bits import *
from tensorkiln.ops._convolution import *
from tensorkiln.ops._creation import *
from tensorkiln.ops._einsum import *
from tensorkiln.ops._elementwise import *
from tensorkiln.ops._folds import *
from tensorkiln.ops._gather import *
from tensorkiln.ops._indexing import *
from tensorkiln.ops._interpolation import *
from tensorkiln.ops._linear_algebra import *
from tensorkiln.ops._norms import *
from tensorkiln.ops._operands import *
from tensorkiln.ops._padding import *
from tensorkiln.ops._pieces import *
from tensorkiln.ops._pooling import *
from tensorkiln.ops._products import *
from tensorkiln.ops._quantization import *
from tensorkiln.ops._random import *
from tensorkiln.ops._reductions import *
from tensorkiln.ops._scalar import *
from tensorkiln.ops._searching import *
from tensorkiln.ops._triangular import *
from tensorkiln.ops._unique import *
from tensorkiln.ops._views import *
from tensorkiln.ops._windows import *

if not _typing.TYPE_CHECKING:  # a type checker follows the stars, and would take this list for empty
    __all__ = [name for name in dir() if not name.startswith("_")]

_methods.bind_methods()
