"""The emitter for matrix products and convolutions.

A task owns a block of the output. It goes down the depth in slabs that fit L2 and, within a slab,
runs every register tile of its rows against one panel before it moves to the next. The left operand
is read in place. For a convolution that makes an implicit GEMM: a tap in the padding points at zeros.
"""

from __future__ import annotations

from typing import NamedTuple

from tensorkiln.backends.cpu.frame import CACHE_LINE, Frame, ceil_div, share
from tensorkiln.backends.cpu.panels import pack_panel
from tensorkiln.backends.cpu.scope import Scope
from tensorkiln.backends.cpu.tiles import UNROLL, TileFunction
from tensorkiln.backends.cpu.values import Pointer, Reg
from tensorkiln.base.dtypes import int64
from tensorkiln.program.kernel import Kernel, extent, extents
from tensorkiln.program.target import Target
from tensorkiln.symbolic import Size, Symbol, maximum, minimum, product, stride_along
from tensorkiln.symbolic import ceil_div as ceil_size

_BLOCK_ROWS = 144
_BLOCK_COLUMNS = 384  # when the sums must wait for later slabs
_SLAB = 512
_SLAB_TAPS = 32


def contraction_tiles(kernel: Kernel, target: Target) -> list[TileFunction]:
    dtype = kernel.body[kernel.find("dot")[0]].dtype
    return [TileFunction(target.tile(extent(kernel.loops.columns[0]), dtype), dtype)]


class _Block(NamedTuple):
    """A task's part of the output. Its rows are dealt evenly to its tiles, so none is left with just one."""

    first_row: Reg
    tiles: Reg
    short: Reg  # rows in a tile
    longer: Reg  # how many tiles, the first ones, have a row more
    panels: tuple[Reg, Reg]

    def rows_of(self, tile: Reg) -> tuple[Reg, Reg]:
        return self.first_row + tile * self.short + tile.min(self.longer), self.short + (
            tile < self.longer
        ).convert(int64)


class _Slab(NamedTuple):
    """Part of the depth: some taps, and the same span of each one's consecutive run."""

    taps: tuple[Reg, Reg]
    span: tuple[Reg, Reg]
    is_first: Reg
    is_last: Reg


def emit_contraction(frame: Frame) -> None:
    _Contraction(frame).emit()


