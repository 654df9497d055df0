"""Small ONNX models from their text form, and ONNX Runtime as a second opinion on them."""

import numpy as np
import onnx
import onnxruntime

from tensorkiln import ir
from tensorkiln.frontends.onnx import import_model


def parse(text, opset=21, functions=""):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    return onnx.parser.parse_model(f"{header}\nmain {text}\n{functions}")


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


def assert_matches_onnxruntime(model, **feeds):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    results = ir.interpret(import_model(model), feeds)
    for output, wanted in zip(model.graph.output, expected, strict=True):
        np.testing.assert_allclose(results[output.name], wanted, rtol=1e-4, atol=1e-5, strict=True)
