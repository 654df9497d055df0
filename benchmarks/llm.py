"""Text generation beside llama.cpp on the same checkpoint: speed, and what quantising costs.

    python benchmarks/llm.py [--model NAME] [--weights float32,int8,int4] [--peer-only]

It needs the bench and llm extras, gguf, and llama-cpp-python. Let pip build that for this CPU: a generic
build of llama.cpp may lack the vector kernels, and is then no fair peer.
`drift` is the mean KL divergence of next-token distributions from the float32 model's. The peer's
is that of its weight format alone, leaving out its rounding of activations, which flatters it.
"""

from __future__ import annotations

import argparse
import copy
import os
import statistics
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import llama_cpp
import numpy as np
import torch
import workloads
from transformers import AutoModelForCausalLM, AutoTokenizer

PROMPT, ANSWER, ROUNDS = 256, 64, 5
TOGETHER = 8
FIRST_TOKEN = """
import sys
from tensorkiln.llm import LLM
llm = LLM(sys.argv[1], sys.argv[2], int(sys.argv[3]))
print(llm.generate("The capital of France is", max_tokens=1)[0].token_ids, flush=True)
"""
Kind = gguf.GGMLQuantizationType
PEER_FORMAT = {"float32": Kind.F32, "int8": Kind.Q8_0, "int4": Kind.Q4_0}


def peer_format(name: str, weights: str) -> Kind:
    """llama.cpp keeps the vocabulary's matrices at 8 bits in a 4-bit file."""
    vocabulary = "embed_tokens" in name or "lm_head" in name
    return PEER_FORMAT["int8" if vocabulary and weights == "int4" else weights]


