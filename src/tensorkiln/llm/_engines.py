"""A checkpoint's engine, from the compile cache where it is there."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

import tensorkiln as tk
from tensorkiln.driver.cache import cache_folder, make_room
from tensorkiln.driver.release import build_fingerprint, source_fingerprint
from tensorkiln.llm._architectures import ARCHITECTURES
from tensorkiln.llm._checkpoint import Config, Tensors, weight_files

MOST_BYTES = 16 << 30  # each file holds its weights, so models have a limit apart from the code's


def engine_for(folder: Path, config: Config, format: str, target: str, threads: int | None) -> tk.Engine:
    architecture = ARCHITECTURES[config.choice("model_type", ARCHITECTURES)]
    config.choice("quantization_config", [None], None)
    files = [each for each in (folder / "config.json", *weight_files(folder)) if each.exists()]
    stamps = [(each.stat().st_size, each.stat().st_mtime_ns) for each in files]
    model = _digest(folder.resolve(), format, target)
    version = _digest(stamps, build_fingerprint(), source_fingerprint("llm"))
    path = cache_folder() / "models" / f"{model}-{version}.kiln"
    with suppress(OSError):
        os.utime(path)  # marks it as recently used
    with suppress(tk.Error):
        return tk.load(path, target=target, threads=threads)
    engine = tk.compile(architecture(config, Tensors(folder), format), target=target, threads=threads)
    try:
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(exist_ok=True)
        for outdated in path.parent.glob(f"{model}-*.kiln"):
            outdated.unlink()
        engine.save(path)
    except OSError:
        return engine
    with suppress(OSError):
        make_room(path, MOST_BYTES)
    # A compiled engine holds its constants in memory beside their packed copies. A loaded one maps them.
    del engine
    return tk.load(path, target=target, threads=threads)


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
