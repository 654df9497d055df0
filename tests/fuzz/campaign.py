"""Trying graph after graph in a worker process, so that a crash or a hang is a finding like any other."""

from __future__ import annotations

import faulthandler
import multiprocessing
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from tests.fuzz.cases import Case
from tests.fuzz.shrinking import shrink
from tests.fuzz.steps import random_case
from tests.fuzz.verdicts import Fault, find_fault

_PATIENCE_SECONDS = 300


class Campaign:
    def __init__(self, target: str) -> None:
        self.target, self.tried = target, 0
        self._worker = _new_worker()

    def close(self) -> None:
        self._worker.shutdown()

    def report(self, seed: int) -> str | None:
        """The fault that the seed's graph shows, with the smallest graph that shows it too."""
        limit = [3000] if self.target == "cuda:interpreter" else []  # it is slow on large tensors
        case = self._call(random_case, seed, *limit, if_it_dies=None)  # ONNX Runtime may crash
        if case is None:
            return None
        self.tried += 1
        if not (fault := self._fault(case)):
            return None
        case = shrink(case, lambda smaller: getattr(self._fault(smaller), "kind", None) == fault.kind)
        fault = self._fault(case) or fault
        return f"seed {seed} on {self.target}: {fault.kind}: {fault.detail}\n{case}"

    def _fault(self, case: Case) -> Fault | None:
        return self._call(find_fault, case, self.target, if_it_dies=Fault("the process died", "or it hung"))

    def _call(self, function: Callable, *arguments, if_it_dies):
        try:
            return self._worker.submit(_within_patience, function, *arguments).result()
        except BrokenProcessPool:
            self._worker = _new_worker()
            return if_it_dies


def _new_worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def _within_patience(function: Callable, *arguments):
    faulthandler.dump_traceback_later(_PATIENCE_SECONDS, exit=True)
    try:
        return function(*arguments)
    finally:
        faulthandler.cancel_dump_traceback_later()
