"""Bad calls raise the fitting error, which names the operator."""

import contextlib
import dataclasses

import numpy as np
import pytest

from tensorkiln import ops
from tensorkiln.base.errors import ArgumentError, Error, InvalidValueError, OutOfRangeError, ShapeError
from tensorkiln.ir import Graph, interpret
from tensorkiln.ir.leaves import input
from tests.ops.cases import CASES

x = input("x", ("n", 4))
vector = input("vector", 5)
image = input("image", (1, 4, 8, 8))
weight = input("weight", (6, 4, 3, 3))
index = input("index", (2, 5), "int64")

REFUSALS = [
    ("add", (x, vector), ShapeError),
    ("add", (x, None), ArgumentError),
    ("add", (index, 2**70), InvalidValueError),
    ("exp", (index,), ArgumentError),
    ("bitwise_invert", (x,), ArgumentError),
    ("bitcast", (x, "int16"), ArgumentError),
    ("bitcast", (x > 0, "uint8"), ArgumentError),
    ("bitwise_count", (x,), ArgumentError),
    ("cholesky", (vector,), ShapeError),
    ("cholesky", (index,), ArgumentError),
    ("cholesky", (np.ones((2, 3)),), ShapeError),
    ("random_uniform", (3, 1.0, 0.0), InvalidValueError),
    ("random_normal", (3, 0.0, -1.0), InvalidValueError),
    ("randint", (2, 2, 3), InvalidValueError),
    ("randint", (0, 2.5, 3), ArgumentError),
    ("interpolate", (image,), ArgumentError),
    ("interpolate", (image, None, 0.0), InvalidValueError),
    ("interpolate", (image, 4, None, "linear"), ShapeError),
    ("interpolate", (image, 4, None, "nearest", True), InvalidValueError),
    ("clip", (x, 0, 1, 2), ArgumentError),
    ("gelu", (x, "quick"), InvalidValueError),
    ("leaky_relu", (x, "steep"), ArgumentError),
    ("celu", (x, 0), InvalidValueError),
    ("softmax", (x, 2), ShapeError),
    ("softmax", (x, None), ArgumentError),
    ("arange", (0, 5, 0), InvalidValueError),
    ("arange", (np.inf,), InvalidValueError),
    ("arange", (vector,), ShapeError),
    ("zeros", (-1,), ShapeError),
    ("full", (3, vector), ShapeError),
    ("tril", (vector,), ShapeError),
    ("meshgrid", (x,), ShapeError),
    ("squeeze", (x, 1), ShapeError),
    ("expand_dims", (x, (0, 0)), ShapeError),
    ("flatten", (x, 1, 0), ShapeError),
    ("moveaxis", (x, (0, 1), 0), ShapeError),
    ("broadcast_arrays", (x, vector), ShapeError),
    ("stack", ([],), InvalidValueError),
    ("unstack", (x,), ShapeError),
    ("split", (vector, [2, 2]), ShapeError),
    ("split", (vector, 0), InvalidValueError),
    ("tile", (x, -1), ShapeError),
    ("repeat", (vector, [1, -1, 1, 1, 1]), InvalidValueError),
    ("repeat", (vector, [1, 2]), ShapeError),
    ("repeat", (vector, 1.5), ArgumentError),
    ("pad", (x, (1,)), ShapeError),
    ("pad", (x, (1, 1), "mirror"), InvalidValueError),
    ("pad", (x, (-3, -3)), ShapeError),
    ("take", (x, vector), ArgumentError),
    ("gather", (x, 0, index), ShapeError),
    ("gather_nd", (x, index), ShapeError),
    ("scatter", (x, 1, index, 0, "mean"), InvalidValueError),
    ("one_hot", (x, 3), ArgumentError),
    ("argmax", (input("empty", 0),), ShapeError),
    ("cumulative_sum", (x,), InvalidValueError),
    ("topk", (vector, 6), ShapeError),
    ("nonzero", (1,), ShapeError),
    ("searchsorted", (x, x), ShapeError),
    ("linear", (x, image), ShapeError),
    ("vecdot", (x, input("column", ("n", 1))), ShapeError),
    ("tensordot", (x, vector), ShapeError),
    ("einsum", ("ij,j", x, vector), ShapeError),
    ("einsum", ("ijk", x), ShapeError),
    ("einsum", ("ij->k", x), InvalidValueError),
    ("einsum", ("i?", x), InvalidValueError),
    ("einsum", ("ij,jk", x), InvalidValueError),
    ("conv1d", (image, weight), ShapeError),
    ("conv2d", (image, weight, vector), ShapeError),
    ("conv", (image, weight, None, 0), InvalidValueError),
    ("conv", (image, weight, None, (1, 1, 1)), ShapeError),
    ("conv", (image, weight, None, 1, "full"), InvalidValueError),
    ("conv", (image, weight, None, 1, 0, 1, 2), ShapeError),
    ("conv_transpose", (image, weight), ShapeError),
    ("max_pool", (image, 20, 1), ShapeError),
    ("avg_pool", (x, 2), ShapeError),
    ("layer_norm", (x, 5), ShapeError),
    ("layer_norm", (x, 4, vector), ShapeError),
    ("layer_norm", (index, 5), ArgumentError),
    ("group_norm", (image, 3), ShapeError),
    ("batch_norm", (image, vector, vector), ShapeError),
    ("scaled_dot_product_attention", (image, image, image, index), ArgumentError),
]


