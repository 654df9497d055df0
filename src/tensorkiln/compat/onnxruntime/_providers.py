"""Execution providers, which here are names for targets."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from tensorkiln.base.errors import ArgumentError, InvalidValueError, UnsupportedError
from tensorkiln.driver.backends import can_run

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
TARGETS = {CUDA: "cuda", CPU: "cpu"}

Settings: TypeAlias = Mapping[str, Any]
Providers: TypeAlias = Sequence[str | tuple[str, Settings]]


def get_all_providers() -> list[str]:
    return list(TARGETS)


def get_available_providers() -> list[str]:
    return [CUDA, CPU] if can_run("cuda") else [CPU]


def get_device() -> str:
    return "GPU" if can_run("cuda") else "CPU"


def usable(providers: Providers | None, settings: Sequence[Settings] | None) -> dict[str, dict[str, str]]:
    """Those that can run, in the given order and with their settings. The CPU ends a list that lacks it."""
    if isinstance(providers, str):
        raise ArgumentError(f"providers must be a list, such as [{providers!r}]")
    providers = providers or []
    if settings and len(settings) != len(providers):
        raise InvalidValueError("providers and provider_options must have the same length")
    found: dict[str, dict[str, str]] = {}
    for place, provider in enumerate(providers):
        match provider:
            case str(name):
                own = settings[place] if settings else {}
            case (str(name), Mapping() as own):
                pass
            case _:
                raise ArgumentError(f"a provider is a name, or a name and a dict, not {provider!r}")
        if name == CPU or (name == CUDA and can_run("cuda")):
            found.setdefault(name, {key: str(value) for key, value in own.items()})
        else:
            available = ", ".join(get_available_providers())
            warnings.warn(f"the provider {name!r} is skipped: only {available} can run here", stacklevel=3)
    found.setdefault(CPU, {})
    if next(iter(found)) == CUDA and found[CUDA].get("device_id", "0") != "0":
        raise UnsupportedError("only device_id 0 is supported: choose a GPU with CUDA_VISIBLE_DEVICES")
    return found
