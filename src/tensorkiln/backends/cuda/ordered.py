"""The emitters for kernels that must take an axis in order: scan, sort and scatter."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tensorkiln.backends.cuda.arithmetic import combine
from tensorkiln.backends.cuda.frame import ROUND, ROUNDS, Frame, Variant, block_for
from tensorkiln.backends.cuda.rows import tile_of
from tensorkiln.backends.cuda.scope import Scope
from tensorkiln.backends.cuda.source import Block, all_of
from tensorkiln.backends.cuda.targets import Card
from tensorkiln.base import dtypes
from tensorkiln.program.kernel import Kernel, extent, extents
from tensorkiln.symbolic import Size, at_least, ceil_div, maximum, product, provably

_COUNTED, _MERGED = 64, 1024  # the elements that one program of a sort places
_LONGEST_COUNTED_ROW = 2048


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
    is_short = at_least(_LONGEST_COUNTED_ROW, extent(kernel.loops.depth[0]))
    if not is_short.is_impossible:
        frame = Frame(kernel)
        frame.require(is_short)
        yield _sort_by_counting(frame)
    if not provably(is_short):
        yield _sort_by_merging(Frame(kernel))


def _sort_by_counting(frame: Frame) -> Variant:
    """Each element counts those that come before it. The work is quadratic, but it takes one launch."""
    source, size = frame.source, _COUNTED
    [depth], [store] = frame.kernel.loops.depth, frame.kernel.find("store")
    row, block, grid = _row_and_block(frame, size)
    own = row.span([depth], block, size, 0)
    element = _element(own)
    before = source.variable(source.constant(0, dtypes.int32), (size, size))
    for step in source.range(0, frame.narrow(ceil_div(extent(depth), size))):
        other = row.span([depth], step, size, 1)
        counts = all_of(_comes_before(frame.kernel, _element(other), element), other.mask([depth]))
        assert counts is not None
        before.set(before + counts.to(dtypes.int32))
    row.at([depth], before.fold("sum")).address(store).store(element.place, own.mask([depth]))
    return frame.finish(grid, warps=4)


def _sort_by_merging(frame: Frame) -> Variant:
    """Each launch merges sorted runs in pairs: an element finds its rank in the other run by bisection.

    The order so far goes back and forth between the output and the spare, and ends in the output.
    """
    kernel, source, [depth] = frame.kernel, frame.source, frame.kernel.loops.depth
    store, (_, spare) = kernel.body[kernel.find("store")[0]], kernel.body[kernel.find("sort")[0]].attr
    row, block, grid = _row_and_block(frame, _MERGED)
    number, length = frame.argument(ROUND), frame.argument(extent(depth))
    buffers = frame.buffers[int(store.attr)], frame.buffers[spare]
    writes_output = frame.argument((ROUNDS - ROUND) % 2).equal(1)
    written, read = writes_output.where(*buffers), writes_output.where(*reversed(buffers))

    def element_at(position: Block, wanted: Block) -> _Element:
        stored = (read + row.at([depth], position).size(store.index)).load(wanted & (number > 0))
        place = (wanted & number.equal(0)).where(position, stored.to(dtypes.int64))
        return _element(row.at([depth], place))

    position = block.to(dtypes.int64) * _MERGED + source.positions(_MERGED, 1).to(dtypes.int64)
    is_inside, run = position < length, number.like(1).infix("<<", number)
    element, within = element_at(position, is_inside), position & (run - 1)
    own_start = position - within
    other_start = own_start.infix("^", run)
    other_length = (length - other_start).min(run)
    before = source.variable(number.like(0), position.shape)
    for level in source.range(0, number + 1):
        last = before + run.infix(">>", level) - 1
        exists = is_inside & (last < other_length)
        is_before = exists & _comes_before(kernel, element_at(other_start + last, exists), element)
        before.set(is_before.where(last + 1, before))
    merged = row.at([depth], own_start.min(other_start) + within + before)
    (written + merged.size(store.index)).store(element.place, is_inside)
    return replace(frame.finish(grid, warps=4), runs=extent(depth))


class _Element(NamedTuple):
    key: Block
    place: Block  # in the row as it was given


def _element(scope: Scope) -> _Element:
    [key] = scope.kernel.body[scope.kernel.find("sort")[0]].args
    return _Element(scope.value(key), scope.size(scope.kernel.loops.depth[0]))


def _row_and_block(frame: Frame, size: int) -> tuple[Scope, Block, Size]:
    """This program's row, which of the row's blocks it takes, and how many programs there are."""
    loops, program = frame.kernel.loops, frame.source.program()
    blocks = ceil_div(extent(loops.depth[0]), size)
    per_row = frame.narrow(maximum(blocks, 1))
    row = Scope(frame).point(loops.outer, program // per_row)
    return row, program % per_row, product(extents(loops.outer)) * blocks


def _comes_before(kernel: Kernel, a: _Element, b: _Element) -> Block:
    """Equal keys keep their order."""
    descending, _ = kernel.body[kernel.find("sort")[0]].attr
    first, second = (b.key, a.key) if descending else (a.key, b.key)
    return _precedes(first, second) | (~_precedes(second, first) & (a.place < b.place))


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
