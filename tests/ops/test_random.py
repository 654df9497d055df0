"""The random operators: their generator, their distributions and their kernels."""

import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln import ops
from tests.ops.cases.special import threefry

COUNT = 200_000


def draw(value, target):
    return tk.compile(tk.Graph([], {"y": value}), target=target)()


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [(0, 0, 0x99BA4EFE_6B200159), (0x85A308D3_243F6A88, 0x03707344_13198A2E, 0x483DF7A0_C4923A9C)],
)
def test_the_generator_gives_threefrys_known_answers(counter, key, answer, target):
    assert threefry(counter, key) == answer
    assert draw(ops.randint(0, 2**64, 2, dtype="uint64", seed=key), target)[1] == threefry(1, key)


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "bfloat16"])
def test_uniform_numbers_fill_their_range_and_leave_out_its_end(dtype, target):
    values = draw(ops.random_uniform(COUNT, 1, 2, dtype=dtype), target)
    assert values.dtype == dtype and values.min() >= 1 and values.max() < 2
    shares = np.histogram(values.astype(float), 4, (1, 2))[0] / COUNT
    np.testing.assert_allclose(shares, 0.25, atol=0.01)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_normal_numbers_have_the_normal_moments(dtype, target):
    values = (draw(ops.random_normal(COUNT, 3, 2, dtype=dtype, seed=1), target) - 3) / 2
    moments = [np.mean(values**power) for power in (1, 2, 3, 4)]
    np.testing.assert_allclose(moments, [0, 1, 0, 3], atol=0.06)
    assert abs(np.mean(values[1:] * values[:-1])) < 0.01


def test_integers_reach_both_ends_of_their_dtype(target):
    values = draw(ops.randint(-128, 128, COUNT, dtype="int8"), target)
    counts = np.bincount(values.astype(int) + 128)
    assert len(counts) == 256 and counts.min() > 0.8 * COUNT / 256


def test_a_seed_given_at_run_time_draws_what_the_same_fixed_one_does(target):
    x, seed = tk.input("x", ("n", 8)), tk.input("seed", (), "int64")
    engine = tk.compile(tk.Graph([x, seed], {"y": x + ops.random_uniform(x.shape, seed=seed)}), target=target)
    first, second = (engine(np.zeros((5, 8), np.float32), np.int64(each)) for each in (-1, 2))
    assert np.array_equal(first, draw(ops.random_uniform((5, 8), seed=-1), target))
    assert not (first == second).any()


@pytest.mark.parametrize("random", [ops.random_uniform, ops.random_normal])
def test_random_numbers_are_made_in_the_kernel_that_uses_them(random):
    x = tk.input("x", (1000, 10_000))
    assert len(tk.compile(tk.Graph([x], {"y": x + random(x.shape)})).kernels) == 1
