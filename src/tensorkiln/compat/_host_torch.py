"""What `--cpu` does to PyTorch: tensors that ask for CUDA stay on the host, and streams do nothing."""

from __future__ import annotations

import contextlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def keep_torch_on_host() -> None:
    """Many programs never import torch, which is slow to import, so this waits until one does."""
    if "torch" in sys.modules:
        _redirect()
    else:
        sys.meta_path.insert(0, _TorchWatcher())


class _TorchWatcher(MetaPathFinder):
    _is_searching = False

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._is_searching = False
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_redirect(module: ModuleType) -> None:
                execute(module)
                _redirect()

            spec.loader.exec_module = execute_and_redirect  # type: ignore[method-assign]
        return spec


class _HostStream:
    """Host work is over when its call returns, so there is never anything to wait for."""

    cuda_stream = 0

    def __init__(self, *args: object, **kwargs: object) -> None: ...

    def __enter__(self) -> _HostStream:
        return self

    def __exit__(self, *error: object) -> None: ...

    def synchronize(self) -> None: ...

    def wait_stream(self, stream: object) -> None: ...


def _redirect() -> None:
    import torch

    def on_host(device: Any) -> Any:
        is_cuda = isinstance(device, str | torch.device) and str(device).startswith("cuda")
        return "cpu" if is_cuda or type(device) is int else device

    class OnHost(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = dict(kwargs or {})
            kwargs.pop("pin_memory", None)
            if "device" in kwargs:
                kwargs["device"] = on_host(kwargs["device"])
            if func is torch.Tensor.cuda or func is torch.Tensor.pin_memory:
                return args[0]
            if func is torch.device and args and on_host(args[0]) == "cpu":
                return torch.device("cpu")
            if func is torch.Tensor.to and len(args) > 1:
                args = (args[0], on_host(args[1]), *args[2:])
            return func(*args, **kwargs)

    def nothing(*args: object, **kwargs: object) -> None: ...

    replacements = {
        **dict.fromkeys(["synchronize", "set_device", "set_stream", "empty_cache"], nothing),
        **dict.fromkeys(["Stream", "current_stream", "default_stream"], _HostStream),
        "stream": contextlib.nullcontext,
        "current_device": lambda: 0,
    }
    for name, replacement in replacements.items():
        setattr(torch.cuda, name, replacement)
    OnHost().__enter__()  # type: ignore[no-untyped-call]
