"""Graphs on which the fuzzer found a fault, one for each kind."""

import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln import ops
from tests.frontends.onnx_models import parse
from tests.support import graph_of, noise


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


@pytest.mark.parametrize(
    "work",
    [
        ops.sum,
        lambda x: ops.softmax(x, -1),
        lambda x: x @ x.mT,
        lambda x: ops.cumulative_sum(x, axis=1),
        lambda x: ops.scaled_dot_product_attention(x, x, x),
        lambda x: ops.max_pool(x, 2),
    ],
)
def test_work_that_the_result_turns_out_to_ignore(work, target):
    engine = tk.compile(graph_of(lambda x: ops.pow(work(x), 0.0), (2, "n", 40)), target=target)
    assert (engine(noise(2, 9, 40)) == 1).all()


@pytest.mark.parametrize("filters", [1, 20])
@pytest.mark.parametrize("space", [(17,), (9, 11)])
def test_an_integer_convolution_of_a_single_channel(space, filters, target):
    draw, rank = np.random.default_rng(0).integers, len(space)
    x, weight = draw(-128, 128, (2, 1, *space), np.int8), draw(-128, 128, (filters, 1, *[3] * rank), np.int8)
    model = parse(f"""(int8{list(x.shape)} x, int8{list(weight.shape)} w) => (int32{[2, filters, *space]} y)
        <int8 zero = {{4}}> {{ y = ConvInteger<pads = {[1] * 2 * rank}>(x, w, zero) }}""")
    padded = np.pad(x.astype(np.int32) - 4, [(0, 0), (0, 0), *[(1, 1)] * rank])[:, 0]
    windows = np.lib.stride_tricks.sliding_window_view(padded, [3] * rank, tuple(range(1, 1 + rank)))
    wanted = np.moveaxis(windows.reshape(2, *space, -1) @ weight.reshape(filters, -1).T, -1, 1)
    assert np.array_equal(tk.compile(model, target=target, constants={"w": weight})(x), wanted)
