"""The converters, one file a family. Importing this package registers them."""

from tensorkiln.frontends.onnx.converters import (
    activations,
    attention,
    creation,
    elementwise,
    indexing,
    layout,
    norms,
    products,
    reductions,
    resize,
    windows,
)

__all__ = [
    "activations",
    "attention",
    "creation",
    "elementwise",
    "indexing",
    "layout",
    "norms",
    "products",
    "reductions",
    "resize",
    "windows",
]
