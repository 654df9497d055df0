"""The reader's checks must let every operator through."""

import io
import json

from tensorkiln.driver.engine_file.arrays import ArrayReader, ArrayWriter
from tensorkiln.driver.engine_file.graph_format import decode_graph, encode_graph
from tests.ops.cases import CASES


def test_every_operator_comes_back():
    for case in CASES:
        graph = case.graph(case.dtypes[0])
        weights = io.BytesIO()
        record = json.loads(json.dumps(encode_graph(graph, ArrayWriter(weights, 0))))
        decoded = decode_graph(record, ArrayReader(weights.getbuffer()))
        assert [node.op for node in decoded.nodes] == [node.op for node in graph.nodes]
