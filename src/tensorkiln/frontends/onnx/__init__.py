"""The ONNX front end: a model in, a graph of `ops` out.

`model` is the way through. `loading` and `weights` read the file, and `limits` and `support` say at once
all that can't be compiled.
`importer` then walks the nodes and calls `converters`, while `shape_tensors` works out shape arithmetic.
"""

from tensorkiln.frontends.onnx import converters
from tensorkiln.frontends.onnx.model import import_model
from tensorkiln.frontends.onnx.support import is_supported
from tensorkiln.frontends.shape_tensors.folding import ConstantNeededError

__all__ = ["ConstantNeededError", "converters", "import_model", "is_supported"]
