"""Scatters write into their operand only where nobody can tell."""

import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln import ops
from tests.support import assert_close, graph_of, noise

PLACES = np.array([3, 1])


def launches(engine):
    return sum(kernel.launches for kernel in engine.kernels)


def put(x, i, value):
    return ops.index_put(x, [i], value)


# From the state and an index: the outputs and the next state. Then how many launches that may take.
CASES = {
    "one write": (lambda s, i: ([], put(s, i, 7)), 1),
    "a chain, read between": (lambda s, i: ([a := ops.sum(t := put(s, i, 7), axis=0)], put(t, i - 1, a)), 4),
    "the old value is read later": (lambda s, i: ([s + (t := put(s, i, 7))], t), 4),
    "a middle value is read later": (lambda s, i: ([(t := put(s, i, 7)) * (u := put(t, i, 2))], u), 6),
    "the write reads the old value": (lambda s, i: ([], put(s, i, s[1:4:2])), 3),
    "the new value is an output": (lambda s, i: ([t := put(s, i, 7)], t), 3),
    "the old value is an output": (lambda s, i: ([s], put(s, i, 7)), 4),
    "a write that is not the update": (lambda s, i: ([put(s, i, 7) * 2], s + 1), 5),
}


@pytest.mark.parametrize("name", CASES)
def test_an_update_matches_the_pure_graph(name, target):
    (function, most), state = CASES[name], noise(5, 4)
    s, i = tk.input("s", ("n", 4)), tk.input("i", (2,), "int64")
    results, new = function(s, i)
    outputs = {str(number): each for number, each in enumerate(results)}
    expected = tk.ir.interpret(tk.Graph([s, i], outputs | {"new": new}), {"s": state, "i": PLACES})
    engine = tk.compile(tk.Graph([s, i], outputs, updates={s: new}), target=target)
    for key, result in (engine.run({"s": state, "i": PLACES}) | {"new": state}).items():
        assert_close(result, expected[key])
    assert launches(engine) <= most


def test_a_temporary_is_overwritten_but_an_input_is_not(target):
    graph = graph_of(lambda x, i: put(put(x, i, 1), i - 1, 2), ("n", 4), ((2,), "int64"))
    engine, x = tk.compile(graph, target=target), noise(5, 4)
    expected = np.float32([[2], [1], [2], [1]]).repeat(4, 1)
    assert_close(engine(x, PLACES), np.vstack([expected, x[4:]]))
    assert_close(x, noise(5, 4))
    assert launches(engine) == 3


def test_layers_on_slices_of_one_tensor_share_a_kernel(target):
    graph = graph_of(lambda x: tuple(ops.sum(x[layer], axis=1) for layer in range(3)), (3, "n", 32))
    engine, x = tk.compile(graph, target=target), noise(3, 5, 32)
    assert_close(np.stack(engine(x)), x.sum(2))
    assert len(engine.kernels) == 1
