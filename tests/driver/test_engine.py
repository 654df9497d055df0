import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tensorkiln as tk
from tensorkiln import ops

X = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture
def pair():
    a, pixels = tk.input("a", ("n", 4)), tk.input("pixels", ("n", 4))
    return tk.compile(tk.Graph([a, pixels], {"sum": a + pixels, "joined": ops.concat([a, pixels])}))


def test_one_engine_serves_every_size(dense, compilations):
    engine = tk.compile(dense.graph)
    for rows in (1, 0, 33, 2):
        dense.check(engine, rows)
    assert len(compilations) == 1


def test_run_and_call_give_outputs_in_order(pair):
    outputs = pair.run({"pixels": -X, "a": 3 * X})
    assert list(outputs) == ["sum", "joined"]
    assert_array_equal(outputs["sum"], 2 * X, strict=True)
    assert_array_equal(outputs["joined"], np.concatenate([3 * X, -X]), strict=True)
    total, joined = pair(3 * X, -X)
    assert_array_equal(total, outputs["sum"])
    assert_array_equal(joined, outputs["joined"])


def test_an_engine_describes_itself(pair):
    assert str(pair.inputs) == "{'a': float32[n, 4], 'pixels': float32[n, 4]}"
    assert str(pair.outputs) == "{'sum': float32[n, 4], 'joined': float32[2*n, 4]}"
    assert pair.output_types({"a": (5, 4), "pixels": (5, 4)})["joined"].shape == (10, 4)
    with pytest.raises(tk.Error, match="pixels"):
        pair.output_types({"a": (5, 4), "pixels": (6, 4)})


def test_kernels_say_what_was_fused(dense):
    first, second = tk.compile(dense.graph).kernels
    assert first.kind == second.kind == "contraction"
    assert first.launches == second.launches == 1
    assert "add" in second.operations


def test_shapes_and_constants_narrow_the_inputs():
    x, y = tk.input("x", ("n", "m")), tk.input("y", ("m",))
    engine = tk.compile(tk.Graph([x, y], {"z": x + y}), shapes={"n": "rows"}, constants={"y": X[0]})
    assert str(engine.inputs) == "{'x': float32[rows, 4]}"
    assert_array_equal(engine(X), X + X[0])


def test_outputs_belong_to_the_caller():
    x = tk.input("x", (3, 4))
    engine = tk.compile(tk.Graph([x], {"same": x, "again": x, "fixed": ops.constant(X)}))
    for output in engine(mine := X.copy()):
        assert_array_equal(output, X)
        output.fill(0)
    for output in engine(mine):
        assert_array_equal(output, X)


def test_out_is_written_and_returned(pair):
    target = np.zeros((3, 4), np.float32)
    assert pair.run({"a": X, "pixels": X}, out={"sum": target})["sum"] is target
    assert_array_equal(target, 2 * X)


@pytest.mark.parametrize(
    ("out", "complaint"),
    [
        ({"total": X.copy()}, "'total'"),
        ({"sum": X[:2].copy()}, r"'sum'.*\[3, 4\].*\[2, 4\]"),
        ({"sum": X.astype(np.float64)}, "'sum'.*float32.*float64"),
        ({"sum": np.broadcast_to(X.copy(), X.shape)}, "'sum'.*writable"),
        ({"sum": np.asfortranarray(X)}, "'sum'.*contiguous"),
        ({"sum": X}, "'sum'.*shares memory"),
    ],
)
def test_a_bad_out_is_refused(pair, out, complaint):
    with pytest.raises(tk.Error, match=complaint):
        pair.run({"a": X, "pixels": X}, out=out)


def test_updates_overwrite_after_every_reader():
    state, step = tk.input("state", ("n", 4)), tk.input("step", (4,))
    new = ops.flip(state, axis=0) + step
    engine = tk.compile(tk.Graph([state, step], {"old": state * 2}, updates={state: new}))
    mine = X.copy()
    assert_array_equal(engine(mine, X[0]), 2 * X)
    assert_array_equal(mine, X[::-1] + X[0])


