"""What a build is told besides its network.

An engine of ours serves every size and computes in its tensors' own dtypes, so most of this is kept only
to be read back. The exception is a profile that leaves a shape input a single value.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from tensorkiln.base.errors import InvalidValueError
from tensorkiln.compat.tensorrt._enums import BuilderFlag, MemoryPoolType
from tensorkiln.compat.tensorrt._types import Dims


class IOptimizationProfile:
    def __init__(self) -> None:
        self._shapes: dict[str, list[Dims]] = {}
        self._values: dict[str, list[Dims]] = {}

    def set_shape(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        self._shapes[input] = _ordered(input, min, opt, max)

    def get_shape(self, input: str) -> list[Dims]:
        return self._shapes.get(input, [])

    def set_shape_input(self, input: str, min: Iterable[int], opt: Iterable[int], max: Iterable[int]) -> None:
        self._values[input] = _ordered(input, min, opt, max)

    def get_shape_input(self, input: str) -> list[Dims]:
        return self._values.get(input, [])


def _ordered(name: str, *bounds: Iterable[int]) -> list[Dims]:
    found = [Dims(map(int, bound)) for bound in bounds]
    if len(set(map(len, found))) > 1 or any(not a <= b <= c for a, b, c in zip(*found, strict=True)):
        raise InvalidValueError(f"the profile of {name!r} must have min <= opt <= max, not {found}")
    return found


class IBuilderConfig:
    def __init__(self) -> None:
        self._profiles: list[IOptimizationProfile] = []
        self._flags: set[BuilderFlag] = set()
        self._limits: dict[MemoryPoolType, int] = {}

    @property
    def num_optimization_profiles(self) -> int:
        return len(self._profiles)

    def add_optimization_profile(self, profile: IOptimizationProfile) -> int:
        self._profiles.append(profile)
        return len(self._profiles) - 1

    def set_flag(self, flag: BuilderFlag) -> None:
        self._flags.add(flag)

    def clear_flag(self, flag: BuilderFlag) -> None:
        self._flags.discard(flag)

    def get_flag(self, flag: BuilderFlag) -> bool:
        return flag in self._flags

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int) -> None:
        self._limits[pool] = pool_size

    def get_memory_pool_limit(self, pool: MemoryPoolType) -> int | None:
        return self._limits.get(pool)

    def _only_value(self, name: str) -> Sequence[int] | None:
        """The elements of a shape input, if all profiles allow it just those."""
        allowed = {bound for profile in self._profiles for bound in profile.get_shape_input(name)}
        return allowed.pop() if len(allowed) == 1 else None
