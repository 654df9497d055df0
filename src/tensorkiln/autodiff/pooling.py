"""Gradients of window reductions. Each element gathers from the windows over it, so nothing scatters."""

from __future__ import annotations

import functools
from dataclasses import dataclass

from tensorkiln import ops
from tensorkiln.autodiff.registry import gradient_of
from tensorkiln.autodiff.selection import is_extreme, is_zero, product_of_others, unless_zero
from tensorkiln.base import dtypes
from tensorkiln.ir import Node
from tensorkiln.ir.types import Shape
from tensorkiln.ops._axes import along
from tensorkiln.ops._geometry import spans_of
from tensorkiln.ops._operands import widened
from tensorkiln.ops._windows import Padding
from tensorkiln.symbolic import ceil_div, product


@dataclass(frozen=True)
class Windows:
    """Windows that slide along adjacent axes, from axis `first` on. The methods give each such axis a
    partner after it, which runs over the taps of a window or over the windows that cover an element."""

    first: int
    sizes: Shape
    counts: Shape
    taps: Shape
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    padding: Padding

    @property
    def partners(self) -> list[int]:
        return [self.first + 2 * axis + 1 for axis in range(len(self.sizes))]

    def per_window(self, x: Node) -> Node:
        """`x` with partners of size 1."""
        return ops.expand_dims(x, self.partners)

    def pair(self, axis: int, length: Shape) -> tuple[Node, Node]:
        """The positions along a sliding axis and along its partner."""
        rank = 2 * len(self.sizes)
        return along(ops.iota(length[0]), 2 * axis, rank), along(ops.iota(length[1]), 2 * axis + 1, rank)

    def contents(self, x: Node, fill: float) -> Node:
        """The elements of each window, with `fill` for padding."""
        places = []
        for axis, (stride, dilation) in enumerate(zip(self.strides, self.dilations, strict=True)):
            window, tap = self.pair(axis, (self.counts[axis], self.taps[axis]))
            places.append(window * stride + tap * dilation)
        rest = x.ndim - self.first - len(self.sizes)
        padded = ops.constant_pad(x, [(0, 0)] * self.first + [*self.padding] + [(0, 0)] * rest, fill)
        return ops.advanced_index(padded, places, axis=self.first)

    def covering(self) -> tuple[list[Node], Node, Node]:
        """For each element: the windows that may cover it, whether they do, and with which tap."""
        windows, covers, taps = [], [], []
        for axis, span in enumerate(spans_of(self.taps, self.dilations)):
            stride, dilation, count = self.strides[axis], self.dilations[axis], self.counts[axis]
            place, earlier = self.pair(axis, (self.sizes[axis], ceil_div(span, stride)))
            place = place + self.padding[axis][0]
            window, offset = place // stride - earlier, place % stride + earlier * stride
            windows.append(ops.clip(window, 0, count - 1))
            covers += [window >= 0, window < count, offset < span, offset % dilation == 0]
            taps.append(offset // dilation * product(self.taps[axis + 1 :]))
        return windows, functools.reduce(ops.bitwise_and, covers), functools.reduce(ops.add, taps)


@gradient_of(ops.window_reduce)
def _window_reduce(node: Node, g: Node, place: int) -> Node:
    x, kind = widened(node.args[0]), node.attrs["kind"]
    geometry = [node.attrs[name] for name in ("window", "strides", "dilations", "padding")]
    moving = [axis for axis, each in enumerate(zip(*geometry, strict=True)) if each != (1, 1, 1, (0, 0))]
    if not moving:
        return g
    first, end = moving[0], moving[-1] + 1
    windows = Windows(first, *(each[first:end] for each in (x.shape, node.shape, *geometry)))
    indices, covers, tap = windows.covering()

    def aligned(per_place: Node) -> Node:
        return ops.reshape(per_place, per_place.shape + (1,) * (x.ndim - end))

    def over_element(per_window: Node) -> Node:
        return ops.advanced_index(per_window, indices, axis=first)

    shares, covers = over_element(g), aligned(covers)
    if kind == "prod":
        zeros = ops.window_reduce.apply([is_zero(x)], {**node.attrs, "kind": "sum"})
        others = ops.window_reduce.apply([unless_zero(x)], node.attrs)
        shares = shares * product_of_others(windows.per_window(x), over_element(zeros), over_element(others))
    elif kind != "sum":
        # As in PyTorch, the first of equal elements takes all.
        wins = is_extreme(
            windows.contents(x, dtypes.reduction_identity(kind, x.dtype)), windows.per_window(node)
        )
        numbers = ops.reshape(
            ops.iota(product(windows.taps)), [n for taps in windows.taps for n in (1, taps)]
        )
        candidates = ops.where(wins, aligned(ops.astype(numbers, "int32")), product(windows.taps))
        winners = ops.min(candidates, axis=windows.partners)
        covers = covers & (over_element(winners) == aligned(ops.astype(tap, "int32")))
    return ops.sum(ops.where(covers, shares, 0), axis=windows.partners)
