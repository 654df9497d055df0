"""Resize, one axis after another, as gathers.

Coordinates are exact fractions of integers, so no rounding error decides which pixel is nearest.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.errors import InvalidValueError, ModelError, UnsupportedError
from tensorkiln.frontends.onnx.converters.arguments import along, axes_of, cast, choose, require_length
from tensorkiln.frontends.onnx.registry import Floats, Ints, Sizes, converts
from tensorkiln.ir import Value
from tensorkiln.symbolic import Size, maximum, minimum


class _Stretch(NamedTuple):
    """An axis goes from `old` to `new` elements. Its scale is `up / down`, which `new` rounds."""

    old: Size
    new: Size
    up: Size
    down: Size


class _Line(NamedTuple):
    """Element i of the result lies at `(slope * i + offset) / divisor` in the input."""

    slope: Size
    offset: Size
    divisor: Size


def _pytorch_half_pixel(s: _Stretch) -> _Line:
    return _Line(2 * s.down, (s.down - s.up) * minimum(s.new - 1, 1), 2 * s.up)  # a lone element lies at 0


_COORDINATES: dict[str, Callable[[_Stretch], _Line]] = {
    "half_pixel": lambda s: _Line(2 * s.down, s.down - s.up, 2 * s.up),
    "half_pixel_symmetric": lambda s: _Line(2 * s.down, s.up * (s.old - 1) - s.down * (s.new - 1), 2 * s.up),
    "pytorch_half_pixel": _pytorch_half_pixel,
    "tf_half_pixel_for_nn": lambda s: _Line(2 * s.down, s.down, 2 * s.up),
    "align_corners": lambda s: _Line(s.old - 1, 0, maximum(s.new - 1, 1)),
    "asymmetric": lambda s: _Line(s.down, 0, s.up),
}

_ROUNDINGS: dict[str, Callable[[Value, Size], Value]] = {
    "round_prefer_floor": lambda top, divisor: (2 * top + (divisor - 1)) // (2 * divisor),
    "round_prefer_ceil": lambda top, divisor: (2 * top + divisor) // (2 * divisor),
    "floor": lambda top, divisor: top // divisor,
    "ceil": lambda top, divisor: (top + (divisor - 1)) // divisor,
}


@converts("Upsample", "Resize")
def upsample(x: Value, scales: Floats, *, mode: str = "nearest") -> Value:
    require_length(x.ndim, scales=scales)
    for axis, scale in enumerate(scales):
        rounding = "floor" if scale >= 1 else "ceil"
        x = resize(
            x,
            None,
            [scale],
            axes=[axis],
            mode=mode,
            coordinate_transformation_mode="asymmetric",
            nearest_mode=rounding,
        )
    return x


@converts("Resize", since=11)
def resize(
    x: Value,
    roi: Value
    | None = None,  # this and extrapolation_value concern only tf_crop_and_resize, which is refused
    scales: Floats = (),
    sizes: Sizes = (),
    *,
    antialias: int = 0,
    axes: Ints | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    choose("antialias", antialias, {0: "off"})
    locate = choose("coordinate_transformation_mode", coordinate_transformation_mode, _COORDINATES)
    rounding = choose("nearest_mode", nearest_mode, _ROUNDINGS)
    cubic = functools.partial(_cubic_weights, a=cubic_coeff_a)
    weigh = choose("mode", mode, {"nearest": None, "linear": _linear_weights, "cubic": cubic})
    if weigh is not None and x.dtype not in dtypes.FLOATS:
        raise UnsupportedError(f"{x.dtype} can be resized only with mode = 'nearest'")
    axes = axes_of(x, axes)
    stretches = _stretches([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    result = x if weigh is None else cast(x, dtypes.computed_as(x.dtype))
    for axis, stretch in zip(axes, stretches, strict=True):
        if stretch.up == stretch.down:
            continue
        slope, offset, divisor = locate(stretch)
        top = ops.iota(stretch.new) * slope + offset
        if weigh is None:
            result = _sample(result, axis, rounding(top, divisor))
        else:
            fraction = cast(top % divisor, result.dtype) / divisor
            result = _blend(result, axis, top // divisor, weigh(fraction), bool(exclude_outside))
    return cast(result, x.dtype)


def _stretches(olds: Sizes, scales: Floats, sizes: Sizes, policy: str) -> list[_Stretch]:
    if bool(scales) == bool(sizes):
        raise ModelError("exactly one of 'scales' and 'sizes' must be given")
    if scales:
        require_length(len(olds), scales=scales)
        ratios = [_as_fraction(scale).as_integer_ratio() for scale in scales]
        return [
            _Stretch(old, old * up // down, up, down) for old, (up, down) in zip(olds, ratios, strict=True)
        ]
    require_length(len(olds), sizes=sizes)
    pairs = list(zip(sizes, olds, strict=True))
    pick = choose(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    )
    if pick is None:
        return [_Stretch(old, new, new, old) for new, old in pairs]
    fractions = [
        Fraction(new, old) for new, old in pairs if isinstance(new, int) and isinstance(old, int) and old
    ]
    if len(fractions) < len(pairs):
        raise UnsupportedError(f"keep_aspect_ratio_policy = {policy!r} needs constant sizes")
    up, down = pick(fractions).as_integer_ratio()
    return [_Stretch(old, (2 * old * up + down) // (2 * down), up, down) for old in olds]


def _as_fraction(scale: float) -> Fraction:
    """The simple fraction that a float32 was rounded from, so that 10 * 0.7 is 7 and not 6.99."""
    if not 0 < scale < math.inf:
        raise InvalidValueError(f"a scale must be positive, not {scale}")
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == scale else Fraction(scale)


def _sample(x: Value, axis: int, places: Value) -> Value:
    return ops.take(x, ops.minimum(ops.maximum(places, 0), x.shape[axis] - 1), axis=axis)


def _linear_weights(fraction: Value) -> dict[int, Value]:
    return {0: 1 - fraction, 1: fraction}


def _cubic_weights(fraction: Value, a: float) -> dict[int, Value]:
    """Keys' cubic convolution kernel at the four nearest elements."""

    def near(distance: Value) -> Value:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1

    def far(distance: Value) -> Value:
        return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a

    return {-1: far(1 + fraction), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def _blend(x: Value, axis: int, below: Value, weights: dict[int, Value], exclude_outside: bool) -> Value:
    """The weighted sum of the elements at `below + shift`, for each shift in `weights`."""
    if exclude_outside:
        inside = {shift: (below + shift >= 0) & (below + shift < x.shape[axis]) for shift in weights}
        weights = {shift: ops.where(inside[shift], weight, 0) for shift, weight in weights.items()}
        total = functools.reduce(ops.add, weights.values())
        weights = {shift: weight / total for shift, weight in weights.items()}
    terms = (
        _sample(x, axis, below + shift) * along(weight, axis, x.ndim) for shift, weight in weights.items()
    )
    return functools.reduce(ops.add, terms)
