"""Faults that other compilers have had, and others of their kinds."""

import itertools

import numpy as np
import pytest

import tensorkiln as tk
from tests.frontends.onnx_models import parse
from tests.trust.pitfalls import PITFALLS


@pytest.mark.parametrize("pitfall", PITFALLS, ids=lambda pitfall: pitfall.name)
def test_pitfall(pitfall, target, tmp_path):
    model = parse(pitfall.text, pitfall.opset)
    for name, contents in {"model.onnx": model.SerializeToString(), **pitfall.files}.items():
        (tmp_path / name).write_bytes(contents)
    try:
        results = tk.compile(tmp_path / "model.onnx", target=target).run(pitfall.feeds)
    except tk.Error:
        if pitfall.expected is None or pitfall.may_refuse:
            return
        raise
    assert not pitfall.refused, pitfall.why
    for output, wanted in zip(model.graph.output, pitfall.expected or [], strict=bool(pitfall.expected)):
        got = results[output.name]
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(
                got, wanted, pitfall.rtol, pitfall.atol, err_msg=pitfall.why, strict=True
            )
        else:
            np.testing.assert_array_equal(got, wanted, pitfall.why, strict=True)
    for a, b in itertools.combinations([*results.values(), *pitfall.feeds.values()], 2):
        assert not np.shares_memory(a, b)


def test_positions_past_32_bits(target):
    """The sum has over 2**31 elements, but is never stored."""
    if target == "cuda:interpreter":
        pytest.skip("too slow without a GPU")
    model = parse("""(uint8[N,1] a, uint8[1,N] b) => (int64 at, uint8 last)
        <int64[1] flat = {-1}, int64 end = {-1}> {
        s = Add(a, b)  f = Reshape(s, flat)  at = ArgMax<keepdims = 0>(f)  last = Gather(f, end) }""")
    a = np.zeros(46_400, np.uint8)
    a[-1] = 1
    assert tk.compile(model, target=target)(a[:, None], a[None]) == (a.size**2 - 1, 2)
