"""A short, seeded run of the fuzzer."""

from contextlib import closing

import pytest

from tests.fuzz.campaign import Campaign
from tests.fuzz.shrinking import shrink
from tests.fuzz.steps import random_case
from tests.fuzz.verdicts import find_fault


@pytest.fixture(scope="module")
def campaign(target):
    with closing(Campaign(target)) as campaign:
        yield campaign


@pytest.mark.parametrize("seed", range(200))
def test_engine_agrees_with_the_interpreter_and_onnxruntime(campaign, seed):
    if report := campaign.report(seed):
        pytest.fail(report, pytrace=False)


def test_a_planted_fault_is_found_and_shrinks_to_one_node(target):
    cases = (case for case in map(random_case, range(100)) if len(case.computed()) > 8)
    case = next(case for case in cases if case.outputs[0].exact and case.outputs[0].arrays[0].size)
    y = case.outputs[0]
    y.arrays[0] = (y.arrays[0] == 0).astype(y.dtype)
    assert find_fault(case, target).kind == "differs from ONNX Runtime"
    small = shrink(case, lambda smaller: find_fault(smaller, target) is not None)
    assert small.computed() == [y] and small.trials == (0,)
    assert f"= {y.node.op_type}" in str(small)
