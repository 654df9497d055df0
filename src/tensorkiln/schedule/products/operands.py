"""Loading a product's operands: through views, from panels, or decoded from narrow weights."""

from __future__ import annotations

from collections.abc import Callable

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType
from tensorkiln.ir import Node
from tensorkiln.ops.primitives import decode, in_groups
from tensorkiln.program.kernel import Loops, extent, extents
from tensorkiln.program.packing import Packing
from tensorkiln.program.scalar import Scalar
from tensorkiln.program.target import Target
from tensorkiln.schedule import elements
from tensorkiln.schedule.buffers import Memory
from tensorkiln.schedule.elements import Elements, Guard
from tensorkiln.schedule.index_maps import Index, broadcast_index, index_of, source_index
from tensorkiln.schedule.products.packing import encoded, in_panels, packing_for, plain_packing
from tensorkiln.schedule.weights import unwidened
from tensorkiln.symbolic import Size, flatten, product


class Operands:
    """Loading a packed weight settles the kernel's `packing`."""

    def __init__(self, built: Elements, memory: Memory, loops: Loops, target: Target) -> None:
        self._elements, self._memory, self._loops, self._target = built, memory, loops, target
        self.packing: Packing | None = None

    def load(self, node: Node, index: Index, guard: Guard = None) -> Scalar:
        """A load through views, in the operand's own dtype. Fusion has seen to it that there is one."""
        while True:
            buffer = (
                self._memory.weight(node) if self._memory.is_static(node) else self._memory.buffer_of(node)
            )
            if buffer is not None:
                return self._elements.load(buffer, node.dtype, flatten(index, node.shape), guard)
            node, index = node.args[0], source_index(node, index)

    def load_right(self, node: Node, index: Index) -> Scalar:
        """On a GPU, which has no panels, the kernel's own instructions widen a narrow weight."""
        if self._target.is_cpu or not self._memory.is_static(node):
            return self.load(node, index)
        return self.load_weight(node, index)

    def load_weight(self, node: Node, index: Index) -> Scalar:
        if node.op is in_groups:  # an 8-bit tensor core reads both operands along the depth
            return self._stored(ops.moveaxis(node.args[0], -1, 0), index[-1], *index[:-1])
        value = self._decoded(node, *index) if node.op is decode else self._stored(unwidened(node), *index)
        return elements.convert(value, dtypes.held_as(node.dtype))

    def _stored(self, weight: Node, *index: Size) -> Scalar:
        return self._elements.load(self._memory.weight(weight), weight.dtype, flatten(index, weight.shape))

    def _decoded(self, node: Node, row: Size, column: Size) -> Scalar:
        (codes, scales, *zeros), block, bits = node.args, node.attrs["block"], node.attrs["bits"]

        def header(part: Node) -> Scalar:
            index = broadcast_index(
                (row // block, column), (node.shape[0] // block, node.shape[1]), part.shape
            )
            return elements.convert(self._stored(part, *index), dtypes.float32)

        code = self._stored(codes, row, column) if bits == 8 else self._field(codes, bits, row, column)
        steps = elements.convert(code, dtypes.float32)
        return (steps - header(zeros[0]) if zeros else steps) * header(unwidened(scales))

    def _field(self, words: Node, bits: int, row: Size, column: Size) -> Scalar:
        """One code, as `unpack_bits` finds it."""

        def count(size: Size) -> Scalar:
            return elements.convert(self._elements.index_value(size), dtypes.int32)

        def half(bit: Size) -> Scalar:
            return self._stored(words, bit // 16, column) >> count(row % 2 * 16)

        start = row // 2 * bits
        window = half(start) & 0xFFFF | half(start + bits - 1) << 16 if 16 % bits else half(start)
        return window << count(32 - bits - start % 16) >> (32 - bits)

    def wants_panels(self, weight: Node) -> bool:
        return self._target.is_cpu and self._memory.is_static(weight)

    def load_panels(self, panels: Node, depth: Size, column: Size) -> Scalar:
        """From panels that an earlier kernel has written."""
        count, length, width = panels.shape
        self.packing = plain_packing(panels.dtype, count * width, length, self._target)
        return self.load(panels, (column // width, depth, column % width))

    def load_packed(
        self, weight: Node, lhs: DType, arrange: Callable[[Node], Node], index: Index, batch_rank: int
    ) -> Scalar:
        """A load of `arrange(weight)[*index, column]` from a copy of it in panels."""
        [column], depth = self._loops.columns, product(extents(self._loops.depth))
        self.packing, parts = packing_for(weight, lhs, extent(column), depth, self._target)
        width = self.packing.tile.columns
        panels, [at] = [in_panels(arrange(part), batch_rank, width) for part in parts], index_of([column])
        shape = in_panels(arrange(weight), batch_rank, width).shape  # in weights, however they are stored
        place = flatten((*index[:batch_rank], at // width, *index[batch_rank:], at % width), shape)
        return self._elements.load(self._memory.weight(encoded(panels, self.packing)), weight.dtype, place)
