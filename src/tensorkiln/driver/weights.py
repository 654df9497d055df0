"""Working out a program's weights from the graph's constants, one at a time to keep memory low."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator

from tensorkiln.base.dtypes import Array
from tensorkiln.ir import Graph, Node
from tensorkiln.ir.interpreter import constant_value
from tensorkiln.ir.leaves import constant
from tensorkiln.ir.node import post_order

_WORTH_RELEASING = 1 << 20  # bytes


def weight_values(recipes: Graph) -> Iterator[Array]:
    _release_constants(recipes.outputs.values())  # checking an engine file has just read them all
    for recipe in recipes.outputs.values():
        yield constant_value(recipe)
        _release_constants([recipe])


def _release_constants(recipes: Iterable[Node]) -> None:
    for node in post_order(recipes):
        if node.op is constant and node.attrs["value"].nbytes >= _WORTH_RELEASING:
            _release_pages(node.attrs["value"])


def _release_pages(array: Array) -> None:
    """If the array maps a file, let go of the pages that were read. They come back if they are needed."""
    owner: object = array
    while not isinstance(owner, mmap.mmap | None):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is not None and memoryview(owner).readonly:
        owner.madvise(mmap.MADV_DONTNEED)
