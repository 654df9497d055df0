"""TVM's own exceptions. Its other refusals are plain TypeErrors and ValueErrors."""

from tensorkiln.base.errors import Error
from tensorkiln.compat._missing import not_offered

__all__ = ["InternalError"]
__getattr__ = not_offered(__name__)


class InternalError(Error, RuntimeError):
    """What TVM raises for a malformed attribute or a misused builder. It is a refusal, not a bug of ours."""
