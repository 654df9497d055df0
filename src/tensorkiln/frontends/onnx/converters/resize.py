"""Resize and Upsample, one axis after another."""

from __future__ import annotations

import functools
import math
from fractions import Fraction

import numpy as np

from tensorkiln.base import dtypes
from tensorkiln.base.errors import InvalidValueError, ModelError, UnsupportedError
from tensorkiln.frontends.onnx.converters.arguments import axes_of, cast, choose, require_length
from tensorkiln.frontends.onnx.registry import Floats, Ints, Sizes, converts
from tensorkiln.ir import Value
from tensorkiln.ops._resampling import (
    COORDINATES,
    ROUNDINGS,
    Stretch,
    blend_neighbours,
    cubic_weights,
    linear_weights,
    pick_nearest,
)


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
    locate = choose("coordinate_transformation_mode", coordinate_transformation_mode, COORDINATES)
    rounding = choose("nearest_mode", nearest_mode, ROUNDINGS)
    cubic = functools.partial(cubic_weights, a=cubic_coeff_a)
    weigh = choose("mode", mode, {"nearest": None, "linear": linear_weights, "cubic": cubic})
    if weigh is not None and x.dtype not in dtypes.FLOATS:
        raise UnsupportedError(f"{x.dtype} can be resized only with mode = 'nearest'")
    axes = axes_of(x, axes)
    stretches = _stretches([x.shape[axis] for axis in axes], scales, sizes, keep_aspect_ratio_policy)
    result = x if weigh is None else cast(x, dtypes.computed_as(x.dtype))
    for axis, stretch in zip(axes, stretches, strict=True):
        if stretch.up == stretch.down:
            continue
        if weigh is None:
            result = pick_nearest(result, axis, stretch.new, locate(stretch), rounding)
        else:
            result = blend_neighbours(
                result, axis, stretch.new, locate(stretch), weigh, bool(exclude_outside)
            )
    return cast(result, x.dtype)


def _stretches(olds: Sizes, scales: Floats, sizes: Sizes, policy: str) -> list[Stretch]:
    if bool(scales) == bool(sizes):
        raise ModelError("exactly one of 'scales' and 'sizes' must be given")
    if scales:
        require_length(len(olds), scales=scales)
        ratios = [_as_fraction(scale).as_integer_ratio() for scale in scales]
        return [
            Stretch(old, old * up // down, up, down) for old, (up, down) in zip(olds, ratios, strict=True)
        ]
    require_length(len(olds), sizes=sizes)
    pairs = list(zip(sizes, olds, strict=True))
    pick = choose(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": min, "not_smaller": max}
    )
    if pick is None:
        return [Stretch(old, new, new, old) for new, old in pairs]
    fractions = [
        Fraction(new, old) for new, old in pairs if isinstance(new, int) and isinstance(old, int) and old
    ]
    if len(fractions) < len(pairs):
        raise UnsupportedError(f"keep_aspect_ratio_policy = {policy!r} needs constant sizes")
    up, down = pick(fractions).as_integer_ratio()
    return [Stretch(old, (2 * old * up + down) // (2 * down), up, down) for old in olds]


def _as_fraction(scale: float) -> Fraction:
    """The simple fraction that a float32 was rounded from, so that 10 * 0.7 is 7 and not 6.99."""
    if not 0 < scale < math.inf:
        raise InvalidValueError(f"a scale must be positive, not {scale}")
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == scale else Fraction(scale)
