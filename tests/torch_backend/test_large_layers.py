"""Random stacks of layers, large enough for the rewrites that wait for a size, against float64.

For a longer search: python -m tests.torch_backend.test_large_layers FIRST_SEED COUNT
"""

import copy
import random
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

WIDTHS = (3, 16, 48, 96, 130, 192, 256, 384)
TOLERANCES = {torch.float32: 3e-5, torch.float64: 1e-11, torch.float16: 5e-3, torch.bfloat16: 4e-2}


class Layer(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


def attend(x, project, is_causal, is_masked):
    q, k, v = project(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
    mask = (torch.arange(x.shape[1]) < x.shape[1] // 3 + 1)[None] if is_masked and not is_causal else None
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal).transpose(1, 2).flatten(2)


def token_layer(draw, width):
    """A layer for `[batch, length, width]`, and the width of its result."""
    out, flags = draw.choice(WIDTHS[1:]), (draw.random() < 0.5, draw.random() < 0.5)
    makers = [
        lambda: nn.Linear(width, out, bias=flags[0]),
        lambda: nn.Sequential(nn.Linear(width, 512), nn.GELU(), nn.Linear(512, out)),
        lambda: Layer(lambda x, a, b: F.silu(a(x)) * b(x), nn.Linear(width, out), nn.Linear(width, out)),
        lambda: nn.Sequential(nn.Linear(width, out), (nn.LayerNorm if flags[0] else nn.RMSNorm)(out)),
        lambda: Layer(lambda x, project: attend(x, project, *flags), nn.Linear(width, 3 * out)),
        lambda: Layer(lambda x, a: x @ (x.mT @ a(x) / x.shape[1]), nn.Linear(width, out)),
        lambda: Layer(lambda x, a: a(x).softmax(1 + flags[0]).cumsum(1 + flags[1]), nn.Linear(width, out)),
        lambda: Layer(lambda x, conv: conv(x.mT).mT, nn.Conv1d(width, out, 3 + 2 * flags[0], padding=2)),
    ]
    return draw.choice(makers)(), out


def image_layer(draw, width):
    out, stride, taps = (
        draw.choice((2, 16, 24, 32, 64, 96)),
        draw.choice((1, 1, 2)),
        draw.choice((1, 3, 3, 5)),
    )
    groups = draw.choice((1, 1, 2)) if width % 2 == 0 else 1
    convolution = nn.Conv2d(width, out, taps, stride, taps // 2 * (d := draw.choice((1, 1, 2))), d, groups)
    followers = [
        nn.SiLU(),
        nn.BatchNorm2d(out),
        nn.GroupNorm(2, out),
        nn.Conv2d(out, out, taps + 2, stride, taps // 2 + 1, groups=out),
        nn.ConvTranspose2d(out, out, 2 + 2 * (taps > 1), 2, int(taps > 1)),
        nn.AvgPool2d(3, stride, 1),
        nn.Upsample(scale_factor=1.5, mode="bilinear"),
        Layer(lambda x: x * x.mean((2, 3), keepdim=True).sigmoid()),
    ]
    return nn.Sequential(convolution, draw.choice(followers)), out


def case(draw):
    if draw.random() < 0.5:
        width, make = draw.choice(WIDTHS), token_layer
        x = torch.randn(*draw.choice([(1, 1100), (4, 256), (3, 301), (40, 17), (2, 2)]), width)
    else:
        width, make = draw.choice((1, 3, 16, 32, 64)), image_layer
        batch, *sizes = draw.choice([(1, 56, 56), (4, 40, 33), (16, 24, 24), (33, 12, 14)])
        x = torch.randn(batch, width, *sizes)
        x = x.contiguous(memory_format=torch.channels_last) if draw.random() < 0.3 else x
    layers = []
    for _ in range(draw.choice((2, 3))):
        layer, width = make(draw, width)
        layers.append(layer)
    return nn.Sequential(*layers), x


def results(run, model, x, is_training):
    """The output, and in training the gradients of the input and of all the weights."""
    with torch.set_grad_enabled(is_training):
        y = run(x.requires_grad_(is_training))
    if not is_training:
        return [y]
    slopes = torch.randn(y.shape, generator=torch.Generator().manual_seed(0)).bfloat16().to(y.dtype)
    for_x, *for_weights = torch.autograd.grad(y, [x, *model.parameters()], slopes)
    return [y.detach(), for_x, torch.cat([each.flatten() for each in for_weights])]


def check(seed):
    torch.manual_seed(seed)
    torch.compiler.reset()
    model, x = case(draw := random.Random(seed))
    dtype, is_training = draw.choice([torch.float32, *TOLERANCES]), draw.random() < 0.6
    is_mixed = dtype in (torch.float16, torch.bfloat16) and draw.random() < 0.5
    stored = torch.float32 if is_mixed else dtype
    model, x = model.to(stored).train(is_training), x.to(stored)
    exact = copy.deepcopy(model).double()

    def run(x):
        with torch.autocast("cpu", dtype if is_mixed else None, enabled=is_mixed):
            return model(x)

    options = {"strict": True, "freezing": draw.random() < 0.5}
    compiled = torch.compile(run, backend="tensorkiln", options=options)
    for axis in draw.choice([(), (), (0,), (0, x.ndim - 2)]):
        torch._dynamo.maybe_mark_dynamic(x, axis)
    pairs = zip(
        results(compiled, model, x, is_training),
        results(exact, exact, x.detach().double(), is_training),
        strict=True,
    )
    errors = [float((ours - theirs).norm() / theirs.norm()) for ours, theirs in pairs]
    assert all(error < TOLERANCES[dtype] for error in errors), (seed, dtype, errors, x.shape, model)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_stack(seed):
    check(seed)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        try:
            check(seed)
        except Exception as error:
            print(seed, repr(error), flush=True)
