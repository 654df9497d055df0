import numpy as np
import torch

from tests.ops.cases.dtype_lists import ALL, FLOATS, NUMBERS
from tests.ops.harness import NONEMPTY_SIZES, Tensor, case, extreme, m, n, pytorch, tied

x = Tensor(n, m)
cube = Tensor(n, 3, m)
ties = Tensor(n, m, values=tied)
wild = Tensor(n, m, values=extreme)


def _far_from_zero(rng, shape, dtype, sizes):
    return 1000 + rng.integers(-8, 8, shape)


def _with_infinities(rng, shape, dtype, sizes):
    return rng.choice([-np.inf, -np.inf, np.inf, 500, 0, 1], shape)


def _running_max(x, kind, axis):
    return np.maximum.accumulate(x, axis)


CASES = [
    case("sum", x, axis=-1, over=ALL),
    case("sum", x, axis=0, keepdims=True, over="float32 bfloat16 int32"),
    case("sum", cube),
    case("sum", cube, axis=(0, 2)),
    case("sum", cube, axis=1),
    case("sum", x, axis=()),
    case("sum", Tensor()),
    case("sum", wild, axis=1, dtype="int8", over="int8"),
    case("prod", Tensor(n, 5), axis=1, over=ALL),
    case("prod", x, axis=0, dtype="float64"),
    *(case(name, wild, axis=-1, over=ALL, sizes=NONEMPTY_SIZES) for name in ("max", "min")),
    case("max", cube, axis=(0, 1), keepdims=True, like=lambda x, **how: np.max(x, initial=-np.inf, **how)),
    case("min", x, like=lambda x: np.min(x, initial=127), over="int8"),
    case(
        "reduce",
        cube,
        "sum",
        (0, 2),
        like=lambda x, _, axes: x.sum(axes, x.dtype, keepdims=True),
        over="uint8",
    ),
    *(case(name, ties, axis=1, over="bool float32 int64") for name in ("any", "all", "count_nonzero")),
    case("any", x, keepdims=True, over="bool"),
    case("mean", x, axis=-1, over=FLOATS),
    case("mean", cube, axis=(0, 1), keepdims=True),
    case("mean", x, over="int32", gives="float32"),
    case("var", x, axis=-1, over=FLOATS),
    case("var", Tensor(n, 16, values=_far_from_zero), axis=1),
    case("std", x, axis=0, correction=1, keepdims=True, over="float32 float16"),
    case("logsumexp", x, -1, like=pytorch(torch.logsumexp), over=FLOATS),
    case("logsumexp", Tensor(n, 2, values=_with_infinities), 1, True, like=pytorch(torch.logsumexp)),
    *(case(name, ties, axis=-1, over=ALL, sizes=NONEMPTY_SIZES) for name in ("argmax", "argmin")),
    case("argmax", wild, axis=0, keepdims=True, sizes=NONEMPTY_SIZES),
    case("argmin", cube, sizes=NONEMPTY_SIZES),
    case("argmax", x, keepdims=True, sizes=NONEMPTY_SIZES),
    case("cumulative_sum", x, axis=1, over=ALL),
    case("cumulative_sum", cube, axis=0, include_initial=True),
    case("cumulative_sum", Tensor(n), dtype="int16", over="int8"),
    case("cumulative_prod", Tensor(n, 5), axis=-1, include_initial=True, over=NUMBERS),
    case("scan", wild, "max", 1, like=_running_max, over="float32 int8 bool"),
    *(
        case(name, x, -1, like=pytorch(getattr(torch, name)), over=FLOATS)
        for name in ("softmax", "log_softmax")
    ),
    case("softmax", cube, 1, like=pytorch(torch.softmax)),
    case("softmax", wild, 0, like=pytorch(torch.softmax)),
    case("log_softmax", Tensor(n, m, values=_far_from_zero), 0, like=pytorch(torch.log_softmax)),
]
