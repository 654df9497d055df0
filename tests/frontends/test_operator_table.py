"""The page that lists the operators says what the code does."""

import runpy
from pathlib import Path


def test_the_page_is_current():
    script = runpy.run_path(str(Path(__file__).parents[2] / "scripts/operator_table.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `python scripts/operator_table.py`"
