"""Small model files, written to the working folder."""

import numpy as np
import onnx

from tests.support import noise

HOSTILE = [
    "</script><img src=x onerror=\"document.title='pwned'\">",
    "<!--<script> $script ${policy} &lt; \u2028 \u202e\x1b[2J\n\\",
]


def save(text, path="model.onnx", opsets='"" : 21', **weights):
    """Each node is named after its first output."""
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()
    )
    _name_nodes(model.graph)
    onnx.save(model, path)
    return model


def _name_nodes(graph):
    for node in graph.node:
        node.name = node.output[0]
        for attribute in node.attribute:
            _name_nodes(attribute.g)


def save_layers():
    return save(
        """layers (float[batch,32] x) => (float[batch,24] y) {
            first = MatMul(x, w1)  biased = Add(first, b)  hidden = Tanh(biased)
            normed = LayerNormalization(hidden, b)
            second = MatMul(normed, w2)  scaled = Mul(second, half)
            y = Softmax(scaled)
        }""",
        w1=noise(32, 48) / 6,
        b=noise(48),
        w2=noise(48, 24) / 7,
        half=np.float32(0.5),
    )


def save_control_flow():
    """A branch inside a loop, and then a size that is read from data."""
    return save(
        """control (float[n,16] x) => (float[n,16] y, int64[2,m] found) {
            y = Loop(three, "", x) <body = f (int64 i, bool go, float[n,16] s) => (bool on, float[n,16] t) {
                on = Identity(go)  product = MatMul(s, w)  is_first = Less(i, one)
                t = If(is_first) <
                    then_branch = a () => (float[n,16] early) { early = Sin(product) },
                    else_branch = b () => (float[n,16] late) { wave = Cos(product)  late = Add(wave, s) }>
            }>
            positive = Relu(y)  found = NonZero(positive)
        }""",
        w=noise(16, 16) / 4,
        three=np.int64(3),
        one=np.int64(1),
    )


def save_hostile():
    model = save("odd (float[3] x) => (float[3] y) { y = Exp(x) }")
    [node], [x], [y] = model.graph.node, model.graph.input, model.graph.output
    node.input[0] = x.name = HOSTILE[0]
    node.output[0] = y.name = HOSTILE[1]
    node.name = "".join(HOSTILE)
    onnx.save(model, "model.onnx")
