"""Elementwise operations with their references and operands, for any way of running them.

A test runs `case.op` on `case.operands()`, and gives the result and the operands to `case.check`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import DType

SAMPLES = 2000  # from each distribution
ULP_LIMIT = {dtypes.float32: 4, dtypes.float64: 8}
FLOATS = (dtypes.float32, dtypes.float64)
INTEGERS = tuple(sorted(dtypes.INTEGERS, key=str))

Sampler = Callable[[np.random.Generator, DType], tuple[np.ndarray, ...]]


@dataclass(frozen=True)
class Case:
    op: str
    dtype: DType
    reference: Callable[..., np.ndarray]
    sampler: Sampler
    ulps: float = 0  # 0 asks for equality
    signed_zeros: bool = True

    def __str__(self) -> str:
        return f"{self.op}-{self.dtype}"

    def operands(self, seed: int = 0) -> tuple[np.ndarray, ...]:
        with np.errstate(all="ignore"):
            return tuple(x.astype(self.dtype) for x in self.sampler(np.random.default_rng(seed), self.dtype))

    def errors(self, actual: np.ndarray, *operands: np.ndarray) -> np.ndarray:
        """In units in the last place. A wrong special value or sign of zero is an infinite error."""
        with np.errstate(all="ignore"):
            if not self.ulps:
                return np.where(same(actual, self.reference(*operands), self.signed_zeros), 0, np.inf)
            wider = np.float64 if self.dtype == dtypes.float32 else np.longdouble
            exact = self.reference(*(x.astype(wider) for x in operands))
            assert actual.dtype == self.dtype
            return ulp_errors(actual, exact)

    def check(self, actual: np.ndarray, *operands: np.ndarray) -> None:
        operands = np.broadcast_arrays(*operands)
        errors = self.errors(actual, *operands)
        worst = errors.argmax()
        call = f"{self.op}({', '.join(repr(x[worst]) for x in operands)})"
        assert errors[worst] <= self.ulps, f"{call} gave {actual[worst]!r}, {errors[worst]:.2f} ULP off"


def same(actual: np.ndarray, expected: np.ndarray, signed_zeros: bool = True) -> np.ndarray:
    assert actual.dtype == expected.dtype
    if actual.dtype not in dtypes.FLOATS:
        return actual == expected
    with np.errstate(invalid="ignore"):
        equal = (actual == expected) & ((np.signbit(actual) == np.signbit(expected)) | (not signed_zeros))
        return equal | (np.isnan(actual) & np.isnan(expected))


def ulp_errors(actual: np.ndarray, exact: np.ndarray) -> np.ndarray:
    info = np.finfo(actual.dtype)
    exponent = np.clip(np.frexp(exact)[1] - 1, info.minexp, info.maxexp - 1)
    errors = np.ldexp(abs(actual - exact), info.nmant - exponent)
    rounded = exact.astype(actual.dtype)
    special = ~np.isfinite(rounded) | ~np.isfinite(actual) | (exact == 0)
    errors = np.where(special, np.where(same(actual, rounded), 0, np.inf), errors)
    return np.where(special | (np.signbit(actual) == np.signbit(exact)), errors, np.inf)


def special_values(dtype: DType) -> np.ndarray:
    if dtype in dtypes.INTEGERS:
        low, high, width = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
        values = [low, low + 1, -width, *range(-3, 5), 7, width - 1, width, width + 1, high - 1, high]
        return np.array([value for value in values if low <= value <= high], dtype)
    info = np.finfo(dtype)
    whole = 2.0 ** (info.nmant + 1)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.1, 0.5, 1 - info.epsneg, 1, 1 + info.eps]
    sizes += [2, 2.5, 3, 4, 7, 1000, whole - 1, whole, info.max, np.inf, np.nan]
    return np.concatenate([np.array(sizes, dtype), -np.array(sizes, dtype)])


def any_bits(rng: np.random.Generator, dtype: DType) -> np.ndarray:
    return np.frombuffer(rng.bytes(SAMPLES * dtype.itemsize), dtype)


def anywhere(rng: np.random.Generator, dtype: DType) -> np.ndarray:
    """Values from all over a dtype, with more of them where functions change their behaviour."""
    if dtype in dtypes.INTEGERS:
        shifts = rng.integers(0, 8 * dtype.itemsize, SAMPLES).astype(dtype)
        return np.concatenate([any_bits(rng, dtype) >> shifts, rng.integers(-70, 70, SAMPLES).astype(dtype)])
    info = np.finfo(dtype)

    def sizes(low: float, high: float) -> np.ndarray:
        return rng.choice([-1, 1], SAMPLES) * np.exp2(rng.uniform(low, high, SAMPLES))

    exponent_range = math.log(info.max)
    groups = [
        rng.uniform(-1, 1, SAMPLES),
        rng.uniform(-10, 10, SAMPLES),
        rng.uniform(-1.25, 1.05, SAMPLES) * exponent_range,
        rng.choice([-1, 1], SAMPLES) * (exponent_range + rng.uniform(-1, 1, SAMPLES)),
        rng.choice([-1, 1], SAMPLES) + sizes(-info.nmant, 0),
        sizes(-60, 60),
        sizes(info.minexp - info.nmant, info.minexp + 4),
    ]
    return np.concatenate([any_bits(rng, dtype), *(group.astype(dtype) for group in groups)])


def singles(rng, dtype):
    return (np.concatenate([special_values(dtype), anywhere(rng, dtype)]),)


def pairs(rng, dtype):
    a, b = (grid.ravel() for grid in np.meshgrid(special_values(dtype), special_values(dtype)))
    shuffled = rng.permutation(anywhere(rng, dtype))
    return (
        np.concatenate([a, anywhere(rng, dtype), anywhere(rng, dtype)]),
        np.concatenate([b, anywhere(rng, dtype), shuffled]),
    )


def angles(rng, dtype):
    """Also the floats nearest to multiples of pi/2, where reduction cancels most."""
    multiples = np.floor(np.exp2(rng.uniform(0, 45, SAMPLES))) * 2 * np.arctan(np.longdouble(1))
    closest_of_all = 16367173 * 2.0**72 if dtype == dtypes.float32 else 6381956970095103 * 2.0**797
    return (np.concatenate([*singles(rng, dtype), np.array([*multiples, closest_of_all], dtype)]),)


def nonpositive(rng, dtype):
    """Without those whose exponential may be flushed to zero."""
    x = -abs(singles(rng, dtype)[0])
    return (x[~np.isfinite(x) | (x > math.log(np.finfo(dtype).smallest_normal))],)


def powers(rng, dtype):
    """Also exponents chosen for their bases, so that the results cover the range and don't just overflow."""
    base = anywhere(rng, dtype)
    exponent = rng.uniform(-1.2, 1.02, len(base)) * math.log(np.finfo(dtype).max) / np.log(abs(base))
    exponent = np.where(base < 0, np.rint(exponent), exponent).astype(dtype)
    x, y = pairs(rng, dtype)
    return np.concatenate([x, base]), np.concatenate([y, exponent])


