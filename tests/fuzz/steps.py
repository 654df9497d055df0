"""The ways in which a random graph grows. Each step takes a tensor and returns a new one.

Whatever jumps or magnifies an error reads only exact tensors, so another rounding stays a small difference.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress

import numpy as np
from onnx import helper

from tests.fuzz.builder import FLOATS, INTEGERS, TRIALS, Body, Builder, UnsuitableError, fixed, require
from tests.fuzz.cases import Case, Size, Tensor

Step = Callable[[Builder, Tensor], Tensor]


def random_case(seed: int, most_elements: int = 200_000) -> Case:
    b = Builder(seed, most_elements)
    # Each graph draws on only some of the steps, so that rare ones meet each other.
    theme = b.pick([], [], _IMAGE_STEPS, _TOKEN_STEPS)
    steps = [binary, *theme, *b.random.sample(STEPS, 4 if theme else b.pick(3, 6, len(STEPS)))]
    while not b.tensors:
        shape = [b.size() for _ in range(b.pick(3, 4, 4) if theme else b.pick(1, 2, 2, 3, 3, 4))]
        if theme:
            shape[1] = fixed(b.pick(1, 2, 3, 8, 20, 64))  # channels or heads
        with suppress(UnsuitableError):
            b.tensors.append(b.fresh(shape, b.pick(*FLOATS, *([] if theme else [*INTEGERS, "bool"]))))
    for _ in range(b.random.randint(2, b.pick(8, 20))):
        b.tensors.append(_grow(b, b.tensors[-1] if b.chance(0.8) else b.pick(*b.tensors), steps))
    outputs = [b.tensors[-1], *b.random.choices(b.tensors[1:], k=b.pick(0, 1, 2))]
    return Case(tuple(dict.fromkeys(outputs)), tuple(range(TRIALS)))


def _grow(b: Builder, x: Tensor, steps: Sequence[Step]) -> Tensor:
    for _ in range(20):
        with suppress(UnsuitableError):
            return b.pick(*steps)(b, x)
    return b.add("Identity", x)


def _partner(b: Builder, x: Tensor) -> Tensor:
    """A tensor that broadcasts to the shape of `x`, preferably one that is already in use."""
    fitting = [y for y in b.tensors if y.dtype == x.dtype and _broadcasts(y.shape, x.shape)]
    if fitting and b.chance(0.5):
        return b.pick(*fitting)
    if b.chance(0.25):
        return b.constant(b.pick(0, 1, -1, 2, 3, 0.5, -0.0), x.dtype)
    shape = x.shape[b.random.randint(0, x.ndim) :]
    return b.fresh(
        [b.pick(size, size, size, size, fixed(1), fixed(1), (1, *size[1:])) for size in shape], x.dtype
    )


def _broadcasts(shape: list[Size], target: list[Size]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (fixed(1), wanted) for size, wanted in pairs)


def _static(size: Size) -> int:
    require(len(set(size)) == 1)
    return size[0]


def _length(b: Builder, x: Tensor, axis: int) -> Tensor:
    """The size of an axis as int64[1], in one of the ways that exporters write it."""
    if b.chance(0.5):
        return b.add("Shape", x, start=axis, end=axis + 1)
    return b.add("Gather", b.add("Shape", x), b.integers(axis))


def _cast(b: Builder, x: Tensor, dtype) -> Tensor:
    return b.add("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def _floats(x: Tensor) -> None:
    require(x.dtype.kind == "f")


def _moderate(x: Tensor) -> bool:
    return all(np.abs(array[np.isfinite(array)].astype(float)).max(initial=0) < 20 for array in x.arrays)


# Arithmetic


def unary(b, x):
    if x.dtype.kind != "f":
        return b.add(b.pick("Neg", "Abs", "Sign", "BitwiseNot", "Not", "Relu"), x)
    names = ["Neg", "Abs", "Relu", "Tanh", "Sigmoid", "Erf", "Softsign", "LeakyRelu", "HardSigmoid", "Gelu"]
    names += ["Sin", "Cos", "Atan", "Elu", "Softplus", "HardSwish"]
    if x.exact and _moderate(x):
        names += ["Floor", "Ceil", "Round", "Sign", "Sqrt", "Log", "Exp", "Reciprocal"]
    return b.add(b.pick(*names), x)


def binary(b, x):
    names = {"b": ["And", "Or", "Xor"], "f": ["Add", "Sub", "Mul"] * 2 + ["Max", "Min"]}
    integer_names = ["Add", "Sub", "Mul", "Max", "Min", "BitwiseAnd", "BitwiseOr", "BitwiseXor"]
    return b.add(b.pick(*names.get(x.dtype.kind, integer_names)), *b.random.sample([x, _partner(b, x)], 2))


def divide(b, x):
    divisor = _partner(b, x)
    require(divisor.exact)
    if x.dtype.kind == "f":
        require(x.exact or not any((array == 0).any() for array in divisor.arrays))
        return b.add("Mod", x, divisor, fmod=1) if x.exact and b.chance(0.2) else b.add("Div", x, divisor)
    divisor = b.constant(b.pick(1, 2, 3, 8, -2, -7), x.dtype) if b.chance(0.5) else divisor
    # ONNX Runtime dies of these two divisors.
    traps = b.add("Or", *(b.add("Equal", divisor, b.constant(n, x.dtype)) for n in (0, -1)))
    return b.add(b.pick("Div", "Mod"), x, b.add("Where", traps, b.constant(5, x.dtype), divisor))


def power(b, x):
    _floats(x)
    exponent = b.pick(0, 1, 2, 3, *((0.5, -1, -2, 1.5) if x.exact else ()))
    return b.add("Pow", x, b.constant(exponent, x.dtype))


def clip(b, x):
    return b.add(
        "Clip", x, *(b.pick(None, b.constant(b.pick(*ends), x.dtype)) for ends in [(-1, 0, 2), (1, 6)])
    )


def compare(b, x):
    if x.dtype.kind == "b":
        return x
    other = _partner(b, x)
    require(x.exact and other.exact)
    return b.add(b.pick("Less", "Greater", "Equal", "LessOrEqual", "GreaterOrEqual"), x, other)


def select(b, x):
    mask = compare(b, x) if b.chance(0.5) else b.fresh(x.shape[b.random.randint(0, x.ndim) :], "bool")
    return b.add("Where", mask, *b.random.sample([x, _partner(b, x)], 2))


def cast(b, x):
    dtype = np.dtype(b.pick(*FLOATS, *INTEGERS, "bool"))
    if x.dtype.kind == "f" and dtype.kind != "f":
        require(x.exact)
        if dtype.kind != "b":  # a float that the integer can't hold has no defined result
            x = b.add(
                "Where", b.add("Less", b.add("Abs", x), b.constant(100, x.dtype)), x, b.constant(1, x.dtype)
            )
            x = b.add("Abs", x) if dtype.kind == "u" else x
    return _cast(b, x, dtype)


def _formula(b: Builder, x: Tensor, depth: int = 2) -> Tensor:
    """Arithmetic on the sizes of `x`, as int64[1]. It may well be negative."""
    if not depth or b.chance(0.15):
        return _length(b, x, b.axis(x)) if b.chance(0.7) else b.integers(b.pick(-5, -1, 0, 1, 2, 3, 7))
    left, right = _formula(b, x, depth - 1), _formula(b, x, depth - 1)
    match b.pick(
        "Add", "Sub", "Sub", "Mul", "Min", "Max", "Div", "Mod", "Neg", "Abs", "Where", "Floor", "Ceil"
    ):
        case "Div" | "Mod" as name:
            right = b.pick(right, b.integers(b.pick(2, 3, 8, -2, -3)))
            require(all(each not in (0, -1) for each in right.arrays))
            return b.add(name, left, right, **({"fmod": b.pick(0, 1)} if name == "Mod" else {}))
        case "Neg" | "Abs" as name:
            return b.add(name, left)
        case "Where":
            return b.add("Where", b.add(b.pick("Less", "Equal"), left, right), _formula(b, x, 0), left)
        case "Floor" | "Ceil" as name:
            scaled = b.add(
                "Mul", _cast(b, left, "float32"), b.constant(b.pick(0.5, 1.5, -0.25, 0.1), "float32")
            )
            return _cast(b, b.pick(scaled, b.add(name, scaled)), "int64")
        case name:
            return b.add(name, left, right)


def positions(b, x):
    """Adds a range or a size, as position embeddings and masks do."""
    if b.chance(0.4):
        return b.add("Add", x, _cast(b, _formula(b, x), x.dtype))
    axis, start, step = b.axis(x), _formula(b, x, 1), b.integers(b.pick(1, 1, -1, 2))
    stop = b.add("Add", start, b.add("Mul", _length(b, x, axis), step))
    ramp = b.add("Range", *(b.add("Squeeze", each) for each in (start, stop, step)))
    return b.add(
        "Add", x, _cast(b, b.add("Reshape", ramp, b.integers(-1, *[1] * (x.ndim - 1 - axis))), x.dtype)
    )


# Views


def transpose(b, x):
    require(x.ndim > 1)
    return b.add("Transpose", x, perm=b.random.sample(range(x.ndim), x.ndim))


def reshape(b, x):
    axis = b.axis(x)
    lengths = [_length(b, x, each) for each in range(x.ndim)]
    match b.pick("shuffle", "divide", "merge", "flatten"):
        case "shuffle":
            b.random.shuffle(lengths)
        case "divide":
            factor = b.integers(b.pick(2, 3, 4))
            lengths[axis : axis + 1] = b.random.sample([factor, b.add("Div", lengths[axis], factor)], 2)
        case "merge":
            lengths[axis : axis + 2] = [b.integers(-1)]
        case _:
            return b.add("Flatten", x, axis=axis)
    shape = b.add("Concat", *lengths, axis=0)
    require(not any(0 in sizes and -1 in sizes for sizes in shape.arrays))  # ONNX leaves that open
    return b.add("Reshape", x, shape, allowzero=b.pick(0, 1, 1))


def squeeze(b, x):
    axis = b.axis(x) if x.ndim else 0
    return b.add("Squeeze" if x.shape[axis:][:1] == [fixed(1)] else "Unsqueeze", x, b.integers(axis))


def expand(b, x):
    if b.chance(0.5):
        return b.add("Tile", x, b.integers(*(b.pick(1, 1, 2, 3) for _ in x.shape)))
    shape = [b.size() if size == fixed(1) else b.pick(size, fixed(1)) for size in [fixed(1), *x.shape]]
    return b.add("Expand", x, b.add("Shape", b.fresh(shape[b.pick(0, 1) :], "bool")))


def cut(b, x):
    axis, step = b.axis(x), b.pick(1, 1, 1, 2, 3, -1, -2)
    ends = [b.pick(0, 0, 1, 2, -3, -100), b.pick(-1, 5, -2, 2**63 - 1, 2**31)]
    start, stop = map(b.integers, ends if step > 0 else [b.pick(-1, -2, 4, 1000), b.pick(0, 1, -(2**63))])
    start, stop = (_formula(b, x) if b.chance(0.2) else end for end in (start, stop))
    return b.add("Slice", x, start, stop, b.integers(axis), b.integers(step))


def split(b, x):
    count = b.pick(2, 3)
    pieces = b.add_several(count, "Split", x, axis=b.axis(x), num_outputs=count)
    b.tensors.extend(pieces if not b.depth else [])
    return b.pick(*pieces)


def concat(b, x):
    axis = b.axis(x)
    other = b.fresh([b.size() if each == axis else size for each, size in enumerate(x.shape)], x.dtype)
    return b.add("Concat", *b.random.sample([x, other, binary(b, x)], b.pick(2, 3)), axis=axis)


def pad(b, x):
    axes, mode = (
        b.random.sample(range(x.ndim), b.axis(x) + 1)[:2],
        b.pick("constant", "constant", "reflect", "edge", "wrap"),
    )
    widths = [b.pick(0, 1, 3, -1 if mode == "constant" else 2) for _ in axes * 2]
    require(all(min(x.shape[axis]) >= 2 for axis in axes) or min(widths) >= 0)
    return b.add(
        "Pad", x, b.integers(*widths), b.constant(b.pick(0, 2), x.dtype), b.integers(*axes), mode=mode
    )


def pad_to_multiple(b, x):
    axis, multiple = b.axis(x), b.integers(b.pick(2, 4, 7))
    missing = b.add("Mod", b.add("Neg", _length(b, x, axis)), multiple)
    widths = b.add("Concat", *b.random.sample([missing, b.integers(0)], 2), axis=0)
    return b.add("Pad", x, widths, None, b.integers(axis))


def rearrange(b, x):
    if b.chance(0.5):
        return b.add("Trilu", x, b.add("Squeeze", _formula(b, x, 1)), upper=b.pick(0, 1))
    return b.add(b.pick("DepthToSpace", "SpaceToDepth"), x, blocksize=2)


# Indices, and sizes that depend on data


def gather(b, x):
    axis, dtype = b.axis(x), b.pick("int64", "int32")
    require(min(x.shape[axis]) > 0)
    if b.chance(0.6):
        shape = [b.size() for _ in range(b.pick(0, 1, 1, 2))]
        return b.add("Gather", x, _indices(b, shape, dtype, x.shape[axis]), axis=axis)
    if b.chance(0.3):
        return b.add(
            "GatherND",
            x,
            _indices(b, [*x.shape[:axis], b.size(), fixed(1)], "int64", x.shape[axis]),
            batch_dims=axis,
        )
    shape = [b.size() if each == axis else size for each, size in enumerate(x.shape)]
    return b.add("GatherElements", x, _indices(b, shape, dtype, x.shape[axis]), axis=axis)


def _indices(b: Builder, shape: list[Size], dtype: str, into: Size) -> Tensor:
    return b.fresh(shape, dtype, indices_into=fixed(min(into)) if b.chance(0.5) else into)


def scatter(b, x):
    axis, reduction = b.axis(x), b.pick("none", "add", "add", "mul", "max", "min")
    count = fixed(1) if reduction == "none" else b.size()  # the order of writes to one place is undefined
    if b.chance(0.4):
        indices, updates = (
            _indices(b, [count, fixed(1)], "int64", x.shape[0]),
            b.fresh([count, *x.shape[1:]], x.dtype),
        )
        return b.add("ScatterND", x, indices, updates, reduction=reduction)
    shape = [count if each == axis else size for each, size in enumerate(x.shape)]
    indices, updates = _indices(b, shape, "int64", x.shape[axis]), b.fresh(shape, x.dtype)
    return b.add("ScatterElements", x, indices, updates, axis=axis, reduction=reduction)


def rank(b, x):
    axis = b.axis(x)
    require(x.exact and min(x.shape[axis]) > 0)
    if b.chance(0.5):
        return b.add(
            b.pick("ArgMax", "ArgMin"), x, axis=axis, keepdims=b.pick(0, 1), select_last_index=b.pick(0, 1)
        )
    count = b.add("Min", _length(b, x, axis), b.pick(b.integers(3), _count(b, [fixed(1)])))
    return b.pick(*b.add_several(2, "TopK", x, count, axis=axis, largest=b.pick(0, 1)))


def _count(b: Builder, shape: list[Size]) -> Tensor:
    """A small number that is known only at run time."""
    return b.given([np.full([size[0] for size in shape], b.pick(0, 1, 2, 3, 4)) for _ in range(TRIALS)])


def filter_(b, x):
    axis = b.axis(x)
    match b.pick("nonzero", "compress", "slice"):
        case "nonzero":
            where = b.add("NonZero", compare(b, x))
            return where if b.chance(0.3) else b.add("GatherND", x, b.add("Transpose", where))
        case "compress":
            return b.add("Compress", x, b.fresh([x.shape[axis]], "bool"), axis=axis)
    return b.add("Slice", x, _count(b, [fixed(1)]), b.integers(b.pick(-1, 100)), b.integers(axis))


# Reductions and products


def reduce(b, x):
    axes = b.random.sample(range(x.ndim), b.axis(x) + 1)
    names = ["Max", "Min"]
    if x.dtype.kind == "f":
        names += ["Sum", "Sum", "L1", "L2", "SumSquare"]
        names += ["Mean", "Mean", "LogSumExp"] if all(min(size) for size in x.shape) else []
    elif b.chance(0.5):  # ONNX Runtime's sums of integers saturate
        x, names = b.add("Mod", x, b.constant(100, x.dtype)), ["Sum"]
    return b.add("Reduce" + b.pick(*names), x, b.integers(*axes), keepdims=b.pick(0, 1, 1))


def accumulate(b, x):
    return b.add("CumSum", x, b.constant(b.axis(x)), exclusive=b.pick(0, 1), reverse=b.pick(0, 1))


def normalize(b, x):
    _floats(x)
    axis = b.axis(x)
    if b.chance(0.5):
        return b.add(b.pick("Softmax", "LogSoftmax"), x, axis=axis)
    if b.chance(0.3) and x.ndim > 2:
        return b.add(
            "InstanceNormalization", x, *(b.fresh(x.shape[1:2], x.dtype) for _ in range(2)), epsilon=0.5
        )
    scale = b.fresh(x.shape[axis:], x.dtype)
    return b.add(b.pick("LayerNormalization", "RMSNormalization"), x, scale, axis=axis, epsilon=0.5)


def normalize_by_hand(b, x):
    """A reduction that is broadcast back, with other work in between."""
    _floats(x)
    require(all(min(size) for size in x.shape))
    axes = b.integers(*b.random.sample(range(x.ndim), b.axis(x) + 1)[:2])
    total = b.add(b.pick("ReduceMean", "ReduceMax"), b.pick(unary, binary, select)(b, x), axes)
    return b.add(b.pick("Sub", "Mul"), x, b.pick(total, unary(b, total)))


def batch_norm(b, x):
    require(x.ndim > 1)
    scale, bias, mean, variance = (b.fresh(x.shape[1:2], x.dtype) for _ in range(4))
    return b.add("BatchNormalization", x, scale, bias, mean, b.add("Abs", variance), epsilon=0.5)


def einsum(b, x):
    _floats(x)
    sizes = dict(zip("abcde", x.shape, strict=False))
    left, sizes["z"] = "".join(sizes), b.size()
    right, result = ("".join(b.random.sample(list(sizes), b.axis(x) + 1)) for _ in range(2))
    other = b.fresh([sizes[letter] for letter in right], x.dtype)
    require(all(min(size) for size in sizes.values()))
    return b.add("Einsum", x, other, equation=f"{left},{right}->{result}")


def matmul(b, x):
    require(x.ndim)
    batch = [b.pick(size, fixed(1)) for size in x.shape[:-2]] if b.chance(0.3) else []
    match b.pick("right", "right", "left", "vector", "self", "gemm"):
        case "right":
            return b.add("MatMul", x, b.fresh([*batch, x.shape[-1], b.size()], x.dtype))
        case "left":
            return b.add("MatMul", b.fresh([*batch, b.size(), x.shape[-2:][0]], x.dtype), x)
        case "vector":
            return b.add("MatMul", x, b.fresh(x.shape[-1:], x.dtype))
        case "self":
            return b.add("MatMul", x, _swapped(b, x))
    weight = b.fresh([b.size(), x.shape[-1]], x.dtype)
    return b.add("Gemm", x, weight, b.fresh(weight.shape[:1], x.dtype), transB=1, alpha=b.pick(1.0, 0.5))


def _swapped(b: Builder, x: Tensor) -> Tensor:
    require(x.ndim > 1)
    return b.add("Transpose", x, perm=[*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def attend(b, x):
    _floats(x)
    require(x.ndim > 1 and _moderate(x))
    keys = b.fresh([*x.shape[:-2], b.size(), x.shape[-1]], x.dtype)
    values = b.pick(keys, b.fresh([*keys.shape[:-1], b.size()], x.dtype))
    if x.ndim == 4 and b.chance(0.5):
        require(all(min(size) for size in x.shape + values.shape))
        return b.add("Attention", x, keys, values, is_causal=b.pick(0, 1))
    scores = b.add("Mul", b.add("MatMul", x, _swapped(b, keys)), b.constant(0.125, x.dtype))
    scores = b.pick(binary, select, lambda b, x: x)(b, scores)
    return b.add("MatMul", b.add("Softmax", scores, axis=-1), values)


def _window(b: Builder, x: Tensor, dilated: bool = True) -> dict[str, list[int]]:
    require(x.ndim > 2 and all(min(size) for size in x.shape[1:]))
    count = x.ndim - 2
    if b.chance(0.3):
        return {"kernel_shape": [3] * count, "pads": [1] * 2 * count}
    taps = [b.pick(1, 2, 3, 5) for _ in range(count)]
    if b.chance(0.15):
        return {
            "kernel_shape": taps,
            "auto_pad": b.pick("SAME_UPPER", "SAME_LOWER"),
            "strides": [min(2, *taps)] * count,
        }
    pads = [b.random.randrange(each) for each in taps * 2]
    dilations = [b.pick(1, 1, 2) if dilated else 1 for _ in taps]
    for axis, size in enumerate(x.shape[2:]):
        require(min(size) + pads[axis] + pads[axis + count] > (taps[axis] - 1) * dilations[axis])
    return {
        "kernel_shape": taps,
        "pads": pads,
        "dilations": dilations,
        "strides": [b.pick(1, 1, 2, 3) for _ in taps],
    }


def convolve(b, x):
    window = _window(b, x)
    channels, taps = _static(x.shape[1]), map(fixed, window["kernel_shape"])
    groups = b.pick(1, 1, channels, 2 - channels % 2)
    outputs = groups * b.pick(1, 2, *((8, 17, 64) if groups < 3 else ()))
    bias = b.pick(None, b.fresh([fixed(outputs)], x.dtype))
    if b.chance(0.25):
        weight = b.fresh([fixed(channels), fixed(outputs // groups), *taps], x.dtype)
        return b.add("ConvTranspose", x, weight, bias, group=groups, **window)
    weight = b.fresh([fixed(outputs), fixed(channels // groups), *taps], x.dtype)
    return b.add("Conv", x, weight, bias, group=groups, **window)


def pool(b, x):
    window = _window(b, x, dilated=False) | {"ceil_mode": b.pick(0, 0, 1)}
    if b.chance(0.2):
        return b.add(b.pick("GlobalAveragePool", "GlobalMaxPool"), x)
    if b.chance(0.5):
        return b.add("MaxPool", x, **window)
    return b.add("AveragePool", x, count_include_pad=b.pick(0, 1), **window)


def resize(b, x):
    _floats(x)
    require(x.ndim == 4 and all(min(size) for size in x.shape))
    scales = b.constant([1, 1, b.pick(1, 2, 4), b.pick(2, 4)], np.float32)
    mapping = b.pick("half_pixel", "asymmetric")
    return b.add(
        "Resize", x, None, scales, mode=b.pick("nearest", "linear"), coordinate_transformation_mode=mapping
    )


# Quantisation


def _scale_and_zero(b: Builder, shape: list[Size], dtype: str) -> tuple[Tensor, Tensor]:
    """The scales are powers of two, so that every engine rounds to the same codes."""
    sizes = [_static(size) for size in shape]
    scales = np.reshape(b.random.choices([0.5, 0.125, 1 / 64], k=int(np.prod(sizes))), sizes)
    return b.constant(scales, "float32"), b.constant(b.fresh(shape, dtype).arrays[0] * b.pick(0, 1, 13))


def _codes(b: Builder, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    require(x.dtype == np.float32 and x.exact and all(min(size) for size in x.shape))
    x = b.add("Where", b.add("Less", b.add("Abs", x), b.constant(1e4, x.dtype)), x, b.constant(3, x.dtype))
    scale, zero = _scale_and_zero(b, [], b.pick("uint8", "uint8", "int8"))
    return b.add("QuantizeLinear", x, scale, zero), scale, zero


def quantized_product(b, x):
    codes, scale, zero = _codes(b, x)
    dtype, outputs = b.pick("int8", "uint8"), fixed(b.pick(1, 5, 16, 50))
    if x.ndim > 2 and b.chance(0.6):
        window, groups = _window(b, x), b.pick(1, 1, _static(x.shape[1]))
        outputs, channels = (outputs, x.shape[1]) if groups == 1 else (x.shape[1], fixed(1))
        name, axis, shape = "Conv", 0, [outputs, channels, *map(fixed, window["kernel_shape"])]
        attributes = window | {"group": groups}
    else:
        require(x.ndim)
        name, axis, shape, attributes = "MatMul", 1, [fixed(_static(x.shape[-1])), outputs], {}
    weight = b.constant(b.fresh(shape, dtype).arrays[0])  # small, since ONNX Runtime's sums saturate
    weight_scale, weight_zero = _scale_and_zero(b, b.pick([], [outputs]), dtype)
    if b.chance(0.5):
        sums = b.add(name + "Integer", codes, weight, zero, weight_zero, **attributes)
        return b.add("Mul", _cast(b, sums, "float32"), scale)
    left = b.pick(x, b.add("DequantizeLinear", codes, scale, zero))
    right = b.add("DequantizeLinear", weight, weight_scale, weight_zero, axis=axis)
    return b.add(name, left, right, **attributes)


def round_trip(b, x):
    codes, scale, zero = _codes(b, x)
    return b.add("DequantizeLinear", b.pick(transpose, cut, pad, concat)(b, codes), scale, zero)


# Control flow


def _body_result(b: Builder, x: Tensor, steps: Sequence[Step]) -> Tensor:
    require(b.depth < 2)
    b.depth += 1
    try:
        y = x
        for _ in range(b.pick(1, 2, 3)):
            y = _grow(b, y, steps)
    finally:
        b.depth -= 1
    require(y.ndim == x.ndim and y.dtype == x.dtype)
    return b.add("Identity", y)


def _carried(b: Builder, x: Tensor) -> Tensor:
    return b.given(x.arrays, exact=x.dtype.kind != "f")


def branch(b, x):
    condition = b.fresh([], "bool")
    if b.chance(0.4):
        condition = b.add("Greater", _length(b, x, b.axis(x)), b.integers(b.pick(0, 1, 4)))
    steps = [*_KEEP_SHAPE, cut, concat, pad, transpose, matmul, filter_]
    then, otherwise = (Body([], [_body_result(b, x, steps)], [x, *b.tensors]) for _ in range(2))
    return b.add("If", condition, then_branch=then, else_branch=otherwise)


def loop(b, x):
    turn, going, state = b.given([0] * TRIALS), b.given([True] * TRIALS), _carried(b, x)
    new = _body_result(b, state, _KEEP_SHAPE)
    require(new.shape == x.shape)
    goes_on = b.add("Less", turn, b.constant(b.pick(0, 2))) if b.chance(0.4) else b.add("Identity", going)
    if b.chance(0.3):
        outputs, trips = [b.add("Concat", new, x, axis=b.axis(x))], _count(b, [])
    elif b.chance(0.5):
        outputs, trips = [new], b.pick(_count(b, []), b.constant(3))
    else:  # with no turns, ONNX Runtime doesn't know the shape of what is stacked
        stacked = b.add("Add", state, _cast(b, turn, x.dtype))
        outputs, trips = [new, stacked], b.add("Add", _count(b, []), b.constant(1))
    body = Body([turn, going, state], [goes_on, *outputs], [x, *b.tensors])
    return b.add_several(len(outputs), "Loop", trips, b.constant(True), x, body=body)[-1]


def scan(b, x):
    axis = b.axis(x)
    require(min(x.shape[axis]) > 0)
    first = b.add("Gather", x, b.constant(0), axis=axis)
    state, item = _carried(b, first), _carried(b, first)
    new = _body_result(b, b.add(b.pick("Add", "Max"), state, item), [select, clip, accumulate, normalize])
    require(new.shape == first.shape)
    new = b.add("Tanh", new) if x.dtype.kind == "f" else new
    body = Body([state, item], [new, b.add("Sub", state, item)], [x, *b.tensors])
    order = {f"scan_{side}_directions": [b.pick(0, 1)] for side in ("input", "output")}
    require(max(x.shape[axis]) < 20)  # errors grow with each turn
    return b.pick(
        *b.add_several(
            2,
            "Scan",
            first,
            x,
            body=body,
            num_scan_inputs=1,
            scan_input_axes=[axis],
            scan_output_axes=[b.axis(x)],
            **order,
        )
    )


_KEEP_SHAPE = [unary, binary, binary, select, clip, accumulate, normalize, positions, scatter, branch, loop]
_IMAGE_STEPS = [convolve, convolve, convolve, pool, pool, resize, batch_norm, quantized_product, pad, unary]
_TOKEN_STEPS = [matmul, matmul, attend, attend, normalize, quantized_product, transpose, reshape, unary]
STEPS = [
    *(unary, unary, binary, divide, power, clip, compare, select, cast, cast, positions),
    *(transpose, transpose, reshape, reshape, squeeze, expand, cut, cut, split, concat, pad, rearrange),
    *(pad_to_multiple, normalize_by_hand, normalize_by_hand, batch_norm, einsum),
    *(quantized_product, quantized_product, round_trip),
    *(gather, scatter, rank, filter_, reduce, reduce, accumulate, normalize),
    *(matmul, matmul, attend, convolve, convolve, pool, resize, branch, loop, scan),
]
