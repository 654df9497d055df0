"""The recipe for a packed weight. It is a graph of views, so packing is a single copy."""

from __future__ import annotations

from tensorkiln import ops
from tensorkiln.ir import Node
from tensorkiln.symbolic import ceil_div


def in_panels(weight: Node, batch_rank: int, width: int) -> Node:
    """`weight[*batch, *depth, columns]` as `[*batch, panels, *depth, width]`, padded with zeros.

    A register tile then reads its part of the weight as one stream.
    """
    *leading, columns = weight.shape
    panels = ceil_div(columns, width)
    if panels * width != columns:
        weight = ops.constant_pad(weight, [*[(0, 0)] * len(leading), (0, panels * width - columns)])
    return ops.moveaxis(ops.reshape(weight, (*leading, panels, width)), -2, batch_rank)
