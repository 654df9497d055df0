"""The GPU back end, as far as it can be checked with no GPU: its cubins and its interpreter."""

import re
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
import triton

import tensorkiln as tk
from tensorkiln import ops
from tensorkiln.backends.cuda.binary import TRITON_POINTERS
from tensorkiln.backends.cuda.compiler import compile_variant
from tensorkiln.backends.cuda.launches import Launcher, variants_of
from tensorkiln.backends.cuda.targets import card_of, named_target
from tensorkiln.driver.backends import can_run
from tensorkiln.symbolic import evaluate
from tests.support import assert_close, graph_of, noise

INTERPRETER = "cuda:interpreter"
CUOBJDUMP = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"


def half(*shape):
    return (noise(*shape) / 8).astype(np.float16)


def compiled_variant(function, *shapes, target="cuda:sm_90", dtype="float16", number=0):
    """A variant of the last kernel, and what Triton makes of it."""
    graph, card = graph_of(function, *shapes, dtype=dtype), card_of(named_target(target))
    kernel = tk.compile(graph, target=INTERPRETER)._build.program.kernels[-1]
    variant = list(variants_of(kernel, card).values())[number]
    return variant, compile_variant(variant, card)


def dump(compiled, option, tmp_path):
    (cubin := tmp_path / "kernel.cubin").write_bytes(compiled.asm["cubin"])
    return subprocess.run([CUOBJDUMP, option, cubin], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    "function, shapes",
    [
        (lambda x: ops.relu(x @ half(768, 1024) + half(1024)), [("batch", 128, 768)]),
        (
            lambda x: ops.conv_channels_last(x, half(3, 3, 64, 64), (1, 1), [(1, 1)] * 2, (1, 1)),
            [("n", 56, 56, 64)],
        ),
        (ops.scaled_dot_product_attention, [("batch", 12, "length", 64)] * 3),
    ],
    ids=["matmul", "conv", "attention"],
)
def test_half_products_are_pipelined_on_tensor_cores_and_do_not_spill(function, shapes, tmp_path):
    _, compiled = compiled_variant(function, *shapes)
    assert "wgmma" in compiled.asm["ptx"] and "cp.async" in compiled.asm["ptx"]
    assert "STACK:0 " in dump(compiled, "-res-usage", tmp_path)


def test_a_kernel_does_not_spill_while_registers_are_left(tmp_path):
    """Left to itself, ptxas stops at 96 registers for this one, and spills."""
    weight, bias = noise(256, 64), noise(64)
    _, compiled = compiled_variant(
        lambda x: ops.relu(x @ weight + bias), ("n", 3136, 256), dtype="float32", number=-1
    )
    assert "STACK:0 " in dump(compiled, "-res-usage", tmp_path)


def test_consecutive_negative_dividends_are_each_divided(gpu_target):
    """-96 / 24 is -4 but -95 / 24 is -3. Only compiled Triton would share one quotient among them."""

    def quotients(x):
        return x + ops.astype(ops.trunc_divide(ops.astype(ops.iota(x.shape[0]), "int32") - 96, 24), x.dtype)

    _, compiled = compiled_variant(quotients, ("n",), dtype="float32")
    assert compiled.asm["ptx"].count("cvt.rn.f32.s32") == 4 * compiled.asm["ptx"].count("st.global.v4") > 0
    x = np.zeros(200, np.float32)
    got = tk.compile(graph_of(quotients, ("n",)), target=gpu_target)(x)
    np.testing.assert_array_equal(got, np.trunc((np.arange(200) - 96) / 24))