@pytest.mark.parametrize(("name", "args", "error"), REFUSALS, ids=[name for name, *_ in REFUSALS])
def test_refusal(name, args, error):
    with pytest.raises(error, match=rf"^{name}\b"):
        getattr(ops, name)(*args)


@pytest.mark.parametrize(
    ("key", "error"),
    [
        (np.s_[:, 4], OutOfRangeError),
        (np.s_[:, -5], OutOfRangeError),
        (np.s_[0, 0, 0], OutOfRangeError),
        (np.s_[..., 0, ...], OutOfRangeError),
        (np.s_[::0], InvalidValueError),
        (np.s_[:1.5], ArgumentError),
        (np.s_[: index[0, 0]], ArgumentError),
        (np.s_[:, [True, False]], ShapeError),
        (1.5, ArgumentError),
        (vector, ArgumentError),
    ],
    ids=str,
)
def test_bad_subscript(key, error):
    with pytest.raises(error):
        x[key]


@pytest.mark.parametrize("build", [lambda: ops.squeeze(x, 0), lambda: ops.topk(x, 3, 0)[0], lambda: x[2]])
def test_what_depends_on_a_symbolic_size_is_refused_at_run_time(build):
    graph = Graph([x], {"y": build()})
    with pytest.raises(ShapeError, match="got 2"):
        interpret(graph, {"x": np.zeros((2, 4), np.float32)})


NONSENSE = [
    None,
    "text",
    -7,
    0,
    1.5,
    np.nan,
    (),
    [None],
    [[1], [2, 3]],
    np.zeros((2, 2)),
    np.array(1),
    vector,
    index,
]


@pytest.mark.parametrize(
    "case", [case for case in CASES if case.name in ops.__all__], ids=lambda case: case.name
)
def test_nonsense_in_any_argument_raises_only_our_errors(case):
    def with_each_argument_replaced(*args, **kwargs):
        for nonsense in NONSENSE:
            calls = [((*args[:place], nonsense, *args[place + 1 :]), kwargs) for place in range(len(args))]
            for changed_args, changed_kwargs in calls + [
                (args, kwargs | {name: nonsense}) for name in kwargs
            ]:
                with contextlib.suppress(Error):
                    case.function(*changed_args, **changed_kwargs)
        return []

    dataclasses.replace(case, function=with_each_argument_replaced).graph(case.dtypes[0])
