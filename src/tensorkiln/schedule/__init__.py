"""Private. From a graph of primitives to a program.

legalize   rewrites what the target's kernels can't do as it stands
fusion     decides which nodes share a kernel, and which values are stored
lowering   turns each group of nodes into loops and scalar instructions
loops      splits and merges those loops, and names everything canonically
assembly   numbers the buffers and lines the launches up in stages
"""

from __future__ import annotations

from dataclasses import replace

from tensorkiln.ir import Graph
from tensorkiln.program.program import Program
from tensorkiln.program.target import Target
from tensorkiln.schedule.assembly import Assembly


def schedule(graph: Graph, target: Target) -> tuple[Program, Graph]:
    """The program, and a graph with no inputs whose outputs are the program's weights."""
    assembly = Assembly(target)
    program = replace(assembly.program_of(graph), kernels=tuple(assembly.kernels))
    recipes = {str(number): node for node, number in assembly.weights.items()}
    return program, Graph([], recipes, _sizes={})
