"""Graphs on which the fuzzer found a fault, one for each kind."""

import numpy as np
import pytest

import tensorkiln as tk
from tests.frontends.onnx_models import parse


@pytest.mark.parametrize(("reduction", "wanted"), [("add", [1, 1, 0]), ("mul", [0, 0, 0])])
def test_scatter_combines_booleans(reduction, wanted, target):
    model = parse(f"""(bool[3] x, int64[3] i, bool[3] u) => (bool[3] y)
        {{ y = ScatterElements<reduction = "{reduction}">(x, i, u) }}""")
    x, updates = np.array([True, False, False]), np.array([False, True, True])
    assert tk.compile(model, target=target)(x, np.array([0, 1, 1]), updates).tolist() == wanted


def test_a_single_boolean_is_loaded_and_stored(target):
    model = parse("(bool x, int64 n) => (bool y) <int64 zero = {0}> { g = Greater(n, zero)  y = And(g, x) }")
    engine = tk.compile(model, target=target)
    assert [engine(np.array(True), np.array(n)).item() for n in (2, 0)] == [True, False]
