"""A compiled variant, as the cache and engine files hold it."""

from __future__ import annotations

import struct
from typing import NamedTuple

TRITON_POINTERS = 2  # Triton adds these to a kernel's parameters, for scratch memory that ours never need
_HEADER = struct.Struct("<II")


class Binary(NamedTuple):
    threads: int
    shared_bytes: int
    cubin: bytes

    def encode(self) -> bytes:
        return _HEADER.pack(self.threads, self.shared_bytes) + self.cubin

    @classmethod
    def decode(cls, unit: bytes) -> Binary:
        threads, shared_bytes = _HEADER.unpack_from(unit)
        return cls(threads, shared_bytes, bytes(unit[_HEADER.size :]))
