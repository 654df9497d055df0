"""The tools' records as lines of text. `display` makes the names in them safe to print."""

from tensorkiln.cli.reports.explaining import explanation
from tensorkiln.cli.reports.inspecting import inspection, interface
from tensorkiln.cli.reports.running import arrays, times, written
from tensorkiln.cli.reports.verifying import verification

__all__ = ["arrays", "explanation", "inspection", "interface", "times", "verification", "written"]
