"""Resize and Upsample, one axis after another."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import TypeAlias

import numpy as np

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.errors import InvalidValueError, ModelError
from tensorkiln.frontends.onnx.converters.arguments import (
    along,
    cast,
    choose,
    from_real,
    require_length,
    to_real,
)
from tensorkiln.frontends.onnx.registry import Floats, Ints, Sizes, converts
from tensorkiln.frontends.shape_tensors.folding import Folder
from tensorkiln.ir import Value
from tensorkiln.ops._operands import as_axes
from tensorkiln.ops._requirements import requiring_shape
from tensorkiln.ops._resampling import (
    COORDINATES,
    ROUNDINGS,
    Stretch,
    blend_neighbours,
    blend_widely,
    cropped_places,
    cubic_weights,
    linear_weights,
    pick_nearest,
)
from tensorkiln.symbolic import Size, at_least, maximum, minimum, product, provably

Ratio: TypeAlias = "tuple[Size, Size]"
_CROP = "tf_crop_and_resize"


@converts("Upsample")
def upsample_by_attribute(x: Value, *, scales: Floats, mode: str = "nearest", folder: Folder) -> Value:
    return upsample(x, ops.constant(scales, dtypes.float32), mode=mode, folder=folder)


@converts("Upsample", "Resize", since=9)
def upsample(x: Value, scales: Value, *, mode: str = "nearest", folder: Folder) -> Value:
    weigh = choose("mode", mode, {"nearest": None, "linear": linear_weights, "bilinear": linear_weights})
    result = x if weigh is None else to_real(x)
    for axis, stretch in enumerate(_scaled(x.shape, _ratios(scales, folder))):
        if stretch.up == stretch.down:
            continue
        places = COORDINATES["asymmetric"](stretch).places(stretch.new)
        if weigh is None:  # it rounds down, but up on an axis that shrinks
            shrinks = minimum(maximum(stretch.down - stretch.up, 0), 1)
            places = places._replace(top=places.top + shrinks * (places.divisor - 1))
            result = pick_nearest(result, axis, places, ROUNDINGS["floor"])
        else:
            result = blend_neighbours(result, axis, places, weigh)
    return from_real(result, x.dtype)


@converts("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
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
    folder: Folder,
) -> Value:
    locate = choose(
        "coordinate_transformation_mode", coordinate_transformation_mode, {**COORDINATES, _CROP: None}
    )
    rounding = choose("nearest_mode", nearest_mode, ROUNDINGS)
    cubic = functools.partial(cubic_weights, a=cubic_coeff_a)
    weigh = choose("mode", mode, {"nearest": None, "linear": linear_weights, "cubic": cubic})
    axes, ratios = as_axes(axes, x), [] if scales is None else _ratios(scales, folder)
    if bool(ratios) == bool(sizes):
        raise ModelError("exactly one of 'scales' and 'sizes' must be given")
    olds = [x.shape[axis] for axis in axes]
    stretches = _scaled(olds, ratios) if ratios else _fitted(olds, sizes, keep_aspect_ratio_policy)
    result, insides = x if weigh is None else to_real(x), []
    for number, (axis, stretch) in enumerate(zip(axes, stretches, strict=True)):
        ends = None if locate else _crop_ends(roi, len(axes))[number :: len(axes)]
        if stretch.up == stretch.down and (ends is None or _is_whole_axis(folder.fold(ends))):
            continue
        if ends is None:
            places = COORDINATES[coordinate_transformation_mode](stretch).places(stretch.new)
        else:
            places, inside = cropped_places(stretch, ends[0], ends[1])
            insides.append(along(inside, axis, x.ndim))
        if weigh is None:
            result = pick_nearest(result, axis, places, rounding)
        elif antialias and not provably(at_least(stretch.up, stretch.down)):
            result = blend_widely(result, axis, places, weigh, stretch, bool(exclude_outside))
        else:
            result = blend_neighbours(result, axis, places, weigh, bool(exclude_outside))
    for inside in insides:
        result = ops.where(inside, result, cast(ops.constant(extrapolation_value), result.dtype))
    return from_real(result, x.dtype)


def _crop_ends(roi: Value | None, count: int) -> Value:
    if roi is None:
        raise ModelError(f"{_CROP} needs the input 'roi'")
    return to_real(requiring_shape(roi, (2 * count,), "'roi'"))


def _is_whole_axis(ends: Value) -> bool:
    return ends.op is ops.constant and ends.attrs["value"].tolist() == [0, 1]


def _scaled(olds: Sizes, ratios: Sequence[Ratio]) -> list[Stretch]:
    require_length(len(olds), scales=ratios)
    return [
        Stretch(old, up if old == down else old * up // down, up, down)
        for old, (up, down) in zip(olds, ratios, strict=True)
    ]


def _fitted(olds: Sizes, sizes: Sizes, policy: str) -> list[Stretch]:
    require_length(len(olds), sizes=sizes)
    pick = choose(
        "keep_aspect_ratio_policy", policy, {"stretch": None, "not_larger": minimum, "not_smaller": maximum}
    )
    if pick is None:
        return [Stretch(old, new, new, old) for new, old in zip(sizes, olds, strict=True)]
    # Over a common denominator, the scales can be compared as sizes.
    ups = [new * product([*olds[:number], *olds[number + 1 :]]) for number, new in enumerate(sizes)]
    up, down = functools.reduce(pick, ups), maximum(product(olds), 1)
    return [Stretch(old, (2 * old * up + down) // (2 * down), up, down) for old in olds]


def _ratios(scales: Value, folder: Folder) -> list[Ratio]:
    """Exporters state a wanted size as the scale `float(new) / float(old)`, so that is followed exactly."""
    if 0 in scales.shape:
        return []
    if scales.op is ops.concat and scales.ndim == 1:
        return [ratio for piece in scales.args for ratio in _ratios(piece, folder)]
    if scales.op is ops.reshape:
        return _ratios(scales.args[0], folder)
    if scales.op is ops.divide and all(each.shape == scales.shape for each in scales.args):
        ups, downs = (_whole_numbers(each, folder) for each in scales.args)
        if ups and downs:
            return list(zip(ups, downs, strict=True))
    return [_as_fraction(scale).as_integer_ratio() for scale in folder.read(scales, "Floats", "scales")]


def _whole_numbers(x: Value, folder: Folder) -> Sizes:
    """The sizes that these floats were cast from, if they were."""
    if x.op is ops.astype and x.args[0].dtype in dtypes.INTEGERS:
        return tuple(folder.read(x.args[0], "Sizes", "scales"))
    numbers = x.attrs["value"].ravel().tolist() if x.op is ops.constant else []
    return list(map(int, numbers)) if all(each > 0 and each % 1 == 0 for each in numbers) else []


def _as_fraction(scale: float) -> Fraction:
    """The simple fraction that a float32 was rounded from, so that 10 * 0.7 is 7 and not 6.99."""
    if not 0 < scale < math.inf:
        raise InvalidValueError(f"a scale must be positive, not {scale}")
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == scale else Fraction(scale)
