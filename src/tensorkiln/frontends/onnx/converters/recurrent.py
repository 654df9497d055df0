"""RNN, GRU and LSTM: ONNX's layouts, directions and activations, around the cells of `ops.nn`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tensorkiln import ops
from tensorkiln.base import dtypes
from tensorkiln.base.errors import ModelError
from tensorkiln.frontends.onnx.converters.arguments import cast, choose, require_rank
from tensorkiln.frontends.onnx.registry import Floats, converts
from tensorkiln.ir import Value
from tensorkiln.ops.defining import requiring_shape
from tensorkiln.ops.indexing import checked_below
from tensorkiln.ops.nn import Activation, Cell, CellParameters, gru_cell, lstm_cell, rnn_cell, scan_cell
from tensorkiln.symbolic import Size

# Each function, and the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (ops.relu, ()),
    "tanh": (ops.tanh, ()),
    "sigmoid": (ops.sigmoid, ()),
    "softsign": (ops.softsign, ()),
    "softplus": (ops.softplus, ()),
    "elu": (ops.elu, (1.0,)),
    "leakyrelu": (ops.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: ops.where(x > alpha, x, 0), (1.0,)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: ops.tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: ops.clip(x * alpha + beta, 0, 1), (0.2, 0.5)),
}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass
class _Activation:
    function: Callable[..., Value]
    arguments: list[float]

    def __call__(self, x: Value) -> Value:
        return self.function(x, *self.arguments)


def _activations(names: Sequence[str], alphas: Floats, betas: Floats) -> Iterator[_Activation]:
    remaining = iter(alphas), iter(betas)
    for name in names:
        function, defaults = choose("activations", name.lower(), _ACTIVATIONS)
        arguments = [next(values, default) for values, default in zip(remaining, defaults, strict=False)]
        yield _Activation(function, arguments)


def _by_direction(first: _Activation, last: _Activation) -> Activation:
    if first == last:
        return first
    return lambda x: ops.stack([first(x[0]), last(x[1])])


def recurrent_layer(
    cell: Cell,
    gates: int,
    default_activations: Sequence[str],
    tensors: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    peepholes: Value | None = None,
    *,
    activations: Sequence[str] = (),
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    """The output at every step, then each part of the last state.

    `tensors` are X, W, R, B and sequence_lens.
    """
    x, w, r, b, lengths = tensors
    for tensor in (x, w, r):
        require_rank(tensor, 3, 3)
    backward, dtype, working = choose("direction", direction, _BACKWARD), x.dtype, dtypes.computed_as(x.dtype)
    x = cast(ops.permute_dims(x, (1, 0, 2)) if layout else x, working)
    batch, hidden, directions = x.shape[1], r.shape[2] if hidden_size is None else hidden_size, len(backward)
    w = requiring_shape(cast(w, working), (directions, gates * hidden, x.shape[2]), "W")
    r = requiring_shape(cast(r, working), (directions, gates * hidden, hidden), "R")
    b = _or_zeros(b, (directions, 2 * gates * hidden), working, "B")
    initial = [
        state if state is None or not layout else ops.permute_dims(state, (1, 0, 2)) for state in initial
    ]
    states = [_or_zeros(state, (directions, batch, hidden), working, "an initial state") for state in initial]
    if lengths is not None:
        lengths = checked_below(requiring_shape(lengths, (batch,), "sequence_lens"), x.shape[0] + 1)
    functions = list(
        _activations(activations or [*default_activations] * directions, activation_alpha, activation_beta)
    )
    if len(functions) < (count := len(default_activations)) * directions:
        raise ModelError(f"there must be {count * directions} activations, not {len(functions)}")
    input_bias, bias = ops.split(b[:, None], [gates * hidden] * 2, -1)
    both = list(map(_by_direction, functions[:count], functions[count * (directions - 1) :]))
    parameters = CellParameters(r.mT, bias, both, clip, None if peepholes is None else peepholes[:, None])
    projected = [x @ w[index].mT + input_bias[index] for index in range(directions)]
    outputs, last = scan_cell(cell, parameters, projected, states, backward, lengths)
    results = [ops.stack(outputs, axis=1), *last]
    if layout:
        results = [ops.moveaxis(result, -2, 0) for result in results]
    return [cast(result, dtype) for result in results]


def _or_zeros(x: Value | None, shape: tuple[Size, ...], dtype: dtypes.DType, role: str) -> Value:
    return ops.zeros(shape, dtype=dtype) if x is None else requiring_shape(cast(x, dtype), shape, role)


@converts("RNN", shared=recurrent_layer)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    return recurrent_layer(rnn_cell, 1, ["tanh"], (x, w, r, b, lengths), [h], **attributes)


@converts("GRU", shared=recurrent_layer)
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    cell = functools.partial(gru_cell, linear_before_reset=bool(linear_before_reset))
    return recurrent_layer(cell, 3, ["sigmoid", "tanh"], (x, w, r, b, lengths), [h], **attributes)


@converts("LSTM", shared=recurrent_layer)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    cell = functools.partial(lstm_cell, coupled=bool(input_forget))
    if peepholes is not None:
        require_rank(r, 3, 3)
        peepholes = requiring_shape(peepholes, (r.shape[0], 3 * r.shape[2]), "P")
    return recurrent_layer(
        cell, 4, ["sigmoid", "tanh", "tanh"], (x, w, r, b, lengths), [h, c], peepholes, **attributes
    )
