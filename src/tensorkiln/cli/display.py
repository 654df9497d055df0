"""All that the command prints. Names come from users' files, so they are shown as text and nothing else."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import Array
from tensorkiln.driver.engine import Engine
from tensorkiln.ir import TensorType

_UPDATE_SECONDS = 0.1
_SHOWN_ELEMENTS = 8
# All control characters but tab and line feed, and those that reorder what a terminal shows.
_CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]"


def _printable(text: str) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def show(line: str) -> None:
    print(_printable(line))


def show_note(line: str) -> None:
    print(_printable(line), file=sys.stderr)


def show_piece(text: str) -> None:
    """A model's text, at once. It keeps its lines, and the joiners and spaces that its script needs."""
    text, encoding = re.sub(_CONTROLS, lambda found: ascii(found[0])[1:-1], text), sys.stdout.encoding
    print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)


def show_refusal(error: Exception) -> None:
    print("error:", "\n".join(map(_printable, str(error).split("\n"))), file=sys.stderr)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress() -> Iterator[Callable[[str, float, float], None]]:
    """A bar on stderr, if that is a terminal, and the function that moves it. It is gone after the block."""
    columns = TextColumn("{task.description}"), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=4)
    task, shown_step, shown_at = bar.add_task(""), "", 0.0

    def report(step: str, done: float, total: float) -> None:
        nonlocal shown_step, shown_at
        if step != shown_step or time.monotonic() > shown_at + _UPDATE_SECONDS:
            shown_step, shown_at = step, time.monotonic()
            # rich stops the clock of a task that it sees complete, but another step may follow.
            bar.update(task, description=step, completed=min(done / (total or 1), 0.99), total=1)

    if not sys.stderr.isatty():
        yield report
        return
    with bar:
        yield report


def _show_table(rows: Sequence[Sequence[str]]) -> None:
    cells = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_interface(engine: Engine) -> None:
    sides = {"input": engine.inputs, "output": engine.outputs}
    _show_table([(side, name, str(each)) for side, types in sides.items() for name, each in types.items()])


def show_arrays(feeds: Mapping[str, Array], seeded: Container[str], outputs: Mapping[str, Array]) -> None:
    rows = [("input", name, array, "seeded" if name in seeded else "") for name, array in feeds.items()]
    rows += [("output", name, array, _summary(array)) for name, array in outputs.items()]
    _show_table([(side, name, str(TensorType(x.dtype, x.shape)), note) for side, name, x, note in rows])


def _summary(array: Array) -> str:
    if array.size <= _SHOWN_ELEMENTS:
        spell = "{:.6g}".format if array.dtype in dtypes.FLOATS else str
        return ", ".join(map(spell, array.ravel().tolist()))
    numbers = array.astype(dtypes.computed_as(dtypes.in_numpy(array.dtype)), copy=False)
    finite = numbers[np.isfinite(numbers)]
    parts = []
    if finite.size:
        parts += [
            f"min {finite.min():.6g}",
            f"mean {finite.mean(dtype=float):.6g}",
            f"max {finite.max():.6g}",
        ]
    if finite.size < array.size:
        parts.append(f"{array.size - finite.size:,} not finite")
    return ", ".join(parts)


def show_times(times: Sequence[float]) -> None:
    low, median, high = np.percentile(times, [10, 50, 90]) * 1000
    show(f"median {median:.4g} ms; 80% of {count(len(times), 'run')} took {low:.4g} to {high:.4g} ms")
