"""Convolution and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.errors import InvalidValueError, ShapeError, UnsupportedError
from tensorkiln.frontends.onnx.converters.arguments import cast, choose, require_length, require_rank
from tensorkiln.frontends.onnx.registry import Ints, Sizes, converts
from tensorkiln.ir import Value
from tensorkiln.symbolic import Size, ceil_div, maximum, product

Padding = list[tuple[Size, Size]]
_PADS_TO_SAME = {"NOTSET": False, "VALID": False, "SAME_UPPER": True, "SAME_LOWER": True}


class _Window(NamedTuple):
    spans: list[Size]  # from the first tap to the last
    strides: Ints
    dilations: Ints
    padding: Padding


def _given_window(x: Value, kernel: Sizes, strides: Ints, dilations: Ints, pads: Ints) -> _Window:
    require_rank(x, 3)
    rank = x.ndim - 2
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0] * 2 * rank
    require_length(rank, kernel_shape=kernel, strides=strides, dilations=dilations)
    require_length(2 * rank, pads=pads)
    if min(*strides, *dilations) < 1:
        raise InvalidValueError(f"strides and dilations must be positive, not {strides}, {dilations}")
    spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
    return _Window(spans, strides, dilations, list(zip(pads[:rank], pads[rank:], strict=True)))


def _halves(totals: Sequence[Size], auto_pad: str) -> Padding:
    pairs = [(total // 2, total - total // 2) for total in totals]
    return pairs if auto_pad == "SAME_UPPER" else [(more, less) for less, more in pairs]


def _window(x: Value, kernel: Sizes, strides: Ints, dilations: Ints, pads: Ints, auto_pad: str) -> _Window:
    window = _given_window(x, kernel, strides, dilations, pads if auto_pad == "NOTSET" else ())
    if not choose("auto_pad", auto_pad, _PADS_TO_SAME):
        return window
    axes = zip(x.shape[2:], window.spans, window.strides, strict=True)
    totals = [maximum((ceil_div(size, stride) - 1) * stride + span - size, 0) for size, span, stride in axes]
    return window._replace(padding=_halves(totals, auto_pad))


def _kernel_of(weight: Value, kernel_shape: Ints) -> Sizes:
    kernel = weight.shape[2:]
    if any(
        isinstance(size, int) and size != given for size, given in zip(kernel, kernel_shape, strict=False)
    ):
        raise ShapeError(f"kernel_shape is {list(kernel_shape)}, but the weight is {weight.type}")
    return kernel


@converts("Conv")
def conv(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = _window(x, _kernel_of(weight, kernel_shape), strides, dilations, pads, auto_pad)
    return ops.conv(x, weight, bias, window.strides, window.padding, window.dilations, group)


@converts("ConvTranspose")
def conv_transpose(
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = _given_window(
        x, _kernel_of(weight, kernel_shape), strides, dilations, pads if auto_pad == "NOTSET" else ()
    )
    sizes, padding = x.shape[2:], window.padding
    extras = output_padding or [0] * len(sizes)
    require_length(len(sizes), output_padding=extras)
    if choose("auto_pad", auto_pad, _PADS_TO_SAME) or output_shape:
        stretched = [size * stride for size, stride in zip(sizes, window.strides, strict=True)]
        wanted: Sizes = output_shape[-len(sizes) :] if output_shape else stretched
        require_length(len(sizes), output_shape=wanted)
        axes = zip(sizes, window.strides, window.spans, extras, wanted, strict=True)
        surplus = [(size - 1) * stride + span + extra - goal for size, stride, span, extra, goal in axes]
        # An output that is larger than the windows reach grows at its end.
        halves = _halves([maximum(each, 0) for each in surplus], auto_pad)
        padding = [(before, total - before) for (before, _), total in zip(halves, surplus, strict=True)]
    return ops.conv_transpose(x, weight, bias, window.strides, padding, extras, group, window.dilations)


@converts("MaxPool")
def max_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    storage_order: int = 0,  # concerns only the output of indices, which is refused
    strides: Ints = (),
) -> Value:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    return ops.max_pool(x, kernel_shape, window.strides, window.padding, window.dilations, bool(ceil_mode))


@converts("AveragePool")
def average_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        # ONNX's reference counts the taps past the padding, and ONNX Runtime doesn't.
        raise UnsupportedError("with dilations, ceil_mode and count_include_pad have no agreed meaning")
    return ops.avg_pool(
        x,
        kernel_shape,
        window.strides,
        window.padding,
        ceil_mode=bool(ceil_mode),
        count_include_pad=bool(count_include_pad),
        dilation=window.dilations,
    )


@converts("LpPool")
def lp_pool(
    x: Value,
    *,
    kernel_shape: Ints,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Ints = (),
    p: int = 2,
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    window = _window(x, kernel_shape, strides, dilations, pads, auto_pad)
    choose("ceil_mode", ceil_mode, {0: "round down"})
    means = ops.avg_pool(
        _powers(x, p), kernel_shape, window.strides, window.padding, dilation=window.dilations
    )
    return cast((means * product(kernel_shape)) ** (1 / p), x.dtype)


def _powers(x: Value, p: int) -> Value:
    if p < 1:
        raise InvalidValueError(f"p must be positive, not {p}")
    return abs(cast(x, dtypes.computed_as(x.dtype))) ** p


def _space(x: Value) -> tuple[int, ...]:
    require_rank(x, 2)
    return tuple(range(2, x.ndim))


@converts("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return ops.mean(x, axis=_space(x), keepdims=True)


@converts("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return ops.reduce(x, "max", _space(x))


@converts("GlobalLpPool")
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    return cast(ops.reduce(_powers(x, p), "sum", _space(x)) ** (1 / p), x.dtype)
