"""The operators that ONNX Runtime's optimisers write into files.

Each is a fusion that its author made by hand. We spell it out again, and leave fusing to the scheduler.
"""

from tensorkiln.frontends.onnx.converters.microsoft import (  # noqa: F401
    activations,
    attention,
    embeddings,
    grouped_attention,
    norms,
    products,
)
