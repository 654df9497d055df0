"""Running one of CINN's operator tests on every combination of shapes, dtypes and attributes."""

from __future__ import annotations

import argparse
import itertools
import re
import sys
import unittest
from collections.abc import Iterable
from typing import Any

from tensorkiln.base.errors import InvalidValueError
from tensorkiln.compat._missing import not_offered

__all__ = ["TestCaseHelper", "run_test"]
__getattr__ = not_offered(__name__)


class TestCaseHelper:
    """A case merges one dict from each list that isn't empty. The test reads it as `self.case`."""

    __test__ = False  # pytest would take it for a test class

    class_name: str
    cls: type[unittest.TestCase]
    inputs: list[dict[str, Any]]
    dtypes: list[dict[str, Any]]
    attrs: list[dict[str, Any]]

    def __init__(self) -> None:
        self.custom_attrs_list: list[list[dict[str, Any]]] = []

    def init_attrs(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} must set class_name, cls, inputs, dtypes and attrs")

    def _register_custom_attrs(self, custom_attrs: list[dict[str, Any]]) -> None:
        self.custom_attrs_list.append(custom_attrs)

    def run(self) -> None:
        """Run every case, or those named on the command line, as in `--case Helper.Case3,Helper.Case7`."""
        helper = type(self).__name__
        if (names := _chosen_names(helper)) == []:
            return
        self.init_attrs()
        factors = filter(None, [self.inputs, self.dtypes, self.attrs, *self.custom_attrs_list])
        self.all_cases = [
            {key: value for part in parts for key, value in part.items()}
            for parts in itertools.product(*factors)
        ]
        chosen = [_number_of(name, self.class_name) for name in names or ()]
        if chosen and max(chosen) >= len(self.all_cases):
            raise InvalidValueError(f"{helper} has {len(self.all_cases)} cases, so no number {max(chosen)}")
        run_test(
            type(f"{helper}.{self.class_name}{number}", (self.cls,), {"case": self.all_cases[number]})
            for number in chosen or range(len(self.all_cases))
        )


def _chosen_names(helper: str) -> list[str] | None:
    """The names of this helper's cases that `--case` names, or None without that option."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--case", help="the cases to run, as Helper.Case3,Helper.Case7")
    if (names := parser.parse_known_args()[0].case) is None:
        return None
    chosen = []
    for name in names.split(","):
        if not (parts := re.fullmatch(r"(\w+)\.(\w*\d)", name)):
            parser.error(f"a case is named as Helper.Case3, not {name!r}")
        if parts[1] == helper:
            chosen.append(parts[2])
    return chosen


def _number_of(name: str, class_name: str) -> int:
    """The class's name may end in a digit itself, as TestAtan2 does."""
    return int(re.findall(r"\d+", name.removeprefix(class_name) or name)[-1])


def run_test(test_class: type[unittest.TestCase] | Iterable[type[unittest.TestCase]]) -> None:
    """Run one test class or several, and exit with status 1 if any test fails."""
    classes = [test_class] if isinstance(test_class, type) else test_class
    suite = unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, classes))
    if not unittest.TextTestRunner().run(suite).wasSuccessful():
        sys.exit(1)
