"""Reading and writing files so that a failure is a refusal, and never leaves half a file."""

from __future__ import annotations

import mmap
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

from tensorkiln.base.errors import ArgumentError, FileError

PathLike: TypeAlias = str | os.PathLike[str]
UNFINISHED = ".unfinished"  # the suffix of what a killed writer leaves behind


@contextmanager
def reading(path: PathLike) -> Iterator[BinaryIO]:
    with _refusing("read", path), open(path, "rb") as file:
        yield file


def mapped(path: PathLike) -> bytes | mmap.mmap:
    with reading(path) as file:
        is_empty = os.fstat(file.fileno()).st_size == 0  # which mmap refuses
        return b"" if is_empty else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


@contextmanager
def replacing(path: PathLike, *, durable: bool = True) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` when the block succeeds. Readers of the old one keep it.

    A `durable` file is on the disk before that, so that a power cut can't lose both.
    """
    with _refusing("write", path):
        final = Path(os.path.realpath(path))
        if final.exists() and not final.is_file():
            raise OSError("it is not a regular file")
        temporary = final.with_name(f".{os.urandom(8).hex()}{UNFINISHED}")
        try:
            with open(temporary, "xb") as file:
                with suppress(OSError):
                    shutil.copymode(final, temporary)
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            temporary.replace(final)
        finally:
            temporary.unlink(missing_ok=True)


@contextmanager
def _refusing(verb: str, path: PathLike) -> Iterator[None]:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"a path is needed, not {type(path).__name__}")
    try:
        yield
    except OSError as error:
        raise FileError(f"can't {verb} {os.fspath(path)}: {error.strerror or error}") from None
