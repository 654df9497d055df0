"""Weights are packed, and a change to them is never missed."""

import gc
import weakref

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tensorkiln import torch_backend


def packed(engines):
    return [len(engine.inputs) == 1 for engine in engines]


@torch.no_grad()
def test_one_engine_serves_all_sizes(engines):
    model = nn.Sequential(nn.Linear(16, 32), nn.GELU())
    compiled = torch.compile(model, backend="tensorkiln", dynamic=True)
    for rows in (2, 7, 30):
        assert_close(compiled(x := torch.randn(rows, 16)), model(x))
    assert packed(engines) == [True]


def step_fused_optimizer(model):
    model[0].weight.grad = torch.randn(32, 16)
    torch.optim.AdamW(model.parameters(), lr=1, fused=True).step()


CHANGES = {
    "in place": lambda model: model[0].weight.mul_(2),
    "new storage": lambda model: setattr(model[0].weight, "data", torch.randn(32, 16)),
    "new parameter": lambda model: setattr(model[0], "weight", nn.Parameter(torch.randn(32, 16))),
    "through data": lambda model: model[0].weight.data.add_(1),
    "one row through data": lambda model: (model[0].weight.data[0].add_(1), torch_backend.refresh()),
    "fused optimiser": step_fused_optimizer,
    "running statistics": lambda model: (model.train()(torch.randn(9, 16) + 5), model.eval()),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_changed_weights_are_packed_again(change, engines):
    model, x = nn.Sequential(nn.Linear(16, 32), nn.BatchNorm1d(32)).eval(), torch.randn(4, 16)
    compiled = torch.compile(model, backend="tensorkiln")
    before = compiled(x)
    CHANGES[change](model)
    assert not torch.allclose(before, model(x))
    for _ in range(3):
        assert_close(compiled(x), model(x))
    assert packed(engines) == [True, False, True]


@torch.no_grad()
def test_weights_that_are_parts_of_one_vector_follow_it():
    model, x, vector = nn.Linear(16, 32), torch.randn(4, 16), torch.randn(17 * 32)
    compiled = torch.compile(model, backend="tensorkiln")
    for _ in range(2):
        nn.utils.vector_to_parameters(vector.mul_(0.5), model.parameters())
        assert_close(compiled(x), model(x))


@torch.no_grad()
def test_weights_that_keep_changing_are_left_unpacked(engines):
    model, x = nn.Linear(16, 32), torch.randn(4, 16)
    compiled = torch.compile(model, backend="tensorkiln")
    for _ in range(10):
        model.weight.mul_(0.9)
        for _ in range(3):
            assert_close(compiled(x), model(x))
    assert packed(engines) == [True, False, True]


@torch.no_grad()
def test_modules_that_share_a_graph_each_get_an_engine(engines):
    layers, x = [nn.Sequential(nn.Linear(16, 16), nn.Tanh()) for _ in range(3)], torch.randn(4, 16)
    compiled = [torch.compile(layer, backend="tensorkiln") for layer in layers]
    for _ in range(4):
        assert_close([each(x) for each in compiled], [layer(x) for layer in layers])
    assert sum(packed(engines)) == 3


@torch.no_grad()
def test_an_engine_dies_with_its_weights(engines):
    model, x = nn.Linear(16, 32), torch.randn(4, 16)
    compiled = torch.compile(model, backend="tensorkiln")
    compiled(x)
    executor = weakref.ref(engines.pop()._executor)
    model.weight = nn.Parameter(torch.randn(32, 16))
    gc.collect()
    assert executor() is None


@torch.inference_mode()
def test_weights_with_no_version_are_read_at_every_call():
    model, x = nn.Linear(16, 32), torch.randn(4, 16)
    compiled = torch.compile(model, backend="tensorkiln")
    for _ in range(2):
        assert_close(compiled(x), model(x))
        model.weight.mul_(2)
