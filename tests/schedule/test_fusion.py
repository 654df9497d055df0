"""Which kernels a graph becomes. Every case is also checked against the interpreter."""

import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln import ops
from tensorkiln.program.program import Role
from tests.support import assert_close, graph_of, noise

W, FILTER, SCALE = noise(32, 32) / 6, noise(32, 32, 3, 3) / 17, noise(32)


def expanded_layer_norm(x):
    centred = x - ops.mean(x, axis=-1, keepdims=True)
    return centred / ops.sqrt(ops.mean(centred**2, axis=-1, keepdims=True) + 1e-5) * SCALE


def self_attention(x):
    q, k, v = (ops.permute_dims(ops.reshape(x @ (W + n), (-1, 5, 4, 8)), (0, 2, 1, 3)) for n in range(3))
    mixed = ops.softmax(ops.tanh(q @ k.mT / 99) * 3) @ v
    return ops.reshape(ops.permute_dims(mixed, (0, 2, 1, 3)), (-1, 5, 32)) @ W


def residual_block(x):
    first = ops.relu(ops.conv2d(x, FILTER, SCALE, padding=1))
    pooled = ops.max_pool2d(ops.relu(ops.conv2d(first, FILTER, padding=1) + first), 2)
    return ops.mean(pooled, axis=(2, 3))


CASES = {
    "a chain with two outputs": (lambda x: (ops.exp(x) * 2, ops.exp(x) + x), (5, 32), "map"),
    "views cost no copy": (lambda x: ops.flip(x.T, axis=0)[1:, ::2] + 1, (5, 32), "map"),
    "a hand-written layer norm": (lambda x: expanded_layer_norm(x * x + x), (5, 32), "rows"),
    "a norm of a costly value": (lambda x: expanded_layer_norm(ops.silu(x)), (5, 32), "rows"),
    "a group norm": (lambda x: ops.group_norm(x, 4, SCALE), (32, 6), "rows"),
    "argmax": (lambda x: ops.argmax(x, axis=-1), (5, 32), "rows"),
    "an epilogue through a reshape": (
        lambda x: ops.gelu(ops.reshape(x @ W, (-1, 160))),
        (5, 32),
        "contraction",
    ),
    "equal layers": (lambda x: ops.relu(ops.relu(x @ W) @ W.T), (5, 32), "contraction*2"),
    "a costly value under a broadcast": (lambda x: ops.exp(x[:, :1]) * x, (5, 32), "map map"),
    "a cheap value under a broadcast": (lambda x: (x[:, :1] + 1) * x, (5, 32), "map"),
    "a read at another position": (lambda x: (y := x @ W) + ops.flip(y, axis=-1), (5, 32), "contraction map"),
    "attention": (self_attention, (5, 32), "contraction*4 attention"),
    "channels stay last": (residual_block, (32, 6, 6), "map contraction contraction rows rows"),
}


@pytest.mark.parametrize("name", CASES)
def test_kernels(name):
    function, shape, wanted = CASES[name]
    graph, x = graph_of(function, ("batch", *shape)), noise(3, *shape)
    engine = tk.compile(graph)
    assert " ".join(k.kind + f"*{k.launches}" * (k.launches > 1) for k in engine.kernels) == wanted
    for got, want in zip(
        engine.run({"x0": x}).values(), tk.ir.interpret(graph, {"x0": x}).values(), strict=True
    ):
        assert_close(got, want)


def test_a_chain_deeper_than_the_stack():
    def chain(x):
        for _ in range(1500):
            x = ops.flip(ops.abs(x - 0.5), axis=0)
        return x

    want = x = noise(9)
    for _ in range(1500):
        want = np.abs(want - np.float32(0.5))[::-1]
    np.testing.assert_array_equal(tk.compile(graph_of(chain, ("n",)))(x), want)


def test_a_size_read_from_data_starts_a_stage():
    engine = tk.compile(graph_of(lambda x: ops.exp(x[x > 0]) @ ops.exp(x[x > 0]), ("n",)))
    assert len(engine._build.program.stages) > 1
    for x in (noise(50), -np.ones(4, np.float32)):
        assert_close(engine(x), np.exp(2.0 * x[x > 0]).sum())


def test_a_broadcast_constant_is_never_written_out():
    engine = tk.compile(
        graph_of(lambda x: x + ops.broadcast_to(SCALE, (4096, 32)) * np.ones((4096, 32), "f"), (4096, 32))
    )
    assert [each.shape for each in engine._build.program.buffers if each.role is Role.WEIGHT] == [(32,)]
    np.testing.assert_array_equal(engine(x := noise(4096, 32)), x + SCALE)
