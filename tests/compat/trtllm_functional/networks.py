"""Building and running a network as TensorRT-LLM's own programs do."""

import tensorrt_llm
import torch
from tensorrt_llm._utils import torch_dtype_to_trt, trt_dtype_to_torch
from tensorrt_llm.runtime import TensorInfo
from utils.util import create_session


def listed(results):
    return list(results) if isinstance(results, list | tuple) else [results]


def session_of(function, *tensors, dynamic=False, profiles=()):
    """`function` on inputs x0, x1, ... that are like `tensors`, with outputs y0, y1, ..."""
    builder = tensorrt_llm.Builder()
    network = builder.create_network()
    with tensorrt_llm.net_guard(network):
        inputs = [
            tensorrt_llm.Tensor(
                f"x{n}", torch_dtype_to_trt(x.dtype), (-1, *x.shape[1:]) if dynamic else x.shape
            )
            for n, x in enumerate(tensors)
        ]
        for number, output in enumerate(listed(function(*inputs))):
            output.mark_output(f"y{number}")
    return create_session(builder, network, optimization_profiles=profiles)


def feeds_of(*tensors):
    return {f"x{number}": tensor for number, tensor in enumerate(tensors)}


def infos_of(session, *tensors):
    feeds = feeds_of(*tensors).items()
    return session.infer_shapes([TensorInfo(name, torch_dtype_to_trt(x.dtype), x.shape) for name, x in feeds])


def run_into_buffers(session, *tensors):
    """The outputs, allocated from what `infer_shapes` says before the run."""
    infos = infos_of(session, *tensors)
    outputs = {info.name: torch.empty(info.shape, dtype=trt_dtype_to_torch(info.dtype)) for info in infos}
    assert session.run(feeds_of(*tensors), outputs, stream=0)
    return list(outputs.values())
