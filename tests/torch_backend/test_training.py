"""What a training loop needs beyond gradients of single operators, against eager mode."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from tensorkiln.torch_backend import _segments
from tensorkiln.torch_backend._decompositions import uniform
from tensorkiln.torch_backend._piece import Piece


def strictly(function, **more):
    return torch.compile(function, backend="tensorkiln", options={"strict": True}, **more)


def gradients(function, *operands):
    operands = [x.detach().requires_grad_() for x in operands]
    result = function(*operands)
    weights = torch.randn(result.shape, generator=torch.Generator().manual_seed(1)).to(result.dtype)
    return [result, *torch.autograd.grad(result, operands, weights)]


@pytest.mark.parametrize(
    ("image", "outputs", "options"),
    [
        ((8, 48, 12, 12), 48, {"padding": 1}),
        ((9, 32, 13, 10), 64, {"padding": (2, 0)}),
        ((16, 64, 6, 6), 32, {"padding": 1}),
        ((8, 32, 12, 12), 32, {"padding": 2, "dilation": 2}),
        ((4, 32, 11, 11), 32, {"stride": 2}),
    ],
)
@pytest.mark.parametrize("dynamic", [False, True])
def test_a_convolution_with_live_weights(image, outputs, options, dynamic):
    x, weight = torch.randn(image), torch.randn(outputs, image[1], 3, 3) / 20
    for axis in (0, 2, 3) if dynamic else ():
        torch._dynamo.maybe_mark_dynamic(x, axis)

    def convolve(x, weight):
        return F.conv2d(x, weight, **options)

    expected = gradients(convolve, x.double(), weight.double())
    compiled = strictly(convolve)
    found = compiled(x.requires_grad_(), weight.requires_grad_())
    weights = torch.randn(found.shape, generator=torch.Generator().manual_seed(1))
    for ours, exact in zip([found, *torch.autograd.grad(found, [x, weight], weights)], expected, strict=True):
        assert (ours - exact).abs().max() < 2e-5 * exact.abs().max()


@pytest.mark.parametrize(("rows", "depth", "columns"), [(530, 290, 256), (7, 13, 5), (1030, 151, 1)])
def test_a_linear_layer(rows, depth, columns):
    x, weight = torch.randn(rows, depth), torch.randn(columns, depth) / 20
    assert_close(
        gradients(strictly(F.linear), x, weight), gradients(F.linear, x, weight), atol=2e-4, rtol=1e-5
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_linear_layer_of_halves(dtype):
    x, weight = torch.randn(520, 300).to(dtype), (torch.randn(384, 300) / 20).to(dtype)
    assert_close(strictly(F.linear)(x, weight), F.linear(x.double(), weight.double()).to(dtype))


def test_an_image_classifier_and_its_statistics():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(8, 5, 4)
    model = nn.Sequential(*layers, nn.Flatten())
    twin, x, labels = copy.deepcopy(model), torch.randn(4, 3, 9, 10), torch.tensor([1, 4, 2, 0])
    weights = torch.rand(5)

    def loss(model):
        return F.cross_entropy(model(x), labels, weights, ignore_index=2)

    compiled = strictly(loss)
    for _ in range(3):
        compiled(model).backward()
        loss(twin).backward()
    assert_close([p.grad for p in model.parameters()], [p.grad for p in twin.parameters()])
    assert_close(model.state_dict(), twin.state_dict())


def test_a_checkpointed_dropout_keeps_its_mask():
    compiled = strictly(lambda x: checkpoint(lambda x: F.dropout(x, 0.25).square(), x, use_reentrant=False))
    x = torch.rand(4000, requires_grad=True) + 1
    y = compiled(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * y / x)
    assert 0.2 < (y == 0).float().mean() < 0.3 and not torch.equal(y, compiled(x))


def test_numbers_from_a_seed_are_the_same_outside_an_engine():
    seed = torch.tensor(5)
    assert_close(strictly(lambda seed: uniform(seed, [3, 7]))(seed), uniform(seed, [3, 7]), rtol=0, atol=0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_logcumsumexp_over_a_wide_range(dynamic):
    x = torch.randn(3, 37) * torch.tensor([1, 30, 3000])[:, None]
    x[0, :2] = -torch.inf
    assert_close(strictly(lambda x: x.logcumsumexp(1), dynamic=dynamic)(x), x.logcumsumexp(1))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.optim.AdamW, {}),
        (torch.optim.AdamW, {"foreach": True, "amsgrad": True}),
        (torch.optim.SGD, {"momentum": 0.9, "weight_decay": 0.1, "foreach": True}),
        (torch.optim.RMSprop, {"momentum": 0.5}),
    ],
)
def test_an_optimiser_steps_in_place(kind, options, engines):
    ours = [nn.Parameter(x) for x in (torch.randn(5, 9), torch.randn(70), torch.randn(4, 6).T)]
    theirs = copy.deepcopy(ours)
    optimisers = [kind(parameters, lr=0.1, **options) for parameters in (ours, theirs)]
    step = strictly(lambda: optimisers[0].step())
    for _ in range(4):
        for own, twin in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            twin.grad = own.grad.clone()
        version = ours[0]._version
        step()
        optimisers[1].step()
        assert_close(ours, theirs)
        assert ours[0]._version > version
    assert engines[-1]._build.program.updated and not engines[-1].outputs


def test_inputs_that_are_written_are_read_as_they_were():
    def shuffle(a, b, c):
        old = a + 0
        a.copy_(b.flip(0) + a)
        b.mul_(old)
        c.add_(c.T.clone())

    ours = [torch.randn(300), torch.randn(300), torch.randn(70, 70)]
    theirs, compiled = copy.deepcopy(ours), strictly(shuffle)
    for _ in range(3):
        compiled(*ours)
        shuffle(*theirs)
    assert_close(ours, theirs)


def test_a_repeated_call_still_checks_its_indices():
    compiled, table = strictly(F.embedding), torch.randn(4, 3)
    for ids in torch.tensor([[0, 1], [3, 2], [1, 1]]):
        assert_close(compiled(ids, table), table[ids])
    with pytest.raises(IndexError, match="7"):
        compiled(torch.tensor([7, 0]), table)


def test_autocast():
    model, x = nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True), torch.randn(2, 5, 16)

    def mixed(x):
        with torch.autocast("cpu", torch.bfloat16):
            return model.linear1(model(x))

    found, expected = gradients(strictly(mixed), x), gradients(mixed, x)
    assert found[0].dtype is torch.bfloat16
    assert_close(found, expected, atol=0.06, rtol=0.03)


@pytest.mark.parametrize("dynamic", [False, True])
def test_saved_tensors_are_freed_while_the_backward_pass_runs(dynamic, monkeypatch):
    monkeypatch.setattr(_segments, "_SEGMENT_BYTES", 4096)
    layers = (layer for _ in range(6) for layer in (torch.nn.Linear(32, 32), torch.nn.Tanh()))
    model, x = torch.nn.Sequential(*layers), torch.randn(40, 32)
    compiled = torch.compile(model, backend="tensorkiln", options={"strict": True}, dynamic=dynamic)
    saved, alive, call = [], [], Piece.__call__

    def watched(piece, *args):
        alive.append(sum(not storage.expired() for storage in saved))
        results = call(piece, *args)
        saved.extend(StorageWeakRef(y.untyped_storage()) for y in results if len(alive) == 1)
        return results

    monkeypatch.setattr(Piece, "__call__", watched)
    found, expected = (
        torch.autograd.grad(run(x).sum(), list(model.parameters())) for run in (compiled, model)
    )
    torch.testing.assert_close(found, expected)
    assert len(alive) > 3 and alive[-1] <= alive[1] // 2


@pytest.mark.parametrize(
    "padding, align_corners", [("border", True), ("reflection", True), ("reflection", False)]
)
def test_a_grid_exactly_on_pixels_and_edges_gets_eager_modes_slopes(padding, align_corners):
    x, places = torch.randn(1, 2, 4, 5), torch.arange(-24, 25) / 8
    grid = torch.stack(torch.meshgrid(places, places, indexing="ij"), -1)[None]

    def sample(x, grid):
        return F.grid_sample(x, grid, "bilinear", padding, align_corners)

    assert_close(gradients(strictly(sample), x, grid), gradients(sample, x, grid), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("mode", ["sum", "weighted", "mean", "max"])
@pytest.mark.parametrize(
    "options", [{}, {"padding_idx": 2, "include_last_offset": True}], ids=["plain", "padded"]
)
def test_an_embedding_bags_gradients(mode, options):
    indices, starts = torch.tensor([1, 2, 4, 4, 3, 2, 0, 5, 1]), torch.tensor([0, 0, 4, 5, 6, 9])

    def bag(table, weights):
        more = {"mode": "sum", "per_sample_weights": weights} if mode == "weighted" else {"mode": mode}
        return F.embedding_bag(indices, table, starts, **more, **options) + weights[0]

    operands = torch.randint(3, (6, 7)).float(), torch.randn(9)  # whole numbers, so that maxima tie
    assert_close(gradients(strictly(bag, dynamic=bool(options)), *operands), gradients(bag, *operands))


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((3, 5, 90), (7, 5, 5), {"padding": 3, "dilation": 2}),
        ((2, 6, 9, 40), (8, 6, 3, 2), {"padding": (1, 0), "stride": (2, 1)}),
        ((3, 6, 12, 14), (4, 3, 3, 3), {"padding": 1, "stride": 2, "groups": 2}),
        ((1, 4, 12, 12), (5, 4, 1, 1), {"stride": 2}),
        ((2, 3, 23, 23), (5, 3, 4, 4), {"stride": 4, "padding": 1}),
        ((2, 2, 5, 6, 7), (3, 2, 3, 3, 3), {"padding": 1}),
    ],
)
def test_a_filters_gradient_over_a_small_batch(image, filters, options, dynamic):
    def convolve(x, weight):
        return (F.conv1d, F.conv2d, F.conv3d)[x.ndim - 3](x, weight, **options)

    x, weight = torch.randn(image), torch.randn(filters)
    actual = gradients(
        strictly(lambda x, weight: convolve(x, weight.reshape(filters)), dynamic=dynamic), x, weight
    )
    assert_close(actual, gradients(convolve, x, weight), rtol=1e-4, atol=1e-4)


def test_a_stride_that_changes_between_calls():
    x, weight, convolve = torch.randn(2, 3, 20), torch.randn(4, 3, 3), strictly(F.conv1d)
    for stride in (1, 2, 3, 2):
        assert_close(convolve(x, weight, stride=stride), F.conv1d(x, weight, stride=stride))
