"""Making a failing case as small as it can be while it still fails."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from tests.fuzz.cases import Case


def shrink(case: Case, still_fails: Callable[[Case], bool]) -> Case:
    while smaller := next(filter(still_fails, _smaller_cases(case)), None):
        case = smaller
    return case


def _smaller_cases(case: Case) -> Iterator[Case]:
    if len(case.trials) > 1:
        yield from (replace(case, trials=(trial,)) for trial in case.trials)
    computed = case.computed()
    yield from (replace(case, outputs=(y,)) for y in computed if (y,) != case.outputs)
    if len(case.outputs) > 2:
        for dropped in case.outputs:
            yield replace(case, outputs=tuple(y for y in case.outputs if y is not dropped))
    yield from (replace(case, cuts=case.cuts | {x}) for x in reversed(computed) if x not in case.outputs)
