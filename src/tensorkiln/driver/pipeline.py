"""The whole compiler, top to bottom. An imported graph goes through these steps:

1. `with_precision`, if the user asked for 16 bits. An engine keeps the graph as it is after this step.
2. `PASSES`, which are the same for every target
3. `legalizing_rules`, which depend on the target
4. `schedule`, which fuses the nodes into kernels
5. `generate_code`
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from tensorkiln import passes
from tensorkiln.base.errors import UnsupportedError
from tensorkiln.base.workers import Workers
from tensorkiln.driver.cache import CodeCache
from tensorkiln.ir import Graph
from tensorkiln.ir.limits import require_modest_constants, require_modest_graph
from tensorkiln.ir.rewrite import Rule, map_bodies, rewrite
from tensorkiln.program.program import Program
from tensorkiln.program.protocols import Backend
from tensorkiln.program.target import Target
from tensorkiln.schedule import Schedule, schedule
from tensorkiln.schedule.legalize import (
    attention_gradients_by_products,
    decode_at_run_time,
    pad_few_channels,
    scatter_in_float32,
    select_without_sorting,
)
from tensorkiln.schedule.products.blocks import block_products
from tensorkiln.schedule.products.halves import half_products
from tensorkiln.schedule.products.integers import integer_products, multiply_signed_bytes
from tensorkiln.schedule.products.packing import pack_in_each_run
from tensorkiln.schedule.products.thin import (
    run_along_lines,
    split_long_depth,
    spread_taps_over_columns,
    sum_for_one_row,
)
from tensorkiln.schedule.products.winograd import winograd_convolutions
from tensorkiln.schedule.spreading import scan_in_pieces, sort_updates
from tensorkiln.schedule.trees import walk_by_gathers


def with_precision(graph: Graph, precision: str | None) -> Graph:
    converted = passes.lower_precision(graph, precision)
    if precision and graph._defaults:
        converted._defaults = replace(graph._defaults, precision=precision)
    return converted


def optimize_bodies(graph: Graph) -> Graph:
    """Each branch and loop goes through all the passes, as a graph of its own."""
    return map_bodies(graph, optimize)


PASSES: tuple[Callable[[Graph], Graph], ...] = (
    passes.require_complete_types,
    passes.keep_operands_quantized,
    passes.expand_outside_attention,
    passes.settle_sizes,
    passes.simplify,
    passes.recognize_attention,
    passes.expand,
    passes.compute_needed_rows,
    passes.choose_layouts,
    passes.split_long_reductions,
    optimize_bodies,
)


def legalizing_rules(target: Target) -> list[Rule]:
    """On each node, the first rule that applies is used."""
    if not target.is_cpu:
        return [
            decode_at_run_time,
            multiply_signed_bytes,
            pad_few_channels,
            scatter_in_float32,
            sort_updates,
            scan_in_pieces,
            walk_by_gathers,
            attention_gradients_by_products,
        ]
    return [
        decode_at_run_time,
        integer_products(target),
        block_products(target),
        sum_for_one_row,
        half_products(target),
        split_long_depth,
        pack_in_each_run(target),
        spread_taps_over_columns,
        winograd_convolutions(target),
        run_along_lines,
        pad_few_channels,
        scatter_in_float32,
        select_without_sorting,
    ]


# A callback that takes the name of the present step, the work done in it, and its total work.
Progress = Callable[[str, float, float], None]


def quietly(step: str, done: float, total: float) -> None:
    """The `Progress` of a caller who shows none."""


@dataclass(frozen=True)
class Build:
    """What compiling a graph gives. It can always be made again from the graph."""

    target: Target
    program: Program
    weights: Graph  # no inputs; its outputs, in order, are the program's weights, worked out from constants
    code: Mapping[str, bytes]


def build(graph: Graph, backend: Backend, progress: Progress = quietly) -> Build:
    program, weights = program_for(graph, backend.target, progress)[:2]
    return Build(backend.target, program, weights, generate_code(program, backend, progress))


def program_for(graph: Graph, target: Target, progress: Progress = quietly) -> Schedule:
    require_modest_graph(graph)
    scheduled = schedule(legalize(optimize(graph, progress), target), target)
    require_modest_constants(scheduled.weights.nodes, scheduled.weights.outputs.values(), {})
    return scheduled


def optimize(graph: Graph, progress: Progress = quietly) -> Graph:
    for done, graph_pass in enumerate(PASSES):
        progress("optimising", done, len(PASSES))
        graph = graph_pass(graph)
    return graph


def legalize(graph: Graph, target: Target) -> Graph:
    return rewrite(map_bodies(graph, lambda body: legalize(body, target)), legalizing_rules(target))


def generate_code(program: Program, backend: Backend, progress: Progress = quietly) -> dict[str, bytes]:
    units, cache = backend.units(program.kernels), CodeCache(backend.target, backend.generator)
    code: dict[str, bytes] = {}
    with Workers(backend.parallel_builds) as threads:
        for name, built in zip(units, threads.map(cache.get_or_build, units, units.values()), strict=True):
            code[name] = built
            progress("generating code", len(code), len(units))
    return code


@contextmanager
def refusing_deep_nesting() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise UnsupportedError(
            "the model's subgraphs, or the formulas of its sizes, are nested too deeply for Python's stack: "
            "fix the inputs' sizes with shapes={...}"
        ) from None
