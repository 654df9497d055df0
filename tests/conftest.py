import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# Ray reports nothing, keeps to loopback, and starts only where a test asks for it.
os.environ.update(
    RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_ENABLE_AUTO_CONNECT="0"
)


def pytest_addoption(parser):
    parser.addoption("--target", default="cpu", help="the target that the shared suites compile for")


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU, and runs only with --target cuda")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and item.config.getoption("--target") != "cuda":
        pytest.skip("needs --target cuda")


@pytest.fixture(scope="session")
def target(request):
    return request.config.getoption("--target")


@pytest.fixture(scope="session", autouse=True)
def _empty_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TENSORKILN_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
