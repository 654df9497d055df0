"""The GPU runtime. These need a GPU, and PyTorch built for it."""

import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import tensorkiln as tk
from tensorkiln import ops
from tests.support import assert_close, graph_of, noise

pytestmark = pytest.mark.gpu
WEIGHT = noise(256, 256) / 16


@pytest.fixture(scope="module")
def engine():
    return tk.compile(graph_of(lambda x: ops.relu(x @ WEIGHT) @ WEIGHT + x, ("n", 256)), target="cuda")


def answer(x):
    return np.maximum(x.astype(float) @ WEIGHT, 0) @ WEIGHT + x


def test_replayed_graphs_see_new_inputs_and_leave_old_outputs_alone(engine):
    inputs = [noise(rows, 256, seed=seed) for seed in range(5) for rows in (0, 1, 70, 30_000)]
    for x, got in [(x, engine(x)) for x in inputs]:
        assert isinstance(got, np.ndarray)
        assert_close(got, answer(x))


def test_device_tensors_go_in_and_out_with_no_copy(engine):
    x = noise(33, 256)
    result = engine(torch.tensor(x).cuda())
    shared = torch.from_dlpack(result)
    assert shared.is_cuda and shared.data_ptr() == torch.from_dlpack(result).data_ptr()
    assert_close(np.asarray(engine(result)), answer(answer(x)))
    del result
    for _ in range(3):
        engine(torch.zeros(33, 256, device="cuda"))
    assert_close(shared.cpu().numpy(), answer(x))


@pytest.mark.parametrize("offset", [0, 1])
def test_out_and_inputs_may_be_misaligned(engine, offset):
    x, memory = noise(5, 256), torch.zeros(2, 5 * 256 + 4, device="cuda")
    given, out = (row[offset : offset + 5 * 256].view(5, 256) for row in memory)
    given.copy_(torch.tensor(x))
    assert engine.run({"x0": given}, out={"y0": out})["y0"] is out
    assert_close(out.cpu().numpy(), answer(x))
    assert_close(engine.run({"x0": given.T.contiguous().T}, out={"y0": np.empty_like(x)})["y0"], answer(x))


def test_the_callers_stream_is_honoured(engine):
    x, out = noise(64, 256), torch.empty(64, 256, device="cuda")
    source, given = torch.tensor(x).cuda(), torch.zeros(64, 256, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)  # work on any other stream would overtake the copy
        given.copy_(source)
        engine.run({"x0": given}, out={"y0": out})
        assert_close(out.cpu().numpy(), answer(x))


def test_threads(engine):
    def check(seed):
        for rows in (3, 100) * 5:
            assert_close(engine(x := noise(rows, 256, seed=seed)), answer(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(8)))


@pytest.mark.parametrize("dtype, tolerance", [("float16", 2e-3), ("bfloat16", 2e-2)])
def test_every_tiling_of_a_half_product(dtype, tolerance):
    weight = (noise(1024, 768) / 32).astype(dtype)
    product = tk.compile(graph_of(lambda x: ops.gelu(x @ weight), ("m", 1024), dtype=dtype), target="cuda")
    for rows in (1, 17, 700, 2500, 9001):
        x = noise(rows, 1024).astype(dtype)
        want = torch.nn.functional.gelu(torch.tensor(x.astype(np.float32) @ weight.astype(np.float32)))
        assert_close(product(x), want.numpy(), tolerance)


def test_bfloat16_through_dlpack_and_an_update_in_place():
    total, step = tk.input("total", ("n",), "bfloat16"), tk.input("step", ("n",), "bfloat16")
    engine = tk.compile(tk.Graph([total, step], {"old": total}, updates={total: total + step}), target="cuda")
    state, ones = (torch.full((9,), value, dtype=torch.bfloat16, device="cuda") for value in (2, 1))
    olds = [torch.from_dlpack(engine(state, ones)) for _ in range(4)]
    assert [old.tolist() for old in olds] == [[value] * 9 for value in (2, 3, 4, 5)]
    assert state.tolist() == [6] * 9


def test_refusals_leave_the_engine_working():
    table = noise(10, 8)
    lookup = tk.compile(graph_of(lambda i: ops.take(table, i, axis=0), ("n",), dtype="int64"), target="cuda")
    with pytest.raises(IndexError, match="index -11"):
        lookup(np.array([0, -11]))
    np.testing.assert_array_equal(lookup(np.array([9])), table[[9]])
    outer = tk.compile(graph_of(lambda x: x[:, None] * x, ("n",)), target="cuda")
    with pytest.raises(MemoryError, match="GPU"):
        outer(noise(400_000))
    assert_close(outer(x := noise(5)), np.outer(x, x))


def test_use_after_a_fork_is_refused(engine):
    def child():
        with pytest.raises(tk.Error, match="fork"):
            engine(noise(1, 256))

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    assert process.exitcode == 0


def test_a_saved_engine_loads(engine, tmp_path):
    engine.save(tmp_path / "engine.kiln")
    assert_close(tk.load(tmp_path / "engine.kiln")(x := noise(7, 256)), answer(x))


def test_jit_takes_device_tensors():
    scaled = tk.jit(lambda x, scale: x * scale, target="cuda")
    for rows in (1, 50):
        x, scale = torch.randn(rows, 48, device="cuda"), torch.randn(48, device="cuda")
        assert torch.equal(torch.from_dlpack(scaled(x, scale)), x * scale)
