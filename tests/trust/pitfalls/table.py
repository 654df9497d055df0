"""The table of pitfalls, and helpers for writing their inputs and answers."""

import math
from dataclasses import dataclass, field

import numpy as np

nan, inf = np.nan, np.inf
I32_MIN, I32_MAX = -(2**31), 2**31 - 1
I64_MIN, I64_MAX = -(2**63), 2**63 - 1
CLOSE = {"rtol": 1e-5, "atol": 1e-6}


@dataclass(frozen=True)
class Pitfall:
    name: str
    why: str
    text: str
    feeds: dict[str, np.ndarray]
    expected: list[np.ndarray] | None = None  # if None, any answer or a refusal will do
    rtol: float = 0
    atol: float = 0
    opset: int = 21
    files: dict[str, bytes] = field(default_factory=dict)  # beside the model
    refused: bool = False
    may_refuse: bool = False


PITFALLS: list[Pitfall] = []


def case(*arguments, **options):
    PITFALLS.append(Pitfall(*arguments, **options))


def f32(v):
    return np.array(v, np.float32)


def i32(v):
    return np.array(v, np.int32)


def i64(v):
    return np.array(v, np.int64)


def lanes(v, dtype=np.float32):
    """Repeat to 37 elements, so that values meet both a vector body and a scalar tail."""
    return np.resize(np.array(v, dtype), 37)


def ramp(*shape):
    return np.arange(math.prod(shape), dtype=np.float32).reshape(shape)


def mixed(*shape, seed=0):
    """Multiples of 1/4 in [-2.75, 2.75] in no regular order; small sums of products are exact."""
    i = np.arange(math.prod(shape)) + 5 * seed
    return f32(((i * i * 7 + i * 3 + i // 23) % 23 - 11) / 4).reshape(shape)


def lit(a):
    return "{" + ", ".join(f"{v:g}" for v in np.ravel(a)) + "}"


def softmax(x, axis):
    x = np.asarray(x, np.float64)
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def layer_norm(x):
    d = x.astype(np.float64) - x.astype(np.float64).mean(-1, keepdims=True)
    return d / np.sqrt((d * d).mean(-1, keepdims=True) + 1e-5)


def windows(x, k):
    return np.lib.stride_tricks.sliding_window_view(x, (k, k), axis=(2, 3))


def conv2d(x, w):
    return np.einsum("nchwij,ocij->nohw", windows(x, w.shape[-1]), w)
