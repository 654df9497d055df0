"""The decompositions that only `torch.compile` needs: optimisers' operators on lists, dropout, the
gradients of embedding bags, and guards on convolutions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tensorkiln import ops
from tensorkiln.driver import api
from tensorkiln.frontends.torch.decompositions import Table, decompositions
from tensorkiln.frontends.torch.registry import converts
from tensorkiln.ir import Graph, Value
from tensorkiln.ir.leaves import input
from tensorkiln.symbolic import Size

_SAME_NAME = "abs add clamp_max clamp_min div exp lerp log max mul neg pow reciprocal rsqrt sign sqrt sub"
_FOR_EACH: dict[str, Callable[..., Any]] = {
    **{name: getattr(torch, name) for name in _SAME_NAME.split()},
    "addcdiv": lambda x, a, b, value=1: x + value * (a / b),
    "addcmul": lambda x, a, b, value=1: x + value * a * b,
    "copy": torch.ops.aten.copy,
    "maximum": torch.clamp_min,
    "minimum": torch.clamp_max,
    "norm": torch.linalg.vector_norm,
    "zero": torch.zeros_like,
}


def _for_each(function: Callable[..., Any], *args: Any, **kwargs: Any) -> list[torch.Tensor]:
    count = max(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = (
        arg
        if isinstance(arg, list | tuple) or (isinstance(arg, torch.Tensor) and arg.ndim)
        else [arg] * count
        for arg in args
    )
    return [function(*row, **kwargs) for row in zip(*columns, strict=True)]


@functools.cache
def _drawing() -> Callable[..., Any]:
    seed, model = input("seed", (), "int64"), input("model", ("count", 0), "bool")
    return api.compile(Graph([seed, model], {"drawn": _uniform(seed, model.shape[:1])}))


@torch.library.custom_op("tensorkiln::uniform", mutates_args=())
def uniform(seed: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """The same numbers for the same seed in an engine or outside one."""
    model = torch.empty(torch.Size(shape).numel(), 0, dtype=torch.bool)
    return torch.tensor(_drawing()(seed.cpu(), model), device=seed.device).reshape(shape)


uniform.register_fake(lambda seed, shape: seed.new_empty(shape, dtype=torch.float32))


@converts("tensorkiln::uniform")
def _uniform(seed: Value, shape: Sequence[Size]) -> Value:
    return ops.random_uniform(tuple(shape), seed=seed)


def _dropout(x: torch.Tensor, rate: float, is_training: bool | None) -> Any:
    """Only its seed is random, so activation checkpointing saves that and computes the rest again."""
    if is_training is False:
        return NotImplemented
    kept = uniform(torch.randint(2**62, (), device=x.device), x.shape) >= rate
    return x * kept * (0.0 if rate == 1 else 1 / (1 - rate)), kept


def _fix_convolutions_steps(*arguments: Any) -> Any:
    """It only leaves guards. Dynamo may make any integer symbolic, but our kernels' steps are constants."""
    *_, strides, _, dilations, _, _, groups = arguments
    for step in (*strides, *dilations, groups):
        int(step)
    return NotImplemented


def _bags(indices: torch.Tensor, starts: torch.Tensor, count: int, padding: int) -> torch.Tensor:
    """Each index's bag. Padding, and whatever follows the last of `count` bags, goes to a spare one."""
    places = torch.arange(indices.shape[0], device=indices.device)
    return torch.where(indices == padding, count, torch.searchsorted(starts, places, right=True) - 1)


def _with_spare_row(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pad(x, (0, 0, 0, 1))


def _bag_table_gradient(
    gradient: torch.Tensor,
    indices: torch.Tensor,
    starts: torch.Tensor,
    unused_bags: torch.Tensor,
    unused_counts: torch.Tensor,
    maxima: torch.Tensor,
    rows: int,
    scales_gradients: bool,
    mode: int,
    is_sparse: bool,
    weights: torch.Tensor | None,
    padding: int = -1,
) -> Any:
    """The bags are worked out again, since PyTorch's own kernels fill in those results only sometimes."""
    if is_sparse or scales_gradients:
        return NotImplemented
    bags, table = (
        _bags(indices, starts, gradient.shape[0], padding),
        gradient.new_zeros(rows, gradient.shape[1]),
    )
    counts = bags.new_zeros(gradient.shape[0] + 1).index_add(0, bags, torch.ones_like(bags))[:-1, None]
    if mode == 2:
        return table.scatter_add(0, maxima.long(), torch.where(counts > 0, gradient, 0))
    shares = _with_spare_row(gradient / counts.clamp(min=1) if mode == 1 else gradient)[bags]
    if weights is not None:
        shares = shares * torch.where(bags < gradient.shape[0], weights, 0)[:, None]
    return table.index_add(0, indices, shares)


def _bag_weights_gradient(
    gradient: torch.Tensor,
    table: torch.Tensor,
    indices: torch.Tensor,
    starts: torch.Tensor,
    unused_bags: torch.Tensor,
    mode: int,
    padding: int = -1,
) -> torch.Tensor:
    bags = _bags(indices, starts, gradient.shape[0], padding)
    return torch.where(bags < gradient.shape[0], (_with_spare_row(gradient)[bags] * table[indices]).sum(1), 0)


@functools.cache
def decompositions_for_compile() -> Table:
    table: Table = {
        torch.ops.aten.convolution.default: _fix_convolutions_steps,
        torch.ops.aten.native_dropout.default: _dropout,
        torch.ops.aten._embedding_bag_backward.default: _bag_table_gradient,
        torch.ops.aten._embedding_bag_per_sample_weights_backward.default: _bag_weights_gradient,
    }
    for name, function in _FOR_EACH.items():
        packet = getattr(torch.ops.aten, f"_foreach_{name}")
        overloads = (getattr(packet, overload) for overload in packet.overloads())
        table |= {op: functools.partial(_for_each, function) for op in overloads if not op._schema.is_mutable}
    return decompositions() | table
