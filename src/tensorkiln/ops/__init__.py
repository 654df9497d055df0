"""Every operator. Names and arguments follow the Python Array API where it has them, else PyTorch."""

from tensorkiln.ir.leaves import constant
from tensorkiln.ops._folds import argsort, reduce, scan
from tensorkiln.ops._gather import advanced_index, index_put, read_size
from tensorkiln.ops._operands import astype, size_value
from tensorkiln.ops._products import causal_mask, matmul
from tensorkiln.ops._scalar import *
from tensorkiln.ops._views import (
    broadcast_to,
    concat,
    constant_pad,
    iota,
    permute_dims,
    reshape,
    strided_slice,
)
from tensorkiln.ops._windows import conv_channels_last, window_reduce
