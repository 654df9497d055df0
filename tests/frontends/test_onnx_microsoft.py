"""ONNX Runtime's own operators, compiled one at a time with symbolic sizes."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

import tensorkiln as tk

# Sizes are told apart by their values. One that is listed here is declared by its name.
B, S, PAST, TOTAL = 3, 5, 6, 11
NAMES = {B: "batch", S: "length", PAST: "past", TOTAL: "total"}
RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ints(*values):
    return np.array(values, np.int32)


def bits(*shape):
    return (RANDOM.random(shape) < 0.7).astype(np.int32) | (np.arange(shape[-1], dtype=np.int32) == 0)


def declared_shape(x):
    return [size if size == B and axis > 1 else NAMES.get(size, size) for axis, size in enumerate(x.shape)]


class Node:
    """`outputs` has a 1 for each output that is asked for. Inputs at the places `weights` are constants."""

    def __init__(self, operator, *inputs, outputs="1", weights=(), domain="com.microsoft", **attributes):
        self.operator, self.inputs, self.attributes = operator, inputs, attributes
        names = ["" if x is None else f"x{place}" for place, x in enumerate(inputs)]
        results = [f"y{place}" if wanted == "1" else "" for place, wanted in enumerate(outputs)]
        self.feeds = {name: x for name, x in zip(names, inputs, strict=True) if name}
        constants = [numpy_helper.from_array(self.feeds.pop(names[place]), names[place]) for place in weights]
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), declared_shape(x))
            for name, x in self.feeds.items()
        ]
        node = helper.make_node(operator, names, results, domain=domain, **attributes)
        wanted = [helper.make_empty_tensor_value_info(name) for name in results if name]
        opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
        graph = helper.make_graph([node], operator, declared, wanted, constants)
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def __str__(self):
        ranks = "".join("_" if x is None else str(x.ndim) for x in self.inputs)
        return "-".join([self.operator, ranks, *self.attributes])

    def on_onnxruntime(self):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options).run(None, self.feeds)

    def check(self, target, expected=None):
        engine = tk.compile(self.model, target=target, threads=1)
        results = engine.run(self.feeds).values()
        for result, wanted in zip(results, expected or self.on_onnxruntime(), strict=True):
            tolerance = 1e-2 if result.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, strict=True)
        if self.operator.endswith("Attention"):
            assert "attention" in [kernel.kind for kernel in engine.kernels]


X, ROW = normal(B, S, 16), normal(16)
COS, SIN = np.cos(normal(20, 8)), np.sin(normal(20, 8))
IMAGE, KERNEL = normal(B, 4, S, 7), normal(8, 4, 2, 2)
IDS = RANDOM.integers(0, 9, (B, S))
TABLES = normal(9, 16), normal(12, 16)


def attention(*inputs, columns=48, **attributes):
    weights = normal(16, columns) / 3, normal(columns)
    return Node("Attention", X, *weights, *inputs, weights=(1, 2), num_heads=2, **attributes)


def quantized_attention(*inputs, scales=(), **attributes):
    codes = [RANDOM.integers(0, 256, shape, np.uint8) for shape in [X.shape, (16, 48)]]
    steps = [RANDOM.uniform(0.002, 0.008, shape).astype(np.float32) for shape in [(), scales]]
    return Node(
        "QAttention", *codes, normal(48), *steps, *inputs, weights=(1, 2, 4), num_heads=2, **attributes
    )


def multi_head(*inputs, **attributes):
    return Node("MultiHeadAttention", *inputs, num_heads=2, **attributes)


def grouped(batch, length, past, lengths, *inputs, packed=False, **attributes):
    qkv = [normal(batch, length, 16 * heads) for heads in (4, 2, 2)]
    qkv = [np.concatenate(qkv, 2), None, None] if packed else qkv
    caches = [None if past is None else normal(batch, 2, past, 16) for _ in "kv"]
    counts = ints(*lengths) - 1, np.array(max(lengths), np.int32)
    attributes |= {"num_heads": 4, "kv_num_heads": 2}
    return Node("GroupQueryAttention", *qkv, *caches, *counts, *inputs, outputs="111", **attributes)


def embedding(ids, *inputs, segments=(None, None), **attributes):
    ids = ids.astype(np.int32)
    return Node(
        "EmbedLayerNormalization", ids, segments[0], *TABLES, segments[1], ROW, -ROW, *inputs, **attributes
    )


def caches():
    return normal(B, 2, PAST, 8), normal(B, 2, PAST, 8)


CASES = [
    Node("Gelu", X),
    Node("BiasGelu", X, ROW),
    Node("FastGelu", X),
    Node("FastGelu", X, ROW),
    Node("QuickGelu", X, alpha=1.3),
    Node("FusedMatMul", X, normal(7, 16), transB=1, alpha=0.5),
    Node("FusedMatMul", ROW, normal(16, 7), transA=1),
    Node(
        "FusedMatMul",
        normal(4, B, 2, S),
        normal(7, B, 2, 4),
        transA=1,
        transB=1,
        transBatchA=1,
        transBatchB=1,
    ),
    Node("FusedGemm", X[0], normal(7, 16), normal(7), transB=1, beta=2.0, activation="Relu"),
    Node("FusedGemm", X[0], normal(16, 7), activation="LeakyRelu", activation_alpha=0.2),
    Node("FusedGemm", X[0], normal(16, 7), activation="Selu", activation_alpha=1.5, activation_gamma=2.0),
    Node(
        "FusedGemm", X[0], normal(16, 7), activation="ScaledTanh", activation_alpha=1.5, activation_beta=0.3
    ),
    Node("FusedConv", IMAGE, KERNEL, normal(8), activation="Clip", activation_params=[-1.0, 0.5]),
    Node("FusedConv", IMAGE, KERNEL, strides=[2, 1], activation="HardSigmoid", activation_params=[0.3, 0.4]),
    Node("FusedConv", IMAGE, KERNEL, None, normal(B, 8, S, 7), pads=[1, 0, 0, 1], activation="Relu"),
    Node("LayerNormalization", X, ROW, -ROW, domain="", outputs="111"),
    Node("SimplifiedLayerNormalization", X, ROW, domain="", outputs="11", epsilon=0.1),
    Node("SkipLayerNormalization", X, normal(S, 16), ROW),
    Node("SkipLayerNormalization", X, normal(B, S, 16), ROW, -ROW, normal(16), outputs="1001", epsilon=0.1),
    Node("SkipLayerNormalization", *(x.astype(np.float16) for x in (X, normal(1, S, 16), ROW, -ROW))),
    Node("SkipSimplifiedLayerNormalization", X, normal(B, S, 16), ROW, normal(16), outputs="1001"),
    embedding(IDS, bits(B, S), segments=(bits(B, S), normal(2, 16)), outputs="111"),
    embedding(IDS, None, IDS[:1].astype(np.int32), outputs="11"),
    Node("RotaryEmbedding", normal(B, S, 32), IDS, COS, SIN),
    Node("RotaryEmbedding", normal(B, 2, S, 16), np.array([4]), COS, SIN, interleaved=1),
    Node("RotaryEmbedding", normal(B, S, 48), IDS, COS, SIN, num_heads=2, rotary_embedding_dim=16),
    attention(scale=0.2),
    attention(columns=56, qkv_hidden_sizes=[16, 16, 24]),
    attention(ints(5, 2, 3)),
    attention(ints(5, 3, 4, 0, 1, 2), mask_filter_value=-2.0),
    attention(bits(B, S), unidirectional=1),
    attention(bits(B, S, S), None, normal(1, 2, S, S)),
    attention(bits(B, TOTAL), np.stack(caches()), unidirectional=1, outputs="11"),
    quantized_attention(ints(5, 2, 3), np.array(120, np.uint8), np.array(130, np.uint8)),
    quantized_attention(
        None, np.array(128, np.uint8), None, np.stack(caches()), scales=48, unidirectional=1, outputs="11"
    ),
    multi_head(X, normal(B, PAST, 16), normal(B, PAST, 24), normal(56), bits(B, PAST)),
    multi_head(X, *caches(), normal(48), ints(6, 1, 4)),
    multi_head(X, -X, X, None, ints(5, 2, 3, 0, 5, 10, 15, 0, 5, 7, 10)),
    multi_head(X, -X, X, None, None, normal(B, 1, S, TOTAL), *caches(), unidirectional=1, outputs="111"),
    multi_head(X, -X, X, None, bits(B, S, S), unidirectional=1),
    multi_head(X, normal(B, PAST, 16), normal(B, PAST, 16), unidirectional=1),
    grouped(B, S, None, [5, 2, 3], causal=0),
    grouped(B, S, 0, [5, 2, 3], COS, SIN, do_rotary=1, packed=True, local_window_size=2),
    grouped(B, 1, PAST, [7, 2, 4], COS, SIN, do_rotary=1, rotary_interleaved=1, softcap=1.5),
    grouped(B, 1, 14, [7, 2, 4], None, None, None, normal(B, 1, 1, 7), softcap=1.5, smooth_softmax=1),
    grouped(1, S, PAST, [TOTAL], COS, SIN, IDS[:1], None, normal(4), do_rotary=1, scale=0.1),
    grouped(B, S, PAST, [S] * B, COS, SIN, IDS, do_rotary=1),
]


@pytest.mark.parametrize("node", CASES, ids=str)
def test_agrees_with_onnxruntime(node, target):
    node.check(target)


# ONNX Runtime has the next ones only for GPUs. They are checked against what their definitions say.


def test_packed_inputs(target):
    q, k, v = (normal(B, S, 2, 8) for _ in "qkv")
    expected = multi_head(*(x.reshape(B, S, 16) for x in (q, k, v))).on_onnxruntime()
    multi_head(np.stack([q, k, v], 3)).check(target, expected)
    multi_head(q.reshape(B, S, 16), np.stack([k, v], 3)).check(target, expected)


def test_a_mask_for_the_longest_sequence(target):
    mask, past = bits(B, 1, 14, 14), np.stack(caches())
    node = attention(mask, past)
    inputs = *node.inputs[:3], mask[:, 0, PAST:TOTAL, :TOTAL].copy(), past
    node.check(target, Node("Attention", *inputs, num_heads=2, outputs="11").on_onnxruntime()[:1])


def test_rotary_attention(target):
    keys, values = caches()
    node = attention(None, np.stack([keys, values]), do_rotary=1, unidirectional=1)
    q, k, v = np.split(X @ node.inputs[1] + node.inputs[2], 3, axis=2)
    angles = np.outer(np.arange(TOTAL), 10000 ** -(np.arange(4) / 4)).astype(np.float32)
    turn = np.array([PAST]), np.cos(angles), np.sin(angles)
    [q], [k] = (Node("RotaryEmbedding", x, *turn).on_onnxruntime() for x in (q, k))
    reference = multi_head(q, k, v, None, None, None, keys, values, unidirectional=1, outputs="111")
    node.check(target, reference.on_onnxruntime()[:1])


def test_the_fusions_for_diffusion_models(target):
    image, skip, shift = normal(B, S, 7, 16), normal(B, 16), normal(16)
    kernel, tensor = normal(8, 2, 2, 16), torch.from_numpy

    def normalized(x):
        return functional.group_norm(tensor(x).movedim(3, 1), 4, tensor(ROW), tensor(shift)).movedim(1, 3)

    content, gate = tensor(X + ROW).chunk(2, -1)
    total = image + skip[:, None, None] + ROW
    convolved = functional.conv2d(tensor(image).movedim(3, 1), tensor(kernel).movedim(3, 1)).movedim(1, 3)
    for node, *expected in [
        (Node("BiasAdd", X, ROW, 2 * X), 3 * X + ROW),
        (Node("BiasSplitGelu", X, ROW), content * functional.gelu(gate)),
        (Node("GemmFastGelu", X, COS[:16]), functional.gelu(tensor(X @ COS[:16]), approximate="tanh")),
        (Node("NhwcConv", image, kernel), convolved),
        (Node("GroupNorm", image, ROW, shift, groups=4, activation=1), functional.silu(normalized(image))),
        (
            Node("SkipGroupNorm", image, ROW, shift, skip, ROW, groups=4, activation=0, outputs="11"),
            normalized(total),
            total,
        ),
    ]:
        node.check(target, list(map(np.asarray, expected)))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (embedding(IDS + 9), "range"),
        (embedding(IDS - 9), "range"),
        (embedding(np.zeros((B, 13))), "position embedding"),
        (Node("RotaryEmbedding", X, np.array([18]), COS, SIN), "range"),
        (Node("FusedConv", IMAGE, KERNEL, activation="Clip"), "lacks its parameter"),
        (Node("FusedGemm", X[0], normal(16, 7), activation="Swirl"), "Swirl"),
        (Node("Attention", X, normal(16, 48), num_heads=5), "5 heads"),
        (attention(ints(1, 2, 3, 4)), "mask of rank 1"),
        (attention(past_present_share_buffer=1), "shares its buffer"),
        (multi_head(X, X), "missing"),
        (grouped(B, 1, PAST, [7, 0, 4]), "range"),
        (grouped(B, 1, PAST, [7] * B, k_quant_type="PER_TENSOR"), "quantised caches"),
    ],
    ids=str,
)
def test_refusals(node, message):
    with pytest.raises(tk.Error, match=message):
        tk.compile(node.model, threads=1).run(node.feeds)
