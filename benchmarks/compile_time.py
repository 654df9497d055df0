"""How long small programs take to build and compile, with an empty cache and LLVM already loaded.

    python benchmarks/compile_time.py [--repeats N]

It exits with 1 if a median is over its limit.
"""

import argparse
import os
import statistics
import sys
import tempfile
import time

import numpy as np

import tensorkiln as tk
from tensorkiln import ops

SHAPES = [(16, 4, 8, 32), (10_000_000,)]


def programs(shape):
    """Each program's name, its function, and its limit in seconds."""
    data = np.random.default_rng(0).random(shape, np.float32)
    return [
        ("relu(x)", ops.relu, 0.05),
        ("exp(x)", ops.exp, 0.05),
        ("sum(x, axis=-1)", lambda x: ops.sum(x, axis=-1), 0.05),
        ("x + an array of random numbers", lambda x: x + data, 0.2),
        ("x + random_uniform", lambda x: x + ops.random_uniform(shape), 0.2),
        ("x + random_normal", lambda x: x + ops.random_normal(shape), 0.2),
    ]


def seconds_to_compile(function, shape):
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TENSORKILN_CACHE_DIR"] = cache
        start = time.perf_counter()
        x = tk.input("x", shape)
        tk.compile(tk.Graph([x], {"y": function(x)}))
        return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    seconds_to_compile(ops.negative, (3,))  # loads LLVM

    print(f"{'program':32}{'shape':18}{'first':>8}{'median':>8}{'limit':>8}  (ms)")
    too_slow = False
    for shape in SHAPES:
        for name, function, limit in programs(shape):
            times = [seconds_to_compile(function, shape) for _ in range(repeats)]
            median = statistics.median(times)
            too_slow |= median > limit
            figures = "".join(f"{1000 * each:8.1f}" for each in (times[0], median, limit))
            print(f"{name:32}{list(shape)!s:18}{figures}{'  over' * (median > limit)}")
    return int(too_slow)


if __name__ == "__main__":
    sys.exit(main())
