"""TensorRT-LLM refuses bad arguments with `assert`, so its programs catch AssertionError."""

from tensorkiln.base.errors import InvalidValueError


class FailedAssertionError(InvalidValueError, AssertionError):
    pass


def expect(holds: bool, complaint: str) -> None:
    if not holds:
        raise FailedAssertionError(complaint)
