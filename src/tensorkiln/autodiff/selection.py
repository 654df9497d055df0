"""What reducing, pooling and scattering have in common: a result's share goes back to its terms."""

from __future__ import annotations

from tensorkiln import ops
from tensorkiln.ir import Node


def is_extreme(term: Node, result: Node) -> Node:
    """Whether a maximum or minimum may have come from `term`. If there is a NaN, it did."""
    return (term == result) | ops.isnan(term)


def is_zero(factor: Node) -> Node:
    return ops.astype(factor == 0, "int32")


def unless_zero(factor: Node) -> Node:
    return ops.where(factor == 0, 1, factor)


def product_of_others(factor: Node, zeros: Node, product: Node) -> Node:
    """A product less one factor, from the sum of all factors' `is_zero` and the product of `unless_zero`."""
    return ops.where(zeros > is_zero(factor), 0, product / unless_zero(factor))
