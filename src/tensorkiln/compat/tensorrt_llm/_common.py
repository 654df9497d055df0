"""The network that is being built."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.tensorrt import DataType
from tensorkiln.compat.tensorrt_llm._refusals import expect
from tensorkiln.compat.tensorrt_llm._utils import as_trt_dtype

if TYPE_CHECKING:
    from tensorkiln.compat.tensorrt_llm.network import Network

_current: ContextVar[Network | None] = ContextVar("network", default=None)


def default_net() -> Network:
    network = _current.get()
    expect(network is not None, "no network is being built: do this inside `with net_guard(network):`")
    assert network is not None
    return network


def default_trtnet() -> Network:
    return default_net().trt_network


@contextmanager
def net_guard(network: Network) -> Iterator[None]:
    """Add the block's tensors to `network`."""
    token = _current.set(network)
    try:
        yield
    finally:
        _current.reset(token)


@contextmanager
def precision(dtype: str | DataType) -> Iterator[None]:
    """Set the network's `dtype` for a block. As in a strongly typed network, no operator heeds it."""
    network = default_net()
    earlier, network.dtype = network.dtype, as_trt_dtype(dtype)
    try:
        yield
    finally:
        network.dtype = earlier


__getattr__ = not_offered(__name__)
