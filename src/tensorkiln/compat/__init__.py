"""The interfaces of CINN, TVM Relax and TensorRT-LLM, translated onto tensorkiln."""

import sys

from tensorkiln.compat._finder import FacadeFinder

__all__ = ["install"]


def install() -> None:
    """Make `cinn`, `tvm`, `tensorrt_llm` and `tensorrt` import the facades, even if the systems are there.

    The test helpers `op_test`, `op_test_helper` and `utils.util` become ours only where nothing else has
    those names. Calling this again does nothing.
    """
    if not any(isinstance(finder, FacadeFinder) for finder in sys.meta_path):
        sys.meta_path.insert(0, FacadeFinder())
