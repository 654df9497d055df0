"""Working out a program's weights from the graph's constants, one at a time to keep memory low."""

from __future__ import annotations

import mmap
import weakref
from collections.abc import Iterable, Iterator

import numpy as np

from tensorkiln import ops
from tensorkiln.backends.host_arrays import address_of
from tensorkiln.base.dtypes import Array
from tensorkiln.ir import Graph, Node
from tensorkiln.ir.interpreter import constant_value
from tensorkiln.ir.node import post_order
from tensorkiln.program.protocols import Pieces
from tensorkiln.symbolic import product

_WORTH_RELEASING = 1 << 18  # bytes


def weight_values(recipes: Graph) -> Iterator[Pieces]:
    for recipe in recipes.outputs.values():
        is_end_to_end = recipe.op is ops.concat and product(recipe.shape[: recipe.attrs["axis"]]) == 1
        yield [_value(piece) for piece in (recipe.args if is_end_to_end else [recipe])]


def _value(recipe: Node) -> Array:
    value = constant_value(recipe).view()
    constants = [node.attrs["value"] for node in post_order([recipe]) if node.op is ops.constant]
    if large := [each for each in constants if each.nbytes >= _WORTH_RELEASING and each.flags.c_contiguous]:
        weakref.finalize(value, _release_pages, large).atexit = False
    return value


def _release_pages(arrays: Iterable[Array]) -> None:
    """Where an array maps a file, let go of the pages that were read. They come back if they are needed."""
    for array in arrays:
        owner: object = array
        while not isinstance(owner, mmap.mmap | None):
            owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        if owner is not None and memoryview(owner).readonly:
            start = address_of(array) - address_of(np.frombuffer(owner, np.uint8))
            owner.madvise(mmap.MADV_DONTNEED, start - start % mmap.PAGESIZE, array.nbytes)
