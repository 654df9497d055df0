"""The enumerations that describe a model's parts."""

from __future__ import annotations

from enum import IntEnum
from typing import Self

from tensorkiln.base.errors import InvalidValueError


class _Named(IntEnum):
    @classmethod
    def choices(cls) -> list[str]:
        return list(cls.__members__)

    @classmethod
    def from_string(cls, s: str) -> Self:
        if s not in cls.__members__:
            raise InvalidValueError(f"{s!r} is not one of {', '.join(cls.choices())}")
        return cls[s]

    def __str__(self) -> str:
        return self.name


class RotaryScalingType(_Named):
    none, linear, dynamic, longrope, llama3, yarn, mrope = range(7)


class PositionEmbeddingType(_Named):
    learned_absolute, rope_gptj, rope_gpt_neox, long_rope, alibi, alibi_with_scale = range(6)
    relative, chatglm, yarn, mrope, deferred = range(6, 11)

    def is_rope(self) -> bool:
        return "rope" in self.name

    def is_mrope(self) -> bool:
        return self.name == "mrope"

    def is_alibi(self) -> bool:
        return self.name.startswith("alibi")

    def is_deferred(self) -> bool:
        return self.name == "deferred"


class AttentionMaskType(IntEnum):
    padding, causal, sliding_window_causal, bidirectional, bidirectionalglm, blocksparse = range(6)
    custom_mask = 6


class LayerNormType(IntEnum):
    LayerNorm, RmsNorm, GroupNorm = range(3)


class LayerNormPositionType(IntEnum):
    pre_layernorm, post_layernorm = range(2)


class MLPType(IntEnum):
    MLP, GatedMLP, FusedGatedMLP = range(3)
