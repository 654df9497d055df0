"""The container: an uncompressed zip whose members are read in place, not copied."""

from __future__ import annotations

import io
import mmap
import struct
import zipfile
import zlib

from tensorkiln.base.errors import ModelError

_LOCAL_HEADER = struct.Struct("<26xHH")  # it ends with the lengths of the two fields that follow it


def member(name: str) -> zipfile.ZipInfo:
    """An entry with no date, so that saving an engine twice gives the same bytes."""
    entry = zipfile.ZipInfo(name)
    entry.external_attr = 0o644 << 16
    return entry


class Archive:
    def __init__(self, contents: bytes | mmap.mmap) -> None:
        self._contents = memoryview(contents)
        file = io.BytesIO(contents) if isinstance(contents, bytes) else contents
        try:
            with zipfile.ZipFile(file) as directory:  # type: ignore[arg-type]
                self._entries = {entry.filename: entry for entry in directory.infolist()}
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OverflowError):
            raise ModelError("this is not an engine file, or it is damaged or cut short") from None

    def read(self, name: str) -> memoryview:
        """A member's bytes, once they have passed their checksum."""
        if name not in self._entries:
            raise ModelError(f"this is not an engine file, or it is damaged: it has no {name}")
        entry = self._entries[name]
        if entry.compress_type != zipfile.ZIP_STORED:
            raise ModelError(f"{name} is compressed, but an engine file's members must be stored as they are")
        start = entry.header_offset + _LOCAL_HEADER.size
        if _LOCAL_HEADER.size <= start <= len(self._contents):
            start += sum(_LOCAL_HEADER.unpack_from(self._contents, entry.header_offset))
        found = self._contents[start : start + entry.file_size]
        if zlib.crc32(found) != entry.CRC:
            raise ModelError(f"the engine file is damaged: {name} fails its checksum")
        return found
