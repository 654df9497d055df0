"""Gradients of matrix products, convolutions and triangular matrices."""

from __future__ import annotations

from tensorkiln import ops
from tensorkiln.autodiff.pooling import Slide, tap_axes, window_contents
from tensorkiln.autodiff.registry import gradient_of
from tensorkiln.ir import Node
from tensorkiln.ops.defining import cast, widened
from tensorkiln.ops.nn import spans_of
from tensorkiln.ops.shapes import Span, reshaped, sliced
from tensorkiln.symbolic import maximum, product, provably


@gradient_of(ops.matmul)
def _matmul(node: Node, g: Node, operand_index: int) -> Node:
    (a, b), g = node.args, cast(g, node.dtype)
    if b.ndim == 1:
        b, g = ops.expand_dims(b, -1), ops.expand_dims(g, -1)
    if a.ndim == 1:
        a, g = ops.expand_dims(a, 0), ops.expand_dims(g, -2)
    if operand_index == 0:
        return g @ b.mT
    if b.ndim == 2:  # one product over all the batches' rows, in place of one each and their sum
        a, g = (reshaped(x, (product(x.shape[:-1]), x.shape[-1])) for x in (a, g))
    return a.mT @ g if node.args[1].ndim > 1 else ops.squeeze(a.mT @ g, -1)


@gradient_of(ops.conv_channels_last)
def _conv(node: Node, g: Node, operand_index: int) -> Node:
    (x, weight), g = node.args, cast(g, node.dtype)
    strides, dilations, padding, groups = (
        node.attrs[name] for name in ("strides", "dilations", "padding", "groups")
    )
    spans = spans_of(weight.shape[:-2], dilations)
    # How much of each padded axis lies past the last window.
    unused = [
        before + size + after - (count - 1) * stride - span
        for size, (before, after), count, stride, span in zip(
            x.shape[1:-1], padding, g.shape[1:-1], strides, spans, strict=True
        )
    ]
    if operand_index == 0:
        g, weight = ops.moveaxis(g, -1, 1), ops.moveaxis(weight, (-1, -2), (0, 1))
        return ops.moveaxis(
            ops.conv_transpose(g, weight, None, strides, padding, unused, groups, dilations), 1, -1
        )
    if weight.shape[-2] == 1 and groups > 1:
        return _depthwise_weight(node, g)
    # Slide the cotangent over the input, as a filter. Batch and channels trade places, as do the
    # strides and the dilations.
    by_group = reshaped(x, (*x.shape[:-1], groups, weight.shape[-2]))
    swapped = ops.flatten(ops.moveaxis(by_group, (0, -1), (-1, 0)), -2)
    needed = [
        (before, maximum(after - rest, 0)) for (before, after), rest in zip(padding, unused, strict=True)
    ]
    for axis, ((_, after), rest) in enumerate(zip(padding, unused, strict=True), 1):
        if provably(rest > after) and provably(x.shape[axis] > rest - after):  # or it would add taps
            swapped = sliced(swapped, {axis: Span(0, x.shape[axis] - (rest - after))})
    taps = ops.conv_channels_last(swapped, ops.moveaxis(g, 0, -2), dilations, needed, strides, groups)
    return sliced(
        ops.moveaxis(taps, 0, -2), {axis: Span(0, size) for axis, size in enumerate(weight.shape[:-2])}
    )


def _depthwise_weight(node: Node, g: Node) -> Node:
    """The weight's gradient as a reduction vectorised over channels. A matmul would have one column."""
    (x, weight), groups = node.args, node.attrs["groups"]
    geometry = (node.attrs[name] for name in ("strides", "dilations", "padding"))
    slides = dict(enumerate(map(Slide, x.shape[1:-1], node.shape[1:-1], weight.shape[:-2], *geometry), 1))
    patches, taps = ops.expand_dims(window_contents(widened(x), slides), -1), tap_axes(slides)
    g = ops.expand_dims(reshaped(widened(g), (*g.shape[:-1], groups, weight.shape[-1] // groups)), taps)
    # Each line is summed first, or each image if lines are short, so that all taps find it in the cache.
    summed = [0, *(axis - 1 for axis in taps)]
    split = 1 if provably(node.shape[-2] < product(weight.shape[:-2])) else len(taps)
    lines = ops.moveaxis(patches * g, summed, range(len(summed)))
    partial = ops.reduce(lines, "sum", range(split, len(summed)))
    return reshaped(ops.reduce(partial, "sum", range(split)), weight.shape)


@gradient_of(ops.cholesky)
def _cholesky(node: Node, g: Node, operand_index: int) -> Node:
    lower, g = (node.mT, g.mT) if node.attrs["upper"] else (node, g)
    inner = lower.mT @ g
    symmetric = (ops.tril(inner) + ops.tril(inner, k=-1).mT) * 0.5
    half_solved = ops.solve_triangular(lower.mT, symmetric, upper=True)
    return ops.solve_triangular(lower, half_solved, upper=False, left=False)


@gradient_of(ops.solve_triangular)
def _solve_triangular(node: Node, g: Node, operand_index: int) -> Node:
    upper, left, skipped = node.attrs["upper"], node.attrs["left"], int(node.attrs["unitriangular"])
    for_b = ops.solve_triangular(node.args[0].mT, g, upper=not upper, left=left, unitriangular=bool(skipped))
    if operand_index == 1:
        return for_b
    for_a = -(for_b @ node.mT if left else node.mT @ for_b)
    return ops.triu(for_a, k=skipped) if upper else ops.tril(for_a, k=-skipped)
