"""Private. From a graph of primitives to a program.

legalize   rewrites what the target's kernels can't do as it stands
fusion     decides which nodes share a kernel, and which values are stored
lowering   turns each group of nodes into loops and scalar instructions
elements   writes the instructions for one element of a node, and `operands` a product's loads
loops      splits and merges those loops, and names everything canonically
buffers    numbers the values that are kept in memory
assembly   lines the launches up in stages
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from tensorkiln.ir import Graph
from tensorkiln.program.program import Program
from tensorkiln.program.target import Target
from tensorkiln.schedule.assembly import Assembly, Derivation


class Schedule(NamedTuple):
    program: Program
    weights: Graph  # no inputs; its outputs are the program's weights
    derivations: list[Derivation]  # for each of `program.with_bodies()`


def schedule(graph: Graph, target: Target) -> Schedule:
    assembly = Assembly(target)
    program = replace(assembly.program_of(graph), kernels=tuple(assembly.kernels))
    recipes = {str(number): node for node, number in assembly.weights.items()}
    return Schedule(program, Graph([], recipes, _sizes={}), assembly.derivations)
