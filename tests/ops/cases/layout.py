"""Creating tensors, and moving their elements."""

import numpy as np
import torch
import torch.nn.functional as F

from tensorkiln import ops
from tests.ops.cases.dtype_lists import ALL, WIDTHS
from tests.ops.harness import NONEMPTY_SIZES, Tensor, between, case, m, n, pytorch

x = Tensor(n, m)
cube = Tensor(n, 3, m)
TABLE = np.arange(12, dtype=np.float32).reshape(3, 4)
_NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def _scalar(low, high, dtype="int64"):
    return Tensor(dtype=dtype, values=between(low, high))


def _numpy_pad(x, pad, mode):
    return np.pad(x, [pad[2:], pad[:2]], _NUMPY_MODES[mode])


CREATION = [
    case("constant", TABLE, like=np.asarray),
    case("asarray", [[1.5, 2]], gives="float32"),
    case("asarray", x, dtype="float64"),
    case("size_value", n * m + n // 2, like=np.int64),
    case("iota", n + m, like=np.arange),
    case(
        "read_size",
        _scalar(0, 20),
        call=lambda x: ops.iota(ops.read_size(x)) * 2,
        like=lambda x: np.arange(x) * 2,
    ),
    case("arange", n),
    case("arange", m, n, 3),
    case("arange", n, -2, -2, dtype="int32"),
    case("arange", 0, n, m + 1),
    case("arange", 0.0, n, 2.0, gives="float32"),
    case("arange", 0.5, n, 0.75, gives="float32"),
    case("arange", 1, 2, 0.3, gives="float32"),
    case("arange", _scalar(-5, 5), _scalar(-5, 20), _scalar(1, 4)),
    case("arange", _scalar(0, 20), _scalar(-5, 5), -3),
    case("arange", _scalar(-5, 5, "float32"), 9.5, gives="float32"),
    case("linspace", -1, 2, n, gives="float32"),
    case("linspace", 0, 1, n, endpoint=False, dtype="float64"),
    case("full", (n, m), 7),
    case("full", n, Tensor(), over=WIDTHS),
    case("zeros", (n, 2), gives="float32"),
    case("ones", (n, m), dtype="int8"),
    case("full_like", x, 3, over="float32 uint16"),
    case("zeros_like", x, over=WIDTHS),
    case("ones_like", x, dtype="bool"),
    case("eye", n, gives="float32"),
    case("eye", n, m, k=-1, dtype="int32"),
    case("tril", Tensor(2, n, m), k=1, over=WIDTHS),
    case("triu", x, k=n - m),
    case("triu", x, k=_scalar(-3, 3)),
    case("meshgrid", Tensor(n), Tensor(m), Tensor(2)),
    case("meshgrid", Tensor(n), Tensor(m), indexing="ij"),
    case("meshgrid", Tensor(n)),
]

VIEWS = [
    case("reshape", cube, (m, 3 * n), over=WIDTHS),
    case("reshape", cube, (-1, 3)),
    case("permute_dims", cube, (2, 0, 1), over=WIDTHS),
    case("matrix_transpose", cube, over=ALL),
    case("moveaxis", Tensor(n, 2, 3, m), (0, -1), (2, 0)),
    case("broadcast_to", Tensor(n, 1), (2, n, m), over=WIDTHS),
    case("broadcast_arrays", Tensor(n, 1), Tensor(m), Tensor()),
    case("expand_dims", x, axis=-1),
    case("expand_dims", x, axis=(3, 0)),
    case("squeeze", Tensor(1, n, 1), axis=(0, -1)),
    case("squeeze", x, axis=1, sizes=((5, 1), (0, 1))),
    case("flatten", cube, 1, like=pytorch(torch.flatten)),
    case("flatten", Tensor(), like=pytorch(torch.flatten)),
    case("flip", cube, over=WIDTHS),
    case("flip", cube, axis=0),
    case(
        "strided_slice", Tensor(2 * n + 1, m), (1, m - 1), (2, -1), (n, m), like=lambda x, *_: x[1::2, ::-1]
    ),
]

PIECES = [
    case("concat", [x, Tensor(n, 3), x], axis=1, over=ALL),
    case("concat", [x, Tensor(2, m)]),
    case("concat", [x, Tensor(3)], axis=None),
    case("stack", [x, x], axis=-1, over=WIDTHS),
    case("unstack", cube, axis=1),
    case("split", Tensor(n, 7), 3, 1, like=pytorch(torch.split)),
    case("split", Tensor(n + m + 1, 2), [n, 1, m], like=pytorch(torch.split)),
    case("tile", x, (2, 1, 3), over=WIDTHS),
    case("tile", Tensor(2, 3), (n,)),
    case("repeat", x, 3, axis=0, over=WIDTHS),
    case("repeat", Tensor(2, n), m),
    case("repeat", cube, np.array([2, 0, 3]), axis=1),
    case("repeat", x, [2], axis=1, sizes=((3, 5),)),
    case("repeat", Tensor(n, 5), Tensor(5, dtype="int32", values=between(0, 4)), axis=1),
    case("roll", x, 3, over=WIDTHS),
    case("roll", x, (-2, n + 1), axis=(0, 1)),
    case("diff", x, over="float32 uint8 bool"),
    case("diff", x, axis=0, n=2, prepend=Tensor(1, m), append=Tensor(2, m)),
]

PADDING = [
    case(
        "constant_pad",
        x,
        ((1, m), (0, 2)),
        1,
        like=lambda x, w, fill: np.pad(x, w, constant_values=fill),
        over=ALL,
    ),
    case("pad", x, (1, 2, 3, 0), value=1.5, like=pytorch(F.pad)),
    case("pad", Tensor(n + 2, m + 1), (-1, 2, 1, -2), like=pytorch(F.pad)),
    case("pad", Tensor(2, 200), (n - m, m - 8), like=pytorch(F.pad)),
    *(case("pad", x, (2, 20, m, 1), mode, like=_numpy_pad, sizes=NONEMPTY_SIZES) for mode in _NUMPY_MODES),
    *(
        case("pad", Tensor(2, n + 5, m + 5), (-1, 2, 3, -2), mode, like=pytorch(F.pad))
        for mode in _NUMPY_MODES
    ),
]

CASES = [*CREATION, *VIEWS, *PIECES, *PADDING]
