"""`torch.nn`'s recurrent layers, as loops. PyTorch's own decompositions would unroll them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from tensorkiln import ops
from tensorkiln.base.errors import UnsupportedError
from tensorkiln.frontends.torch.registry import converts
from tensorkiln.ir import Value
from tensorkiln.ops.defining import widened
from tensorkiln.ops.nn import Activation, Cell, CellParameters, gru_cell, lstm_cell, rnn_cell, scan_cell


def _layers(
    cell: Cell,
    activations: Sequence[Activation],
    gate_order: Sequence[int],
    x: Value,
    initial: Value | Sequence[Value],
    weights: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    is_training: bool,
    is_bidirectional: bool,
    batch_is_first: bool,
) -> list[Value]:
    """The last layer's output at every step, then each part of the last states."""
    if layers > 1 and is_training and dropout:
        raise UnsupportedError("dropout between recurrent layers draws random numbers: export in eval mode")

    def reordered(weight: Value) -> Value:
        gates = ops.split(widened(weight), weight.shape[0] // len(gate_order))
        return ops.concat([gates[number] for number in gate_order])

    x, directions = widened(ops.moveaxis(x, 0, 1) if batch_is_first else x), 1 + is_bidirectional
    states = [widened(state) for state in ([initial] if isinstance(initial, Value) else initial)]
    count, last_states = len(weights) // (layers * directions), []
    for layer in range(layers):
        first, end = layer * directions, (layer + 1) * directions
        kinds = [weights[first * count + kind : end * count : count] for kind in range(count)]
        of_input, of_state, *biases = ([*map(reordered, kind)] for kind in kinds[: 4 if has_biases else 2])
        biases = biases or [[ops.zeros(of_input[0].shape[:1], dtype=x.dtype)] * directions] * 2
        outputs, last = scan_cell(
            functools.partial(_projecting, cell, widened(ops.stack(kinds[-1]))) if count % 2 else cell,
            CellParameters(ops.stack(of_state).mT, ops.stack(biases[1])[:, None], activations),
            [x @ weight.mT + bias for weight, bias in zip(of_input, biases[0], strict=True)],
            [state[first:end] for state in states],
            [False, True][:directions],
        )
        x = ops.concat(outputs, axis=-1)
        last_states.append(last)
    return [ops.moveaxis(x, 0, 1) if batch_is_first else x, *map(ops.concat, zip(*last_states, strict=True))]


def _projecting(
    cell: Cell, projection: Value, parameters: CellParameters, projected: Value, state: Sequence[Value]
) -> list[Value]:
    output, *rest = cell(parameters, projected, state)
    return [output @ projection.mT, *rest]


# Each order turns PyTorch's order of the gates into the cell's.
_KINDS: dict[str, tuple[Cell, list[Activation], list[int]]] = {
    "lstm": (lstm_cell, [ops.sigmoid, ops.tanh, ops.tanh], [0, 3, 1, 2]),
    "gru": (functools.partial(gru_cell, linear_before_reset=True), [ops.sigmoid, ops.tanh], [1, 0, 2]),
    "rnn_tanh": (rnn_cell, [ops.tanh], [0]),
    "rnn_relu": (rnn_cell, [ops.relu], [0]),
}
for _name, _kind in _KINDS.items():
    converts(f"{_name}.input")(functools.partial(_layers, *_kind))
