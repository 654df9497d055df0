"""Branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.errors import ModelError, UnsupportedError
from tensorkiln.frontends.onnx.converters.arguments import as_scalar, cast, require_length
from tensorkiln.frontends.onnx.converters.sequences import RaggedError, as_listed, as_stacked
from tensorkiln.frontends.onnx.items import Item, Listed, Stacked, Tensors, outline, refill, tensors_in
from tensorkiln.frontends.onnx.registry import Ints, converts
from tensorkiln.frontends.onnx.subgraphs import Subgraph, either
from tensorkiln.frontends.shape_tensors.folding import ConstantNeededError, Folder
from tensorkiln.ir import Value
from tensorkiln.ops._control import repeat
from tensorkiln.ops._operands import as_axis
from tensorkiln.symbolic import Size, evaluate

_MOST_UNROLLED = 256  # iterations


@converts("If")
def branch(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph, folder: Folder) -> list[Item]:
    traces = [functools.partial(side.convert, []) for side in (else_branch, then_branch)]
    surroundings = [*else_branch.surroundings, *then_branch.surroundings]
    return either(folder.read_condition(condition), traces, surroundings)


@converts("Loop")
def loop(
    trips: Value | None = None, condition: Value | None = None, *carried: Item, body: Subgraph, folder: Folder
) -> list[Item]:
    go = ops.constant(True) if condition is None else folder.fold(as_scalar(condition))
    count = None if trips is None else folder.read_size(ops.maximum(as_scalar(trips), 0))
    is_short = isinstance(count, int) and count <= _MOST_UNROLLED
    if is_short and not all(isinstance(item, Value) for item in carried):
        with suppress(ConstantNeededError):  # its condition depends on data
            return _unrolled(body, evaluate(count or 0, {}), go, carried, folder)
    try:
        return _rolled(body, count, go, carried, folder)
    except RaggedError:
        if trips is None:
            raise
    return _unrolled(body, folder.read(trips, "int", "trip count"), go, carried, folder)


def _iterate(body: Subgraph, number: Value, state: Sequence[Item]) -> tuple[Value, list[Item], list[Value]]:
    """Whether to go on, the next state, and the rows to stack."""
    results = body.convert([number, ops.constant(True), *state])
    if len(results) <= len(state) or not isinstance(go := results[0], Value):
        raise ModelError(f"the body must return a condition and {len(state)} carried values")
    return (
        cast(as_scalar(go), dtypes.bool_),
        results[1 : 1 + len(state)],
        tensors_in(results[1 + len(state) :]),
    )


def _unrolled(body: Subgraph, count: int, go: Value, state: Sequence[Item], folder: Folder) -> list[Item]:
    """A sequence's elements may then have any shapes."""
    if count > _MOST_UNROLLED:
        raise UnsupportedError(
            f"a loop over tensors of differing shapes may run {_MOST_UNROLLED} times, not {count}"
        )
    rows = []
    for number in range(count):
        if not folder.read(cast(go, dtypes.int64), "int", "condition"):
            break
        go, state, row = _iterate(body, ops.constant(number), state)
        rows.append(row)
    if not rows:
        rows.append(_iterate(body, ops.constant(0), state)[2])
        return [*state, *(x[None][:0] for x in rows[0])]
    return [*state, *(ops.stack(column) for column in zip(*rows, strict=True))]


def _rolled(
    body: Subgraph, count: Size | None, go: Value, state: Sequence[Item], folder: Folder
) -> list[Item]:
    state = _with_stacks(body, state) if any(isinstance(item, Listed) for item in state) else state
    first = [go, ops.constant(0), *tensors_in(state)]

    def step(carried: Sequence[Value], _: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        _go, number, *tensors = carried
        go, after, rows = _iterate(body, number, refill(state, tensors))
        after = [as_stacked(item) if isinstance(item, Listed) else item for item in after]
        if outline(after) != outline(state):
            raise RaggedError("a carried optional or sequence changes its kind")
        return [folder.fold(go), number + 1, *tensors_in(after)], rows

    last, stacked = repeat(step, count, first, surroundings=body.surroundings, conditional=True)
    return [*refill(state, last[2:]), *stacked]


def _with_stacks(body: Subgraph, state: Sequence[Item]) -> list[Item]:
    """Each sequence as one tensor. A trial iteration shows what an empty one will hold."""
    _, later, _ = _iterate(body, ops.iota(1)[0], state)
    stacks: list[Item] = []
    for item, grown in zip(state, later, strict=True):
        if isinstance(item, Listed) and not item.elements and isinstance(grown, Listed | Stacked):
            rows = as_stacked(grown).rows
            item = Stacked(ops.zeros((0, *rows.shape[1:]), dtype=rows.dtype))
        stacks.append(as_stacked(item) if isinstance(item, Listed) else item)
    return stacks


@converts("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
) -> Iterator[Value]:
    if not 1 <= num_scan_inputs <= len(inputs):
        raise ModelError(f"num_scan_inputs must be from 1 to {len(inputs)}, not {num_scan_inputs}")
    state, tables = inputs[:-num_scan_inputs], list[Value]()
    for x, axis, backward in _with_layouts(inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions):
        x = ops.moveaxis(x, as_axis(axis, x), 0)
        tables.append(x[::-1] if backward else x)

    def step(carried: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = tensors_in(body.convert([*carried, *rows]))
        return results[: len(carried)], results[len(carried) :]

    last, stacked = repeat(step, tables[0].shape[0], state, tables, surroundings=body.surroundings)
    yield from last
    for x, axis, backward in _with_layouts(stacked, scan_output_axes, scan_output_directions):
        yield ops.moveaxis(x[::-1] if backward else x, 0, as_axis(axis, x))


def _with_layouts(
    tensors: Sequence[Value], axes: Ints | None, directions: Ints | None
) -> Iterator[tuple[Value, int, int]]:
    axes, directions = (each or [0] * len(tensors) for each in (axes, directions))
    require_length(len(tensors), axes=axes, directions=directions)
    return zip(tensors, axes, directions, strict=True)


@converts("Scan")
def scan_each_of_batch(
    lengths: Value | None = None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Ints | None = None,
) -> list[Value]:
    if lengths is not None:
        raise UnsupportedError("sequence_lens is not supported: convert the model to opset 9 or later")

    def step(_: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        results = scan(*rows, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        return [], list(results)

    return repeat(step, inputs[0].shape[0], [], inputs, surroundings=body.surroundings).stacked


@converts("SequenceMap")
def map_sequence(first: Tensors, *others: Item, body: Subgraph) -> list[Item]:
    sequences = [each for each in (first, *others) if isinstance(each, Listed | Stacked)]
    if isinstance(first, Listed) and first.elements:
        count = len(first.elements)
        lists = [
            as_listed(each).elements if isinstance(each, Listed | Stacked) else [each] * count
            for each in (first, *others)
        ]
        require_length(count, **{f"input {number}": each for number, each in enumerate(lists)})
        results = [tensors_in(body.convert(row)) for row in zip(*lists, strict=True)]
        return [Listed(column) for column in zip(*results, strict=True)]

    def step(_: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        supply = iter(rows)
        inputs = [next(supply) if isinstance(each, Listed | Stacked) else each for each in (first, *others)]
        return [], tensors_in(body.convert(inputs))

    tables, around = [as_stacked(each).rows for each in sequences], [*body.surroundings, *tensors_in(others)]
    return list(map(Stacked, repeat(step, tables[0].shape[0], [], tables, surroundings=around).stacked))
