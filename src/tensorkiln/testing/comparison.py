"""Comparing two arrays, and saying where they differ most."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import Array

# Relative and absolute. Other dtypes must be exact.
_TOLERANCES = {
    dtypes.float64: (1e-10, 1e-10),
    dtypes.float32: (1e-5, 1e-5),
    dtypes.float16: (2e-3, 2e-3),
    dtypes.bfloat16: (1.6e-2, 1.6e-2),
}


def assert_close(
    got: Any, want: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = True
) -> None:
    """Raise AssertionError unless dtypes and shapes are equal and `|got - want| <= atol + rtol * |want|`.

    The tolerances default to ones that suit the dtype. An infinity is close only to itself.
    """
    __tracebackhide__ = True
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        raise AssertionError(f"got {got.dtype}{list(got.shape)}, but want {want.dtype}{list(want.shape)}")
    if np.array_equal(got, want):  # spares large arrays the copies in float64
        return
    usual_rtol, usual_atol = _TOLERANCES.get(want.dtype, (0.0, 0.0))
    rtol, atol = usual_rtol if rtol is None else rtol, usual_atol if atol is None else atol
    with np.errstate(all="ignore"):
        errors, allowed = _distances(got, want), atol + rtol * np.abs(want.astype(np.float64))
        same = (got == want) | (equal_nan & (got != got) & (want != want))
        bad = ~(same | (np.isfinite(errors) & (errors <= allowed)))
        if not bad.any():
            return
        excess = np.where(bad, np.nan_to_num(errors - allowed, nan=np.inf, posinf=np.inf), -np.inf)
    worst = np.unravel_index(np.argmax(excess), got.shape)
    raise AssertionError(
        f"{np.count_nonzero(bad)} of {got.size} elements differ (rtol {rtol:g}, atol {atol:g}). "
        f"The worst is {list(map(int, worst))}: got {got[worst]!s}, want {want[worst]!s}, "
        f"off by {errors[worst]:.3g}"
    )


def _distances(a: Array, b: Array) -> Array:
    if a.dtype in dtypes.INTEGERS:  # float64 can't tell large ones apart
        gaps = np.maximum(a, b).astype(np.uint64) - np.minimum(a, b).astype(np.uint64)
        return np.asarray(gaps, np.float64)
    return np.asarray(np.abs(a.astype(np.float64) - b.astype(np.float64)))