def _erf(x):
    return np.vectorize(math.erf)(x.astype(np.float64)).astype(x.dtype)


def _power(x, y):
    # The C library's longdouble pow is slow, and its double one is good to about half an ULP.
    return np.power(x.astype(np.float64), y.astype(np.float64)).astype(x.dtype)


def _trunc_divide(a, b):
    return (a - np.fmod(a, b)) // b


def _integer_power(base, exponent):
    reciprocal = np.where(abs(base) == 1, base ** (exponent & 1), 0)
    return np.where(exponent < 0, reciprocal, base ** np.maximum(exponent, 0))


_LIKE_NUMPY = "exp expm1 log log1p log2 log10 asin acos atan sinh cosh tanh asinh acosh atanh"
_APPROXIMATE = {
    **{op: (getattr(np, op), singles) for op in _LIKE_NUMPY.split()},
    **{op: (getattr(np, op), angles) for op in ("sin", "cos", "tan")},
    "exp_nonpositive": (np.exp, nonpositive),
    "erf": (_erf, singles),
    "atan2": (np.atan2, pairs),
    "hypot": (np.hypot, pairs),
    "pow": (_power, powers),
}
_EXACT = {
    **{op: (getattr(np, op), pairs) for op in ("copysign", "nextafter", "floor_divide", "remainder")},
    "signbit": (np.signbit, singles),
}
_ON_INTEGERS = {
    **{op: (getattr(np, op), pairs) for op in ("floor_divide", "remainder", "fmod")},
    **{op: (getattr(np, op), pairs) for op in ("bitwise_left_shift", "bitwise_right_shift")},
    "abs": (np.abs, singles),
    "trunc_divide": (_trunc_divide, pairs),
    "pow": (_integer_power, pairs),
}

CASES = (
    *(Case(op, dtype, *how, ULP_LIMIT[dtype]) for op, how in _APPROXIMATE.items() for dtype in FLOATS),
    *(Case(op, dtype, *how) for op, how in _EXACT.items() for dtype in FLOATS),
    *(Case(op, dtype, *how) for op, how in _ON_INTEGERS.items() for dtype in INTEGERS),
    # Which zero is the larger is left open, as in NumPy.
    *(
        Case(op, dtype, getattr(np, op), pairs, signed_zeros=False)
        for op in ("maximum", "minimum")
        for dtype in (*FLOATS, *INTEGERS)
    ),
)
