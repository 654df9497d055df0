"""Addresses that divide the vectorised axis. A vector may lie inside one row, or cross into the next."""

import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln import ops
from tests.support import graph_of, noise

VIEWS = {
    "broadcast": lambda xp, a, b: xp.reshape(a[:, None] + b, (-1,)),
    "reversed": lambda xp, a, b: xp.flip(xp.reshape(a[:, None] + b, (-1,)), axis=0),
    "strided": lambda xp, a, b: xp.reshape(a[:, None] + b, (-1,))[1::3],
    "nested": lambda xp, a, b: xp.reshape(a[:, None, None] * a[:, None] + b, (-1,)),
    "joined": lambda xp, a, b: xp.concat([b, xp.reshape(a[:, None] + b, (-1,)), a]),
    "summed": lambda xp, a, b: xp.sum(xp.reshape(a[:, None] * b, (-1,)), dtype="int32"),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_rows_of_any_length(view, target):
    graph = graph_of(lambda a, b: view(ops, a, b), ("n",), ("m",), dtype="int32")
    engine = tk.compile(graph, target=target)
    for n, m in [(3, 0), (70, 1), (9, 31), (4, 32), (5, 33), (7, 1001)]:
        a, b = noise(n, dtype="int32"), noise(m, dtype="int32")
        np.testing.assert_array_equal(engine(a, b), view(np, a, b))
