from dataclasses import replace

import pytest

from tensorkiln.backends.cpu import targets


def pytest_generate_tests(metafunc):
    """`tiling` is the target under test. For the CPU, it is each processor's tiling in turn."""
    if "tiling" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("--target")
        names = ["cpu:avx512", "cpu:avx2", "cpu:neon"] if chosen == "cpu" else [chosen]
        metafunc.parametrize("tiling", names, indirect=True)


@pytest.fixture
def tiling(request):
    if not request.param.startswith("cpu:"):
        return request.param
    wanted = targets.find_target(request.param)
    if targets.obstacle(wanted) is None:
        return wanted
    # LLVM splits vectors that are too wide, so this machine can run another's tiles.
    host = targets.find_target("cpu")
    return replace(host, vector_bytes=wanted.vector_bytes, vector_registers=wanted.vector_registers)
