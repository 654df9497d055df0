import pytest

from tests.support import runnable


def pytest_generate_tests(metafunc):
    """`tiling` is the target under test. For the CPU, it is each processor's tiling in turn."""
    if "tiling" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--target")
        names = ["cpu:avx512", "cpu:avx2", "cpu:neon"] if chosen == "cpu" else [chosen]
        metafunc.parametrize("tiling", names, indirect=True)


@pytest.fixture
def tiling(request):
    return runnable(request.param)


@pytest.fixture
def gpu_target(target):
    """For tests of the GPU's emitters: the card under `--target cuda`, and otherwise the interpreter."""
    return target if target == "cuda" else "cuda:interpreter"
