"""Telling releases apart, so that nothing built by one is used by another."""

from __future__ import annotations

import functools
import hashlib
from contextlib import suppress
from pathlib import Path

VERSION = "0.1.0"

_PACKAGE = Path(__file__).parent.parent
_CODE_GENERATORS = ("llvmlite", "triton")


def code_fingerprint() -> str:
    """Changes with anything that could change the code for a given kernel."""
    return _fingerprint("base", "symbolic", "program", "backends")


def build_fingerprint() -> str:
    """Changes with anything that could change the program for a given graph."""
    return _fingerprint(".")


@functools.cache
def _fingerprint(*folders: str) -> str:
    # The source counts too, because every commit between two releases has the same version.
    digest = hashlib.sha256(repr((VERSION, _generator_versions())).encode())
    for folder in folders:
        for source in sorted((_PACKAGE / folder).rglob("*.py")):
            digest.update(source.read_bytes() + b"\0")
    return digest.hexdigest()


@functools.cache
def _generator_versions() -> dict[str, str]:
    from importlib import metadata  # slow to import, and not every program compiles

    versions = {}
    for name in _CODE_GENERATORS:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
