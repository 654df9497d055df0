"""The whole compiler, top to bottom."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from tensorkiln import passes
from tensorkiln.driver.cache import CodeCache
from tensorkiln.ir import Graph
from tensorkiln.ir.limits import require_modest_constants, require_modest_graph
from tensorkiln.ir.rewrite import map_bodies
from tensorkiln.program.program import Program
from tensorkiln.program.protocols import Backend
from tensorkiln.program.target import Target
from tensorkiln.schedule import schedule

PASSES: tuple[Callable[[Graph], Graph], ...] = (
    passes.require_complete_types,
    passes.keep_operands_quantized,
    passes.expand_outside_attention,
    passes.settle_sizes,
    passes.simplify,
    passes.recognize_attention,
    passes.expand,
    passes.choose_layouts,
    passes.split_long_reductions,
)

Progress = Callable[
    [str, int, int], None
]  # what is being done, how many steps of it are done, and of how many


@dataclass(frozen=True)
class Build:
    """What compiling a graph gives. It can always be made again from the graph."""

    target: Target
    program: Program
    weights: Graph  # no inputs; its outputs, in order, are the program's weights, worked out from constants
    code: Mapping[str, bytes]


def build(graph: Graph, backend: Backend, progress: Progress) -> Build:
    require_modest_graph(graph)
    program, weights = schedule(optimize(graph, progress), backend.target)
    require_modest_constants(weights.nodes, weights.outputs.values(), {})
    return Build(backend.target, program, weights, generate_code(program, backend, progress))


def optimize(graph: Graph, progress: Progress = lambda step, done, total: None) -> Graph:
    for done, each in enumerate(PASSES):
        progress("optimising", done, len(PASSES) + 1)
        graph = each(graph)
    progress("optimising", len(PASSES), len(PASSES) + 1)
    return map_bodies(graph, optimize)


def generate_code(program: Program, backend: Backend, progress: Progress) -> dict[str, bytes]:
    units, cache = backend.units(program.kernels), CodeCache(backend.target, backend.generator)
    code: dict[str, bytes] = {}
    with ThreadPoolExecutor(backend.parallel_builds) as threads:
        for name, built in zip(units, threads.map(cache.get_or_build, units, units.values()), strict=True):
            code[name] = built
            progress("generating code", len(code), len(units))
    return code