def test_dlpack_inputs_are_read_and_written(pair):
    import torch

    target = torch.zeros(3, 4)
    pair.run({"a": torch.tensor(X), "pixels": torch.tensor(X.T.copy()).T}, out={"sum": target})
    assert_array_equal(target.numpy(), 2 * X)


@pytest.mark.parametrize(
    "view",
    [
        np.tile(X, 2)[:, ::2],
        np.asfortranarray(X),
        X[::-1],
        np.broadcast_to(X[0], X.shape),
        np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape),
    ],
    ids=["strided", "column-major", "reversed", "broadcast", "unaligned"],
)
def test_any_layout_is_read(pair, view):
    assert_array_equal(pair(X, view)[0], X + view)


def test_results_do_not_depend_on_the_thread_count(make_dense):
    dense = make_dense(128)
    x = dense.batch(200)
    assert_array_equal(tk.compile(dense.graph, threads=1)(x), tk.compile(dense.graph, threads=3)(x))


def test_threads_share_an_engine(make_dense):
    dense = make_dense(128)
    engine, batches = tk.compile(dense.graph, threads=2), [dense.batch(rows) for rows in range(1, 200, 3)]
    with ThreadPoolExecutor(8) as threads:
        for x, y in zip(batches, threads.map(engine, batches), strict=True):
            dense.expect(y, x)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_an_engine_survives_a_fork(make_dense):
    dense = make_dense(128)
    engine, x = tk.compile(dense.graph, threads=2), dense.batch(512)
    y = engine(x)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_array_equal(engine(x), y))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    assert_array_equal(engine(x), y)


@pytest.mark.parametrize(
    ("feeds", "builtin", "complaint"),
    [
        ({"a": X}, TypeError, "'pixels' is missing"),
        ({"a": X, "pixels": X, "extra": X}, TypeError, "no input 'extra'"),
        ({"a": X, "pixels": X.astype(np.int64)}, TypeError, "'pixels'.*float32.*int64"),
        ({"a": X, "pixels": "text"}, TypeError, "'pixels'"),
        ({"a": X, "pixels": X[None]}, ValueError, "'pixels'.*rank 2.*rank 3"),
        ({"a": X, "pixels": X[:, :3]}, ValueError, "'pixels'.*3, not 4"),
        ({"a": X, "pixels": X[:2]}, ValueError, "'pixels'.*2, not 3.*'a'"),
        ([X, X], TypeError, "dict"),
    ],
)
def test_bad_feeds_are_refused(pair, feeds, builtin, complaint):
    with pytest.raises(tk.Error, match=complaint) as refusal:
        pair.run(feeds)
    assert isinstance(refusal.value, builtin)
    assert_array_equal(pair(X, X)[0], 2 * X)


@pytest.mark.parametrize("index", [3, -4, 2**32 + 1])
def test_an_index_out_of_range_is_refused(index):
    rows = tk.input("rows", ("n",), "int64")
    engine = tk.compile(tk.Graph([rows], {"y": ops.take(X, rows, axis=0)}))
    with pytest.raises(tk.Error, match=f"index {index} .* size 3") as refusal:
        engine(np.array([0, index]))
    assert isinstance(refusal.value, IndexError)
    assert_array_equal(engine(np.array([2, -3])), X[[2, -3]])


@pytest.mark.parametrize("contents", [b"", b"just some text\n", None])
def test_a_file_that_is_no_model_is_refused(tmp_path, contents):
    if contents is not None:
        (tmp_path / "odd.onnx").write_bytes(contents)
    with pytest.raises(tk.Error, match=r"odd\.onnx"):
        tk.compile(tmp_path / "odd.onnx")


@pytest.mark.parametrize(
    "options",
    [{"threads": 0}, {"target": "tpu"}, {"target": "cpu:z80"}, {"shapes": [1]}, {"shapes": {"q": 1}}],
)
def test_bad_options_are_refused(dense, options):
    with pytest.raises(tk.Error):
        tk.compile(dense.graph, **options)
