"""The helper package of TensorRT-LLM's tests."""

from tensorkiln.compat._missing import not_offered

__getattr__ = not_offered(__name__)
