"""Convolution, pooling and normalisation."""

import numpy as np
import torch
import torch.nn.functional as F

from tests.ops.cases.dtype_lists import FLOATS
from tests.ops.harness import Tensor, case, m, n, positive, pytorch, tied

SIZES = ((17, 7), (0, 0), (1, 2), (3, 11), (4, 12), (5, 13))


def _weights(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32) / 4


def _image(channels, **options):
    return Tensor(2, channels, n + 4, m + 4, **options)


def _like_torch(name, *args, like=None, **options):
    return case(name, *args, like=pytorch(like or getattr(F, name)), **{"sizes": SIZES, **options})


def _flat(padding):
    return [width for pair in reversed(padding) for width in pair]


def _same_conv(x, weight, stride, padding):
    totals = [
        max((-size % stride) + taps - stride, 0)
        for size, taps in zip(x.shape[2:], weight.shape[2:], strict=True)
    ]
    return F.conv2d(
        F.pad(x, _flat([(total // 2, total - total // 2) for total in totals])), weight, stride=stride
    )


def _channels_last_conv(x, weight, strides, padding, dilations):
    x = F.pad(x.movedim(-1, 1), _flat(padding))
    return F.conv2d(x, weight.permute(3, 2, 0, 1), None, strides, 0, dilations).movedim(1, -1)


def _cropped_transpose(x, weight, stride, padding):
    return F.pad(F.conv_transpose2d(x, weight, stride=stride), [-width for width in _flat(padding)])


def _dilated_means(x, kernel_size, stride, dilation):
    return x.unfold(2, (kernel_size - 1) * dilation + 1, stride)[..., ::dilation].mean(-1)


def _window_sums(x, kind, window, strides, padding, dilations):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, padding), (2, 5))
    return windows[:: strides[0], :: strides[1], :, ::2].sum((2, 3), x.dtype)


CONVOLUTIONS = [
    _like_torch("conv1d", Tensor(m, 3, n + 4), Tensor(5, 3, 3), Tensor(5), 2, 1, over=FLOATS),
    _like_torch("conv1d", Tensor(3, n + 4), Tensor(2, 3, 4), padding="same"),
    _like_torch("conv2d", _image(3), _weights(17, 3, 3, 3), _weights(17), padding=1),
    _like_torch("conv2d", _image(32), _weights(32, 32, 3, 3), padding=1),
    _like_torch("conv2d", _image(9), _weights(15, 9, 1, 1), _weights(15)),
    _like_torch("conv2d", _image(8), _weights(7, 8, 1, 1), stride=2, padding=1),
    _like_torch("conv2d", _image(4), Tensor(6, 2, 3, 2), None, (2, 1), (1, 2), (1, 2), 2),
    _like_torch("conv2d", _image(17), _weights(17, 1, 3, 3), _weights(17), stride=2, padding=1, groups=17),
    _like_torch("conv2d", _image(3), Tensor(6, 1, 2, 2), groups=3, padding="valid"),
    _like_torch("conv2d", _image(2), Tensor(3, 2, 2, 2), over="int64"),
    _like_torch(
        "conv3d", Tensor(1, 2, 4, n + 2, m + 2), Tensor(3, 2, 2, 3, 1), stride=(1, 2, 1), padding=(0, 1, 0)
    ),
    _like_torch("conv", _image(2), Tensor(3, 2, 3, 4), stride=2, padding="same", like=_same_conv),
    _like_torch(
        "conv",
        _image(2),
        Tensor(3, 2, 3, 3),
        padding=((0, 2), (n, 1)),
        like=lambda x, weight, padding: F.conv2d(F.pad(x, _flat(padding)), weight),
    ),
    _like_torch(
        "conv_channels_last",
        Tensor(2, n + 4, m + 4, 3),
        Tensor(2, 3, 3, 5),
        (2, 1),
        ((1, 0), (0, 2)),
        (1, 2),
        like=_channels_last_conv,
    ),
    _like_torch("conv_transpose1d", Tensor(m, 3, n + 2), Tensor(3, 2, 4), Tensor(2), 2, 1, over=FLOATS),
    _like_torch("conv_transpose1d", Tensor(3, n + 4), Tensor(3, 2, 3), padding=3, dilation=2),
    _like_torch("conv_transpose2d", _image(4), _weights(4, 3, 2, 2), stride=2),
    _like_torch(
        "conv_transpose2d", _image(4), Tensor(4, 3, 3, 2), Tensor(6), (2, 3), (3, 0), (1, 2), 2, (2, 1)
    ),
    _like_torch("conv_transpose3d", Tensor(1, 2, 2, n + 1, m + 1), Tensor(2, 3, 2, 3, 1), stride=(1, 2, 3)),
    _like_torch(
        "conv_transpose",
        _image(2),
        Tensor(2, 3, 3, 3),
        stride=2,
        padding=((0, 1), (n, -1)),
        like=_cropped_transpose,
    ),
    _like_torch(
        "conv_transpose",
        _image(2),
        Tensor(2, 3, 3, 4),
        stride=2,
        padding="same",
        like=lambda x, weight, stride, padding: _cropped_transpose(x, weight, stride, ((0, 1), (1, 1))),
    ),
]

POOLS = [
    _like_torch("max_pool1d", Tensor(3, n + 4), 3, 2, 1, over=FLOATS),
    _like_torch("max_pool2d", _image(17, values=tied), 3, 2, 1),
    _like_torch("max_pool2d", _image(2), (2, 3), (3, 2), 1, (2, 1), True),
    _like_torch("max_pool2d", _image(2), 2, over="int8 uint8 int64"),
    _like_torch("max_pool3d", Tensor(1, 2, 4, n + 2, m + 2), 2, ceil_mode=True),
    _like_torch(
        "max_pool",
        _image(2),
        2,
        1,
        "same",
        like=lambda x, *_: F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 2, 1),
    ),
    _like_torch("avg_pool1d", Tensor(2, 3, n + 4), 3, 2, 1, over=FLOATS),
    *(
        _like_torch("avg_pool2d", _image(3), (3, 2), (2, 3), 1, ceil_mode, count_include_pad)
        for ceil_mode in (False, True)
        for count_include_pad in (False, True)
    ),
    _like_torch("avg_pool3d", Tensor(2, 4, n + 2, m + 2), 2),
    _like_torch("avg_pool", Tensor(2, 3, n + 5), 3, 2, dilation=2, like=_dilated_means),
    _like_torch("adaptive_avg_pool1d", Tensor(2, 3, n + 1), m + 1),
    _like_torch("adaptive_avg_pool2d", _image(17), 1, over=FLOATS),
    _like_torch("adaptive_avg_pool2d", _image(2), (3, 7)),
    _like_torch("adaptive_avg_pool3d", Tensor(2, 6, n + 1, m + 1), (2, None, 1)),
    _like_torch("adaptive_avg_pool", Tensor(n, 2, 8, 6), (4, 2), like=F.adaptive_avg_pool2d),
    case(
        "window_reduce",
        Tensor(n + 1, m + 3),
        "sum",
        (2, 3),
        (1, 2),
        ((1, 0), (1, 1)),
        (1, 2),
        like=_window_sums,
        over="float32 int32",
    ),
]

_STATISTICS = Tensor(6), Tensor(6, values=positive)

NORMS = [
    _like_torch("layer_norm", Tensor(n, m + 4), (m + 4,), Tensor(m + 4), Tensor(m + 4), over=FLOATS),
    case("layer_norm", Tensor(n, 3, m), (3, m), eps=0.1, like=pytorch(F.layer_norm)),
    _like_torch("rms_norm", Tensor(n, m + 1), (m + 1,), Tensor(m + 1), 1e-6, over=FLOATS),
    case("rms_norm", Tensor(n, 3, m), (3, m), like=pytorch(F.rms_norm)),
    _like_torch("group_norm", _image(6), 2, Tensor(6), Tensor(6), over=FLOATS),
    _like_torch("group_norm", Tensor(n + 2, 12), 2),
    _like_torch("instance_norm", _image(6), weight=Tensor(6), bias=Tensor(6), over="float32 float16"),
    _like_torch("instance_norm", _image(6), *_STATISTICS, use_input_stats=False),
    _like_torch("batch_norm", _image(6), *_STATISTICS, Tensor(6), Tensor(6), over=FLOATS),
    _like_torch("batch_norm", Tensor(n, 6), *_STATISTICS, eps=0.1),
]

CASES = [*CONVOLUTIONS, *POOLS, *NORMS]
