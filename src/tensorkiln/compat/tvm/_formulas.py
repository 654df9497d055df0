"""Whether two formulas give the same size, though they are written differently."""

from __future__ import annotations

import random
import re

import numpy as np

import tensorkiln as tk
from tensorkiln.ir.leaves import parameter
from tensorkiln.ir.node import post_order
from tensorkiln.symbolic import Size, Symbol, equal, evaluate, provably, symbols_of

_SAMPLES = 200


def same_size(a: Size, b: Size) -> bool:
    """TVM's simplifier and ours put `min`, `max` and `//` in different forms, and neither form is unique.

    So where no proof is found, the formulas are compared at sample points: small numbers, the
    neighbours of their own constants, and large numbers. A point at which one is negative is no size.
    """
    if provably(equal(a, b)):
        return True
    symbols = sorted(symbols_of(a) | symbols_of(b), key=lambda symbol: symbol.key)
    constants = {int(digits) for digits in re.findall(r"\d+", f"{a} {b}")}
    notable = sorted({max(each + step, 0) for each in constants for step in (-1, 0, 1)} | {0, 1})
    chance, compared = random.Random(0), 0
    for _ in range(_SAMPLES if symbols else 0):
        point = _Point(chance, notable)
        values = {symbol: point.value_of(symbol) for symbol in symbols}
        left, right = evaluate(a, values), evaluate(b, values)
        if min(left, right) >= 0:
            if left != right:
                return False
            compared += 1
    return compared >= _SAMPLES // 10


class _Point:
    """A value for each variable, drawn when it is first needed."""

    def __init__(self, chance: random.Random, notable: list[int]) -> None:
        self._chance, self._notable = chance, notable
        self._drawn: dict[object, int] = {}

    def _draw(self, variable: object) -> int:
        chance = self._chance
        choices = [
            chance.choice(self._notable),
            chance.randrange(32),
            chance.randrange(4 * self._notable[-1] + 1000),
        ]
        return self._drawn.setdefault(variable, chance.choice(choices))

    def value_of(self, symbol: Symbol) -> int:
        if not isinstance(symbol.source, tk.Value):
            return self._draw(symbol)
        # The size is a formula of float variables, rounded.
        inputs = [node for node in post_order([symbol.source]) if node.op is parameter]
        feeds = {node.attrs["name"]: np.array(self._draw(node) / 4 + 0.25, node.dtype) for node in inputs}
        return int(tk.ir.interpret(tk.Graph(inputs, {"size": symbol.source}), feeds)["size"])