def write_gguf(model: Any, weights: str, path: Path) -> None:
    """For timing only: no vocabulary, and rotary rows are left in the checkpoint's order."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in model.named_parameters():
        kind = peer_format(name, weights) if tensor.ndim == 2 else Kind.F32
        data = gguf.quantize(tensor.detach().numpy(), kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def peer_logits(model: Any, weights: str, tokens: list[int]) -> np.ndarray:
    model = copy.deepcopy(model)
    for name, tensor in model.named_parameters():
        if tensor.ndim == 2:
            kind = peer_format(name, weights)
            tensor.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(tensor.numpy(), kind), kind)))
    return model(torch.tensor([tokens])).logits[0].numpy()


def drift(exact: np.ndarray, rounded: np.ndarray) -> float:
    p, q = (torch.tensor(x).double().log_softmax(-1) for x in (exact, rounded))
    return float((p.exp() * (p - q)).sum(-1).mean())


def open_peer(path: Path, threads: int) -> Any:
    llama_cpp.llama_backend_init()
    model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
    options = llama_cpp.llama_context_default_params()
    options.n_ctx, options.n_threads, options.n_threads_batch = 2 * PROMPT, threads, threads
    return llama_cpp.llama_init_from_model(model, options)


def peer_speeds(context: Any, rng: np.random.Generator) -> list[float]:
    def rate(size: int, steps: int) -> float:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), False)
        start = time.perf_counter()
        for _ in range(steps):
            tokens = (llama_cpp.llama_token * size)(*rng.integers(100, 10000, size))
            if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, size)):
                raise RuntimeError("llama_decode failed")
            llama_cpp.llama_synchronize(context)
        return size * steps / (time.perf_counter() - start)

    return [rate(PROMPT, 1), rate(1, ANSWER)]


def our_speeds(llm: Any, rng: np.random.Generator) -> list[float]:
    def rate(given: int, made: int) -> float:
        prompt, start = rng.integers(100, 10000, given).tolist(), time.perf_counter()
        [result] = llm.generate([prompt], max_tokens=made, temperature=0, ignore_eos=True)
        if len(result.token_ids) != made:
            raise ValueError(f"{len(result.token_ids)} tokens, not {made}")
        return max(given, made) / (time.perf_counter() - start)

    return [rate(PROMPT, 1), rate(1, ANSWER)]


def batching_gain(llm: Any, rng: np.random.Generator) -> float:
    """The tokens/s of several requests at once, over those of one."""

    def rate(requests: int) -> float:
        prompts, start = rng.integers(100, 10000, (requests, 1)).tolist(), time.perf_counter()
        results = llm.generate(prompts, max_tokens=ANSWER, temperature=0, ignore_eos=True)
        return sum(len(each.token_ids) for each in results) / (time.perf_counter() - start)

    return statistics.median(rate(TOGETHER) / rate(1) for _ in range(ROUNDS))


def seconds_to_first_token(model: str, weights: str, threads: int) -> float:
    """In a fresh process, with the model cached and the bytecode compiled, as in an installed package."""
    command = [sys.executable, "-c", FIRST_TOKEN, model, weights, str(threads)]
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(workloads.CACHE / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)

    def once() -> float:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
            process.stdout.readline()
            seconds = time.perf_counter() - start
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return seconds

    once()
    return statistics.median(once() for _ in range(ROUNDS))


def after_a_pause(racer: Any) -> list[float]:
    time.sleep(0.3)  # the other engine's threads stop spinning
    return racer()


def check_decoding(llm: Any, prompt: list[int], margin: float) -> None:
    """Tokens made one at a time, through the cache, are those that one whole pass prefers."""
    [result] = llm.generate([prompt], max_tokens=ANSWER, temperature=0, ignore_eos=True)
    logits = llm.logits([*prompt, *result.token_ids])[len(prompt) - 1 : -1]
    behind = logits.max(-1) - logits[np.arange(ANSWER), result.token_ids]
    if not behind.max() <= margin:
        raise ValueError(f"generated token {behind.argmax()} is {behind.max():.2f} below the best logit")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--weights", default="float32,int8,int4")
    parser.add_argument("--peer-only", action="store_true")
    parser.add_argument("--mean", type=float, default=0, help="fail under this geometric mean")
    parser.add_argument("--worst", type=float, default=0, help="fail under this ratio")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    threads, rng, ratios = len(os.sched_getaffinity(0)), np.random.default_rng(0), []
    model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(args.model)(topics["objects"]).input_ids[:512]
    exact = model(torch.tensor([tokens])).logits[0].numpy()
    workloads.CACHE.mkdir(parents=True, exist_ok=True)
    for weights in args.weights.split(","):
        path = workloads.CACHE / f"{Path(args.model).name}-{weights}.gguf"
        if not path.exists():
            write_gguf(model, weights, path)
        drifts = {"llama.cpp": drift(exact, peer_logits(model, weights, tokens))}
        racers = {"llama.cpp": partial(peer_speeds, open_peer(path, threads), rng)}
        if not args.peer_only:
            from tensorkiln.llm import LLM

            llm = LLM(args.model, weights=weights, threads=threads)
            check_decoding(llm, tokens[:230], margin=0.01 if weights == "float32" else 0.5)
            drifts["tensorkiln"] = drift(exact, llm.logits(tokens))
            racers["tensorkiln"] = partial(our_speeds, llm, rng)
        laps = [[after_a_pause(racer) for racer in racers.values()] for _ in range(ROUNDS)]
        speeds = dict(zip(racers, np.median(laps, axis=0), strict=True))
        for name, (prompt, answer) in speeds.items():
            print(
                f"{weights:8}{name:11} prompt {prompt:6.0f}/s   answer {answer:6.1f}/s",
                f"  drift {drifts[name]:.4f}",
            )
        if not args.peer_only:
            gain, wait = batching_gain(llm, rng), seconds_to_first_token(args.model, weights, threads)
            print(f"{weights:8}{'tensorkiln':11} {TOGETHER} at once {gain:.2f}x   first token {wait:.2f} s")
            if not drifts["tensorkiln"] <= 1.25 * drifts["llama.cpp"] + 2e-3 * (weights != "float32") + 1e-6:
                print(f"{weights}: the drift is too large")
                return 1
            ratios += list(speeds["tensorkiln"] / speeds["llama.cpp"])
    if ratios:
        mean = statistics.geometric_mean(ratios)
        print(f"ratio: geometric mean {mean:.2f}, worst {min(ratios):.2f}")
        return int(mean < args.mean or min(ratios) < args.worst)
    return 0


if __name__ == "__main__":
    sys.exit(main())