class _Contraction:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.code, self.kernel, self.loops = frame, frame.code, frame.kernel, frame.kernel.loops
        [self.dot], [self.column] = self.kernel.find("dot"), self.loops.columns
        self.lhs, self.rhs = self.kernel.body[self.dot].args
        [self.function] = contraction_tiles(self.kernel, frame.target)
        self.tile, self.dtype = self.function

        # The last depth axis is the run that a tile reads straight through, if the left operand allows.
        *self.taps, self.run = self.loops.depth
        load = self.kernel.body[self.lhs]
        if stride_along(load.index, self.run) != 1 or any(
            self.run in self.kernel.varies[each] for each in load.args
        ):
            self.taps, self.run = list(self.loops.depth), Symbol("run", 1)
        self.length, self.tap_count = extent(self.run), product(extents(self.taps))
        self.span = _even_part(self.length, _SLAB, multiple=self.tile.lanes)
        most_taps = maximum(minimum(_SLAB // maximum(self.length, 1), _SLAB_TAPS), 1)
        self.slab_taps = _even_part(self.tap_count, most_taps)
        self.spans = maximum(ceil_size(self.length, self.span), 1)
        self.slabs = self.spans * maximum(ceil_size(self.tap_count, self.slab_taps), 1)

        self.block_tiles, self.block_panels = (
            _BLOCK_ROWS // self.tile.rows,
            _BLOCK_COLUMNS // self.tile.columns,
        )
        self.tile_size = self.tile.rows * self.tile.columns
        self.table = frame.scratch(int64, _BLOCK_ROWS * _SLAB_TAPS)
        self.sums = frame.scratch(self.dtype, self.block_tiles * self.block_panels * self.tile_size)
        self.copy = frame.scratch(self.dtype, (_SLAB + self.tile.lanes) * self.tile.columns)

    def emit(self) -> None:
        scope, block = self._claim_block(Scope(self.frame))
        for number in self.code.range(
            0, self.slabs if isinstance(self.slabs, int) else scope.size(self.slabs)
        ):
            slab = self._slab(scope, number)
            self._fill_table(scope, block, slab)
            for panel in self.code.range(*block.panels):
                self._multiply_panel(scope, block, slab, panel, self._slab(scope, number + 1))

    def _claim_block(self, root: Scope) -> tuple[Scope, _Block]:
        """Cut columns before rows, so that each thread reads only its own part of the weights."""
        batches, rows = root.count(self.loops.outer), root.count(self.loops.rows)
        panels, tiles = (
            root.size(ceil_size(extent(self.column), self.tile.columns)),
            ceil_div(rows, self.tile.rows),
        )
        steps = batches * tiles * panels * (root.count(self.loops.depth) + 8)
        wanted = self.frame.tasks_wanted(steps * (self.tile.rows * self.tile.vectors // 2))
        row_blocks = ceil_div(tiles, self.block_tiles)
        fewest = root.size(self.slabs).equal(1).where(1, ceil_div(panels, self.block_panels))
        column_blocks = ceil_div(wanted, (batches * row_blocks).max(1)).max(fewest).min(panels)
        row_blocks = ceil_div(wanted, (batches * column_blocks).max(1)).max(row_blocks).min(tiles)
        task = self.frame.task_of(batches * row_blocks * column_blocks)
        strip = task // column_blocks
        first_row, end_row = share(strip % row_blocks, row_blocks, rows)
        own_rows = end_row - first_row
        own_tiles = ceil_div(own_rows, self.tile.rows)
        own_panels = share(task % column_blocks, column_blocks, panels)
        block = _Block(first_row, own_tiles, own_rows // own_tiles, own_rows % own_tiles, own_panels)
        return root.at(self.loops.outer, strip // row_blocks), block

    def _slab(self, scope: Scope, number: Reg) -> _Slab:
        spans, span, taps = scope.size(self.spans), scope.size(self.span), scope.size(self.slab_taps)
        first_tap, start = number // spans * taps, number % spans * span
        return _Slab(
            (first_tap, (first_tap + taps).min(scope.size(self.tap_count))),
            (start, (start + span).min(scope.size(self.length))),
            number.equal(0),
            (number + 1).equal(scope.size(self.slabs)),
        )

    def _table_of(self, scope: Scope, tile: Reg) -> Pointer:
        return self.table + tile * scope.size(self.slab_taps * self.tile.rows)

    def _fill_table(self, scope: Scope, block: _Block, slab: _Slab) -> None:
        for tile in self.code.range(0, block.tiles):
            first_row, rows = block.rows_of(tile)
            for row in self.code.range(0, rows):
                at_row = scope.at(self.loops.rows, first_row + row).at([self.run], slab.span[0])
                for tap in self.code.range(*slab.taps):
                    place = at_row.at(self.taps, tap)
                    address = place.address(self.lhs)
                    for guard in self.kernel.body[self.lhs].args:
                        address = address.unless(~place.value(guard), self.code.zeros(self.dtype, _SLAB))
                    (self._table_of(scope, tile) + (tap - slab.taps[0]) * self.tile.rows + row).store(
                        address.address
                    )

    def _packed_address(self, scope: Scope, slab: _Slab, panel: Reg) -> Pointer:
        start = scope.at(self.taps, slab.taps[0]).at([self.run], slab.span[0])
        return start.at([self.column], panel * self.tile.columns).address(self.rhs)

    def _multiply_panel(self, scope: Scope, block: _Block, slab: _Slab, panel: Reg, next_slab: _Slab) -> None:
        taps, depth = slab.taps[1] - slab.taps[0], slab.span[1] - slab.span[0]
        if self.kernel.panel:
            weights = self._packed_address(scope, slab, panel)
            # The tiles share the job of fetching the panel that comes next, whichever that is.
            wraps = (panel + 1).equal(block.panels[1])
            following = self._packed_address(scope, slab, panel + 1)
            following = following.unless(wraps, self._packed_address(scope, next_slab, block.panels[0]))
            following = following.unless(
                wraps & slab.is_last,
                self._packed_address(scope, self._slab(scope, self.code.constant(0)), panel + 1),
            )
        else:
            weights = following = self.copy
            for tap in self.code.range(*slab.taps):
                part = self.copy + (tap - slab.taps[0]) * depth * self.tile.columns
                first = panel * self.tile.columns
                pack_panel(
                    scope.at(self.taps, tap),
                    self.rhs,
                    self.run,
                    slab.span,
                    self.column,
                    first,
                    self.tile,
                    part,
                )
        portion = taps * depth * self.tile.columns // block.tiles
        step = ceil_div(self.code.constant(UNROLL * self.tile.columns * self.dtype.itemsize), block.tiles)
        for tile in self.code.range(0, block.tiles):
            first_row, rows = block.rows_of(tile)
            waiting = ((panel - block.panels[0]) * block.tiles + tile) * self.tile_size
            sums = self.sums + (slab.is_first & slab.is_last).where(0, waiting)
            self.function.call(
                self.code,
                rows=rows,
                table=self._table_of(scope, tile),
                taps=taps,
                depth=depth,
                panel=weights,
                sums=sums,
                sums_stride=self.tile.columns,
                resume=~slab.is_first,
                upcoming=(following + tile * portion, step.min(UNROLL * CACHE_LINE)),
            )
            with self.code.if_(slab.is_last):
                self._finish_tile(scope, first_row, rows, panel * self.tile.columns, sums)

    def _finish_tile(self, scope: Scope, first_row: Reg, rows: Reg, first_column: Reg, sums: Pointer) -> None:
        stores, stop = self.kernel.find("store"), first_column + self.tile.columns
        if extent(self.column) % self.tile.columns != 0:
            stop = stop.min(scope.size(extent(self.column)))
        for row in self.code.range(0, rows):
            at_row = scope.at(self.loops.rows, first_row + row)
            for place in at_row.vectors(self.column, first_column, stop, self.tile.lanes):
                assert place.lanes is not None
                place.provide(
                    self.dot,
                    (sums + row * self.tile.columns + (place.lanes.start - first_column)).load(
                        self.tile.lanes
                    ),
                )
                place.run(stores)


def _even_part(total: Size, most: Size, multiple: int = 1) -> Size:
    """The size of the fewest equal parts of `total` that are at most `most` each."""
    parts = maximum(ceil_size(total, most), 1)
    return maximum(ceil_size(ceil_size(total, parts), multiple), 1) * multiple
