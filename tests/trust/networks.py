"""Small models with NumPy twins, and a way to run a trial in a process of its own."""

import multiprocessing
from contextlib import contextmanager

import numpy as np

import tensorkiln as tk
from tensorkiln import ops
from tests.support import assert_close, graph_of, noise


class Dense:
    def __init__(self, width=256):
        self.weights = noise(width, width) / np.float32(width**0.5)

    def compile(self):
        graph = graph_of(lambda x: ops.relu(x @ self.weights) @ self.weights + x, ("n", len(self.weights)))
        return tk.compile(graph, threads=2)

    def check(self, engine, rows=128, runs=1):
        for seed in range(runs):
            x = noise(rows, len(self.weights), seed=seed)
            assert_close(engine(x), np.maximum(x @ self.weights, 0) @ self.weights + x)
        return engine


@contextmanager
def child(method, function, *arguments):
    """Runs the function meanwhile. It must return, and within a minute of the block's end."""
    process = multiprocessing.get_context(method).Process(target=function, args=arguments)
    process.start()
    try:
        yield process
        process.join(60)
        assert process.exitcode == 0, "it hung" if process.exitcode is None else "it failed"
    finally:
        process.kill()
