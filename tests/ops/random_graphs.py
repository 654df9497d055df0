"""Seeded random graphs, which put operators together in ways that invite fusion.

Values stay small and every step is continuous, so a different rounding stays a small difference.
"""

from __future__ import annotations

import random

import numpy as np

from tensorkiln import ops
from tensorkiln.ir import Graph, Value
from tensorkiln.ir.leaves import input
from tensorkiln.symbolic import Symbol, evaluate, product, provably

SYMBOLS = Symbol("n"), Symbol("m")
_LARGEST_SIZES = dict.fromkeys(SYMBOLS, 17)
_MOST_ELEMENTS = 50_000


def random_graph(seed: int) -> Graph:
    builder = _Builder(seed)
    for _ in range(builder.rng.randint(3, 12)):
        builder.grow()
    outputs = [builder.values[-1], *builder.rng.choices(builder.values, k=builder.rng.randint(0, 2))]
    return Graph(builder.inputs, {f"y{i}": y for i, y in enumerate(outputs)})


def random_feeds(graph: Graph, *sizes: int) -> dict[str, np.ndarray]:
    rng, values = np.random.default_rng(sizes), dict(zip(SYMBOLS, sizes, strict=True))
    return {
        x.attrs["name"]: rng.uniform(-1, 1, [evaluate(size, values) for size in x.shape]).astype(x.dtype)
        for x in graph.inputs
    }


