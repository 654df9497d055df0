"""Rewriting products of 8-bit integers for a microkernel that multiplies several at a time, exactly.

A code less its zero point fits an int16. For a microkernel that takes bytes, the left operand keeps its zero
point instead, and that one's share is subtracted from the sums.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType
from tensorkiln.ir import Node
from tensorkiln.ir.interpreter import constant_value
from tensorkiln.ir.rewrite import Declined, Rule, rule
from tensorkiln.ir.traits import Trait
from tensorkiln.ops.primitives import in_groups
from tensorkiln.program.microkernels import Microkernel, microkernels_of
from tensorkiln.program.target import Target
from tensorkiln.schedule.products.winograd import convolve_codes
from tensorkiln.schedule.statics import is_static
from tensorkiln.symbolic import Size

_BYTES = (dtypes.int8, dtypes.uint8)
_BYTES_A_WORD = 4


class _Origin(NamedTuple):
    """Every element is a value of `dtype`, less `zero`."""

    dtype: DType
    zero: Node
    codes: Node  # before any views


def _source(node: Node) -> Node:
    while Trait.VIEW in node.op.traits:
        node = node.args[0]
    return node


def _byte_dtype(node: Node) -> DType | None:
    node = _source(node)
    return node.args[0].dtype if node.op is ops.astype and node.args[0].dtype in _BYTES else None


def _origin(node: Node) -> _Origin | None:
    node = _source(node)
    codes, zero = node.args if node.op is ops.subtract else (node, ops.constant(0, dtypes.int32))
    if (dtype := _byte_dtype(codes)) is None:
        return None
    if is_static(zero):
        values, limits = constant_value(zero), np.iinfo(dtype)
        return (
            _Origin(dtype, zero, _source(codes).args[0])
            if np.all((limits.min <= values) & (values <= limits.max))
            else None
        )
    return _Origin(dtype, zero, _source(codes).args[0]) if _byte_dtype(zero) == dtype else None


def _shift(source: DType, destination: DType) -> int:
    """What moves the range of one kind of byte onto that of another."""
    return int(np.iinfo(destination).min - np.iinfo(source).min)


def _range_of(weight: Node) -> tuple[int, int] | None:
    """Bounds on a constant's elements. A small one has been folded, and is no longer seen to be codes."""
    if (origin := _origin(weight)) is not None:
        codes, zero = constant_value(origin.codes), constant_value(origin.zero)
        return int(codes.min()) - int(zero.max()), int(codes.max()) - int(zero.min())
    if (source := _source(weight)).op is not ops.constant:
        return None
    low, high = int(source.attrs["value"].min()), int(source.attrs["value"].max())
    return (low, high) if max(-low, high) <= np.iinfo(np.uint8).max else None


def _fits(microkernel: Microkernel, left: _Origin, low: int, high: int) -> bool:
    """A left operand that is wider than a byte holds any code less its zero point."""
    if microkernel.lhs in _BYTES and left.zero.shape:  # only one zero point can be subtracted from the sums
        return False
    limits = np.iinfo(microkernel.rhs)
    is_exact = microkernel.rhs_limit is None or max(-low, high) <= microkernel.rhs_limit
    return is_exact and limits.min <= low and high <= limits.max


def integer_products(target: Target) -> Rule:
    @rule()
    def multiply_narrow_integers(node: Node) -> Node | Declined | None:
        return _multiply_in_groups(node, target)

    return multiply_narrow_integers


def _multiply_in_groups(node: Node, target: Target) -> Node | Declined | None:
    if node.op not in (ops.matmul, ops.conv_channels_last) or node.dtype != dtypes.int32:
        return None
    (x, weight), depth, groups = node.args, node.args[1].shape[-2], node.attrs.get("groups", 1)
    is_depthwise = depth == 1 and groups > 1
    if weight.op is in_groups or 0 in weight.shape or (depth == 1 and node.op is ops.matmul):
        return None
    if not is_static(weight):
        return "its right operand is not a constant"
    if (left := _origin(x)) is None or (bounds := _range_of(weight)) is None:
        return "its operands are not 8-bit codes less their zero points"
    if is_depthwise:  # it has no microkernel, and widens each operand as it loads it
        lhs, rhs, group = dtypes.int16 if left.zero.shape else dtypes.uint8, dtypes.int16, 1
    else:
        microkernel = next(row for row in microkernels_of(target, node.dtype) if _fits(row, left, *bounds))
        lacks_byte_dot = microkernel.lhs not in _BYTES or microkernel.rhs_limit is not None
        if lacks_byte_dot and (transformed := convolve_codes(node, max(map(abs, bounds)))) is not None:
            return transformed
        lhs, rhs, group = microkernel.lhs, microkernel.rhs, microkernel.depth_step
    if depth % group != 0 and groups != 1:
        return f"the channels of each group are not a multiple of {group}"
    return _product_of_stored(node, left, lhs, ops.astype(weight, rhs), group, -depth % group)


