"""What TVM's tests use of `tvm.testing`. pytest is imported only by the functions that need it."""

from __future__ import annotations

import sys
from typing import Any, NoReturn

import numpy as np

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.tvm.runtime import device

__all__ = ["assert_allclose", "device_enabled", "main", "parameter"]
__getattr__ = not_offered(__name__)


def assert_allclose(
    actual: Any, desired: Any, rtol: float = 1e-7, atol: float = 1e-7, verbose: bool = True
) -> None:
    """Unlike NumPy's, it has an absolute tolerance by default, and doesn't broadcast."""
    np.testing.assert_equal(np.shape(actual), np.shape(desired), "the shapes differ")
    np.testing.assert_allclose(np.asarray(actual), np.asarray(desired), rtol, atol, verbose=verbose)


def device_enabled(target: Any) -> bool:
    return device(target).exist


def parameter(*values: Any, ids: Any = None) -> Any:
    """A fixture that takes each of the values in turn."""
    import pytest

    def each_value(request: pytest.FixtureRequest) -> Any:
        return request.param

    return pytest.fixture(params=values, ids=ids, scope="session")(each_value)


def main() -> NoReturn:
    """Run the calling file's tests with pytest."""
    import pytest

    sys.exit(pytest.main([sys._getframe(1).f_code.co_filename, *sys.argv[1:]]))
