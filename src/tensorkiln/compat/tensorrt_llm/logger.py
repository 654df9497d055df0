"""TensorRT-LLM's logger, over `logging`."""

from __future__ import annotations

import logging

from tensorkiln.compat._missing import not_offered
from tensorkiln.compat.tensorrt_llm._refusals import expect

_LEVELS = {
    "internal_error": logging.CRITICAL,
    "error": logging.ERROR,
    "warning": logging.WARNING,
    "info": logging.INFO,
    "verbose": logging.DEBUG,
    "debug": logging.DEBUG,
    "trace": logging.DEBUG,
}


class Logger:
    def __init__(self) -> None:
        self._logger = logging.getLogger("TRT-LLM")
        self._logger.addHandler(logging.StreamHandler())
        self._logger.propagate = False
        self.set_level("error")

    @property
    def level(self) -> str:
        return self._level

    @property
    def trt_logger(self) -> Logger:
        return self

    def set_level(self, min_severity: str) -> None:
        expect(min_severity in _LEVELS, f"the level {min_severity!r} is not one of {', '.join(_LEVELS)}")
        self._level = min_severity
        self._logger.setLevel(_LEVELS[min_severity])

    def critical(self, *msg: object) -> None:
        self._log(logging.CRITICAL, msg)

    fatal = critical

    def error(self, *msg: object) -> None:
        self._log(logging.ERROR, msg)

    def warning(self, *msg: object) -> None:
        self._log(logging.WARNING, msg)

    def info(self, *msg: object) -> None:
        self._log(logging.INFO, msg)

    def debug(self, *msg: object) -> None:
        self._log(logging.DEBUG, msg)

    def _log(self, level: int, words: tuple[object, ...]) -> None:
        self._logger.log(
            level, "[TRT-LLM] [%s] %s", logging.getLevelName(level)[0], " ".join(map(str, words))
        )


logger = Logger()
set_level = logger.set_level

__getattr__ = not_offered(__name__)
