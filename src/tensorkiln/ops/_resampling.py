"""Resizing one axis, as gathers.

Coordinates are exact fractions of integers, so no rounding error decides which pixel is nearest.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from tensorkiln.ir.node import Value
from tensorkiln.ops._axes import along
from tensorkiln.ops._elementwise import clip
from tensorkiln.ops._gather import advanced_index
from tensorkiln.ops._operands import cast
from tensorkiln.ops._scalar import add, where
from tensorkiln.ops._views import iota
from tensorkiln.symbolic import Size, maximum, minimum


class Stretch(NamedTuple):
    """An axis goes from `old` to `new` elements. Its scale is `up / down`, which `new` rounds."""

    old: Size
    new: Size
    up: Size
    down: Size


class Line(NamedTuple):
    """Element i of the result lies at `(slope * i + offset) / divisor` in the input."""

    slope: Size
    offset: Size
    divisor: Size


Rounding: TypeAlias = Callable[[Value, Size], Value]  # of a numerator and a divisor
Filter: TypeAlias = Callable[[Value], dict[int, Value]]  # from a place's fraction, its neighbours' weights


def _pytorch_half_pixel(s: Stretch) -> Line:
    return Line(2 * s.down, (s.down - s.up) * minimum(s.new - 1, 1), 2 * s.up)  # a lone element lies at 0


# The names in these two tables are ONNX's.
COORDINATES: dict[str, Callable[[Stretch], Line]] = {
    "half_pixel": lambda s: Line(2 * s.down, s.down - s.up, 2 * s.up),
    "half_pixel_symmetric": lambda s: Line(2 * s.down, s.up * (s.old - 1) - s.down * (s.new - 1), 2 * s.up),
    "pytorch_half_pixel": _pytorch_half_pixel,
    "tf_half_pixel_for_nn": lambda s: Line(2 * s.down, s.down, 2 * s.up),
    "align_corners": lambda s: Line(s.old - 1, 0, maximum(s.new - 1, 1)),
    "asymmetric": lambda s: Line(s.down, 0, s.up),
}

ROUNDINGS: dict[str, Rounding] = {
    "round_prefer_floor": lambda top, divisor: (2 * top + (divisor - 1)) // (2 * divisor),
    "round_prefer_ceil": lambda top, divisor: (2 * top + divisor) // (2 * divisor),
    "floor": lambda top, divisor: top // divisor,
    "ceil": lambda top, divisor: (top + (divisor - 1)) // divisor,
}


def linear_weights(fraction: Value) -> dict[int, Value]:
    return {0: 1 - fraction, 1: fraction}


def cubic_weights(fraction: Value, a: float = -0.75) -> dict[int, Value]:
    """Keys' cubic convolution kernel at the four nearest elements."""

    def near(distance: Value) -> Value:
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1

    def far(distance: Value) -> Value:
        return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a

    return {-1: far(1 + fraction), 0: near(fraction), 1: near(1 - fraction), 2: far(2 - fraction)}


def pick_nearest(x: Value, axis: int, length: Size, line: Line, rounding: Rounding) -> Value:
    return _sample(x, axis, rounding(iota(length) * line.slope + line.offset, line.divisor))


def blend_neighbours(
    x: Value, axis: int, length: Size, line: Line, weigh: Filter, exclude_outside: bool = False
) -> Value:
    """Weighted sums of the elements around each place. Past an end, the last one repeats or is excluded."""
    top = iota(length) * line.slope + line.offset
    below, weights = top // line.divisor, weigh(cast(top % line.divisor, x.dtype) / line.divisor)
    if exclude_outside:
        inside = {shift: (below + shift >= 0) & (below + shift < x.shape[axis]) for shift in weights}
        weights = {shift: where(inside[shift], weight, 0) for shift, weight in weights.items()}
        total = functools.reduce(add, weights.values())
        weights = {shift: weight / total for shift, weight in weights.items()}
    terms = (
        _sample(x, axis, below + shift) * along(weight, axis, x.ndim) for shift, weight in weights.items()
    )
    return functools.reduce(add, terms)


def _sample(x: Value, axis: int, places: Value) -> Value:
    return advanced_index(x, [clip(places, 0, x.shape[axis] - 1)], axis=axis)
