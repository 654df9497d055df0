"""Python's operators on graph values."""

import itertools
import operator

import numpy as np
import pytest

from tensorkiln import ops
from tensorkiln.base.errors import ArgumentError, ShapeError
from tensorkiln.ir import Graph, interpret
from tensorkiln.ir.leaves import input
from tensorkiln.symbolic import Symbol, evaluate, maximum, minimum

n, m = Symbol("n"), Symbol("m")
ARRAY = np.array([[1, 2], [3, 5]], np.int32)


def run(function, array):
    x = input("x", array.shape, array.dtype)
    return interpret(Graph([x], {"y": function(x)}), {"x": array})["y"]


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "matmul",
        "and_",
        "or_",
        "xor",
        "lshift",
        "rshift",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ],
)
def test_binary_operators_work_from_both_sides(name):
    apply = getattr(operator, name)
    for other in [ARRAY.T] if name == "matmul" else [ARRAY.T, 2, np.int32(2)]:
        np.testing.assert_allclose(
            run(lambda x, other=other: apply(x, other), ARRAY), apply(ARRAY, other), 1e-6
        )
        np.testing.assert_allclose(
            run(lambda x, other=other: apply(other, x), ARRAY), apply(other, ARRAY), 1e-6
        )


@pytest.mark.parametrize(
    "apply", [operator.neg, operator.pos, abs, operator.invert, lambda x: x.T, lambda x: x.mT]
)
def test_unary_operators(apply):
    array = np.arange(24).reshape(2, 3, 4) - 9
    np.testing.assert_array_equal(run(apply, array), apply(array))


def test_values_are_still_keys_and_differ_from_other_objects():
    x, y = input("x", 3), input("y", 3)
    assert {x: 1, y: 2}[y] == 2
    assert operator.eq(x, None) is False
    assert operator.ne(x, "x") is True
    with pytest.raises(ArgumentError, match=r"ops\.where"):
        bool(x == y)


def test_only_a_fixed_size_is_a_length():
    x = input("x", (3, n))
    assert len(x) == 3
    assert [row.shape for row in x] == [(n,)] * 3
    for use in (len, list):
        with pytest.raises(ShapeError, match="fixed number"):
            use(x.T)
        with pytest.raises(ArgumentError, match="no length"):
            use(x[0, 0])


@pytest.mark.parametrize(
    ("size", "key", "length"),
    [
        (512, np.s_[:n], minimum(512, n)),
        (n, np.s_[::-1], n),
        (n, np.s_[: 2**63 - 1], n),
        (n, np.s_[-1 : -(2**63) : -1], n),
        (n, np.s_[1:], maximum(n - 1, 0)),
        (n, np.s_[:-1], maximum(n - 1, 0)),
        (n, np.s_[: n - 1], maximum(n - 1, 0)),
        (n, np.s_[-1:], minimum(n, 1)),
        (n, np.s_[::2], (n + 1) // 2),
        (n + m, np.s_[m:], n),
        (2 * n, np.s_[1::2], n),
    ],
    ids=str,
)
def test_slices_keep_sizes_simple(size, key, length):
    assert input("x", size)[key].shape == (length,)


@pytest.mark.parametrize("step", [1, -1, 3, -2, 2**63 - 1, -(2**63)])
def test_slices_clamp_as_in_python(step):
    x, other = input("x", n, "int64"), input("other", m, "int64")
    bounds = [None, 0, 2, -1, -3, 2**63 - 1, -(2**63), m, -m, m - 2, n - 1, n - m]
    pairs = list(itertools.product(bounds, bounds))
    graph = Graph([x, other], {str(pair): x[pair[0] : pair[1] : step] for pair in pairs})
    for length, other_length in itertools.product((0, 1, 2, 5), (0, 1, 3, 8)):
        results = interpret(graph, {"x": np.arange(length), "other": np.arange(other_length)})
        for pair in pairs:
            sizes = {n: length, m: other_length}
            start, stop = (None if bound is None else evaluate(bound, sizes) for bound in pair)
            assert results[str(pair)].tolist() == list(range(length))[start:stop:step], (pair, sizes)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: xp.expand_dims(x, axis=np.array([0, 3]) if xp is ops else (0, 3)),
        lambda xp, x: xp.roll(x, np.array([1, 1]), axis=np.array([0, 1])),
        lambda xp, x: xp.reshape(xp.max(x, axis=np.array(1)), np.array(2)),
    ],
)
def test_axes_and_sizes_may_be_arrays(function):
    np.testing.assert_array_equal(run(lambda x: function(ops, x), ARRAY), function(np, ARRAY), strict=True)
