"""The part of Polygraphy through which many of TensorRT-LLM's tests build and run a network."""

from tensorkiln.compat._missing import not_offered

__getattr__ = not_offered(__name__)
