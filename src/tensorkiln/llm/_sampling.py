"""A request's settings, and choosing a token from its logits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from tensorkiln.base.dtypes import Array
from tensorkiln.base.errors import InvalidValueError, ModelError


@dataclass(frozen=True, kw_only=True)
class Settings:
    max_tokens: int | None = 128  # None goes on to the end of the context
    temperature: float = 1.0  # 0 is greedy
    top_k: int | None = None
    top_p: float = 1.0
    seed: int | None = None
    stop: str | Sequence[str] = ()
    ignore_eos: bool = False

    def __post_init__(self) -> None:
        def is_count(value: object, least: int) -> bool:
            return value is None or (isinstance(value, Integral) and int(value) >= least)

        for name, holds, wanted in [
            ("max_tokens", is_count(self.max_tokens, 1), "a positive integer or None"),
            ("top_k", is_count(self.top_k, 1), "a positive integer or None"),
            ("seed", is_count(self.seed, 0), "an integer from 0 up, or None"),
            ("temperature", 0 <= _number(self.temperature) < math.inf, "a number from 0 up"),
            ("top_p", 0 < _number(self.top_p) <= 1, "above 0 and at most 1"),
            (
                "stop",
                all(isinstance(each, str) and each for each in self.stops),
                "strings that are not empty",
            ),
        ]:
            if not holds:
                raise InvalidValueError(f"{name} must be {wanted}, not {getattr(self, name)!r}")

    @property
    def stops(self) -> Sequence[str]:
        return list(self.stop) if isinstance(self.stop, list | tuple) else [self.stop]  # type: ignore[list-item]


def _number(value: object) -> float:
    return float(value) if isinstance(value, Real) else math.nan


def sample(logits: Array, settings: Settings, random: np.random.Generator) -> int:
    best = int(logits.argmax())
    if not np.isfinite(logits[best]):
        raise ModelError(f"the model gave a logit of {logits[best]}")
    if settings.temperature == 0:
        return best
    tokens = np.arange(len(logits))
    if settings.top_k is not None and settings.top_k < len(logits):
        tokens = np.argpartition(logits, -settings.top_k)[-settings.top_k :]
    with np.errstate(over="ignore"):
        weights = np.exp((logits[tokens] - logits[best]).astype(np.float64) / settings.temperature)
    if settings.top_p < 1:
        total = weights.sum()
        # All tokens below this bound add up to less than what is cut off, so they need no sorting.
        [likely] = np.nonzero(weights >= (1 - settings.top_p) * total / len(weights))
        likely = likely[np.argsort(-weights[likely], kind="stable")]
        kept = likely[: np.searchsorted(np.cumsum(weights[likely]), settings.top_p * total) + 1]
        tokens, weights = tokens[kept], weights[kept]
    return int(random.choice(tokens, p=weights / weights.sum()))
