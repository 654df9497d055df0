import numpy as np
import torch
import torch.nn.functional as F

from tests.ops.cases.dtype_lists import ALL, BITS, FLOATS, INTEGERS, NUMBERS
from tests.ops.harness import Tensor, between, case, extreme, m, n, positive, pytorch

x = Tensor(n, m, values=extreme)
row = Tensor(m, values=extreme)
plain = Tensor(n, m)
divisor = Tensor(m, values=between(1, 9))

_UNARY = {
    NUMBERS: "negative positive abs floor ceil trunc round sign square",
    FLOATS: "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "signbit reciprocal",
    "float32 float16 int32 bool": "isnan isinf isfinite logical_not",
    BITS: "bitwise_invert",
}
_BINARY = {
    NUMBERS: "add subtract multiply remainder fmod",
    ALL: "maximum minimum equal not_equal less less_equal",
    FLOATS: "divide atan2 hypot copysign logaddexp pow",
    "float32 float64": "nextafter",
    INTEGERS: "floor_divide bitwise_left_shift bitwise_right_shift",
    BITS: "bitwise_and bitwise_or bitwise_xor",
    "bool float32 uint8": "greater greater_equal logical_and logical_or logical_xor",
}
_ACTIVATIONS = "relu relu6 leaky_relu elu selu celu sigmoid silu softplus softsign mish hardsigmoid hardtanh"


def _saturated(x, dtype):
    limits = np.iinfo(dtype)
    clamped = [0 if np.isnan(v) else int(min(max(float(v), limits.min), limits.max)) for v in x.flat]
    return np.array(clamped, dtype).reshape(x.shape)


def _in_float64(function):
    """PyTorch overflows in float32 on the way to some huge results."""
    return pytorch(lambda x, **options: function(x.double(), **options).to(x.dtype))


def _gelu(x):
    return x * torch.special.ndtr(x)


CASES = [
    *(case(name, x, over=over) for over, names in _UNARY.items() for name in names.split()),
    *(case(name, x, row, over=over) for over, names in _BINARY.items() for name in names.split()),
    *(case(name, x, like=pytorch(getattr(F, name)), over=FLOATS) for name in _ACTIVATIONS.split()),
    case("erf", x, like=pytorch(torch.erf), over=FLOATS),
    case("rsqrt", x, like=lambda x: 1 / np.sqrt(x), over=FLOATS),
    case("floor_divide", plain, Tensor(m, values=positive), over=FLOATS),
    case("trunc_divide", plain, divisor, like=lambda a, b: np.trunc(a / b).astype(a.dtype), over=INTEGERS),
    case("divide", plain, divisor, over="int32", gives="float32"),
    case("pow", plain, Tensor(m, values=between(0, 7)), over=INTEGERS),
    *(case("pow", x, power, like=np.float_power, gives="float32") for power in (2, 3, 0.5, -1)),
    case("add", Tensor(n, 1), Tensor(m)),
    case("add", Tensor(), Tensor()),
    case("add", Tensor(n, dtype="int8"), Tensor(n, dtype="uint8")),
    case("multiply", plain, n, over="float32 int32"),
    case("subtract", 1, plain, over="float16 uint8"),
    case("where", Tensor(n, 1, dtype="bool"), x, row, over=ALL),
    case("clip", x, 1, 3, over="float32 float16 int8 uint64"),
    case("clip", x, min=row, max=None),
    case("clip", x, min=None, max=row),
    *(case("astype", plain, to, over=ALL, gives=to) for to in ("float32", "bool", "bfloat16")),
    *(case("astype", x, to, over="float32 float64 int64", gives=to) for to in ("float16", "float64")),
    *(case("astype", x, to, over=BITS) for to in ("int16", "uint64")),
    *(case("astype", x, to, like=_saturated, over="float32 float64") for to in INTEGERS.split()),
    case("relu", x, like=lambda x: np.maximum(x, 0), over="int8"),
    case("hardswish", x, like=lambda x: x * (np.clip(x + 3, 0, 6) / 6), over=FLOATS),
    case("gelu", x, like=_in_float64(_gelu), over=FLOATS),
    case("gelu", x, approximate="tanh", like=_in_float64(F.gelu), over=FLOATS),
    case("leaky_relu", x, 1.5, like=pytorch(F.leaky_relu)),
    case("elu", x, 0.3, like=pytorch(F.elu)),
    case("celu", x, 2.0, like=pytorch(F.celu)),
    case("hardtanh", x, -2.0, 0.5, like=pytorch(F.hardtanh)),
    case("softplus", x, 2.0, 5.0, like=pytorch(F.softplus)),
    case("prelu", Tensor(n, 3, m), Tensor(3), like=pytorch(F.prelu), over=FLOATS),
    case("prelu", Tensor(n), Tensor(1), like=pytorch(F.prelu)),
    case("prelu", Tensor(2, n, m), Tensor(1, m), like=lambda x, slope: np.where(x < 0, x * slope, x)),
]
