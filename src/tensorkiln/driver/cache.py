"""The on-disk cache of generated code."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln.program.target import Target


class CodeCache:
    def __init__(self, target: Target) -> None:
        self._target = target

    def get_or_build(self, name: str, build: Callable[[], bytes]) -> bytes:
        return build()
