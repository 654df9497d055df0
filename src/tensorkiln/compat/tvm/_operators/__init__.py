"""Each operator's translation onto `tensorkiln.ops`, one file a family. Importing a file defines them."""

from tensorkiln.compat.tvm._definition import functions_in
from tensorkiln.compat.tvm._operators import (  # noqa: F401
    activations,
    attention,
    convolution,
    creation,
    elementwise,
    images,
    index_maps,
    indexing,
    losses,
    manipulation,
    norms,
    pooling,
    products,
    quantization,
    reductions,
    scattering,
    sorting,
)

__all__ = ["functions_in"]
