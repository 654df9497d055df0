"""Rewrites that suit a graph to the target's contraction kernels."""

from __future__ import annotations

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.ir import Graph, Node
from tensorkiln.ir.rewrite import rewrite, rule
from tensorkiln.program.target import Target
from tensorkiln.schedule.winograd import convolve_by_winograd

_FEW_CHANNELS = 8


def legalize(graph: Graph, target: Target) -> Graph:
    return rewrite(graph, [pad_few_channels, *[widen_halves, convolve_by_winograd] * target.is_cpu])


@rule()
def widen_halves(node: Node) -> Node | None:
    """A CPU multiplies in float32. Converting first does it once an element, not once a tile."""
    if node.op not in (ops.matmul, ops.conv_channels_last) or node.dtype not in dtypes.HALVES:
        return None
    return ops.astype(
        node.op.apply([ops.astype(arg, dtypes.float32) for arg in node.args], node.attrs), node.dtype
    )


@rule(on=ops.conv_channels_last)
def pad_few_channels(node: Node) -> Node | None:
    """With the padding in memory, a window's whole row is one run, not a few channels at a time."""
    (x, weight), padding = node.args, node.attrs["padding"]
    channels = x.shape[-1]
    if not isinstance(channels, int) or channels >= _FEW_CHANNELS or set(padding) == {(0, 0)}:
        return None
    padded = ops.constant_pad(x, [(0, 0), *padding, (0, 0)])
    return node.op.apply([padded, weight], {**node.attrs, "padding": ((0, 0),) * len(padding)})
