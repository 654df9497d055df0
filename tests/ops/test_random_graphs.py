"""Fused kernels against the interpreter, on generated graphs."""

import pytest

import tensorkiln as tk
from tensorkiln.ir import interpret
from tests.ops.harness import assert_close
from tests.ops.random_graphs import random_feeds, random_graph


@pytest.mark.parametrize("seed", range(150))
def test_engine_matches_interpreter(seed, target):
    graph = random_graph(seed)
    engine = tk.compile(graph, target=target)
    for sizes in [(5, 17), (1, 1), (16, 3), (0, 2), (9, 0)]:
        feeds = random_feeds(graph, *sizes)
        actual = engine.run(feeds)
        for name, expected in interpret(graph, feeds).items():
            assert_close(actual[name], expected, f"{name} at sizes {sizes} of\n{graph}")
