"""The recipe for a packed weight. For plain floats it is a graph of views, so packing is a single copy."""

from __future__ import annotations

from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType
from tensorkiln.ir import Node
from tensorkiln.ir.rewrite import Rule, rule
from tensorkiln.ops.primitives import decode, encode_panels, from_panels, in_groups
from tensorkiln.program.microkernels import find_microkernel, plain_microkernel
from tensorkiln.program.packing import Encoding, Packing
from tensorkiln.program.target import Target
from tensorkiln.schedule.statics import is_static
from tensorkiln.schedule.weights import unwidened
from tensorkiln.symbolic import Size, product, provably

_MANY_ROWS, _LARGE_OPERAND = 512, 1 << 16


def in_panels(weight: Node, batch_rank: int, width: int) -> Node:
    """`weight[*batch, *depth, columns]` as `[*batch, panels, *depth, width]`, padded with zeros.

    A register tile then reads its part of the weight as one stream.
    """
    *leading, columns = weight.shape
    whole = columns - columns % width
    if whole == columns:
        return ops.moveaxis(ops.reshape(weight, (*leading, columns // width, width)), -2, batch_rank)
    last = ops.constant_pad(weight[..., whole:], [*[(0, 0)] * len(leading), (0, whole + width - columns)])
    parts = [weight[..., :whole], last] if whole else [last]
    return ops.concat([in_panels(part, batch_rank, width) for part in parts], axis=batch_rank)


def pack_in_each_run(target: Target) -> Rule:
    @rule(on=ops.matmul)
    def pack_once_for_many_rows(node: Node) -> Node | None:
        """A kernel would pack a right operand that is no constant again for each block of rows."""
        lhs, rhs = node.args
        if node.dtype != dtypes.float32 or rhs.ndim != 2 or rhs.op is from_panels or is_static(rhs):
            return None
        if not provably(product(lhs.shape[:-1]) >= _MANY_ROWS) or not isinstance(
            columns := rhs.shape[1], int
        ):
            return None
        width = plain_packing(node.dtype, columns, rhs.shape[0], target).tile.columns
        if columns % width or not provably(product(rhs.shape) >= _LARGE_OPERAND):
            return None
        return ops.matmul(lhs, from_panels(in_panels(rhs, 0, width)))

    return pack_once_for_many_rows


def plain_packing(dtype: DType, columns: Size, depth: Size, target: Target) -> Packing:
    """Panels that hold the operand in the dtype of the sums."""
    microkernel = plain_microkernel(target, dtype)
    return Packing(microkernel, microkernel.tile(target, columns, depth))


def packing_for(
    weight: Node, lhs: DType, columns: Size, depth: Size, target: Target
) -> tuple[Packing, Sequence[Node]]:
    """How to store a constant operand, and its parts: the codes, then any scales and zero points."""
    if weight.op is in_groups and weight.args[0].op is decode:
        microkernel = find_microkernel(target, lhs, dtypes.int16, dtypes.int32)
        encoding, parts = _encoding_of(weight.args[0])
        return Packing(microkernel, microkernel.tile(target, columns, depth), encoding), parts
    if weight.op is in_groups:
        microkernel = find_microkernel(target, lhs, weight.args[0].dtype, weight.dtype)
        return Packing(microkernel, microkernel.tile(target, columns, depth)), weight.args
    plain = plain_packing(weight.dtype, columns, depth, target)
    encoding, parts = _encoding_of(unwidened(weight))
    return Packing(plain.microkernel, plain.tile, encoding), parts


def _encoding_of(weight: Node) -> tuple[Encoding | None, Sequence[Node]]:
    if weight.op is decode:
        (codes, scales, *zeros), bits, block = weight.args, weight.attrs["bits"], weight.attrs["block"]
        headers = [unwidened(scales), *zeros]
        encoding = Encoding(codes.dtype, bits, block, headers[0].dtype, bool(zeros))
        shape = (weight.shape[0] // block, weight.shape[1])
        return encoding, [codes, *(ops.broadcast_to(header, shape) for header in headers)]
    return Encoding(weight.dtype, 16) if weight.dtype in dtypes.HALVES else None, [weight]


def encoded(panels: Sequence[Node], packing: Packing) -> Node:
    """The recipe that makes one weight of the parts' panels."""
    if packing.unit == 1:
        return panels[0]
    stored_rows = packing.unit * packing.bits // (8 * panels[0].dtype.itemsize)
    return encode_panels(*panels, group=packing.group, unit=stored_rows, nbytes=packing.unit_bytes)
