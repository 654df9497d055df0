"""Activations, padding, losses and attention."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from tensorkiln import ops
from tensorkiln.base.errors import ShapeError
from tensorkiln.compat.tvm._conventions import Arguments, lists_sizes, ndim_of
from tensorkiln.compat.tvm._definition import define, operator
from tensorkiln.compat.tvm._operators.common import check_choice, check_rank, in_dtype, per_channel
from tensorkiln.compat.tvm._parameters import AnyRanked, AnyTensor, Floats, Indices, Ints, Ranked, Tensor
from tensorkiln.compat.tvm.error import InternalError
from tensorkiln.ir import Value
from tensorkiln.ops._operands import as_axis
from tensorkiln.ops._requirements import requiring_shape, with_rank
from tensorkiln.symbolic import equal

_layer = functools.partial(operator, "nn")
_activation = _layer(like=("data",))


def _of_floats(function: Callable[[Value], Value]) -> Callable[..., Value]:
    def translate(data: Floats) -> Value:
        return function(data)

    return translate


for _name in ("gelu", "selu", "silu"):
    define(f"nn.{_name}", _of_floats(getattr(ops, _name)), like=("data",))


@_activation
def relu(data: Tensor) -> Value:
    return ops.maximum(data, 0)


@_activation
def gelu_tanh(data: Floats) -> Value:
    return ops.gelu(data, approximate="tanh")


@_activation
def leakyrelu(data: Floats, alpha: float = 0.01) -> Value:
    return ops.leaky_relu(data, negative_slope=alpha)


@_activation
def softplus(data: Floats, beta: float = 1.0, threshold: float = 20.0) -> Value:
    return ops.softplus(data, beta=beta, threshold=threshold)


@_activation
def prelu(data: Floats, alpha: AnyTensor, axis: int = 1) -> Value:
    """`alpha` has a slope for each position on the axis, or one for all."""
    axis = as_axis(axis, data)
    slopes = ops.broadcast_to(in_dtype(ops.flatten(alpha), data.dtype), (data.shape[axis],))
    return ops.where(data > 0, data, data * per_channel(slopes, data, axis, "alpha"))


@_activation
def softmax(data: Floats, axis: int = -1) -> Value:
    return ops.softmax(data, axis=axis)


@_activation
def log_softmax(data: Floats, axis: int = -1) -> Value:
    return ops.log_softmax(data, axis=axis)


@_layer(like=("data", "data"))
def dropout(data: Tensor, rate: float = 0.5) -> Sequence[Value]:
    """As at inference: the data, and a mask that keeps all of it."""
    return data, ops.ones_like(data)


def _check_widths(arguments: Arguments) -> None:
    if len(arguments.pad_width) != 2 * ndim_of(arguments.data):
        raise InternalError(f"each axis of {arguments.data.ty} needs two widths, not {arguments.pad_width}")


@_layer(check=_check_widths)
def pad(data: Tensor, pad_width: Ints, pad_mode: str = "constant", pad_value: float = 0.0) -> Value:
    """`pad_width` has the widths before and after the first axis, then the second, and so on."""
    last_first = [
        width for axis in reversed(range(data.ndim)) for width in pad_width[2 * axis : 2 * axis + 2]
    ]
    return ops.pad(data, last_first, pad_mode, ops.asarray(pad_value, dtype="float64"))


def _check_shuffle(arguments: Arguments) -> None:
    factor, shape = arguments.upscale_factor, arguments.data.ty._core.shape
    if factor < 1 or ndim_of(arguments.data) < 3:
        raise InternalError(
            f"a positive factor and three axes are needed, not {factor} and {arguments.data.ty}"
        )
    if isinstance(shape, tuple) and equal(shape[-3] % factor**2, 0).is_impossible:
        raise InternalError(f"the square of {factor} must divide the channels of {arguments.data.ty}")


@_layer(check=_check_shuffle)
def pixel_shuffle(data: Tensor, upscale_factor: int) -> Value:
    *batch, channels, height, width = data.shape
    factor, left = upscale_factor, channels // upscale_factor**2
    split = ops.reshape(data, (*batch, left, factor, factor, height, width))
    return ops.reshape(
        ops.moveaxis(split, (-4, -3), (-3, -1)), (*batch, left, height * factor, width * factor)
    )


@_layer(keeps_variable=True)
def batch_flatten(data: Tensor) -> Value:
    return ops.flatten(with_rank(data, at_least=2), 1)


@_layer(needs_one_device=True)
def cross_entropy_with_logits(predictions: Tensor, labels: Tensor) -> Value:
    """`-sum(labels * predictions)`, divided by the size of the batch if there is one."""
    total = -ops.sum(predictions * requiring_shape(labels, predictions.shape, "the labels"))
    return in_dtype(total / predictions.shape[0] if predictions.ndim > 1 else total, predictions.dtype)


@_layer(
    needs_one_device=True,
    is_exact=lambda arguments: lists_sizes(arguments.predictions),
    is_rankless=lambda arguments: arguments.reduction == "none" and ndim_of(arguments.predictions) < 0,
    prepare=lambda arguments: check_choice(
        "reduction", arguments.reduction, ("none", "sum", "mean"), is_malformed=True
    ),
)
def nll_loss(
    predictions: Tensor,
    targets: Indices,
    weights: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
) -> Value:
    """The classes are on axis 1 of the predictions, or on their only one."""
    scores = ops.moveaxis(with_rank(predictions, at_least=1), min(predictions.ndim - 1, 1), -1)
    targets = ops.reshape(
        requiring_shape(in_dtype(targets, "int64"), scores.shape[:-1], "the targets"), scores.shape[:-1]
    )
    counts = ops.not_equal(targets, ignore_index)
    classes = ops.where(counts, targets, 0)
    shares = in_dtype(counts, scores.dtype)
    if weights is not None:
        shares = shares * requiring_shape(weights, scores.shape[-1:], "the weights")[classes]
    losses = ops.where(counts, -ops.gather(scores, -1, classes[..., None])[..., 0] * shares, 0)
    if reduction == "none":
        return losses
    return in_dtype(
        ops.sum(losses) / ops.sum(shares) if reduction == "mean" else ops.sum(losses), scores.dtype
    )


@_layer()
def attention(
    query: Ranked,
    key: AnyRanked,
    value: AnyRanked,
    bias: AnyTensor | None = None,
    scale: float | None = None,
    causal_mask: str | None = None,
    window_size: int | None = None,
) -> Value:
    """On tensors `[batch, length, heads, width]`. A causal mask starts "TopLeft" or ends "BottomRight"."""
    for role, x in {"the query": query, "the key": key, "the value": value}.items():
        check_rank(x, 4, role)
    q, k, v = (ops.moveaxis(in_dtype(x, query.dtype), 1, 2) for x in (query, key, value))
    if causal_mask is not None:
        check_choice("causal_mask", causal_mask, ("TopLeft", "BottomRight"))
    elif window_size is not None:
        raise ShapeError("a window needs a causal mask")
    is_plainly_causal = causal_mask == "TopLeft" and window_size is None
    if causal_mask is not None and not is_plainly_causal:
        lead = k.shape[2] - q.shape[2] if causal_mask == "BottomRight" else 0
        ages = ops.iota(q.shape[2])[:, None] + lead - ops.iota(k.shape[2])
        visible = ages >= 0 if window_size is None else (ages >= 0) & (ages < window_size)
        bias = visible if bias is None else ops.where(visible, bias, float("-inf"))
    attended = ops.scaled_dot_product_attention(q, k, v, bias, is_plainly_causal, scale, enable_gqa=True)
    return ops.moveaxis(ops.broadcast_to(attended, (*q.shape[:3], v.shape[3])), 2, 1)
