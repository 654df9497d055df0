"""Times the way to a first answer, imports included, and measures the memory that it takes.

    python benchmarks/startup.py [WORKLOAD or GROUP...] [--repeats N] [--json FILE]

Each figure is the median over fresh processes: tensorkiln from the ONNX file with an empty compile
cache, tensorkiln from a saved engine, and ONNX Runtime from the ONNX file. The files are in the
system's page cache and Python's bytecode is compiled, as it is in an installed package. Peak resident
memory is held against a budget of 1.2 times the weights plus 250 MB.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import workloads
from race import CORES, checked_error

PROGRAM = """
import time
start = time.perf_counter()
import sys
import numpy as np
model, saved, feeds_path, answer_path, threads = *sys.argv[1:-1], int(sys.argv[-1])
feeds = dict(np.load(feeds_path))
{way}
print(time.perf_counter() - start)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
np.save(answer_path, answer)
"""
COMPILE = """
import tensorkiln as tk
engine = tk.compile(model, threads=threads)
answer = engine.run(feeds)["output"]
"""
LOAD = """
import tensorkiln as tk
answer = tk.load(saved, threads=threads).run(feeds)["output"]
"""
ONNX_RUNTIME = """
import onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads, options.log_severity_level = threads, 3
[answer] = ort.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, feeds)
"""
WAYS = {"from_onnx": COMPILE, "from_engine": LOAD, "onnxruntime": ONNX_RUNTIME}


def first_answer(way: str, name: str, threads: int, folder: Path) -> tuple[float, float]:
    """The seconds and peak megabytes of a fresh process. Its answer is checked."""
    paths = [workloads.onnx_path(name), folder / "saved.kiln", folder / "feeds.npz", folder / "answer.npy"]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "ORT_DISABLE_TELEMETRY": "1",
            "PYTHONPYCACHEPREFIX": str(folder / "bytecode"),
            "TENSORKILN_CACHE_DIR": cache,
        }
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        command = [sys.executable, "-c", PROGRAM.format(way=way), *paths, str(threads)]
        seconds, kilobytes = map(float, subprocess.check_output(command, env=environment).split())
    checked_error(np.load(paths[-1]), np.load(workloads.expected_path(name, 0)))
    return seconds, kilobytes / 1024


def measure(name: str, threads: int, repeats: int, folder: Path) -> dict[str, Any]:
    model = workloads.build(name)
    np.savez(folder / "feeds.npz", **workloads.feeds(name))
    for warm_up in (COMPILE + "engine.save(saved)", LOAD, ONNX_RUNTIME):
        first_answer(warm_up, name, threads, folder)
    rounds = [[first_answer(way, name, threads, folder) for way in WAYS.values()] for _ in range(repeats)]
    weights = sum(file.stat().st_size for file in model.parent.glob(f"{model.name}*")) / 2**20
    result: dict[str, Any] = {"weights_mb": weights, "budget_mb": 1.2 * weights + 250}
    for way, samples in zip(WAYS, zip(*rounds, strict=True), strict=True):
        seconds, megabytes = map(statistics.median, zip(*samples, strict=True))
        result[way] = {"seconds": seconds, "peak_mb": megabytes}
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", default=["model"], help="workloads or groups")
    parser.add_argument("--threads", type=int, default=CORES)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path, help="also write the results there")
    args = parser.parse_args()
    names, everything = workloads.named(args.names), {}
    print(f"{'':16}{'from ONNX':>20}{'from a saved engine':>20}{'ONNX Runtime':>20}{'budget':>10}")
    with tempfile.TemporaryDirectory() as folder:
        for name in names:
            result = everything[name] = measure(name, args.threads, args.repeats, Path(folder))
            cells = "".join(
                f"{result[way]['seconds']:9.2f} s {result[way]['peak_mb']:5.0f} MB" for way in WAYS
            )
            peak = max(result["from_onnx"]["peak_mb"], result["from_engine"]["peak_mb"])
            verdict = "  exceeded" if peak > result["budget_mb"] else ""
            print(f"{name:16}{cells}{result['budget_mb']:7.0f} MB{verdict}", flush=True)
    if args.json:
        args.json.write_text(json.dumps(everything, indent=1))


if __name__ == "__main__":
    main()
