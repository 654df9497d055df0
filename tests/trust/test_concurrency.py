"""Engines under threads, forks, other processes and Ctrl-C."""

import gc
import itertools
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

import tensorkiln as tk
from tests.frontends.onnx_models import parse
from tests.support import assert_close, noise
from tests.trust.networks import Dense, child

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@contextmanager
def meanwhile(action):
    """Another thread repeats the action throughout the block."""
    done = threading.Event()

    def repeat():
        while not done.is_set():
            action()

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(repeat)
        try:
            yield
        finally:
            done.set()
        outcome.result()


def test_threads_share_an_engine():
    net = Dense()
    engine = net.compile()
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda rows: net.check(engine, rows, runs=5), range(1, 160, 4)))


def test_threads_compile_at_once():
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda net: net.check(net.compile()), map(Dense, [40, 40, 41, 42] * 2)))
    assert gc.isenabled()


def test_a_bad_index_is_reported_to_its_own_thread_only():
    engine = tk.compile(parse("(float[9] x, int64[n] i) => (float[n] y) { y = Gather(x, i) }"))
    x, good = noise(9), np.arange(50_000) % 9

    def misuse():
        with pytest.raises(IndexError):
            engine(x, good + 1)

    with meanwhile(misuse):
        for _ in range(100):
            assert (engine(x, good) == x[good]).all()


def test_fork_during_another_threads_run():
    net = Dense()
    engine, x = net.compile(), noise(2048, 256)
    with meanwhile(lambda: engine(x)):
        for _ in range(8):
            with child("fork", net.check, engine, 512, 2):
                net.check(engine, 500)


def test_fork_during_another_threads_compile():
    def compile_and_run(width):
        Dense(width).check(Dense(width).compile())
        assert gc.isenabled()

    widths = itertools.count(50)
    with meanwhile(lambda: Dense(next(widths)).compile()):
        for width in range(10, 22):
            with child("fork", compile_and_run, width):
                time.sleep(width / 1000)


def test_an_engine_travels_to_a_new_process():
    net = Dense()
    with child("spawn", net.check, net.compile(), 33):
        pass


@pytest.mark.parametrize(
    "step",
    [
        "on = Identity(go)  w = Cos(v)",
        "w = Cos(v)  top = ReduceMax<keepdims = 0>(w)  on = Equal(top, top)",
    ],
    ids=["counted", "open-ended"],
)
def test_ctrl_c_ends_a_long_loop_and_the_engine_lives_on(step):
    model = parse(f"""(int64 trips, float[4096] x) => (float[4096] y) <bool yes = {{1}}> {{
        y = Loop(trips, yes, x) <body = step (int64 i, bool go, float[4096] v) => (bool on, float[4096] w)
        {{ {step} }}> }}""")

    def trial():
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
        engine, x = tk.compile(model), noise(4096)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            engine(np.array(2**62), x)
        assert_close(engine(np.array(2), x), np.cos(np.cos(x)))

    with child("fork", trial):
        pass
