"""Every operator of `NetBuilder`, compiled, against an independent reference."""

import numpy as np
import pytest

import tensorkiln as tk
from tensorkiln.compat.cinn import runtime
from tensorkiln.compat.cinn._operators import OPERATORS
from tensorkiln.compat.cinn.common import DefaultHostTarget
from tensorkiln.compat.cinn.frontend import NetBuilder
from tensorkiln.testing import assert_close
from tests.compat.cinn_facade.cases import CASES, integers, reals

RANDOM = {"gaussian_random", "uniform_random", "randint"}


def run(method, *arrays, listed=False, **options):
    builder = NetBuilder(method)
    inputs = [builder.create_input(x.dtype.name, x.shape) for x in arrays]
    result = getattr(builder, method)(*([inputs] if listed else inputs), **options)
    outputs = result if isinstance(result, list) else [result]
    tensors = builder.build().build_and_get_output(DefaultHostTarget(), inputs, arrays, outputs)
    assert [x.shape() for x in outputs] == [x.shape() for x in tensors]
    return [x.numpy() for x in tensors] if isinstance(result, list) else tensors[0].numpy()


def test_every_operator_has_a_case():
    assert {case.method for case in CASES} | RANDOM == set(OPERATORS)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.method)
def test_operator(case):
    got = run(case.method, *case.arrays, listed=case.listed, **case.options)
    want = case.reference(*case.arrays)
    assert isinstance(got, list) == isinstance(want, list)
    for pair in zip(got, want, strict=True) if isinstance(want, list) else [(got, want)]:
        assert_close(*pair)


def test_the_distributions():
    normal = run("gaussian_random", shape=[200, 100], mean=2.0, std=3.0, seed=1, dtype="float64")
    assert normal.dtype == "float64" and normal.shape == (200, 100)
    assert_close([normal.mean(), normal.std(), np.mean(abs(normal - 2) < 3)], [2, 3, 0.683], rtol=0.03)
    uniform = run("uniform_random", shape=[20000], min=2, max=4, seed=1)
    assert_close(np.quantile(uniform, [0, 0.25, 0.5, 1]).astype(float), [2, 2.5, 3, 4], rtol=0.01)
    whole = run("randint", shape=[20000], min=-2, max=2, seed=1, dtype="int32")
    assert whole.dtype == "int32"
    assert_close(np.bincount(whole + 2) / 20000, [0.25] * 4, rtol=0.05)


def test_a_uniform_tensor_with_a_diagonal():
    drawn = run("uniform_random", shape=[3, 3], diag_num=3, diag_step=3, diag_val=7)
    assert np.array_equal(drawn == 7, np.eye(3))


def test_seeds():
    def draw(**options):
        return run("randint", shape=[8], max=1000, **options).tolist()

    assert draw(seed=3) == draw(seed=3) != draw(seed=4)
    assert runtime.seed(5) == runtime.seed() == 5
    first = [draw(), draw()]
    runtime.seed(5)
    assert first == [draw(), draw()] and first[0] != first[1]
    assert runtime.clear_seed() == 5 and runtime.seed() == 0


def test_top_k_warns_that_it_gives_the_largest():
    with pytest.warns(UserWarning, match="ignores largest=False") as caught:
        values, _ = run("top_k", np.int32([1, 3, 2]), k=1, axis=0, largest=False)
    assert values.tolist() == [3] and caught[0].filename == __file__


def test_each_operand_gets_its_own_gradient():
    builder, data = NetBuilder(), reals(3)
    x = builder.create_input("float32", [3])
    outputs = builder.elementwise_add_grad(x, x, builder.exp(x))
    for tensor in builder.build().build_and_get_output(DefaultHostTarget(), [x], [data], outputs):
        assert_close(tensor.numpy(), data)


IMAGE = reals(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("method", "arrays", "options", "complaint"),
    [
        ("add", [reals(2), integers(2)], {}, "one dtype"),
        ("add", [reals(2, 3), reals(3)], {"axis": 2}, "doesn't fit"),
        ("add", [reals(2)], {"y": 1.0}, "y must be a Variable"),
        ("add", [reals(2)], {}, "missing a required argument"),
        ("concat", [], {"xs": []}, "at least one"),
        ("reverse", [reals(2)], {"axis": [1]}, "out of range"),
        ("split", [reals(5)], {"num_or_sections": [2]}, "equal pieces"),
        ("slice", [reals(5)], {"axes": [0], "starts": [0], "ends": [1, 2]}, "differ in length"),
        ("broadcast_to", [reals(2, 3)], {"out_shape": [2, 3], "broadcast_axes": [0]}, "each axis"),
        ("bitcast_convert", [reals(3)], {"dtype": "int64"}, "size 2"),
        ("cast", [reals(3)], {"dtype": "float8"}, "float8"),
        ("constant", [], {"value": [[1], [2, 3]]}, "equal lengths"),
        ("fill_constant", [], {"shape": [1], "value": "one", "dtype": "int32"}, "not a number"),
        ("conv", [IMAGE, IMAGE], {"conv_type": "backward_data"}, "output_shape"),
        ("pool2d", [IMAGE], {"pooling_type": "sum", "kernel_size": [2]}, "pooling_type"),
        ("batchnorm", [IMAGE, *[reals(3)] * 4], {}, "2 channels"),
    ],
)
def test_refusals(method, arrays, options, complaint):
    with pytest.raises(tk.Error, match=complaint) as caught:
        run(method, *arrays, **options)
    assert str(caught.value).endswith(f"in NetBuilder.{method}")
