"""PyTorch's tensors and dtypes as NumPy's, with no copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._subclasses.fake_tensor import unset_fake_temporarily
from torch.fx.experimental.symbolic_shapes import optimization_hint, statically_known_true
from torch.utils.dlpack import from_dlpack

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import Array, DType
from tensorkiln.base.errors import UnsupportedError

_DTYPES: dict[torch.dtype, DType] = {getattr(torch, dtype.name): dtype for dtype in dtypes.ALL}
_ANY_SIZE = 64  # for those that depend on data


def dtype_of(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UnsupportedError(f"dtype {dtype} is not supported")
    return _DTYPES[dtype]


def as_array(tensor: torch.Tensor) -> Array:
    """A tensor on a GPU is copied."""
    if tensor.dtype is torch.bfloat16:  # which NumPy has only through ml_dtypes
        return tensor.detach().view(torch.int16).numpy(force=True).view(dtypes.bfloat16)
    return tensor.numpy(force=True)


def as_constant(tensor: torch.Tensor) -> Array:
    """Read-only, so that a graph shares it."""
    dtype_of(tensor.dtype)
    with unset_fake_temporarily():  # a graph's constants are real even while PyTorch is tracing
        (array := as_array(tensor)).flags.writeable = False
    return array


def as_tensor(array: Any, axes: Sequence[int], device: torch.device) -> torch.Tensor:
    """An engine's output with its axes permuted. Autograd must not take it for a view."""
    is_on_host = isinstance(array, np.ndarray)
    if is_on_host and device.type == "cpu":
        return _shared(array.transpose(axes))
    return (_shared(array) if is_on_host else from_dlpack(array)).to(device).permute(tuple(axes)).data


def _shared(array: Array) -> torch.Tensor:
    if array.dtype == dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16).data
    return torch.from_numpy(array)


def memory_order(example: torch.Tensor) -> list[int]:
    """A tensor's axes, from the outermost in."""
    strides = [optimization_hint(stride, _ANY_SIZE) for stride in example.stride()]
    is_broadcast = 0 in strides
    return sorted(range(example.ndim), key=lambda axis: 0 if is_broadcast else -strides[axis])


def fills_its_storage(example: torch.Tensor) -> bool:
    """Whether it is known to have no gaps or repeats, and nothing before or after it."""
    order = memory_order(example)
    claims = [example.numel() * example.element_size() == example.untyped_storage().nbytes()]
    for n, axis in enumerate(order):
        if not statically_known_true(example.shape[axis] == 1):
            claims.append(example.stride(axis) == math.prod(example.shape[inner] for inner in order[n + 1 :]))
    return all(map(statically_known_true, claims))


def inverse(axes: Sequence[int]) -> list[int]:
    return sorted(range(len(axes)), key=axes.__getitem__)
