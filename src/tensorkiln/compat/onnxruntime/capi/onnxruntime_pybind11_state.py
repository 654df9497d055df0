"""ONNX Runtime's exceptions, as names for ours. One that has no close match catches every refusal."""

from tensorkiln.base import errors
from tensorkiln.compat._missing import not_offered

EPFail = Fail = InvalidArgument = RuntimeException = errors.Error
InvalidGraph = InvalidProtobuf = errors.ModelError
NoSuchFile = errors.FileError
NotImplemented = errors.UnsupportedError

__getattr__ = not_offered(__name__)
