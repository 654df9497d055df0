"""Whether an engine, the interpreter and ONNX Runtime agree on a case."""

from __future__ import annotations

import traceback
from dataclasses import dataclass

import numpy as np

import tensorkiln as tk
from tensorkiln.frontends.onnx import import_model
from tensorkiln.ir import interpret
from tests.fuzz.cases import Case, Tensor
from tests.support import runnable

# Inside a product, an infinity may become NaN and spread.
_PRODUCTS = {"MatMul", "Gemm", "Conv", "ConvTranspose", "Attention", "Einsum"}
# ONNX doesn't say what these make of NaN or infinities, so ONNX Runtime is no reference there.
_LOOSE = {
    *("Max", "Min", "Relu", "Clip", "Sign", "ReduceMax", "ReduceMin", "ReduceLogSumExp", "ArgMax", "ArgMin"),
    *("TopK", "MaxPool", "GlobalMaxPool", "ScatterElements", "ScatterND", "Softmax", "LogSoftmax", "Resize"),
    *(
        "LayerNormalization",
        "InstanceNormalization",
        "HardSigmoid",
        "HardSwish",
        "Gelu",
        "Softplus",
        "BatchNormalization",
        "Elu",
    ),
}
# The larger of 0 and -0 may be either.
_EITHER_ZERO = {"Max", "Min", "Relu", "Clip", "ReduceMax", "ReduceMin", "MaxPool"}
_TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-5}  # by the narrowest float's bytes, as shares of the largest value


@dataclass(frozen=True)
class Fault:
    kind: str  # stays the same while a case shrinks
    detail: str


def find_fault(case: Case, target: str) -> Fault | None:
    model = case.model()
    try:
        engine, graph = tk.compile(model, target=runnable(target)), import_model(model)
        faults = (_try(case, trial, engine, graph) for trial in case.trials)
        return next(filter(None, faults), None)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1].name
        detail = str(error) if isinstance(error, tk.Error) else traceback.format_exc(-4)
        return Fault(f"{type(error).__name__} in {place}", detail)


def _try(case: Case, trial: int, engine: tk.Engine, graph: tk.Graph) -> Fault | None:
    tensors = _with_inner(case.tensors())
    operators = {x.node.op_type for x in _with_inner(case.computed()) if x.node}
    floats = [x.arrays[trial] for x in tensors if x.dtype.kind == "f"]
    finite = all(np.isfinite(array).all() for array in floats)
    if not finite and operators & _PRODUCTS:
        return None
    narrowest = min((array.itemsize for array in floats), default=8)
    largest = max((float(np.abs(array[np.isfinite(array)]).max(initial=1)) for array in floats), default=1)
    if narrowest == 2 and (largest > 200 or not finite) and not all(y.exact for y in case.outputs):
        return None  # whether float16 overflows depends on where it is rounded

    references = {"the interpreter": interpret(graph, case.feeds(trial))}
    if finite or not operators & _LOOSE:
        references["ONNX Runtime"] = {y.name: y.arrays[trial] for y in case.outputs}
    results = engine.run(case.feeds(trial))
    for source, wanted in references.items():
        for y in case.outputs:
            tolerance = 0 if y.exact else _TOLERANCES[narrowest] * largest
            if difference := _difference(results[y.name], wanted[y.name], tolerance):
                return Fault(f"differs from {source}", f"{y.name} {difference}")
    if not operators & _EITHER_ZERO:
        for y in filter(lambda y: y.exact and y.dtype.kind == "f", case.outputs):
            got, want = results[y.name], references["the interpreter"][y.name]
            if difference := _difference(*(np.signbit(each) & (each == 0) for each in (got, want)), 0):
                return Fault("a zero has the wrong sign", f"{y.name} {difference}")
    return None


def _with_inner(tensors: list[Tensor]) -> list[Tensor]:
    return [each for x in tensors for each in (x, *_with_inner(x.inner))]


def _difference(got: np.ndarray, want: np.ndarray, tolerance: float) -> str | None:
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"is {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if got.dtype.kind == "f":
        same = np.isclose(got.astype(float), want.astype(float), rtol=0, atol=tolerance, equal_nan=True)
    else:
        same = got == want
    if np.all(same):
        return None
    first = tuple(np.argwhere(~same)[0].tolist())
    return f"has {got[first]} for {want[first]} at {list(first)}; {np.sum(~same)} of {want.size} differ"
