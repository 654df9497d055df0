"""The emitters for kernels that must take an axis in order: scan, sort and scatter."""

from __future__ import annotations

from collections.abc import Iterator

from tensorkiln.backends.cuda.arithmetic import combine
from tensorkiln.backends.cuda.frame import Frame, Variant, block_for
from tensorkiln.backends.cuda.rows import tile_of
from tensorkiln.backends.cuda.scope import Scope
from tensorkiln.backends.cuda.source import Block, all_of
from tensorkiln.backends.cuda.targets import Card
from tensorkiln.base import dtypes
from tensorkiln.program.kernel import Kernel, extent, extents
from tensorkiln.symbolic import ceil_div, maximum, product

_SORTED_BLOCK = 64


def emit_scan(kernel: Kernel, card: Card) -> Iterator[Variant]:
    """Scan a block at a time, and carry its total into the next."""
    frame, loops, [position] = Frame(kernel), kernel.loops, kernel.find("scan")
    source, scan, count = frame.source, kernel.body[position], product(extents(loops.outer))
    width = block_for(extent(loops.depth[0]), 1024 if count == 1 else 128, least=2)
    height, identity = block_for(count, 1024 // width), dtypes.reduction_identity(scan.attr, scan.dtype)
    rows = Scope(frame).span(loops.outer, source.program(), height, 0)
    carried = source.variable(source.constant(identity, scan.dtype), (height, 1))
    for step in source.range(0, frame.narrow(ceil_div(extent(loops.depth[0]), width))):
        block = rows.span(loops.depth, step, width, 1)
        terms = block.padded(scan.args[0], loops.depth, identity).broadcast((height, width))
        running = combine(scan.attr, carried, terms.scan(scan.attr))
        block.provide(position, running)
        block.run(kernel.find("store"))
        carried.set(source.positions(width, 1).equal(width - 1).where(running, identity).fold(scan.attr))
    yield frame.finish(ceil_div(count, height), warps=4)


def emit_sort(kernel: Kernel, card: Card) -> Iterator[Variant]:
    """Each element counts those that come before it. The work is quadratic, but all of it is parallel."""
    frame, loops, [position], [store] = Frame(kernel), kernel.loops, kernel.find("sort"), kernel.find("store")
    source, [key], (descending, _) = frame.source, kernel.body[position].args, kernel.body[position].attr
    [depth], program, size = loops.depth, source.program(), _SORTED_BLOCK
    blocks = ceil_div(extent(depth), size)
    per_row = frame.narrow(maximum(blocks, 1))
    row = Scope(frame).point(loops.outer, program // per_row)
    own = row.span([depth], program % per_row, size, 0)
    own_key, own_place = own.value(key), own.size(depth)
    before = source.variable(source.constant(0, dtypes.int32), (size, size))
    for step in source.range(0, per_row):
        other = row.span([depth], step, size, 1)
        first, second = (own_key, other.value(key))[:: 1 if descending else -1]
        is_tied = ~(_precedes(first, second) | _precedes(second, first))
        counts = all_of(
            _precedes(first, second) | (is_tied & (other.size(depth) < own_place)), other.mask([depth])
        )
        assert counts is not None
        before.set(before + counts.to(dtypes.int32))
    row.at([depth], before.fold("sum")).address(store).store(own_place, own.mask([depth]))
    yield frame.finish(product(extents(loops.outer)) * blocks, warps=4)


def _precedes(a: Block, b: Block) -> Block:
    """NaN comes after every number."""
    if a.dtype == dtypes.bool_:
        return ~a & b
    return (a < b) | (a.equal(a) & b.not_equal(b))


def emit_scatter(kernel: Kernel, card: Card) -> Iterator[Variant]:
    """Updates go in order, since two may land on one element. The elements of each go in parallel."""
    frame, (*rows, column) = Frame(kernel), kernel.loops.outer
    width = block_for(extent(column), 128)
    tile, grid = tile_of(frame, tuple(rows), 1, column, width)
    for update in frame.source.range(0, frame.argument(product(extents(kernel.loops.depth)))):
        tile.point(kernel.loops.depth, update).run(kernel.find("store"))
        frame.source.barrier()
    yield frame.finish(grid, warps=1)