def test_the_parts_of_a_very_deep_product_start_at_steps_that_fit_32_bits():
    card = card_of(named_target(INTERPRETER))
    [kernel] = tk.compile(graph_of(ops.matmul, (2, "k"), ("k", 2)), target=INTERPRETER)._build.program.kernels
    for depth in (1 << 20, 1 << 29):
        _, variant = Launcher([kernel], card).choose(0, sizes := dict.fromkeys(kernel.sizes, depth))
        assert 1 < evaluate(variant.grid, sizes) < 2**31 / (depth // 32)


@pytest.mark.parametrize("target", ["cuda:sm_80", "cuda:sm_89"])
def test_the_largest_tile_fits_older_cards(target):
    _, compiled = compiled_variant(lambda x: x @ half(768, 1024), ("batch", 128, 768), target=target)
    assert "mma.sync" in compiled.asm["ptx"]
    assert 0 < compiled.metadata.shared <= card_of(named_target(target)).shared_bytes


def test_a_contiguous_map_loads_128_bits_and_takes_the_arguments_that_we_pass(tmp_path):
    variant, compiled = compiled_variant(lambda x, y: ops.silu(x) * y, ("n",), ("n",))
    assert re.search(r"ld\.global\.v4\.b32", compiled.asm["ptx"])
    layout = re.findall(
        r"Ordinal : (\w+)\s+Offset\s+: (\w+)\s+Size\s+: (\w+)", dump(compiled, "-elf", tmp_path)
    )
    count = len(variant.pointers) + len(variant.arguments) + TRITON_POINTERS
    word = struct.calcsize("q")
    assert sorted(tuple(int(each, 16) for each in row) for row in layout) == [
        (n, word * n, word) for n in range(count)
    ]


@pytest.mark.skipif(can_run("cuda"), reason="this machine has a GPU")
def test_with_no_gpu_an_engine_builds_and_saves_but_never_falls_back(tmp_path):
    graph, x = graph_of(lambda x: x + 1, (4,)), noise(4)
    with pytest.raises(tk.Error, match="NVIDIA"):
        tk.compile(graph, target="cuda")
    tk.compile(graph, target="cuda:sm_90").save(path := tmp_path / "add.kiln")
    with pytest.raises(tk.Error, match=r"built for cuda:sm_90, but .*NVIDIA"):
        tk.load(path, target="cuda:sm_90")(x)
    np.testing.assert_array_equal(tk.load(path, target="cpu")(x), x + 1)


@pytest.mark.parametrize("dtype, tolerance", [("float32", 2e-5), ("float16", 5e-3), ("bfloat16", 4e-2)])
def test_a_small_network(dtype, tolerance, gpu_target):
    first, depthwise, last = noise(16, 3, 3, 3) / 5, noise(16, 1, 3, 3) / 3, noise(16, 5)

    def network(x, F, weight):
        x = F.max_pool2d(F.relu(F.conv2d(x, weight(first), padding=1)), 2)
        x = F.gelu(F.conv2d(x, weight(depthwise), padding=1, groups=16))
        return F.layer_norm(F.avg_pool2d(x, 4)[:, :, 0, 0], (16,)) @ weight(last)

    graph = graph_of(lambda x: network(x, ops, lambda w: w.astype(dtype)), ("n", 3, 8, 8), dtype=dtype)
    x = noise(2, 3, 8, 8).astype(dtype)
    want = network(torch.tensor(x.astype(np.float32)), torch.nn.functional, torch.tensor)
    assert_close(tk.compile(graph, target=gpu_target)(x), want.numpy(), tolerance)


def test_a_deep_product_is_split_and_leaves_its_counters_at_zero(gpu_target):
    weight = noise(2048, 20)
    engine = tk.compile(graph_of(lambda x: x @ weight, ("m", 2048)), target=gpu_target)
    for rows in (1, 70, 1):
        assert_close(engine(x := noise(rows, 2048)), x.astype(float) @ weight)


def test_a_bad_index_is_reported(gpu_target):
    table = noise(10, 8)
    engine = tk.compile(
        graph_of(lambda i: ops.take(table, i, axis=0), ("n",), dtype="int64"), target=gpu_target
    )
    with pytest.raises(IndexError, match="index 12 is out of range for an axis of size 10"):
        engine(np.array([0, 12]))
    np.testing.assert_array_equal(engine(np.array([-1, 3])), table[[-1, 3]])
