"""Between real numbers and their codes."""

import ml_dtypes
import numpy as np

from tests.ops.harness import Tensor, between, case, extreme, m, n, positive

BLOCKS = (m + 3) // 4


def _spread(parameter, shape, axis, block_size):
    parameter = np.asarray(parameter).astype(np.float32)
    if block_size:
        return np.take(parameter, np.arange(shape[axis]) // block_size, axis)
    return parameter[:, None] if axis == 0 else parameter


def _quantize(x, scale, zero_point, axis=-1, block_size=0):
    limits = ml_dtypes.iinfo(zero_point.dtype)
    steps = np.rint(x / _spread(scale, x.shape, axis, block_size))
    codes = np.nan_to_num(steps + _spread(zero_point, x.shape, axis, block_size))
    return codes.clip(limits.min, limits.max).astype(zero_point.dtype)


def _dequantize(codes, scale, zero_point=0, axis=-1, block_size=0):
    steps = codes.astype(np.float32) - _spread(zero_point, codes.shape, axis, block_size)
    return steps * _spread(scale, codes.shape, axis, block_size)


def _codes(*shape, dtype):
    limits = ml_dtypes.iinfo(dtype)
    return Tensor(*shape, dtype=dtype, values=between(limits.min, limits.max + 1))


def _scales(*shape):
    return Tensor(*shape, values=positive)


x = Tensor(n, m, values=extreme)

CASES = [
    case("quantize", x, _scales(), _codes(dtype="uint8"), like=_quantize),
    case("quantize", x, _scales(n), _codes(n, dtype="int16"), axis=0, like=_quantize),
    case("quantize", x, _scales(n, BLOCKS), _codes(n, BLOCKS, dtype="int8"), block_size=4, like=_quantize),
    case("dequantize", _codes(n, m, dtype="int8"), _scales(m), like=_dequantize, over="float32 float16"),
    case("dequantize", _codes(n, m, dtype="uint8"), _scales(), _codes(dtype="uint8"), like=_dequantize),
    case(
        "dequantize",
        _codes(n, m, dtype="int4"),
        _scales(n, BLOCKS),
        _codes(n, BLOCKS, dtype="int4"),
        block_size=4,
        like=_dequantize,
    ),
]
