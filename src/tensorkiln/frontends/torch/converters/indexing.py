"""Operators whose addresses come from data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.frontends.torch.converters.arguments import in_dtype, with_an_axis, within_dtype
from tensorkiln.frontends.torch.converters.elementwise import scaled
from tensorkiln.frontends.torch.numbers import asserting
from tensorkiln.frontends.torch.registry import converts
from tensorkiln.ir import Value
from tensorkiln.ops.defining import cast, widened
from tensorkiln.ops.indexing import look_up, without_wrapping
from tensorkiln.symbolic import Size, product

_COMBINERS = {"sum": "sum", "prod": "prod", "amax": "max", "amin": "min"}


def _masks_as_bools(indices: Sequence[Value | None]) -> list[Value | None]:
    return [cast(x, dtypes.bool_) if x is not None and x.dtype == dtypes.uint8 else x for x in indices]


@converts("embedding")
def embedding(table: Value, indices: Value, *for_gradients: object) -> Value:
    return look_up(table, indices)


@converts("index_select")
def index_select(x: Value, axis: int, indices: Value) -> Value:
    x = with_an_axis(x)
    return ops.take(x, without_wrapping(ops.flatten(indices), x.shape[axis]), axis=axis)


@converts("gather")
def gather(x: Value, axis: int, indices: Value, sparse_grad: bool) -> Value:
    x = with_an_axis(x)
    return ops.gather(x, axis, without_wrapping(with_an_axis(indices), x.shape[axis]))


@converts("index.Tensor", "_unsafe_index.Tensor")
def index(x: Value, indices: Sequence[Value | None]) -> Value:
    return x[tuple(slice(None) if index is None else index for index in _masks_as_bools(indices))]


@converts("index_put", "_unsafe_index_put")
def index_put(x: Value, indices: Sequence[Value | None], new: Value, accumulate: bool) -> Value:
    indices = _masks_as_bools(indices)
    new, axes, picks = cast(new, x.dtype), list[int](), list[Value]()
    if len(indices) == 1 and (mask := indices[0]) is not None and mask.dtype == dtypes.bool_ and not new.ndim:
        mask = ops.reshape(mask, (*mask.shape, *[1] * (x.ndim - mask.ndim)))
        return ops.where(mask, x + new if accumulate else new, x)
    axis = 0
    for index in indices:
        own = [] if index is None else ops.nonzero(index) if index.dtype == dtypes.bool_ else [index]
        axes, picks = [*axes, *range(axis, axis + len(own))], [*picks, *own]
        axis += len(own) or 1
    front, rank = range(len(axes)), max(pick.ndim for pick in picks)
    if axes == list(range(axes[0], axes[-1] + 1)):  # adjacent picks stay in place in the new values
        new = ops.reshape(new, (1,) * (x.ndim - len(axes) + rank - new.ndim) + new.shape)
        new = ops.moveaxis(new, range(axes[0], axes[0] + rank), range(rank))
    written = ops.index_put(
        ops.moveaxis(x, axes, front), picks, new, combine="sum" if accumulate else "replace"
    )
    return ops.moveaxis(written, front, axes)


def _write_along(x: Value, axis: int, indices: Value, new: Value, accumulate: bool) -> Value:
    x = with_an_axis(x)
    return index_put(x, [*[None] * (axis % x.ndim), with_an_axis(indices)], new, accumulate)


@converts("index_add")
def index_add(x: Value, axis: int, indices: Value, new: Value, alpha: Any) -> Value:
    indices = without_wrapping(indices, with_an_axis(x).shape[axis])
    if x.dtype == dtypes.bool_:
        counts = cast(new, dtypes.int64) * bool(alpha)
        return _write_along(cast(x, dtypes.int64), axis, indices, counts, True)
    return _write_along(x, axis, indices, scaled(new, alpha), True)


@converts("index_copy")
def index_copy(x: Value, axis: int, indices: Value, new: Value) -> Value:
    return _write_along(x, axis, without_wrapping(indices, with_an_axis(x).shape[axis]), new, False)


@converts("index_fill")
def index_fill(x: Value, axis: int, indices: Value, fill: Any) -> Value:
    """Unlike `index_add` and `index_copy`, this accepts negative indices."""
    return _write_along(x, axis, indices, within_dtype(fill, x.dtype), False)


@converts("max_unpool2d", "max_unpool3d")
def max_unpool(x: Value, indices: Value, sizes: Sequence[Size], *geometry: object) -> Value:
    leading = x.shape[: -len(sizes)]
    places, maxima = (ops.flatten(tensor, -len(sizes)) for tensor in (indices, x))
    written = _scatter(ops.zeros((*leading, product(sizes)), dtype=x.dtype), -1, places, maxima, "replace")
    return ops.reshape(written, (*leading, *sizes))


def _scatter(x: Value, axis: int, indices: Value, new: Any, combine: str) -> Value:
    x, indices, new = with_an_axis(x), with_an_axis(indices), in_dtype(new, x.dtype)
    new = new[tuple(map(slice, indices.shape))] if new.ndim else ops.broadcast_to(new, indices.shape)
    return ops.scatter(x, axis, without_wrapping(indices, x.shape[axis]), new, combine)


@converts("scatter.src", "scatter.value")
def scatter(x: Value, axis: int, indices: Value, new: Any) -> Value:
    return _scatter(x, axis, indices, new, "replace")


@converts("scatter.reduce", "scatter.value_reduce")
def scatter_with(x: Value, axis: int, indices: Value, new: Any, reduce: str) -> Value:
    return _scatter(x, axis, indices, new, "sum" if reduce == "add" else "prod")


@converts("scatter_add")
def scatter_add(x: Value, axis: int, indices: Value, new: Value) -> Value:
    return _scatter(x, axis, indices, new, "sum")


@converts("scatter_reduce.two")
def scatter_reduce(x: Value, axis: int, indices: Value, new: Value, reduce: str, include_self: bool) -> Value:
    if reduce == "mean":
        x, new = widened(x), widened(new)
        sums = scatter_reduce(x, axis, indices, new, "sum", include_self)
        counts = scatter_reduce(ops.ones_like(x), axis, indices, ops.ones_like(new), "sum", include_self)
        return sums / counts if x.dtype in dtypes.FLOATS else sums // counts
    if not include_self:
        x = _scatter(x, axis, indices, dtypes.reduction_identity(_COMBINERS[reduce], x.dtype), "replace")
    return _scatter(x, axis, indices, new, _COMBINERS[reduce])


@converts("nonzero")
def nonzero(x: Value) -> Value:
    return ops.stack(ops.nonzero(with_an_axis(x)), axis=1)[:, : x.ndim]


@converts("masked_select")
def masked_select(x: Value, mask: Value) -> Value:
    x, mask = map(ops.flatten, ops.broadcast_arrays(x, mask))
    return x[mask]


@converts("masked_scatter")
def masked_scatter(x: Value, mask: Value, source: Value) -> Value:
    """The k-th marked element takes the k-th of the source, which follows a spare one for the others."""
    x, mask = ops.broadcast_arrays(x, mask)
    ranks = ops.reshape(ops.cumulative_sum(cast(ops.flatten(mask), dtypes.int64)), mask.shape)
    return ops.where(mask, ops.take(ops.pad(ops.flatten(source), (1, 0)), ranks, axis=0), x)


@converts("masked_scatter_backward")
def masked_scatter_gradient(gradient: Value, mask: Value, shape: Sequence[Size]) -> Value:
    taken = masked_select(gradient, mask)
    return ops.reshape(ops.pad(taken, (0, product(shape) - taken.shape[0])), shape)


def _runs(starts: Value, length: Size) -> Value:
    """For each position, the last run that starts at or before it."""
    return ops.searchsorted(starts, ops.iota(length), side="right") - 1


@converts("repeat_interleave.Tensor")
def repeated_positions(counts: Value, total: Size | None) -> Value:
    counts = cast(counts, dtypes.int64)
    length = ops.read_size(ops.maximum(ops.sum(counts), 0)) if total is None else total
    fits = ops.all(counts >= 0) & ops.equal(ops.sum(counts), length)
    positions = _runs(ops.cumulative_sum(counts) - counts, length)
    return asserting(positions, fits, "repeats can't be negative, and must add up to any output_size")


@converts("_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    table: Value,
    indices: Value,
    starts: Value,
    scales_gradients: bool,
    mode: int,
    is_sparse: bool,
    weights: Value | None,
    has_last_end: bool,
    padding: int,
) -> list[Value | None]:
    """`mode` is 0 for sums, 1 for means and 2 for maxima. The last result says which rows held the maxima."""
    rows = widened(embedding(table, indices))
    rows = rows if weights is None else rows * weights[:, None]
    ends = ops.concat([cast(starts, dtypes.int64), ops.size_value(indices.shape[0])[None]])[1:]
    ascend = ops.all(starts <= ends) & ops.all(ops.equal(starts[:1], 0))
    rows = asserting(rows, ascend, "offsets must ascend from 0, and stay within the indices")
    # Padding, and whatever follows the last end, goes to a spare bag.
    spare = starts.shape[0] - has_last_end
    bags = ops.where(ops.equal(indices, padding), spare, _runs(starts, indices.shape[0]))
    counts = ops.index_put(ops.zeros((spare + 1, 1), dtype=dtypes.int64), [bags], 1, combine="sum")
    first = ops.full((spare + 1, table.shape[1]), -math.inf if mode == 2 else 0, dtype=rows.dtype)
    pooled = ops.index_put(first, [bags], rows, combine="max" if mode == 2 else "sum")
    pooled = pooled / cast(counts, rows.dtype) if mode == 1 else pooled
    result = ops.where(counts > 0, pooled, 0)[:-1]
    if mode != 2:
        return [result, None, None, None]
    end, is_maximum = ops.size_value(indices.shape[0]), ops.equal(rows, pooled[bags]) | ops.isnan(rows)
    places = ops.where(is_maximum, ops.iota(indices.shape[0])[:, None], end)
    firsts = ops.index_put(ops.broadcast_to(end, pooled.shape), [bags], places, combine="min")
    return [result, None, None, ops.pad(indices, (0, 1))[firsts[:-1]]]
