"""Rewrites for products that would leave most of a register tile empty, or most threads idle."""

from __future__ import annotations

import functools

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.ir import Node
from tensorkiln.ir.rewrite import rule
from tensorkiln.ops.defining import with_size
from tensorkiln.ops.primitives import in_groups, sliding_windows
from tensorkiln.schedule.statics import is_static
from tensorkiln.schedule.weights import selection_of
from tensorkiln.symbolic import product, provably

_FEW_OUTPUTS = 4
_MANY_INPUTS = 16
_MOST_TAPS = 16
_SMALL_RESULT = 128 * 128  # elements
_LONG_RUN = 32  # elements, over which a microkernel's cost of starting no longer shows
_MOST_COPIES = 5
_PIECE, _FEWEST_PIECES = 2048, 4


@rule(on=ops.matmul)
def sum_for_one_row(node: Node) -> Node | None:
    """Packing a right operand for a single row would cost more than the product."""
    a, b = node.args
    if a.shape[-2] != 1 or is_static(b) or node.dtype not in dtypes.FLOATS:
        return None
    if (selection := selection_of(b)) and is_static(selection[0]):  # it is packed already
        return None
    a, b = (ops.astype(arg, dtypes.computed_as(arg.dtype)) for arg in node.args)
    rank = b.ndim
    if node.args[1].op is ops.permute_dims and node.args[1].attrs["axes"][-2] == rank - 1:
        total = ops.reduce(a * ops.matrix_transpose(b), "sum", -1)
    else:
        total = ops.reduce(ops.matrix_transpose(a) * b, "sum", -2)
    return ops.astype(ops.reshape(total, node.shape), node.dtype)


@rule(on=ops.conv_channels_last)
def spread_taps_over_columns(node: Node) -> Node | None:
    """With few outputs, each tap of the last axis gets its own columns, to be shifted and added."""
    (x, weight), axis = node.args, node.ndim - 2
    *rows, taps, inputs, outputs = weight.shape
    if node.dtype != dtypes.float32 or node.attrs["groups"] != 1 or node.attrs["strides"][-1] != 1:
        return None
    if weight.op is in_groups or not (isinstance(taps, int) and 1 < taps <= _MOST_TAPS):
        return None
    if not (provably(outputs <= _FEW_OUTPUTS) and provably(inputs >= _MANY_INPUTS)):
        return None
    *padding, widths = node.attrs["padding"]
    filters = ops.reshape(ops.moveaxis(weight, -3, -2), (*rows, 1, inputs, taps * outputs))
    spread = node.op.apply([x, filters], {**node.attrs, "padding": (*padding, (0, 0))})
    spread = ops.constant_pad(spread, [*[(0, 0)] * axis, widths, (0, 0)])
    origin, dilation = (0,) * node.ndim, node.attrs["dilations"][-1]
    starts = ((*with_size(origin, axis, tap * dilation)[:-1], tap * outputs) for tap in range(taps))
    return functools.reduce(
        ops.add, (ops.strided_slice(spread, at, (1,) * node.ndim, node.shape) for at in starts)
    )


@rule(on=ops.conv_channels_last)
def run_along_lines(node: Node) -> Node | None:
    """In a filter's gradient the window is an image and the channels are the batch, which may be short.

    So the window's last axis joins the channels, and the microkernel runs along whole lines.
    """
    (x, image), attrs, axis = node.args, node.attrs, node.ndim - 2
    *lines, width, batch, outputs = image.shape
    count, groups = node.shape[axis], attrs["groups"]
    stride, dilation = attrs["strides"][-1], attrs["dilations"][-1]
    if is_static(image) or node.dtype not in (dtypes.float32, dtypes.float64):
        return None
    if not isinstance(count, int) or provably(width <= max(count, 1)) or provably(batch >= _LONG_RUN):
        return None
    if batch == 1 and (groups > 1 or dilation == 1):  # it runs along lines as it is
        return None
    is_in_place = groups == dilation == 1 and not provably(width < _LONG_RUN)
    is_fair = provably(batch >= _LONG_RUN // 2) and provably(x.shape[0] >= _MANY_INPUTS)
    if not is_in_place and (is_fair or count > _MOST_COPIES * dilation):
        return None
    padded = ops.constant_pad(x, [(0, 0), *attrs["padding"], (0, 0)])
    strides, dilations = (*attrs["strides"][:-1], 1), (*attrs["dilations"][:-1], 1)
    if is_in_place:  # the batch becomes the first axis of the window
        windows = sliding_windows(ops.moveaxis(padded, -1, 1), axis + 1, count, width, stride, dilation)
        filters, strides, dilations = (
            ops.moveaxis(image, -2, 0)[..., None, :, :],
            (1, *strides),
            (1, *dilations),
        )
    else:  # a copy for each position of the window
        windows = ops.flatten(sliding_windows(padded, axis, count, width, stride, dilation).mT, -2)
        filters = ops.reshape(ops.moveaxis(image, -2, -3), (*lines, 1, batch * width, outputs))
    result = ops.conv_channels_last(windows, filters, strides, [(0, 0)] * len(strides), dilations, groups)
    return ops.reshape(result, node.shape)


@rule(on=ops.matmul)
def split_long_depth(node: Node) -> Node | None:
    """A small result is too few tasks, so pieces of the depth become a batch, which is then summed.

    The pieces don't depend on the number of threads, so neither does the result.
    """
    a, b = node.args
    depth, elements = a.shape[-1], product(node.shape)
    if node.dtype not in (dtypes.float32, dtypes.float64) or not provably(elements <= _SMALL_RESULT):
        return None
    if is_static(b) or (a.ndim, b.ndim) != (2, 2) or provably(depth < _FEWEST_PIECES * _PIECE):
        return None
    pieces, whole = depth // _PIECE, depth // _PIECE * _PIECE
    left = ops.moveaxis(
        ops.reshape(ops.strided_slice(a, (0, 0), (1, 1), (a.shape[0], whole)), (a.shape[0], pieces, _PIECE)),
        1,
        0,
    )
    right = ops.reshape(
        ops.strided_slice(b, (0, 0), (1, 1), (whole, b.shape[1])), (pieces, _PIECE, b.shape[1])
    )
    total = ops.reshape(ops.reduce(left @ right, "sum", 0), node.shape)
    if (rest := depth % _PIECE) == 0:
        return total
    ends = (
        ops.strided_slice(a, (0, whole), (1, 1), (a.shape[0], rest)),
        ops.strided_slice(b, (whole, 0), (1, 1), (rest, b.shape[1])),
    )
    return total + ends[0] @ ends[1]
