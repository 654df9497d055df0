"""Grows a graph node by node, and runs each node in ONNX Runtime as it is added.

What ONNX Runtime refuses is dropped. So a step needs no type rules, and may guess.
"""

from __future__ import annotations

import itertools
import math
import random
from collections.abc import Sequence

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from tests.fuzz.cases import Size, Tensor, ancestors, model_of, nodes_of

TRIALS = 4  # the last one has special values
FLOATS = ["float32"] * 6 + ["float64", "float16"]
INTEGERS = ["int64", "int64", "int32", "int32", "int16", "int8", "uint8", "uint16", "uint32", "uint64"]
_SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 24, 33, 64, 130]

# The operators that never round. Basic arithmetic joins them, except in float16, which engines may widen.
_NEVER_ROUND = {
    *("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile", "Concat"),
    *("Split", "Slice", "Pad", "Trilu", "DepthToSpace", "SpaceToDepth", "Where", "Compress", "OneHot"),
    *("Gather", "GatherElements", "GatherND", "Cast", "Neg", "Abs", "Sign", "Floor", "Ceil", "Round"),
    *("Relu", "Clip", "Max", "Min", "ReduceMax", "ReduceMin", "MaxPool", "TopK", "ConstantOfShape"),
    "DequantizeLinear",  # by a power of two
}
_ROUND_ALIKE = {"Add", "Sub", "Mul"}


class UnsuitableError(Exception):
    """The step doesn't apply here."""


def require(condition: object) -> None:
    if not condition:
        raise UnsuitableError


class Builder:
    def __init__(self, seed: int, most_elements: int) -> None:
        self._most_elements = most_elements
        self.random, self._numbers = random.Random(seed), np.random.default_rng(seed)
        self._names = (f"t{number}" for number in itertools.count())
        self.tensors: list[Tensor] = []  # those that steps may build on
        self.depth = 0  # of control flow
        small = self.pick([0, 1], [1, 2], [3, 4, 8])
        self._symbols = [(first, self.pick(*small), self.pick(*small, 16), first) for first in (5, 19)]
        if self.chance(0.3):
            self._symbols[1] = (19, 150, 67, 19)
        self._symbolic_share = self.pick(0, 0.3, 0.6)

    def pick(self, *choices):
        return self.random.choice(choices)

    def chance(self, share: float) -> bool:
        return self.random.random() < share

    def size(self) -> Size:
        if self.chance(self._symbolic_share):
            return self.pick(*self._symbols)
        if self.chance(0.04):  # past the blocks of a product, the chunks of a task and the pieces of a sum
            return fixed(self.pick(257, 600, 2100, 66_000))
        return fixed(0 if self.chance(0.01) else self.pick(*_SIZES))

    def axis(self, x: Tensor) -> int:
        require(x.ndim)
        return self.random.randrange(x.ndim)

    def fresh(self, shape: Sequence[Size], dtype, indices_into: Size | None = None) -> Tensor:
        """A new input, or sometimes a weight."""
        shapes = [tuple(size[trial] for size in shape) for trial in range(TRIALS)]
        require(max(map(math.prod, shapes)) <= self._most_elements)
        if indices_into:
            pairs = zip(indices_into, shapes, strict=True)
            arrays = [self._numbers.integers(-n, max(n, 1), each).astype(dtype) for n, each in pairs]
        else:
            arrays = [self._draw(each, np.dtype(dtype)) for each in shapes]
            arrays[-1] = self._with_special_values(arrays[-1])
        if self.tensors and len(set(shapes)) == 1 and self.chance(0.5):
            return self.constant(arrays[0])
        return self.given(arrays)

    def given(self, arrays: Sequence[np.ndarray], exact: bool = True) -> Tensor:
        return Tensor(next(self._names), [np.asarray(array) for array in arrays], exact)

    def constant(self, value, dtype=None) -> Tensor:
        return Tensor(
            next(self._names),
            [np.asarray(value).astype(dtype or np.asarray(value).dtype)] * TRIALS,
            constant=True,
        )

    def integers(self, *values: int) -> Tensor:
        return self.constant(values, np.int64)

    def add(self, operator: str, *operands: Tensor | None, **attributes) -> Tensor:
        return self.add_several(1, operator, *operands, **attributes)[0]

    def add_several(self, count: int, operator: str, *operands: Tensor | None, **attributes) -> list[Tensor]:
        bodies = {name: value for name, value in attributes.items() if isinstance(value, Body)}
        attributes |= {name: body.graph for name, body in bodies.items()}
        names = [next(self._names) for _ in range(count)]
        node = helper.make_node(operator, [x.name if x else "" for x in operands], names, **attributes)
        read = [*filter(None, operands), *(x for body in bodies.values() for x in body.captured)]
        read, inner = list(dict.fromkeys(read)), [x for body in bodies.values() for x in body.inner]
        results = []
        for name, arrays in zip(names, _evaluate(node, read), strict=True):
            require(len({array.ndim for array in arrays}) == 1 and arrays[0].ndim <= 5)
            require(max(array.size for array in arrays) <= self._most_elements)
            dtype = arrays[0].dtype
            never_rounds = operator in _NEVER_ROUND or (operator in _ROUND_ALIKE and dtype != np.float16)
            exact = dtype.kind != "f" or (never_rounds and all(x.exact for x in read))
            results.append(Tensor(name, list(arrays), exact, node=node, operands=read, inner=inner))
        return results

    def _draw(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if dtype.kind == "b":
            return np.asarray(self._numbers.random(shape) < 0.5)
        if dtype.kind == "f":  # eighths, so that there are ties, zeros and halves
            return np.asarray(self._numbers.integers(-16, 17, shape) / 8, dtype)
        return np.asarray(self._numbers.integers(-9 if dtype.kind == "i" else 0, 10, shape), dtype)

    def _with_special_values(self, array: np.ndarray) -> np.ndarray:
        if array.dtype.kind == "b":
            return np.full_like(array, self.chance(0.5))
        if array.dtype.kind == "f":
            special = np.array([np.nan, np.inf, -np.inf, -0.0], array.dtype)
        else:
            special = np.array([np.iinfo(array.dtype).min, np.iinfo(array.dtype).max], array.dtype)
        chosen = self._numbers.random(array.shape) < self.pick(0, 0.02, 0.3)
        return np.where(chosen, self._numbers.choice(special, array.shape), array)


class Body:
    """The graph from `inputs` to `outputs`. It captures `outer` tensors, and all inputs and weights."""

    def __init__(self, inputs: list[Tensor], outputs: list[Tensor], outer: list[Tensor]) -> None:
        leaves = set(ancestors(outer))
        reached = [x for x in ancestors(outputs, leaves) if x not in inputs]
        self.captured = [x for x in reached if x in leaves or not x.node]
        self.inner = [x for x in reached if x not in self.captured]
        declared = ([x.declared() for x in side] for side in (inputs, outputs))
        self.graph = helper.make_graph(nodes_of(self.inner), "body", *declared)


def fixed(size: int) -> Size:
    return (size,) * TRIALS


def _evaluate(node: onnx.NodeProto, operands: list[Tensor]) -> list[tuple[np.ndarray, ...]]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = model_of([node], [x.declared() for x in operands], outputs)
    try:
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        trials = [session.run(None, {x.name: x.arrays[trial] for x in operands}) for trial in range(TRIALS)]
    except Exception as error:  # its exceptions have no common base
        raise UnsuitableError from error
    return list(zip(*trials, strict=True))
