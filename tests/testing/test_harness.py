"""The harness passes what is right, and says where and how to rerun what is wrong."""

import re

import numpy as np
import pytest
import torch

import tensorkiln as tk
from tensorkiln import ops
from tensorkiln.testing import Case, assert_close, check, matrix, pytorch
from tests.support import softmax


def test_a_matrix_has_every_combination():
    cases = matrix([[(2,), (2,)], [(), (3, 1)]], ["int8", ("float16", "bool")], {"a": [1, 2, 3], "b": [None]})
    assert len(set(map(str, cases))) == 12
    assert str(cases[-1]) == "float16[]-bool[3,1]-a=3-b=None"
    assert [Case(shapes).shapes for shapes in [(2, 3), (), []]] == [[(2, 3)], [()], []]


@pytest.mark.parametrize("case", matrix([(3, 5)], ["float32", "bfloat16"], {"axis": [0, -1]}), ids=str)
def test_values_and_finite_differences(case, target):
    check(ops.softmax, lambda x, axis: softmax(x, axis).astype(x.dtype), case, gradients=True, target=target)


def test_several_outputs_and_operands_that_are_no_floats(target):
    check(
        lambda x, mask: ops.topk(ops.where(mask, x, x * 2), 2),
        pytorch(lambda x, mask: torch.topk(torch.where(mask, x, x * 2), 2)),
        Case([(4, 6), (6,)], ["float32", "bool"]),
        gradients=True,
        symbolic=True,
        target=target,
    )


@pytest.mark.parametrize("dtype", ["int8", "uint64", "bool", "float16"])
def test_the_default_values_vary(dtype):
    with pytest.raises(AssertionError):
        check(ops.flip, lambda x: x, Case((20,), dtype))


def test_a_mismatch_gives_the_worst_element_and_the_case_to_rerun():
    def slightly_wrong(x, shift):
        wrong = x + 1
        wrong[0, 0] += shift / 100
        wrong[1, 2] += shift
        return wrong

    def report(cases):
        with pytest.raises(AssertionError) as raised:
            check(lambda x, shift: x + 1, slightly_wrong, cases)
        return str(raised.value)

    first = report(matrix([(2, 3)], attributes={"shift": [0, 0.5]}, seed=4))
    assert "1 of 2 cases differ" in first and "output 0: 2 of 6 elements differ" in first
    assert re.search(r"The worst is \[1, 2\]: got \S+, want \S+, off by 0.5", first)
    assert re.search(r"pytest \S*test_harness.py::test_a_mismatch_gives\w+'?$", first)
    again = report(eval(re.search(r"give check (Case.*)", first)[1]))
    assert again.splitlines()[1:] == first.splitlines()[1:]


@pytest.mark.parametrize("reference", [np.square, pytorch(torch.square)], ids=["numpy", "pytorch"])
def test_a_wrong_gradient_is_found(reference):
    with pytest.raises(AssertionError, match="the gradient of operand 0: 4 of 4"):
        check(lambda x: x * ops.stop_gradient(x), reference, Case((4,)), gradients=True)


def test_a_refusal_says_which_case_it_came_from():
    with pytest.raises(tk.Error) as raised:
        check(ops.exp, np.exp, matrix([(2,)], ["float32", "int32"]))
    assert "int32" in raised.value.__notes__[0]


@pytest.mark.parametrize(
    "call",
    [
        lambda: check(ops.exp, np.exp, []),
        lambda: check(ops.exp, np.exp, Case((2,)), values=[None, None]),
        lambda: matrix([(2,)], "float32"),
        lambda: matrix([(2,)], attributes={"axis": 0}),
        lambda: matrix((2, 3)),
        lambda: Case([(2,)], ["float32", "float32"]),
    ],
)
def test_refusals(call):
    with pytest.raises(tk.Error):
        call()


@pytest.mark.parametrize(
    ("got", "want", "options"),
    [
        (np.float32(1), np.float64(1), {}),
        (np.ones(1), np.ones(()), {}),
        (np.inf, -np.inf, {}),
        (1e308, np.inf, {"rtol": 1}),
        (np.nan, 1.0, {"atol": np.inf}),
        (np.nan, np.nan, {"equal_nan": False}),
        (2**62 + 1, 2**62, {}),
        (np.int8(-128), np.int8(127), {"atol": 254}),
        (True, False, {}),
        (1.1, 1.0, {"rtol": 0.05, "atol": 0.04}),
    ],
)
def test_what_is_not_close(got, want, options):
    with pytest.raises(AssertionError):
        assert_close(got, want, **options)


def test_what_is_close():
    assert_close([np.nan, np.inf, -0.0, 1.1], [np.nan, np.inf, 0.0, 1.0], rtol=0.06, atol=0.05)
    assert_close(np.uint8([3, 5]), np.uint8([4, 4]), atol=1)
    assert_close(np.ones((0, 2)), np.zeros((0, 2)))


def test_a_result_that_was_narrowed_by_mistake_differs():
    with pytest.raises(AssertionError, match=r"got float16\[3\], but want float32\[3\]"):
        check(lambda x: ops.astype(x, "float16"), lambda x: x, Case((3,)))


def test_a_pytorch_reference_may_have_parameters_and_give_bfloat16():
    check(lambda x: ops.leaky_relu(x, 0.25), pytorch(torch.nn.PReLU()), Case((9,)))
    check(lambda x: ops.astype(x, "bfloat16"), pytorch(lambda x: x.bfloat16()), Case((9,)))
