"""Matrix products and attention."""

import numpy as np
import torch.nn.functional as F

from tests.ops.cases.dtype_lists import FLOATS, NUMBERS
from tests.ops.harness import Tensor, case, m, n, pytorch

WEIGHT = np.random.default_rng(0).standard_normal((37, 19)).astype(np.float32)

_EINSUMS = [
    ("ij,jk->ik", (n, m), (m, 5)),
    ("ij,kj", (n, m), (3, m)),
    ("ji", (n, m)),
    ("aB", (n, m)),
    ("ij->", (n, m)),
    ("ii->i", (n, n)),
    ("iji", (n, 2, n)),
    ("iijj->ji", (2, 2, m, m)),
    ("i,j->ij", (n,), (m,)),
    ("i,i", (n,), (n,)),
    (",i->i", (), (n,)),
    ("ij,ij->j", (n, m), (n, 1)),
    ("ij,jk->ik", (n, 1), (3, m)),
    ("bqhd, bkhd -> bhqk", (2, n, 3, 4), (2, m, 3, 4)),
    ("...ij,...jk", (2, 1, n, 3), (4, 3, m)),
    ("i...j->j...", (n, 2, 3, m)),
    ("ij,jk,kl,li->j", (n, 2), (2, m), (m, 3), (3, n)),
    ("abc,cd->d", (2, n, m), (m, 3)),
]


def _attention(*mask, heads=2, **options):
    operands = Tensor(2, 4 if heads == 4 else 2, n, 8), Tensor(2, 2, m, 8), Tensor(2, 2, m, 5)
    reference = pytorch(F.scaled_dot_product_attention)
    return case("scaled_dot_product_attention", *operands, *mask, like=reference, **options)


CASES = [
    case("matmul", Tensor(n, 9), Tensor(9, m), over=NUMBERS),
    case("matmul", Tensor(n, m), Tensor(m, n)),
    case("matmul", Tensor(2, 1, n, 5), Tensor(3, 5, m)),
    case("matmul", Tensor(m), Tensor(2, m, n)),
    case("matmul", Tensor(n, m), Tensor(m)),
    case("matmul", Tensor(n), Tensor(n)),
    case("matmul", Tensor(m, n, 37), WEIGHT),
    case("matmul", WEIGHT, Tensor(19, n)),
    case("linear", Tensor(2, n, 19), WEIGHT, WEIGHT[:, 0], like=pytorch(F.linear)),
    case("linear", Tensor(n, 7), Tensor(m, 7), Tensor(m), like=pytorch(F.linear), over=FLOATS),
    case("linear", Tensor(n, m), Tensor(m), like=pytorch(F.linear)),
    case("vecdot", Tensor(n, m), Tensor(m), over="float32 bfloat16 int8"),
    case("vecdot", Tensor(2, n, m), Tensor(n, 1), axis=-2),
    case("tensordot", Tensor(n, 3, m), Tensor(3, m, 2)),
    case("tensordot", Tensor(n), Tensor(2, m), axes=0),
    case("tensordot", Tensor(n, 3, m), Tensor(m, 2, n), axes=([0, -1], [2, 0]), over="float64 int32"),
    *(case("einsum", equation, *(Tensor(*shape) for shape in shapes)) for equation, *shapes in _EINSUMS),
    case("einsum", "ijk,jl->il", Tensor(n, m, 2), Tensor(m, 3), over="int16"),
    _attention(over=FLOATS),
    _attention(is_causal=True, scale=0.3),
    _attention(Tensor(n, m)),
    _attention(Tensor(2, 1, n, m, dtype="bool")),
    _attention(heads=4, enable_gqa=True),
    case(
        "scaled_dot_product_attention",
        *[Tensor(n, m + 1)] * 3,
        like=pytorch(F.scaled_dot_product_attention),
    ),
]
