"""Bits, random numbers, distinct elements, triangular matrices and resizing."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.ops.cases.dtype_lists import FLOATS, INTEGERS
from tests.ops.harness import Tensor, between, case, extreme, m, n, pytorch, tied

x = Tensor(n, m, values=extreme)
ties = Tensor(n, m, values=tied)
image = Tensor(2, 3, n + 1, m + 1)
SIZES = ((17, 7), (0, 0), (1, 2), (3, 11))


def _each_word(function):
    def reference(x):
        width = 8 * x.dtype.itemsize
        return np.array([function(int(v) % 2**width, width) for v in x.flat], x.dtype).reshape(x.shape)

    return reference


def _bits_of(half):
    return lambda x, dtype: x.astype(half).view(dtype)


def _unique(*fields):
    def reference(x):
        values, *rest = np.unique(x.ravel(), True, True, True, equal_nan=False)
        found = dict(zip(("values", "indices", "inverse", "counts"), (values, *rest), strict=True))
        return [found[field].reshape(x.shape if field == "inverse" else -1) for field in fields]

    return reference


def _positive_definite(rng, shape, dtype, sizes):
    root = rng.standard_normal(shape)
    return root @ root.mT / max(shape[-1], 1) + np.eye(shape[-1])


def _well_conditioned(rng, shape, dtype, sizes):
    return rng.standard_normal(shape) / max(shape[-1], 1) + 2 * np.eye(shape[-1])


def threefry(counter, key):
    """Threefry-2x32-20 on Python's integers, each of which holds two words."""
    keys = [key % 2**32, key >> 32, (key % 2**32) ^ (key >> 32) ^ 0x1BD11BDA]
    a, b = counter + keys[0], (counter >> 32) + keys[1]
    for turn in range(20):
        distance, b = (13, 15, 26, 6, 17, 29, 16, 24)[turn % 8], b % 2**32
        a += b
        b = (b * (2**32 + 1) >> (32 - distance)) ^ a
        if turn % 4 == 3:
            done = turn // 4 + 1
            a, b = a + keys[done % 3], b + keys[(done + 1) % 3] + done
    return a % 2**32 + (b % 2**32 << 32)


def _drawn(shape, seed, change):
    return np.reshape([change(threefry(i, int(seed))) for i in range(np.prod(shape, dtype=int))], shape)


def _uniform(shape, low, high, seed):
    return _drawn(shape, seed, lambda bits: low + (high - low) * (bits >> 40) / 2**24)


def _normal(shape, mean, std, seed):
    def transform(bits):
        radius, angle = np.sqrt(-2 * np.log(1 - (bits >> 40) / 2**24)), (bits % 2**32 >> 8) / 2**24
        return mean + std * radius * np.cos(2 * np.pi * angle)

    return _drawn(shape, seed, transform)


def _integers(low, high, shape, seed):
    return _drawn(shape, seed, lambda bits: low + bits % (high - low))


def _resized(operand, **options):
    return case("interpolate", operand, like=pytorch(F.interpolate), sizes=SIZES, **options)


def _solved(a, b, **options):
    reference = pytorch(torch.linalg.solve_triangular)
    return case(
        "solve_triangular", Tensor(*a, values=_well_conditioned), Tensor(*b), like=reference, **options
    )


CASES = [
    case("cbrt", x, over=FLOATS),
    case("stop_gradient", x, like=lambda x: x, over="float32 int8"),
    case("bitwise_count", x, like=_each_word(lambda v, width: v.bit_count()), over=INTEGERS),
    case("count_leading_zeros", x, like=_each_word(lambda v, width: width - v.bit_length()), over=INTEGERS),
    case("bitcast", x, "int32", like=np.ndarray.view, over="float32 uint32", gives="int32"),
    case("bitcast", x, "float64", like=np.ndarray.view, over="int64", gives="float64"),
    *(case("bitcast", x, "uint16", like=_bits_of(half), over=half) for half in ("float16", "bfloat16")),
    *(case("bitcast", x, half, like=np.ndarray.view, over="int16") for half in ("float16", "bfloat16")),
    case("random_uniform", (n, m), -1.0, 3.0, seed=2**40 + 5, like=_uniform, sizes=SIZES, gives="float32"),
    case("random_normal", (n, m), 1.0, 2.0, seed=7, like=_normal, sizes=SIZES, gives="float32"),
    case(
        "randint",
        -3,
        n + 1,
        (m, 3),
        seed=Tensor(dtype="int64", values=between(0, 2**62)),
        like=_integers,
        sizes=SIZES,
        gives="int64",
    ),
    case("unique_all", ties, like=_unique("values", "indices", "inverse", "counts"), over="float32 int8"),
    case("unique_values", ties, like=_unique("values"), over="bool float16"),
    case("unique_counts", Tensor(), like=_unique("values", "counts")),
    case("unique_inverse", ties, like=_unique("values", "inverse"), over="int64"),
    case(
        "cholesky",
        Tensor(m, n, n, values=_positive_definite),
        like=np.linalg.cholesky,
        over="float32 float64",
    ),
    case(
        "cholesky", Tensor(n, n, values=_positive_definite), upper=True, like=pytorch(torch.linalg.cholesky)
    ),
    _solved((n, n), (n, m), upper=True, over="float32 float64"),
    _solved((2, 1, n, n), (3, n, m), upper=False, unitriangular=True),
    _solved((2, n, n), (m, n), upper=True, left=False),
    _resized(image, size=(5, m + 3), over="float32 uint8"),
    _resized(image, scale_factor=(2.5, 3), mode="nearest-exact"),
    _resized(Tensor(2, 3, n + 2), scale_factor=0.75, mode="linear"),
    _resized(image, size=(1, 9), mode="bilinear", over=FLOATS),
    _resized(image, scale_factor=2, mode="bilinear", align_corners=True),
    _resized(image, size=6, mode="bicubic", align_corners=False),
    _resized(Tensor(1, 2, 3, n + 1, m + 1), size=(4, 5, 2), mode="trilinear"),
    _resized(image, size=(3, 4), mode="area"),
]
