"""Operators that NumPy works out between two stages."""

import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln import ops
from tensorkiln.ir.node import attribute_to
from tensorkiln.testing import assert_close
from tests.support import noise


def positive_definite(*batch, size):
    root = noise(*batch, size, size, dtype="float64")
    return root @ root.mT + np.eye(size)


@pytest.fixture(scope="module")
def solver(target):
    a, b = tk.input("a", ("n", "n"), "float64"), tk.input("b", ("n", 2), "float64")
    factor = ops.cholesky(a * 4)
    attribute_to("the solver", [factor])
    halfway = ops.solve_triangular(factor, b, upper=False)
    outputs = {"x": ops.solve_triangular(factor.mT, halfway, upper=True) * 4, "factor": factor}
    return tk.compile(tk.Graph([a, b], outputs), target=target)


def assert_solves(engine, size):
    a, b = positive_definite(size=size), noise(size, 2, dtype="float64")
    x, factor = engine(a, b)
    assert_close(x, np.linalg.solve(a, b))
    assert_close(factor, np.linalg.cholesky(a * 4))


def test_kernels_and_host_steps_feed_each_other(solver):
    for size in (5, 1, 0, 33, 5):
        assert_solves(solver, size)


def test_a_result_goes_into_the_callers_array(solver):
    a, factor = positive_definite(size=3), np.empty((3, 3))
    solver.run({"a": a, "b": np.ones((3, 2))}, out={"factor": factor})
    assert_close(factor, np.linalg.cholesky(a * 4))


def test_a_refusal_names_the_node_and_leaves_the_engine_working(solver):
    with pytest.raises(
        tk.Error, match=r"not positive definite\nin a cholesky of float64\[n, n\]\nin the solver"
    ):
        solver(-np.eye(3), np.ones((3, 2)))
    assert_solves(solver, 3)


@pytest.mark.parametrize("recompile", [False, True])
def test_an_engine_file_keeps_the_steps(solver, tmp_path, recompile):
    solver.save(tmp_path / "solver.kiln")
    assert_solves(tk.load(tmp_path / "solver.kiln", recompile=recompile), 4)


@pytest.mark.parametrize("size", [3, 40])
def test_constant_operands(size, target):
    a, b = positive_definite(size=size), noise(size, 2, dtype="float64")
    solve = tk.jit(lambda b: ops.solve_triangular(ops.cholesky(a), b, upper=False), target=target)
    assert_close(solve(b), np.linalg.solve(np.linalg.cholesky(a), b))


def test_sizes_from_data_before_and_after_a_step(target):
    @tk.jit(target=target)
    def large_diagonals(a, wanted):
        factors = ops.cholesky(ops.take(a, ops.nonzero(wanted)[0], axis=0))
        return ops.nonzero(factors[:, 0, 0] > 1.5)[0]

    a, wanted = positive_definite(9, size=2), np.arange(9) % 3 > 0
    assert_close(large_diagonals(a, wanted), np.nonzero(a[wanted, 0, 0] > 2.25)[0])


def test_an_input_is_updated_after_the_step_has_read_it(target):
    a = tk.input("a", (3, 3), "float64")
    engine = tk.compile(tk.Graph([a], {"old": a}, updates={a: ops.cholesky(a)}), target=target)
    state = positive_definite(size=3)
    assert_close(state, np.linalg.cholesky(engine(state)))