@rule()
def multiply_signed_bytes(node: Node) -> Node | Declined | None:
    """A tensor core takes int8 on both sides. A right operand that doesn't fit is moved until it does."""
    if node.op not in (ops.matmul, ops.conv_channels_last) or node.dtype != dtypes.int32:
        return None
    x, weight = node.args
    if weight.op is in_groups or 0 in weight.shape or weight.shape[-2] == 1:
        return None
    if (left := _origin(x)) is None or left.zero.shape or (offset := _centre_of(weight)) is None:
        return "its operands are not 8-bit codes, with one zero point or a constant one for each column"
    if is_static(offset) and not constant_value(offset).any():
        return _product_of_stored(node, left, dtypes.int8, ops.astype(weight, dtypes.int8), _BYTES_A_WORD)
    if node.attrs.get("groups", 1) != 1:
        return "it has groups, and its weights have zero points"
    centred = ops.astype(weight - offset, dtypes.int8)
    if node.op is ops.matmul:
        totals = ops.reduce(x, "sum", x.ndim - 1)
    else:
        ones = ops.constant(np.ones((*weight.shape[:-1], 1), np.int8))
        totals = _product_of_stored(node, left, dtypes.int8, ones, _BYTES_A_WORD)
    return _product_of_stored(node, left, dtypes.int8, centred, _BYTES_A_WORD) + totals * offset


def _centre_of(weight: Node) -> Node | None:
    """What to subtract from a right operand so that it fits an int8: one value, or one for each column."""
    limits = np.iinfo(np.int8)
    if not is_static(weight):
        right = _origin(weight)
        return None if right is None or right.zero.shape else -right.zero - _shift(right.dtype, dtypes.int8)
    values, rows = constant_value(weight), tuple(range(weight.ndim - 1))
    low, high = values.min(rows).astype(np.int64), values.max(rows).astype(np.int64)
    if (high - low).max() > limits.max - limits.min:
        return None
    return ops.constant(np.clip(0, high - limits.max, low - limits.min).astype(np.int32))


def _product_of_stored(
    node: Node, left: _Origin, lhs: DType, codes: Node, group: int, fill: Size = 0
) -> Node:
    """The product of `node`'s left operand, stored as `lhs`, with `codes`. `fill` zeros pad the depth."""
    x, attrs = node.args[0], dict(node.attrs)
    zero = left.zero + _shift(left.dtype, lhs) if lhs in _BYTES else None
    if zero is not None and is_static(zero) and not constant_value(zero):
        zero = None
    widths: list[tuple[Size, Size]] = [*[(0, 0)] * (x.ndim - 1), (0, fill)]
    if zero is not None and "padding" in attrs:  # it will hold the zero point
        widths[1:-1], attrs["padding"] = attrs["padding"], ((0, 0),) * len(attrs["padding"])
    padded = _padded(codes, [(0, 0)] * (codes.ndim - 2) + [(0, fill), (0, 0)])
    stored = _stored(x, left, lhs, zero, widths)
    sums = node.op.apply([ops.astype(stored, dtypes.int32), in_groups(padded, group)], attrs)
    if zero is None:
        return sums
    summed = [codes.ndim - 2] if node.op is ops.matmul else range(codes.ndim - 1)
    return sums - zero * ops.reduce(ops.astype(codes, dtypes.int32), "sum", summed)


def _codes_of(x: Node) -> Node | None:
    """The codes, if no view or broadcast lies between them and the subtraction."""
    source = _source(x)
    widened = source.args[0] if source.op is ops.subtract else source
    return widened.args[0] if widened.op is ops.astype and widened.shape == source.shape else None


def _stored(
    x: Node, origin: _Origin, dtype: DType, zero: Node | None, widths: list[tuple[Size, Size]]
) -> Node:
    """The left operand in the microkernel's dtype. Codes of that dtype are used as they are."""
    if dtype != origin.dtype or origin.codes is not _codes_of(x):
        x = _padded(x, widths)
        return ops.astype(x if zero is None else x + zero, dtype)
    views = []
    while x is not _source(x):
        views.append(x)
        x = x.args[0]
    codes = functools.reduce(
        lambda inner, view: view.op.apply([inner], view.attrs), reversed(views), origin.codes
    )
    return _padded(codes, widths, 0 if zero is None else ops.astype(zero, dtype))


def _padded(x: Node, widths: list[tuple[Size, Size]], fill: Node | int = 0) -> Node:
    return x if set(widths) == {(0, 0)} else ops.constant_pad(x, widths, fill)
