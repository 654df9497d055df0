"""Programs choose between a plugin and TensorRT's own layers. Here both are the same compiled kernels."""

from __future__ import annotations

from enum import IntEnum
from typing import Any

from tensorkiln.compat._missing import not_offered


class ContextFMHAType(IntEnum):
    disabled = 0
    enabled = 1
    enabled_with_fp32_acc = 2


class PluginConfig:
    """Remembers each choice, made as `gemm_plugin = dtype` or as `set_gemm_plugin(dtype)`."""

    def __init__(self) -> None:
        self.to_legacy_setting()

    def to_legacy_setting(self) -> None:
        """Turn everything off."""
        vars(self).clear()
        self.remove_input_padding = False

    def __getattr__(self, name: str) -> Any:
        if not name.endswith("_plugin"):
            return not_offered("tensorrt_llm.plugin.PluginConfig")(name)
        if not name.startswith("set_"):
            return None

        def choose(dtype: str = "float16") -> PluginConfig:
            setattr(self, name.removeprefix("set_"), dtype)
            return self

        return choose


__getattr__ = not_offered(__name__)
