"""Memory stays flat over new shapes and dropped engines."""

import ctypes
import gc
import os
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln import ops
from tests.support import graph_of, noise
from tests.trust.networks import Dense

needs_glibc = pytest.mark.skipif(sys.platform != "linux", reason="measures through /proc and glibc")


def heap_mib():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # what malloc merely keeps for later is no leak
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * os.sysconf("SC_PAGESIZE") / 2**20


@needs_glibc
@pytest.mark.parametrize(
    "function",
    [lambda x: ops.softmax(x, 0) @ x.T, lambda x: ops.exp(x[x > 0])],
    ids=["given", "read from data"],
)
def test_new_shapes(function):
    engine, x = tk.compile(graph_of(function, ("r", "c"))), noise(100, 100)
    for turn, (rows, columns) in enumerate([x.shape, *np.random.default_rng(0).integers(1, 100, (4000, 2))]):
        engine(x[:rows, :columns])
        if turn == 1500:
            before = heap_mib()
    assert heap_mib() - before < 4


@needs_glibc
def test_dropped_engines():
    for turn, net in enumerate(map(Dense, range(768, 752, -1))):  # over 2 MiB of weights each
        net.check(net.compile(), rows=16)
        if turn == 3:
            memory, threads = heap_mib(), len(os.listdir("/proc/self/task"))
    assert heap_mib() - memory < 12
    assert len(os.listdir("/proc/self/task")) <= threads + 2


def test_a_size_read_from_data_does_not_keep_its_graph_alive():
    weights = ops.constant(noise(64, 64))
    array = weakref.ref(weights.attrs["value"])
    x = tk.input("x", ("n", 64))
    y = x @ weights
    engine = tk.compile(tk.Graph([x], {"y": ops.softmax(ops.concat([y[y > 0]] * 2), 0)}))
    engine(noise(3, 64))
    del weights, x, y, engine
    gc.collect()
    assert array() is None
