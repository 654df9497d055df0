"""The exceptions. Each refusal is an `Error` and also the builtin that fits it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """tensorkiln refuses a model, an input or an option. The message says why and where."""


class ArgumentError(Error, TypeError):
    """An argument is missing, is of the wrong kind or has the wrong dtype."""


class InvalidValueError(Error, ValueError):
    """An option or attribute has a value that makes no sense."""


class ShapeError(Error, ValueError):
    """Ranks, sizes or axes don't fit together."""


class ModelError(Error, ValueError):
    """A model or engine file is malformed or damaged."""


class OutOfRangeError(Error, IndexError):
    """An index points outside its tensor."""


class FileError(Error, OSError):
    """A file can't be read or written."""


class OutOfMemoryError(Error, MemoryError):
    """The tensors of a run don't fit in memory."""


class UnsupportedError(Error, NotImplementedError):
    """The request is valid, but tensorkiln can't do it."""


class InternalError(Exception):
    """A bug in tensorkiln. Not an `Error`, so that handling refusals never hides one."""


@contextmanager
def located(place: str) -> Iterator[None]:
    """Add a line "in <place>" to any refusal raised in the block."""
    try:
        yield
    except Error as error:
        if place:
            error.args = (f"{error}\nin {place}",)
        raise
