"""`OpTest` and `TestCaseHelper`, with NumPy in the place of Paddle."""

import subprocess
import sys
import types
import unittest

import numpy as np
import pytest

from tensorkiln.compat import op_test, op_test_helper
from tensorkiln.compat.cinn.common import BFloat16, Int
from tensorkiln.compat.cinn.frontend import NetBuilder


def square_test(seen, error=0):
    class Square(op_test.OpTest):
        def build_paddle_program(self, target):
            seen.append(self.case)
            self.x = self.random(self.case["shape"], self.case["dtype"])
            self.paddle_outputs, self.paddle_grads = [self.x * self.x], [self.x + error]

        def build_cinn_program(self, target):
            builder = NetBuilder()
            x = builder.create_input(self.nptype2cinntype(self.x.dtype), self.x.shape, "x")
            outputs = [builder.multiply(x, x), builder.elementwise_add_grad(x, x, x)[0]]
            program = builder.build()
            self.apply_pass(program, target)
            y, gradient = self.get_cinn_output(program, target, [x], [self.x], outputs)
            self.cinn_outputs, self.cinn_grads = [y], [gradient]

        def test_results(self):
            self.check_outputs_and_grads()

    class Helper(op_test_helper.TestCaseHelper):
        def init_attrs(self):
            self.class_name, self.cls = "Square", Square
            self.inputs, self.dtypes, self.attrs = [{"shape": [5]}, {"shape": [2, 3]}], [], []
            self._register_custom_attrs([{"dtype": "float32"}, {"dtype": "int32"}])

    return Helper()


@pytest.mark.parametrize(
    ("options", "numbers"),
    [
        ([], [0, 1, 2, 3]),
        (["--case", "Helper.Square3,Other.Case0,Helper.Square1"], [3, 1]),
        (["--case=Other.Case0"], []),
    ],
)
def test_the_chosen_cases_run(monkeypatch, options, numbers):
    monkeypatch.setattr(sys, "argv", ["test.py", *options])
    square_test(seen := []).run()
    cases = [{"shape": shape, "dtype": dtype} for shape in ([5], [2, 3]) for dtype in ("float32", "int32")]
    assert seen == [cases[number] for number in numbers]


def test_a_wrong_gradient_fails_the_script(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["test.py"])
    with pytest.raises(SystemExit, match="1"):
        square_test([], error=1).run()
    report = capsys.readouterr().err
    assert "Helper.Square3" in report and "Grads[0]" in report and "failures=4" in report


ONE, NAN = np.float32([1]), np.float32([np.nan])
BITS = op_test.convert_float_to_uint16(ONE)


@pytest.mark.parametrize(
    ("want", "got", "options", "passes"),
    [
        (ONE, ONE + 5e-6, {}, True),
        (ONE, ONE + 5e-5, {}, False),
        (ONE, ONE + 5e-5, {"max_absolute_error": 1e-4}, True),
        (ONE, ONE + 5e-6, {"all_equal": True}, False),
        (ONE, np.float64([1]), {}, False),
        (ONE, ONE[None], {}, False),
        (ONE[0], ONE, {}, True),
        (ONE[0], np.float32([1, 1]), {}, False),
        (NAN, NAN, {}, False),
        (NAN, NAN, {"equal_nan": True}, True),
        (np.int64([10**9]), np.int64([10**9 + 1]), {}, False),
        (None, ONE, {}, True),
        (ONE + 0.005, BITS, {}, True),
        (BITS, BITS + 1, {}, True),
        (BITS, BITS + 9, {}, False),
    ],
)
def test_what_counts_as_equal(want, got, options, passes):
    case = unittest.FunctionTestCase(lambda: op_test.OpTest().check_results([want], [got], **options))
    assert case.run().wasSuccessful() == passes


def test_random_data():
    test = op_test.OpTest()
    first = test.random([200], "int8")
    assert first.dtype == "int8" and set(first) == set(range(10))
    assert np.array_equal(op_test.OpTest().random([200], "int8"), first)
    assert set(test.random([50], "bool")) == {False, True}
    assert set(test.random([50], "int64", -2, 1)) == {-2, -1, 0}
    halves = op_test.convert_uint16_to_float(test.random([50], "bfloat16", 2, 3))
    assert 2 <= halves.min() < halves.max() < 3


def test_dtype_names():
    assert op_test.OpTest.nptype2cinntype(np.dtype("uint16")) == BFloat16()
    assert op_test.OpTest.paddleddtype2cinntype("paddle.int16") == Int(16)


def test_paddle_is_seeded_and_asked_for_gradients(monkeypatch):
    seeds = []
    paddle = types.SimpleNamespace(seed=seeds.append, to_tensor=str, grad=lambda *arguments: arguments)
    monkeypatch.setitem(sys.modules, "paddle", paddle)
    assert op_test.OpTest().get_paddle_grads(["y"], ["x"], [1]) == (["y"], ["x"], ["1"])
    assert seeds == [1234]


def test_skipping():
    skipped = op_test.OpTestTool.skip_if(True, "no GPU")(lambda: None)
    with pytest.raises(unittest.SkipTest, match="no GPU"):
        skipped()


def test_the_imports_of_an_unedited_test():
    script = (
        "import sys, tensorkiln.compat; tensorkiln.compat.install()\n"
        "from cinn.common import *; from cinn.frontend import *; from cinn.runtime import *\n"
        "from op_test import OpTest; from op_test_helper import TestCaseHelper, run_test\n"
        "NetBuilder().create_input(Float(32), [1], 'x'), is_compiled_with_cudnn(), seed(1), OpTest()\n"
        "assert 'paddle' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_digit_that_ends_the_class_name_is_no_part_of_the_number(monkeypatch):
    seen = []

    class Helper(type(square_test(seen))):
        def init_attrs(self):
            super().init_attrs()
            self.class_name = "Atan2"

    monkeypatch.setattr(sys, "argv", ["test.py", "--case", "Helper.Atan23"])
    Helper().run()
    assert seen == [{"shape": [2, 3], "dtype": "int32"}]