class _Builder:
    """Each step takes a value and returns a new one, or None if it doesn't apply."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.arrays = np.random.default_rng(seed)
        self.inputs = [input("sizes", SYMBOLS)]
        self.sizes = [1, 2, 3, 7, 8, 9, 16, 17, *(SYMBOLS * 3 if seed % 3 else ())]
        self.values = [self.fresh(self.rng.choices(self.sizes, k=self.rng.randint(1, 4)))]

    def grow(self) -> None:
        steps = [self.unary, self.binary, self.binary, self.select, self.permute, self.reshape, self.slice]
        steps += [self.pad, self.concat, self.gather, self.reduce, self.normalize, self.accumulate]
        steps += [self.matmul, self.conv, self.pool, self.attend]
        while True:
            x = self.values[-1] if self.rng.random() < 0.7 else self.rng.choice(self.values)
            y = self.rng.choice(steps)(x if x.ndim else x[None])
            if y is not None and y.ndim <= 5 and _elements(y) <= max(_MOST_ELEMENTS, _elements(x)):
                self.values.append(y)
                return

    def fresh(self, shape) -> Value:
        """A new input, or sometimes a constant."""
        if self.inputs[1:] and all(isinstance(size, int) for size in shape) and self.rng.random() < 0.6:
            return ops.constant(self.arrays.uniform(-1, 1, shape).astype(np.float32))
        self.inputs.append(input(f"x{len(self.inputs)}", shape))
        return self.inputs[-1]

    def partner(self, x: Value) -> Value:
        """A value that broadcasts to the shape of `x`, preferably one that is already in use."""
        fitting = [y for y in self.values if y is not x and _broadcasts(y.shape, x.shape)]
        if fitting and self.rng.random() < 0.7:
            return self.rng.choice(fitting)
        return self.fresh([self.rng.choice([size, size, 1]) for size in x.shape[self.axis(x) :]])

    def axis(self, x: Value) -> int:
        return self.rng.randrange(x.ndim)

    def unary(self, x):
        return self.rng.choice([ops.tanh, ops.relu, ops.gelu, ops.sigmoid, ops.sin, ops.abs, ops.negative])(x)

    def binary(self, x):
        combine = self.rng.choice([ops.add, ops.subtract, ops.maximum, lambda a, b: a * ops.tanh(b)])
        return combine(*self.rng.sample([x, self.partner(x)], 2))

    def select(self, x):
        return ops.where(self.fresh(x.shape[self.axis(x) :]) > 0, x, self.partner(x))

    def permute(self, x):
        return ops.permute_dims(x, self.rng.sample(range(x.ndim), x.ndim))

    def reshape(self, x):
        axis = self.axis(x)
        if x.shape[axis] % 2 == 0:
            return ops.reshape(x, (*x.shape[:axis], x.shape[axis] // 2, 2, *x.shape[axis + 1 :]))
        shuffled = self.rng.sample(x.shape, x.ndim)
        return self.rng.choice([ops.flatten(x, max(axis - 1, 0), axis), ops.reshape(x, shuffled)])

    def slice(self, x):
        piece = self.rng.choice(np.s_[1:, :-1, ::2, ::-1, -3:, :5, None])
        return x[(*[slice(None)] * self.axis(x), piece)]

    def pad(self, x):
        widths = self.rng.choices([0, 1, 3], k=2 * min(x.ndim, 2))
        return ops.pad(x, widths, value=self.rng.choice([0, 0.5]))

    def concat(self, x):
        axis = self.axis(x)
        other = self.fresh([self.rng.choice(self.sizes) if i == axis else x.shape[i] for i in range(x.ndim)])
        return ops.concat(self.rng.sample([x, other, -x], self.rng.randint(2, 3)), axis=axis)

    def gather(self, x):
        axis = self.axis(x)
        fractions = self.fresh(self.rng.choices(self.sizes, k=self.rng.randint(0, 2)))
        padded = x if provably(x.shape[axis] >= 1) else ops.pad(x, [0, 0] * (x.ndim - 1 - axis) + [0, 1])
        return ops.take(padded, ops.astype(fractions * 64, "int64") % padded.shape[axis], axis=axis)

    def reduce(self, x):
        axes = self.rng.sample(range(x.ndim), self.rng.randint(1, min(x.ndim, 2)))
        keepdims = self.rng.random() < 0.6
        if self.rng.random() < 0.5:
            return ops.tanh(ops.max(x, axis=axes, keepdims=keepdims))  # finite even for no elements
        return ops.sum(x, axis=axes, keepdims=keepdims) / (product(x.shape[axis] for axis in axes) + 1)

    def normalize(self, x):
        if self.rng.random() < 0.5:
            return ops.softmax(x, self.axis(x))
        return ops.layer_norm(x, x.shape[-1:], self.fresh(x.shape[-1:]), eps=0.1)

    def accumulate(self, x):
        axis = self.axis(x)
        return ops.cumulative_sum(x, axis=axis) / (x.shape[axis] + 1)

    def matmul(self, x):
        depth, columns = x.shape[-1], self.rng.choice(self.sizes)
        if x.ndim > 1 and self.rng.random() < 0.3:
            return x @ x.mT / (depth + 1)
        other = self.fresh((depth, columns)) if self.rng.random() < 0.5 else self.fresh((columns, depth)).T
        return x @ other / (depth + 1)

    def conv(self, x):
        if x.ndim not in (3, 4) or not isinstance(channels := x.shape[1], int) or not channels:
            return None
        groups, taps = self.rng.choice([1, 1, channels]), self.rng.choice([1, 3])
        outputs = groups * self.rng.choice([1, 2] if groups > 1 else [1, 8, 17])
        weight = self.fresh((outputs, channels // groups, *[taps] * (x.ndim - 2))) * (
            groups / channels / taps
        )
        return ops.conv(x, weight, self.fresh((outputs,)), self.rng.choice([1, 2]), taps // 2, groups=groups)

    def pool(self, x):
        pool = self.rng.choice([ops.max_pool, ops.avg_pool])
        return pool(x, 3, self.rng.choice([1, 2]), 1) if x.ndim in (3, 4) else None

    def attend(self, x):
        if x.ndim < 2:
            return None
        keys = self.fresh((*x.shape[:-2], self.rng.choice(self.sizes), x.shape[-1]))
        mask = self.fresh((x.shape[-2], keys.shape[-2])) if self.rng.random() < 0.3 else None
        return ops.scaled_dot_product_attention(x, keys, ops.tanh(keys), mask, self.rng.random() < 0.3)


def _elements(x: Value) -> int:
    return evaluate(product(x.shape), _LARGEST_SIZES)


def _broadcasts(shape, target) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)
