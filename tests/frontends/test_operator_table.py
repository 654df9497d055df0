"""The page that lists the operators says what the code does."""

import runpy
from pathlib import Path

import onnx
import onnxruntime
import pytest


def test_the_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/operator_table.py"))
    text = script["PAGE"].read_text()
    if f"onnx {onnx.__version__} " not in text or f"Runtime {onnxruntime.__version__} " not in text:
        pytest.skip("the page lists the operators of other releases of onnx and ONNX Runtime")
    assert text == script["page"](), "run `python scripts/operator_table.py`"
