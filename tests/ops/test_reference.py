"""Every operator, in the interpreter, against NumPy or PyTorch."""

import pytest

from tensorkiln import ops
from tensorkiln.ir import interpret
from tests.ops.cases import CASES, each_case_and_dtype
from tests.ops.harness import assert_close


def test_every_public_operator_has_a_case():
    assert set(ops.__all__) - {case.name for case in CASES} == set()


# NumPy warns of the mean of no elements, and PyTorch of the copy that its "same" padding makes.
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:Using padding='same'")
@each_case_and_dtype
def test_interpreter_matches_reference(case, dtype):
    symbolic = case.graph(dtype)
    for sizes, feeds in case.trials(dtype):
        expected = case.expected(dtype, sizes, feeds)
        graphs = [symbolic, case.graph(dtype, sizes)] if dtype == case.dtypes[0] else [symbolic]
        for graph in graphs:
            for actual, wanted in zip(interpret(graph, feeds).values(), expected, strict=True):
                assert_close(actual, wanted, sizes)
