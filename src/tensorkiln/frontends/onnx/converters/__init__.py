"""The converters, one file a family. Importing this package registers them."""

from tensorkiln.frontends.onnx.converters import (  # noqa: F401
    activations,
    attention,
    control,
    counting,
    creation,
    elementwise,
    indexing,
    layout,
    microsoft,
    norms,
    products,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    sequences,
    signals,
    windows,
)
