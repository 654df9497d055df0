"""Fits the polynomials of `tensorkiln.program.math` and writes its `coefficients.py`.

    python scripts/fit_polynomials.py

Needs mpmath, and a machine whose `numpy.longdouble` is wider than float64, such as x86-64 Linux.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import mpmath as mp
import numpy as np

OUTPUT = Path(__file__).parents[1] / "src/tensorkiln/program/math/coefficients.py"
POINTS = 600
ROUNDS = 60

mp.mp.dps = 60


def chebyshev_points(low: float, high: float) -> np.ndarray:
    """They crowd at the ends, as a best fit's extremes do, and they avoid the 0/0 at zero."""
    angles = (np.arange(POINTS) + 0.5) * np.pi / POINTS
    return ((low + high) / 2 - (high - low) / 2 * np.cos(angles)).astype(np.longdouble)


def tabulate(function: Callable, points: np.ndarray) -> np.ndarray:
    return np.array([np.longdouble(mp.nstr(function(mp.mpf(float(x))), 25)) for x in points])


def least_squares(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Modified Gram-Schmidt, since LAPACK has no longdouble. `columns` holds one basis function a row."""
    count = len(columns)
    rows = np.vstack([columns, target])
    triangle = np.eye(count, count + 1, dtype=np.longdouble)
    for i in range(count):
        triangle[i, i + 1 :] = rows[i + 1 :] @ rows[i] / (rows[i] @ rows[i])
        rows[i + 1 :] -= np.outer(triangle[i, i + 1 :], rows[i])
    solution = triangle[:, count].copy()
    for i in reversed(range(count)):
        solution[:i] -= solution[i] * triangle[:i, i]
    return solution


def minimax(columns: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Lawson's method: least squares, with ever more weight on the points that fit worst."""
    emphasis = np.ones_like(target)
    for _ in range(ROUNDS):
        root = np.sqrt(emphasis)
        solution = least_squares(columns * root, target * root)
        emphasis *= abs(solution @ columns - target)
        emphasis = emphasis / emphasis.max() + 1e-12
    return solution


def rounded_minimax(columns: np.ndarray, target: np.ndarray, dtype: str) -> np.ndarray:
    """Rounds one coefficient at a time, so that the later ones make up for it."""
    solution = np.zeros(len(columns), dtype)
    for i, column in enumerate(columns):
        solution[i] = minimax(columns[i:], target)[0]
        target = target - solution[i] * column
    return solution


@dataclass(frozen=True)
class Polynomial:
    """P(x) = target(x), where an error of 1 in P is a relative error of weight(x) in the final result."""

    name: str
    meaning: str
    interval: tuple[float, float]
    target: Callable
    weight: Callable
    terms: dict[str, int]

    def fit(self, dtype: str) -> tuple[np.ndarray, float]:
        x = chebyshev_points(*self.interval)
        weight = abs(tabulate(self.weight, x))
        columns = np.array([weight * x**power for power in range(self.terms[dtype])])
        target = weight * tabulate(self.target, x)
        solution = rounded_minimax(columns, target, dtype)
        return solution, abs(solution @ columns - target).max()

    def source(self) -> str:
        lines = [f"# {self.meaning}", f"{self.name} = {{"]
        for dtype in self.terms:
            solution, error = self.fit(dtype)
            lines += [f"    {dtype}: (  # relative error {error:.1e}", *listed(solution, 8), "    ),"]
        return "\n".join([*lines, "}"])


@dataclass(frozen=True)
class ErfRatio:
    """erf(x) = x P(x) / (x P(x) + R(x)), with R(0) = 1."""

    limit: float
    rise_terms: int
    rest_terms: int

    def fit(self) -> tuple[np.ndarray, np.ndarray, float]:
        # Multiplied by its denominator the error is linear in the coefficients. So fit that, divided by
        # the denominator of the round before (Sanathanan and Koerner).
        x = chebyshev_points(0, self.limit)
        erf = tabulate(mp.erf, x)
        rise_powers = np.array([x**power for power in range(1, self.rise_terms + 1)])
        rest_powers = np.array([x**power for power in range(1, self.rest_terms)])
        columns = np.vstack([rise_powers * (1 - erf) / erf, -rest_powers])
        denominator = np.minimum(1 / (1 - erf), 1000)
        for solve in [*[minimax] * 9, partial(rounded_minimax, dtype="float32")]:
            rise, rest = np.split(solve(columns / denominator, 1 / denominator), [self.rise_terms])
            denominator = rise @ rise_powers + 1 + rest @ rest_powers
        return rise, np.insert(rest, 0, 1), abs(rise @ rise_powers / denominator / erf - 1).max()

    def source(self) -> str:
        rise, rest, error = self.fit()
        return "\n".join(
            [
                "# erf(x) = x P(x) / (x P(x) + R(x)) in float32, for 0 <= x <= ERF_LIMIT",
                f"ERF_LIMIT = {self.limit}",
                *(f"ERF_P = (  # relative error {error:.1e}", *listed(rise, 4), ")"),
                *("ERF_R = (", *listed(rest, 4), ")"),
            ]
        )


def odd_series(name: str, function: Callable, limit: float, **terms: int) -> Polynomial:
    def target(square):
        return (function(mp.sqrt(square)) / mp.sqrt(square) - 1) / square

    def weight(square):
        return square * mp.sqrt(square) / function(mp.sqrt(square))

    meaning = f"{name.lower()}(x) = x + x**3 P(x**2) for |x| <= {limit}"
    return Polynomial(name, meaning, (0, limit**2), target, weight, terms)


def listed(coefficients: np.ndarray, indent: int) -> list[str]:
    return [" " * indent + f"{value!s},".replace("e+", "e") for value in coefficients]


FITS = (
    Polynomial(
        "EXP",
        "exp(x) = 1 + x P(x) for |x| <= log(2) / 2",
        (-0.3466, 0.3466),
        target=lambda x: mp.expm1(x) / x,
        weight=lambda x: x / mp.exp(x),
        terms={"float32": 5, "float64": 11},
    ),
    Polynomial(
        "EXPM1",
        "expm1(x) = x + x**2 P(x) for |x| <= log(2) / 2",
        (-0.3466, 0.3466),
        target=lambda x: (mp.expm1(x) - x) / x**2,
        weight=lambda x: x**2 / mp.expm1(x),
        terms={"float32": 5, "float64": 11},
    ),
    Polynomial(
        "LOG1P",
        "log1p(x) = x + x**2 P(x) for sqrt(1/2) <= 1 + x <= sqrt(2)",
        (-0.2929, 0.4143),
        target=lambda x: (mp.log1p(x) - x) / x**2,
        weight=lambda x: x**2 / mp.log1p(x),
        terms={"float32": 8, "float64": 20},
    ),
    Polynomial(
        "ATANH_TAIL",
        "atanh(x) = x + x**3 / 3 + x**5 P(x**2) for |x| <= 3 - sqrt(8)",
        (0, 0.02944),
        target=lambda z: (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1 - z / 3) / z**2,
        weight=lambda z: z**2,
        terms={"float64": 8},
    ),
    odd_series("SIN", mp.sin, 1.585, float32=4, float64=8),
    odd_series("TAN", mp.tan, 0.8, float32=6, float64=14),
    odd_series("ASIN", mp.asin, 0.5, float32=5, float64=12),
    odd_series("ATAN", mp.atan, 1, float32=8, float64=20),
    Polynomial(
        "LOG_ERFC",
        "log(erfc(x)) = x P(x) for 0 <= x <= 6; the error is that of erf",
        (0, 6),
        target=lambda x: mp.log(mp.erfc(x)) / x,
        weight=lambda x: x * mp.erfc(x) / mp.erf(x),
        terms={"float64": 23},
    ),
    # Not every limit will do: rounding must leave the ratio exactly 1 there, and nowhere above 1.
    ErfRatio(limit=4.125, rise_terms=9, rest_terms=6),
)

HEADER = '''"""Polynomial coefficients, lowest power first. `scripts/fit_polynomials.py` writes this file."""

from tensorkiln.base.dtypes import float32, float64'''

if __name__ == "__main__":
    OUTPUT.write_text("\n\n".join([HEADER, *(fit.source() for fit in FITS)]) + "\n")
