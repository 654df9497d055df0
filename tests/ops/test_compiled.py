"""Every operator's kernels against the interpreter."""

import tensorkiln as tk
from tensorkiln.ir import interpret
from tests.ops.cases import each_case_and_dtype
from tests.ops.harness import assert_close


def assert_engine_matches(engine, graph, feeds, sizes):
    actual = engine.run(feeds)
    for name, expected in interpret(graph, feeds).items():
        assert_close(actual[name], expected, sizes)


@each_case_and_dtype
def test_engine_matches_interpreter(case, dtype, target):
    graph = case.graph(dtype)
    engine = tk.compile(graph, target=target)
    trials = list(case.trials(dtype))
    for sizes, feeds in trials:
        assert_engine_matches(engine, graph, feeds, sizes)
    if dtype == case.dtypes[0]:
        # Fixed sizes take other paths through the compiler.
        sizes, feeds = trials[0]
        graph = case.graph(dtype, sizes)
        assert_engine_matches(tk.compile(graph, target=target), graph, feeds, sizes)
