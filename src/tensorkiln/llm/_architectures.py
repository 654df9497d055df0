"""The models, as graphs of `ops`. Each traces one step over packed tokens."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np

from tensorkiln import Graph, Value, ops
from tensorkiln.base.errors import ModelError
from tensorkiln.llm._checkpoint import Config, Tensors
from tensorkiln.llm._formats import matrix, vocabulary_matrix
from tensorkiln.llm._paging import Step
from tensorkiln.llm._rotary import Rotation

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "silu": ops.silu,
    "relu": ops.relu,
    "gelu": ops.gelu,
    "gelu_new": functools.partial(ops.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": functools.partial(ops.gelu, approximate="tanh"),
}


def llama(config: Config, tensors: Tensors, format: str) -> Graph:
    """Also Mistral and Qwen: they add biases, norms of each head, or a window."""
    width, inner = config.count("hidden_size"), config.count("intermediate_size")
    layers, heads = config.count("num_hidden_layers"), config.count("num_attention_heads")
    key_heads = config.count("num_key_value_heads", heads)
    head_size = config.count("head_dim", width // heads)
    if heads % key_heads:
        raise ModelError(f"{key_heads} key heads don't divide {heads} query heads")
    activation = _ACTIVATIONS[config.choice("hidden_act", _ACTIVATIONS, "silu")]
    step = Step(layers, key_heads, head_size)
    rotate = Rotation(config, head_size, step.positions)

    def norm(x: Value, name: str, size: int = width) -> Value:
        return ops.rms_norm(
            x, size, tensors.vector(f"{name}.weight", size), config.number("rms_norm_eps", 1e-6)
        )

    def linear(x: Value, inputs: int, outputs: dict[str, int]) -> Value:
        """Several layers on one input are one product."""
        weights = [tensors.take(f"{name}.weight", count, inputs) for name, count in outputs.items()]
        y = x @ matrix(np.concatenate(weights).T, format)
        if not any(f"{name}.bias" in tensors for name in outputs):
            return y
        return y + np.concatenate([tensors.vector(f"{name}.bias", count) for name, count in outputs.items()])

    is_tied, words = config.flag("tie_word_embeddings", False), config.count("vocab_size")
    embedding, head = tensors.embedding_and_head("embed_tokens.weight", is_tied, words, width)
    x = ops.astype(ops.take(embedding, step.tokens, axis=0), "float32")
    for layer in range(layers):
        attention, mlp = f"layers.{layer}.self_attn", f"layers.{layer}.mlp"
        counts = {"q": heads, "k": key_heads, "v": key_heads}
        names = {f"{attention}.{part}_proj": count * head_size for part, count in counts.items()}
        projected = linear(norm(x, f"layers.{layer}.input_layernorm"), width, names)
        q, k, v = ops.split(ops.reshape(projected, (x.shape[0], -1, head_size)), list(counts.values()), 1)
        if f"{attention}.q_norm.weight" in tensors:
            q, k = norm(q, f"{attention}.q_norm", head_size), norm(k, f"{attention}.k_norm", head_size)
        attended = step.attend(layer, rotate(q), rotate(k), v, _window(config, layer))
        x = x + linear(attended, heads * head_size, {f"{attention}.o_proj": width})
        normed = norm(x, f"layers.{layer}.post_attention_layernorm")
        gate, up = (linear(normed, width, {f"{mlp}.{part}_proj": inner}) for part in ("gate", "up"))
        x = x + linear(activation(gate) * up, inner, {f"{mlp}.down_proj": width})
    logits = norm(ops.take(x, step.wanted, axis=0), "norm") @ vocabulary_matrix(head.T, format)
    tensors.require_all_taken("inv_freq")
    return step.graph(logits)


def _window(config: Config, layer: int) -> int | None:
    if not config.get("model_type").startswith("qwen"):
        is_sliding = config.get("model_type") == "mistral"
    elif not config.flag("use_sliding_window", False):
        is_sliding = False
    elif kinds := config.get("layer_types", None):
        if not isinstance(kinds, list) or layer >= len(kinds):
            raise ModelError("'layer_types' in config.json must list a type for each layer")
        kind = Config({"layer_types": kinds[layer]})
        is_sliding = kind.choice("layer_types", ["full_attention", "sliding_attention"]) != "full_attention"
    else:
        is_sliding = layer >= config.count("max_window_layers", 28, least=0)
    return config.count("sliding_window") if is_sliding and config.get("sliding_window", None) else None


def gpt2(config: Config, tensors: Tensors, format: str) -> Graph:
    width, layers, heads = config.count("n_embd"), config.count("n_layer"), config.count("n_head")
    inner = config.count("n_inner", 4 * width)
    activation = _ACTIVATIONS[config.choice("activation_function", _ACTIVATIONS, "gelu_new")]
    config.choice("scale_attn_weights", [True], True)
    config.choice("scale_attn_by_inverse_layer_idx", [False], False)
    step = Step(layers, heads, width // heads)

    def norm(x: Value, name: str) -> Value:
        scale, shift = (tensors.vector(f"{name}.{part}", width) for part in ("weight", "bias"))
        return ops.layer_norm(x, width, scale, shift, config.number("layer_norm_epsilon", 1e-5))

    def linear(x: Value, name: str, inputs: int, outputs: int) -> Value:
        weight = matrix(tensors.take(f"{name}.weight", inputs, outputs), format)
        return x @ weight + tensors.vector(f"{name}.bias", outputs)

    is_tied, words = config.flag("tie_word_embeddings", True), config.count("vocab_size")
    embedding, head = tensors.embedding_and_head("wte.weight", is_tied, words, width)
    places = tensors.take("wpe.weight", config.count("n_positions"), width)
    x = ops.astype(ops.take(embedding, step.tokens, axis=0), "float32")
    x = x + ops.astype(ops.take(places, step.positions, axis=0), "float32")
    for layer in range(layers):
        projected = linear(norm(x, f"h.{layer}.ln_1"), f"h.{layer}.attn.c_attn", width, 3 * width)
        q, k, v = ops.split(ops.reshape(projected, (x.shape[0], 3 * heads, -1)), [heads] * 3, 1)
        x = x + linear(step.attend(layer, q, k, v), f"h.{layer}.attn.c_proj", width, width)
        hidden = activation(linear(norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp.c_fc", width, inner))
        x = x + linear(hidden, f"h.{layer}.mlp.c_proj", inner, width)
    logits = norm(ops.take(x, step.wanted, axis=0), "ln_f") @ vocabulary_matrix(head.T, format)
    tensors.require_all_taken("attn.bias", "attn.masked_bias")
    return step.graph(logits)


ARCHITECTURES = {"llama": llama, "mistral": llama, "qwen2": llama, "qwen3": llama, "gpt2": gpt2}
