"""What the algebra must be able to simplify and prove, and how it refuses."""

import pickle

import pytest

from tensorkiln.base.errors import ShapeError
from tensorkiln.symbolic import (
    Check,
    Symbol,
    any_of,
    at_least,
    bind_shapes,
    broadcast,
    ceil_div,
    equal,
    evaluate,
    flatten,
    maximum,
    minimum,
    product,
    provably,
    stride_along,
    substitute,
    unflatten,
)

n, m = Symbol("n"), Symbol("m")
i, j = Symbol("i", n), Symbol("j", 4)

SAME_FORMULAS = [
    (n + m, m + n),
    ((n + 1) * (n - 1), n * n - 1),
    (n - n, 0),
    (n * m // n, m),
    ((n * m + m) // (n + 1), m),
    ((6 * n + 4) // 2, 3 * n + 2),
    ((4 * n + j) // 4, n),
    ((4 * n + j) % 4, j),
    ((4 * n + j) // 8, n // 2),
    (n // 2 // 3, n // 6),
    (n % 6 % 3, n % 3),
    (i % n, i),
    (i // n, 0),
    (ceil_div(4 * n, 4), n),
    (minimum(n, m), minimum(m, n)),
    (minimum(n, n + 1), n),
    (minimum(minimum(n, 512), n), minimum(n, 512)),
    (maximum(n, 0), n),
    (broadcast(n, 1), n),
    (broadcast(n, 5), 5),
    (broadcast(broadcast(n, m), n), broadcast(m, n)),
    (substitute(n * m + n, {n: m, m: n}), n * m + m),
]


@pytest.mark.parametrize(("a", "b"), SAME_FORMULAS, ids=str)
def test_canonical_form(a, b):
    assert a == b
    assert hash(a) == hash(b)
    assert type(a) is type(b)
    assert pickle.loads(pickle.dumps(a)) == a


@pytest.mark.parametrize(
    "condition",
    [n >= 0, i < n, 4 * i + j < 4 * n, n // 2 <= n, n % 8 <= 7, minimum(n, 512) <= 512, n // 4 * 4 <= n],
    ids=str,
)
def test_true_claims_are_proved(condition):
    assert provably(condition)


@pytest.mark.parametrize("condition", [n >= 1, n >= m, equal(n, m), equal(n % 2, 0), i >= 1], ids=str)
def test_open_claims_are_neither_proved_nor_refuted(condition):
    assert not provably(condition)
    assert not condition.is_impossible


def test_impossible_choices_are_dropped():
    assert any_of(equal(n + 2, 1), equal(n, m)) == equal(n, m)


@pytest.mark.parametrize("shape", [(2, 3, 4), (n, 12, 64), (n, m, 768), (3, n, m), (n, m + 1, 2)], ids=str)
def test_flattening_and_unflattening_cancel(shape):
    index = tuple(Symbol(f"i{axis}", size) for axis, size in enumerate(shape))
    assert unflatten(flatten(index, shape), shape) == index
    offset = Symbol("offset", product(shape))
    assert flatten(unflatten(offset, shape), shape) == offset


def test_strides():
    assert stride_along(i * m + j, i) == m
    assert stride_along(j, i) == 0
    assert stride_along(i // 2, i) is None
    assert stride_along(i * i, i) is None


@pytest.mark.parametrize(
    ("size", "text"),
    [
        (2 * n + 1, "2*n + 1"),
        (1 - n, "1 - n"),
        (-n, "-n"),
        ((n + 1) // 2, "(n + 1) // 2"),
        (n % 3 * 2, "2*(n % 3)"),
    ],
)
def test_text(size, text):
    assert str(size) == text


@pytest.mark.parametrize("unknown", [n, n > 1, equal(n, m)], ids=str)
def test_python_cannot_branch(unknown):
    with pytest.raises(ShapeError, match="can't branch"):
        bool(unknown)


def test_division_by_zero():
    with pytest.raises(ShapeError, match="divided by zero"):
        n // 0
    assert evaluate(m // n, {m: 0, n: 0}) == 0


def test_a_failed_check_gives_the_values():
    check = Check(at_least(512, n), "too long")
    check.enforce({n: 512})
    with pytest.raises(ShapeError, match=r"got 513\ntoo long"):
        check.enforce({n: 513})


def test_binding_shapes():
    declared = {"a": (2 * n, 3), "b": (n, m)}
    assert bind_shapes(declared, {"a": (4, 3), "b": (2, 0)}) == {n: 2, m: 0}
    with pytest.raises(ShapeError, match="axis 0 is 5, not 4"):
        bind_shapes(declared, {"a": (5, 3), "b": (2, 0)})
    with pytest.raises(ShapeError, match="'b' must have rank 2"):
        bind_shapes(declared, {"a": (4, 3), "b": (2,)})
