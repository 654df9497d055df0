"""The recipe for a packed weight. It is a graph of views, so packing is a single copy."""

from __future__ import annotations

from tensorkiln import ops
from tensorkiln.ir import Node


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
