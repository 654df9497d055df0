"""Polygraphy's back ends, of which only `trt` is offered."""

from tensorkiln.compat._missing import not_offered

__getattr__ = not_offered(__name__)
