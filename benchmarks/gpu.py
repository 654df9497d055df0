"""Times tensorkiln on an NVIDIA GPU beside PyTorch, eager and compiled, and checks every answer.

    python benchmarks/gpu.py [WORKLOAD...] [--no-compile] [--kernels]

It needs PyTorch with CUDA, transformers and onnxscript, but no network: the weights are seeded. Each
workload is exported to ONNX with a symbolic batch size. A time is the median of several rounds of
back-to-back calls between two CUDA events, so it includes each side's cost of launching. float32 is
IEEE on both sides. `ratio` is the faster peer's time over ours.
"""

from __future__ import annotations

import argparse
import copy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch

import tensorkiln as tk

TOLERANCE = {torch.float32: 2e-4, torch.float16: 2e-2}  # as a share of the largest expected value
EXPORTS = Path(tempfile.gettempdir(), "tensorkiln-gpu-benchmark")


class Wrapped(torch.nn.Module):
    def __init__(self, function: Callable, net: torch.nn.Module | None = None):
        super().__init__()
        self.function, self.net = function, net

    def forward(self, *inputs):
        return self.function(self.net, *inputs)


class Workload(NamedTuple):
    module: Callable[[], torch.nn.Module]
    shapes: list[tuple[int, ...]]
    dtype: torch.dtype = torch.float16
    takes_tokens: bool = False


def bert():
    from transformers import BertConfig, BertModel

    return Wrapped(lambda net, ids: net(input_ids=ids).last_hidden_state, BertModel(BertConfig()))


def resnet50():
    from transformers import ResNetConfig, ResNetForImageClassification

    net = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    return Wrapped(lambda net, x: net(pixel_values=x).logits, net)


def function(forward):
    return lambda: Wrapped(lambda _, *inputs: forward(*inputs))


def linear():
    return Wrapped(lambda net, x: net(x), torch.nn.Linear(8192, 8192))


def add_layernorm():
    return Wrapped(lambda net, x, y: net(x + y), torch.nn.LayerNorm(4096))


attention = function(torch.nn.functional.scaled_dot_product_attention)
WORKLOADS = {
    "copy": Workload(function(lambda x: -x), [(16384, 8192)], torch.float32),
    "swiglu": Workload(function(lambda gate, up: gate * gate.sigmoid() * up), [(16384, 8192)] * 2),
    "add-layernorm": Workload(add_layernorm, [(32768, 4096)] * 2),
    "softmax": Workload(function(lambda x: x.softmax(-1)), [(65536, 2048)], torch.float32),
    "transpose": Workload(function(lambda x: x.mT.contiguous()), [(32, 2048, 2048)], torch.float32),
    "linear-8192": Workload(linear, [(8192, 8192)]),
    "linear-8192-one-row": Workload(linear, [(1, 8192)]),
    "linear-8192-float32": Workload(linear, [(4096, 8192)], torch.float32),
    "attention": Workload(attention, [(4, 16, 4096, 128)] * 3),
    "bert-1x128": Workload(bert, [(1, 128)], takes_tokens=True),
    "bert-32x128": Workload(bert, [(32, 128)], takes_tokens=True),
    "bert-1x128-float32": Workload(bert, [(1, 128)], torch.float32, takes_tokens=True),
    "resnet50": Workload(resnet50, [(1, 3, 224, 224)]),
    "resnet50-32": Workload(resnet50, [(32, 3, 224, 224)]),
    "resnet50-float32": Workload(resnet50, [(1, 3, 224, 224)], torch.float32),
}


def milliseconds(run: Callable[[], object]) -> float:
    def lap(calls: int) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(calls):
            run()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / calls

    lap(5)
    calls = max(int(30 / lap(5)), 3)
    return statistics.median(lap(calls) for _ in range(5))


def exported(name: str, module: torch.nn.Module, inputs: list[torch.Tensor]) -> Path:
    path = EXPORTS / name / "model.onnx"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        examples = tuple(torch.cat([x[:1], x[:1]]) for x in inputs)  # the exporter would fix a size of 1
        batches = (tuple({0: "batch"} for _ in inputs),)
        torch.onnx.export(module, examples, path, opset_version=18, dynamic_shapes=batches, verbose=False)
    return path


def print_kernels(run: Callable[[], object]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        run()
        torch.cuda.synchronize()
    events = sorted(
        (each for each in profile.events() if each.device_time), key=lambda each: each.time_range.start
    )
    print("    microseconds in each launch:", *(f"{each.device_time:.1f}" for each in events))


def race(name: str, with_compile: bool, with_kernels: bool) -> None:
    work = WORKLOADS[name]
    torch.manual_seed(0)
    module = work.module().eval().to("cuda", work.dtype)
    if work.takes_tokens:
        inputs = [torch.randint(1000, 30000, shape, device="cuda") for shape in work.shapes]
    else:
        inputs = [torch.randn(shape, device="cuda", dtype=work.dtype) for shape in work.shapes]
    want = copy.deepcopy(module).float()(*(x if work.takes_tokens else x.float() for x in inputs))
    path, start = exported(name, module, inputs), time.perf_counter()
    engine = tk.compile(path, target="cuda")
    seconds = time.perf_counter() - start
    runners = {"tensorkiln": engine, "eager": module}
    if with_compile:
        torch.compiler.reset()
        runners["compiled"] = torch.compile(module, mode="reduce-overhead")
        for x in inputs:  # or it would copy its inputs on every call
            torch._dynamo.mark_static_address(x)
    times = {}
    for label, runner in runners.items():
        times[label] = milliseconds(lambda runner=runner: runner(*inputs))
        got = torch.from_dlpack(runner(*inputs)).float()
        error = float((got - want).abs().max() / want.abs().max())
        if not error <= TOLERANCE[work.dtype]:
            raise SystemExit(f"{name}: {label} is wrong by {error:.1e}")
    ours = times["tensorkiln"]
    ratio = min(each for label, each in times.items() if label != "tensorkiln") / ours
    figures = "  ".join(f"{label} {each:8.4f} ms" for label, each in times.items())
    print(f"{name:20} {figures}  ratio {ratio:.2f}  compiled in {seconds:.1f} s", flush=True)
    if len(work.shapes[0]) < 4 and not work.takes_tokens and "linear" not in name:
        moved, spare = (
            sum(x.nbytes for x in inputs) + want.numel() * work.dtype.itemsize,
            torch.empty_like(inputs[0]),
        )
        copied = 2 * spare.nbytes / milliseconds(lambda: spare.copy_(inputs[0]))
        print(f"    {moved / ours / 1e6:.0f} GB/s, {moved / ours / copied:.0%} of a device copy")
    if with_kernels:
        print_kernels(lambda: engine(*inputs))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(WORKLOADS))
    parser.add_argument(
        "--no-compile", action="store_true", help="leave out torch.compile, which is slow to start"
    )
    parser.add_argument("--kernels", action="store_true", help="show the time of each of our launches")
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    for name in args.names or WORKLOADS:
        race(name, not args.no_compile, args.kernels)


if __name__ == "__main__":
    main()
