import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln.driver import pipeline


class Dense:
    """A small network, with its NumPy twin."""

    def __init__(self, width=32, seed=0):
        self.width, self._generator = width, np.random.default_rng(seed)
        self.weights = self.batch(width) / width**0.5
        x, weights = tk.input("x", ("n", width)), tk.ops.constant(self.weights)
        self.graph = tk.Graph([x], {"y": tk.ops.relu(x @ weights) @ weights + x})

    def batch(self, rows):
        return self._generator.standard_normal((rows, self.width), np.float32)

    def expect(self, y, x):
        np.testing.assert_allclose(
            y, np.maximum(x @ self.weights, 0) @ self.weights + x, rtol=1e-4, atol=1e-4
        )

    def check(self, engine, rows=5):
        x = self.batch(rows)
        self.expect(engine.run({"x": x})["y"], x)
        return engine


@pytest.fixture
def make_dense():
    return Dense


@pytest.fixture
def dense():
    return Dense()


@pytest.fixture
def compilations(monkeypatch):
    """Grows by one target each time a graph goes through the compiler."""
    targets, schedule = [], pipeline.schedule
    monkeypatch.setattr(pipeline, "schedule", lambda graph, to: targets.append(to) or schedule(graph, to))
    return targets
