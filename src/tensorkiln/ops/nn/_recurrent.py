"""Recurrent layers: the RNN, GRU and LSTM cells, and the loop that runs a cell over a sequence.

The caller multiplies the inputs of all steps by their weights in one product, so a cell gets its input
already projected, as `[directions, batch, gates * hidden]`. A state is a list of
`[directions, batch, hidden]`, the output first. Both directions step together, so threads meet half as often.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tensorkiln.base import dtypes
from tensorkiln.ir.node import Value
from tensorkiln.ops.arithmetic import clip
from tensorkiln.ops.defining import cast
from tensorkiln.ops.host import repeat
from tensorkiln.ops.indexing import split, stack
from tensorkiln.ops.primitives import broadcast_to, iota, where

Activation = Callable[[Value], Value]


class CellParameters(NamedTuple):
    """The weights and settings of a layer."""

    recurrence: Value  # the weights of the previous output, [directions, hidden, gates * hidden]
    bias: Value  # added to the product with `recurrence`, [directions, 1, gates * hidden]
    activations: Sequence[Activation]
    bound: float | None = None  # on the magnitude of each gate's sum
    peepholes: Value | None = None  # LSTM only, like `bias`: for the input, output and forget gates

    def clipped(self, x: Value) -> Value:
        return x if self.bound is None else clip(x, -self.bound, self.bound)


Cell = Callable[[CellParameters, Value, Sequence[Value]], list[Value]]  # (projected input, state) -> state


def rnn_cell(cell: CellParameters, projected: Value, state: Sequence[Value]) -> list[Value]:
    [h], [activation] = state, cell.activations
    return [activation(cell.clipped(h @ cell.recurrence + cell.bias + projected))]


def gru_cell(
    cell: CellParameters, projected: Value, state: Sequence[Value], *, linear_before_reset: bool = False
) -> list[Value]:
    """The gates are in the order update, reset, candidate. PyTorch's GRU is `linear_before_reset`."""
    [h], (gate, activation), inputs = state, cell.activations, _split_gates(projected, 3)
    candidate_start = 2 * h.shape[-1]
    if linear_before_reset:
        *sums, recurrent = _split_gates(h @ cell.recurrence + cell.bias, 3)
    else:
        sums = _split_gates(h @ cell.recurrence[..., :candidate_start] + cell.bias[..., :candidate_start], 2)
    update, reset = (gate(cell.clipped(a + b)) for a, b in zip(inputs, sums, strict=False))
    if linear_before_reset:
        recurrent = recurrent * reset
    else:
        recurrent = (h * reset) @ cell.recurrence[..., candidate_start:] + cell.bias[..., candidate_start:]
    return [(1 - update) * activation(cell.clipped(inputs[2] + recurrent)) + update * h]


def lstm_cell(
    cell: CellParameters, projected: Value, state: Sequence[Value], *, coupled: bool = False
) -> list[Value]:
    """The gates are in the order input, output, forget, candidate. If `coupled`, forget is 1 - input."""
    (h, c), (gate_activation, activation, output_activation) = state, cell.activations
    *sums, candidate = _split_gates(h @ cell.recurrence + cell.bias + projected, 4)

    def gate(number: int, c: Value) -> Value:
        total = sums[number]
        if cell.peepholes is not None:
            total = total + c * cast(_split_gates(cell.peepholes, 3)[number], c.dtype)
        return gate_activation(cell.clipped(total))

    forget = 1 - gate(0, c) if coupled else gate(2, c)
    c = forget * c + gate(0, c) * activation(cell.clipped(candidate))
    return [gate(1, c) * output_activation(c), c]


def _split_gates(x: Value, count: int) -> list[Value]:
    return list(split(x, [x.shape[-1] // count] * count, -1))


def scan_cell(
    cell: Cell,
    parameters: CellParameters,
    projected: Sequence[Value],
    state: Sequence[Value],
    backward: Sequence[bool],
    lengths: Value | None = None,
) -> tuple[list[Value], list[Value]]:
    """Run `cell` over each direction's `[steps, batch, gates * hidden]`.

    It gives each direction's outputs of all steps, and the last state. Past a sequence's length, its state
    stays as it is and its output is zero.
    """

    def in_order(sequences: Sequence[Value]) -> list[Value]:
        return [x[::-1] if is_backward else x for x, is_backward in zip(sequences, backward, strict=True)]

    steps, tables = projected[0].shape[0], [stack(in_order(projected), axis=1)]
    if lengths is not None:
        # Each flag takes four int32, so that its rows have the same alignment as those of `projected`.
        is_live = cast(iota(steps)[:, None, None] < lengths[:, None], dtypes.int32)
        flags = broadcast_to(is_live, (steps, lengths.shape[0], 4))
        tables.append(stack(in_order([flags] * len(backward)), axis=1))

    def step(before: Sequence[Value], rows: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        after = cell(parameters, rows[0], before)
        if lengths is None:
            return after, after[:1]
        is_live = rows[1][..., :1] > 0
        kept = [where(is_live, new, old) for new, old in zip(after, before, strict=True)]
        return kept, [where(is_live, after[0], 0)]

    if steps == 1:
        last, [row] = step(state, [table[0] for table in tables])
        output = row[None]
    else:
        weights = [parameters.recurrence, parameters.bias]
        weights += [] if parameters.peepholes is None else [parameters.peepholes]
        last, [output] = repeat(step, steps, state, tables, surroundings=weights)
    if lengths is not None:
        last = [where(lengths[:, None] > 0, part, 0) for part in last]
    return in_order([output[:, direction] for direction in range(len(backward))]), list(last)
