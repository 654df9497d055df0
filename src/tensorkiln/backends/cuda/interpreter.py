"""Running the GPU kernels' own source with no GPU, in Triton's interpreter over host memory."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import GridExecutor, TensorHandle

from tensorkiln.backends.cuda.compiler import imported, pointer_type
from tensorkiln.backends.cuda.frame import SCRATCH_BYTES
from tensorkiln.backends.cuda.launches import Launcher
from tensorkiln.backends.cuda.source import FUNCTION
from tensorkiln.backends.host_arrays import address_of, as_host_array
from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import Array, DType
from tensorkiln.program.protocols import Call, Pieces

_lock = threading.Lock()  # the interpreter patches Triton's modules while it runs


def _like(model: Any, data: Any, scalar_type: Any) -> Any:
    shape = np.shape(data)
    block_type = tl.block_type(scalar_type, list(shape)) if model.type.is_block() else scalar_type
    return tl.tensor(TensorHandle(np.asarray(data), scalar_type), block_type)


def _scalar(value: int, scalar_type: Any) -> Any:
    storage = np.uint64 if scalar_type.is_ptr() else f"i{scalar_type.primitive_bitwidth // 8}"
    return tl.tensor(TensorHandle(np.array([value], storage), scalar_type), scalar_type)


# Where the interpreter is wrong, missing or very slow, the kernels get these instead.


def _cast(x: Any, dtype: Any) -> Any:
    """It holds bfloat16 as bits, and doesn't round to them as the hardware does."""
    if dtype == tl.int1:
        return _like(x, x.handle.data != 0, dtype)
    if x.dtype == tl.bfloat16:
        return _like(x, x.handle.data.view(dtypes.bfloat16).astype(np.float32), tl.float32).to(dtype)
    if dtype == tl.bfloat16:
        return _like(x, x.handle.data.astype(dtypes.bfloat16).view(np.uint16), tl.bfloat16)
    return x.to(dtype)


def _dot(a: Any, b: Any, sums: Any, input_precision: str = "ieee") -> Any:
    return tl.dot(_cast(a, tl.float32), _cast(b, tl.float32), sums, input_precision=input_precision)


def _reduce(x: Any, axis: int | None, combine: Any, keep_dims: bool = False) -> Any:
    ufuncs: dict[str, Any] = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
    data = x.handle.data
    result = ufuncs[combine.__name__.removeprefix("combine_")].reduce(
        data, axis, data.dtype, keepdims=keep_dims
    )
    return _scalar(int(result), x.dtype) if axis is None else _like(x, result, x.dtype)


def _range(*bounds: Any) -> Iterator[Any]:
    is_wide = any(isinstance(bound, tl.tensor) and bound.dtype == tl.int64 for bound in bounds)
    for value in range(
        *(bound.handle.data.item() if isinstance(bound, tl.tensor) else bound for bound in bounds)
    ):
        yield _scalar(value, tl.int64 if is_wide else tl.int32)


def _fma(a: Any, b: Any, c: Any) -> Any:
    """In Triton 3.6 it rounds twice."""
    if a.dtype == tl.float64:
        return tl.fma(a, b, c)
    return _like(
        a, (a.handle.data.astype(np.float64) * b.handle.data + c.handle.data).astype(np.float32), a.dtype
    )


_REPLACEMENTS = {
    "cast": _cast,
    "dot": _dot,
    "reduce": _reduce,
    "range": _range,
    "fma": _fma,
    "fmod": lambda a, b: a % b,
}


class InterpreterDevice:
    scratch_bytes = SCRATCH_BYTES

    def __init__(self, launcher: Launcher, code: Mapping[str, bytes]) -> None:
        self._launcher, self._weights = launcher, list[Array]()
        self._functions: dict[str, tuple[Any, list[Any]]] = {}
        for name, variant in (item for variants in launcher.variants for item in variants.items()):
            with imported(bytes(code[name]).decode()) as module:
                vars(module).update(_REPLACEMENTS)
                types = [tl.str_to_ty(pointer_type(dtype), None) for dtype in variant.pointers]
                self._functions[name] = getattr(module, FUNCTION), types + [tl.int64] * len(variant.arguments)

    def place_weights(self, weights: Iterable[Pieces], total_bytes: int) -> list[int]:
        self._weights = [np.concatenate(pieces, axis=None) for pieces in weights]
        return list(map(address_of, self._weights))

    def adopt(self, value: Any, writable: bool) -> Array:
        return as_host_array(value, writable)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        return np.empty(shape, dtype)

    def row(self, tensor: Any, number: int) -> Any:
        return tensor[number, ...]

    def arena(self, nbytes: int) -> Array:
        return np.zeros(nbytes, np.uint8)

    def bind(self, calls: Sequence[Call]) -> Callable[[Sequence[Any]], None]:
        launches = list(self._launcher.launches(calls))

        def run(tensors: Sequence[Any]) -> None:
            addresses = [0 if tensor is None else address_of(tensor) for tensor in tensors]
            with _lock, np.errstate(all="ignore"):
                for launch in launches:
                    function, types = self._functions[launch.unit]
                    arguments = map(_scalar, launch.words(addresses), types)
                    GridExecutor(function.fn, function.arg_names, (launch.grid,))(*arguments)

        return run

    def wait(self) -> None:
        """Calls are over by the time they return."""

    def read(self, tensor: Any) -> Array:
        return np.asarray(tensor)

    def overlap(self, a: Any, b: Any) -> bool:
        return bool(np.may_share_memory(a, b))

    def finish(
        self, results: list[Any], feeds: Sequence[Any], written: Sequence[tuple[Any, Any]]
    ) -> list[Any]:
        return results
